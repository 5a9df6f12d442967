//! Holding sentences out by their text, and naming where they are.

use std::collections::BTreeSet;

use lowburn_data::{
    Key,
    text::{Corpus, CorpusOptions},
};
use proptest::prelude::*;

use crate::scratch::*;

fn distinct(corpus: &Corpus) -> BTreeSet<String> {
    texts(corpus).into_iter().collect()
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn neither_new_sentences_nor_copies_move_a_sentence_across(count in 300..2500usize, fraction in 0.05..0.9, seed: u64) {
        let key = Key::new(seed);
        let (rest, held) = open("a.txt", numbered(count)).hold_out_by_content(fraction, key).unwrap();
        prop_assert!((held.len() as f64 / count as f64 - fraction).abs() < 0.1 && rest.len() + held.len() == count as u64);
        let grown = open("a.txt", numbered(count + 100) + &numbered(count)).hold_out_by_content(fraction, key).unwrap();
        prop_assert!(distinct(&rest).is_subset(&distinct(&grown.0)) && distinct(&held).is_subset(&distinct(&grown.1)));
        prop_assert!(distinct(&grown.0).is_disjoint(&distinct(&grown.1)));

        // Either kind of hold-out may follow the other, and every part resumes anywhere.
        let some = rest.hold_out(1.0, 10, key).1;
        prop_assert!(some.len() == 10 && distinct(&some).is_subset(&distinct(&rest)));
        let fewer = some.hold_out_by_content(0.5, key.at(1)).unwrap().1;
        for part in [rest, held, some, fewer] {
            let epoch = |start| part.stream(Some(key), start).map(Result::unwrap).collect::<Vec<_>>();
            prop_assert_eq!(epoch(0).len() as u64, part.len());
            prop_assert_eq!(&epoch(0)[part.len() as usize / 2..], epoch(part.len() / 2));
        }
    }
}

#[test]
fn neither_side_is_left_empty() {
    let held = |text: &str, fraction| open("a.txt", text).hold_out_by_content(fraction, Key::new(1)).unwrap().1.len();
    assert_eq!([0.0, 1e-9, 1.0].map(|fraction| held(&numbered(5), fraction)), [0, 1, 4]);
    assert_eq!(held("The same.\nThe same.\n", 0.9), 0);
}

#[test]
fn each_sentence_is_found_at_its_line() {
    let scratch = Scratch::new();
    let lines = scratch.file("a.txt", numbered(3000).replace("number 7 of the file.\n", "number 7 of the file.\n\n"));
    let paths = [lines, scratch.file("b.csv", "text\nThe first row is here.\nThe second row is here.\n")];
    let corpus = Corpus::open(&paths, &CorpusOptions::default()).unwrap();
    for part in [corpus.hold_out_by_content(0.01, Key::new(1)).unwrap().1, corpus] {
        let mut contents = std::collections::HashMap::new();
        for (source, text) in part.located().map(Result::unwrap) {
            let (file, line) = source.rsplit_once(", line ").unwrap();
            let read = || std::fs::read_to_string(file).unwrap().lines().map(String::from).collect::<Vec<_>>();
            assert_eq!(contents.entry(file.to_owned()).or_insert_with(read)[line.parse::<usize>().unwrap() - 1], text);
        }
        assert_eq!(part.located().count() as u64, part.len());
    }
}
