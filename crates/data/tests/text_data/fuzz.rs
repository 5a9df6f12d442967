//! No bytes make a reader panic or lose count.

use std::sync::Arc;

use arrow_array::StringArray;
use lowburn_data::text::{Benchmark, Corpus, CorpusOptions, Split, lines};
use proptest::{prelude::*, sample::select};

use crate::{
    archives::{bzip2, tar, xz},
    scratch::*,
};

#[rustfmt::skip]
const FRAGMENTS: [&[u8]; 42] = [
    b",", b";", b"\t", b"|", b"\"", b"\"\"", b"\n", b"\n", b"\r", b" ", b"sep=", b"text", b"label", b"4,5", b"1. ", b"2. ",
    b"{\"text\": \"", b"\"}\n", b"[", b"It is a day.", b" Dr.", b" .", b"?", b")", b"a) ", b"\xff\xfe", b"\xe9", b"\xc3",
    b"\x1f\x8b", b"\0", "。".as_bytes(), "猫".as_bytes(), "\u{2029}".as_bytes(), " » ".as_bytes(), "“ ".as_bytes(),
    "• ".as_bytes(), b"[{\"a\": ", b"{\"data\": [", b"}", b"]", b"NaN", b"0:1 --> 0:2\n",
];

fn read_every_way(name: &str, bytes: &[u8], split: Split) {
    let scratch = Scratch::new();
    let paths = [scratch.file(name, bytes)];
    let mut options = CorpusOptions::default();
    options.split = split;
    if let Ok(corpus) = Corpus::open(&paths, &options) {
        let texts = texts(&corpus);
        assert_eq!((texts.len() as u64, corpus.skipped().count() as u64), (corpus.len(), corpus.skipped_count()));
        assert!(texts.iter().all(|text| !text.is_empty() && text.trim() == text && !text.contains(['\t', '\n'])));
    }
    match Benchmark::open(&paths, &options) {
        Ok(Benchmark::Pairs(rows)) => assert_eq!(rows.stream(None, 0).flatten().count() as u64, rows.len()),
        Ok(Benchmark::Labelled(rows)) => assert_eq!(rows.stream(None, 0).flatten().count() as u64, rows.len()),
        Ok(Benchmark::Text(_)) | Err(_) => {}
    }
    if let Ok(lines) = lines(&paths, None) {
        assert!(lines.take(100_000).count() < 100_000);
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn scrambled_text(
        fragments in prop::collection::vec(select(&FRAGMENTS[..]), 0..60),
        name in select(&["a.txt", "a.csv"][..]),
        split in select(&[Split::Auto, Split::Prose][..]),
    ) {
        read_every_way(name, &fragments.concat(), split);
    }

    #[test]
    fn damaged_archives(packing in 0..6usize, name in select(&["a.txt", "a.csv"][..]), at: prop::sample::Index, byte: u8) {
        let text = numbered(20);
        let mut archive = match packing {
            0 => zstd::encode_all(text.as_bytes(), 1).unwrap(),
            1 => gzip(text),
            2 => bzip2(&text),
            3 => xz(&text),
            4 => zipped(&[(name, text)]),
            _ => tar(&[(name, text)]),
        };
        *at.get_mut(&mut archive) = byte;
        read_every_way(name, &archive, Split::Auto);
    }

    #[test]
    fn damaged_parquet(at: prop::sample::Index, byte: u8) {
        let mut file = parquet(vec![("text", Arc::new(StringArray::from_iter_values(numbered(5).lines())))]);
        *at.get_mut(&mut file) = byte;
        read_every_way("a.parquet", &file, Split::Auto);
    }
}
