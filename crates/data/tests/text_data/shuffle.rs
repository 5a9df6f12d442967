//! Order, resuming, holding out and the cache.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::PathBuf,
};

use lowburn_data::{
    Bytes, Key,
    text::{Corpus, CorpusOptions, generate},
};
use proptest::prelude::*;

use crate::scratch::*;

fn ids(corpus: &Corpus, order: Option<Key>, start: u64) -> Vec<u64> {
    corpus.stream(order, start).map(|sentence| sentence.unwrap().id).collect()
}

#[test]
fn an_epoch_over_several_windows_mixes_the_files_and_resumes_anywhere() {
    let (scratch, text) = (Scratch::new(), numbered(40_000));
    let paths = ["a", "b", "c"].map(|name| scratch.file(name, &text));
    let corpus = Corpus::open(&paths, &CorpusOptions::default()).unwrap();
    let lines: Vec<_> = text.lines().collect();
    let key = Some(Key::new(1));
    assert!(
        corpus.stream(key, 0).map(Result::unwrap).all(|sentence| sentence.text == lines[sentence.id as usize % 40_000])
    );

    let epoch = ids(&corpus, key, 0);
    assert_eq!((epoch.len(), epoch.iter().collect::<HashSet<_>>().len()), (120_000, 120_000));
    for stretch in epoch.chunks(200) {
        assert_eq!(stretch.iter().map(|id| id / 40_000).collect::<HashSet<_>>().len(), 3);
    }
    assert!(ids(&corpus, Some(Key::new(2)), 0) != epoch);
    for start in [1, 39_999, 77_777, 119_999, 120_000] {
        assert!(ids(&corpus, key, start) == epoch[start as usize..]);
        assert!(ids(&corpus, None, start).into_iter().eq(start..120_000));
    }
    assert_eq!(corpus.stream(key, u64::MAX).count(), 0);
    assert!(corpus.memory() < Bytes::mib(7));
}

/// A checkpoint holds only a position, so later versions must draw the same order.
#[test]
fn the_order_is_pinned() {
    let corpus = open("a.txt", numbered(60_000));
    let held = corpus.hold_out(0.5, 3, Key::new(1)).1;
    assert_eq!(ids(&corpus, Some(Key::new(1)), 59_997), [16_595, 25_593, 4537]);
    assert_eq!(
        (ids(&held, None, 0), held.fingerprint().as_str()),
        (vec![5367, 24_957, 51_132], "8ce58ef9885f93a4ed875c284858fd08")
    );
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn holding_out_parts_the_corpus(count in 1usize..3000, fraction in 0.0..1.2, at_most in 1u64..500, seed: u64) {
        let corpus = open("a.txt", numbered(count));
        let key = Key::new(seed);
        let (train, held) = corpus.hold_out(fraction, at_most, key);
        let wanted = ((count as f64 * fraction).round() as u64).clamp(1, at_most).min(count as u64 - 1);
        prop_assert_eq!((held.len(), train.len()), (wanted, count as u64 - wanted));
        prop_assert_ne!(train.fingerprint(), held.fingerprint());
        for (stretch, id) in (0..).zip(ids(&held, None, 0)) {
            prop_assert_eq!(id * wanted / count as u64, stretch);
        }

        let (rest, more) = train.hold_out(0.3, u64::MAX, key.at(1));
        let mut all = Vec::new();
        for part in [held, rest, more] {
            let (order, half) = (ids(&part, Some(key), 0), part.len() / 2);
            prop_assert_eq!(order.len() as u64, part.len());
            prop_assert_eq!(&ids(&part, Some(key), half)[..], &order[half as usize..]);
            all.extend(order);
        }
        all.sort_unstable();
        prop_assert!(all.into_iter().eq(0..count as u64));
    }
}

#[test]
fn the_cache_is_used_until_the_file_changes() {
    let scratch = Scratch::new();
    let paths = [scratch.file("a.txt", "First text.")];
    let reopen = || Corpus::open(&paths, &CorpusOptions::default()).unwrap();
    let first = reopen().fingerprint();

    let written = fs::metadata(&paths[0]).unwrap().modified().unwrap();
    scratch.file("a.txt", "Other text.");
    File::options().write(true).open(&paths[0]).unwrap().set_modified(written).unwrap();
    assert_eq!(texts(&reopen()), ["First text."]);

    scratch.file("a.txt", "A longer text.");
    assert_eq!(texts(&reopen()), ["A longer text."]);
    assert_ne!(reopen().fingerprint(), first);
}

#[test]
fn the_cache_is_found_however_a_path_is_spelled_and_speaks_in_that_spelling() {
    let scratch = Scratch::new();
    scratch.file("data/a.csv", "id,text\n1,Good day.\n2,\n");
    let [first, second] = ["data/", "data/../data"].map(|spelling| {
        let corpus = Corpus::open(&[scratch.path(spelling)], &CorpusOptions::default()).unwrap();
        let file: PathBuf = scratch.path(spelling).join("a.csv").components().collect();
        assert!(corpus.notes()[0].starts_with(&format!("{}: ", file.display())), "{:?}", corpus.notes());
        assert!(corpus.skipped().map(|skip| skip.source).eq([format!("{}, line 3", file.display())]));
        // This names the entry in the cache.
        format!("{corpus:?}")
    });
    assert_eq!(first, second);
}

#[test]
fn a_damaged_cache_is_made_again_or_named() {
    let scratch = Scratch::new();
    let paths = [scratch.file("damaged-later.txt", numbered(2000))];
    let reopen = || Corpus::open(&paths, &CorpusOptions::default()).unwrap();
    let fingerprint = reopen().fingerprint();
    let names_it = |path: &PathBuf| format!("{:?}", reopen()).contains(path.file_name().unwrap().to_str().unwrap());
    let spool = fs::read_dir(cache().join("text")).unwrap().map(|entry| entry.unwrap().path()).find(names_it).unwrap();
    let mut bytes = fs::read(&spool).unwrap();

    fs::write(&spool, &bytes[..bytes.len() - 9]).unwrap();
    assert_eq!(reopen().fingerprint(), fingerprint);

    bytes[100] ^= 1;
    fs::write(&spool, bytes).unwrap();
    let errors: Vec<_> = reopen().stream(None, 0).map(|sentence| sentence.unwrap_err().to_string()).collect();
    assert!(errors.len() == 1 && errors[0].contains("delete this file"), "{errors:?}");
    // A later start does not touch the first block.
    assert_eq!(ids(&reopen(), None, 1500).len(), 500);
}

#[test]
fn the_generated_corpus_is_seeded_and_varied() {
    let scratch = Scratch::new();
    let generated = |seed| {
        generate(&scratch.path("a.txt"), 300, seed).unwrap();
        texts(&open("a.txt", fs::read(scratch.path("a.txt")).unwrap()))
    };
    let sentences = generated(1);
    assert!(sentences.len() == 300 && sentences.iter().collect::<HashSet<_>>().len() > 280);
    assert!(sentences == generated(1) && sentences != generated(2));
}
