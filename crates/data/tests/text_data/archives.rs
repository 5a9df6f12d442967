//! bzip2 and xz, and zip and tar archives of files.

use std::{io::Write, sync::Arc};

use arrow_array::StringArray;
use bzip2::{Compression, write::BzEncoder};
use lowburn_data::{
    Bytes,
    text::{Benchmark, Corpus, CorpusOptions, lines},
};
use lzma_rust2::{XzOptions, XzWriter};

use crate::scratch::*;

pub fn bzip2(text: &str) -> Vec<u8> {
    let mut encoder = BzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub fn xz(text: &str) -> Vec<u8> {
    xz_with_window(text, 1 << 16)
}

fn xz_with_window(text: &str, window: u32) -> Vec<u8> {
    let mut options = XzOptions::with_preset(0);
    options.lzma_options.dict_size = window;
    let mut encoder = XzWriter::new(Vec::new(), options).unwrap();
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub fn tar(files: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.as_ref().len() as u64);
        archive.append_data(&mut header, name, content.as_ref()).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn bzip2_and_xz_are_told_by_content_and_may_have_several_streams() {
    let text = numbered(50);
    for pack in [bzip2, xz] {
        assert!(texts(&open("a.txt", pack(&text).repeat(2))).into_iter().eq(text.repeat(2).lines()));
    }
    assert_eq!(texts(&open("a.csv.bz2", bzip2("id,text\n1,Good day.\n"))), ["Good day."]);
    assert_eq!(texts(&open("a.json.xz", xz("[{\"text\": \"Good day.\"}]"))), ["Good day."]);
    assert_eq!(texts(&open("a.txt", "BZh9 is how it starts.")), ["BZh9 is how it starts."]);
}

#[test]
fn truncated_bzip2_xz_and_tar_give_whole_sentences_and_list_the_cut() {
    let text = numbered(6000);
    let cut_short = |archive: Vec<u8>| archive[..archive.len() * 3 / 4].to_vec();
    let two_streams = [xz(&text), cut_short(xz(&text))].concat();
    for archive in [cut_short(bzip2(&text)), two_streams, cut_short(tar(&[("a.txt", &text)]))] {
        let corpus = open("a", archive);
        assert!(
            corpus.len() > 2000 && texts(&corpus).iter().zip(text.lines().cycle()).all(|(found, line)| found == line)
        );
        assert!(corpus.skipped().next().unwrap().reason.contains("breaks off"));
    }
}

#[test]
fn a_window_is_planned_for_or_refused_with_the_remedy() {
    let memory = |window| open("a.xz", xz_with_window("Good day.", window)).memory();
    assert_eq!(memory(32 << 20) - memory(8 << 20), Bytes::mib(24));
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.write_all(b"Good day.").unwrap();
    let mut archive = encoder.finish().unwrap();
    // The window of `zstd --long=31`.
    archive[5] = 21 << 3;
    let message = refusal("a.zst", archive);
    assert!(message.contains("window of more than 128 MiB") && message.contains("--long=27"), "{message}");
}

#[test]
fn a_zip_or_tar_gives_what_its_folder_does() {
    let files = [
        ("set/.DS_Store", b"Not a sample.".to_vec()),
        ("set/README.md", b"Not a sample.".to_vec()),
        ("set/a/long.txt", numbered(4000).into_bytes()),
        ("set/a.csv.gz", gzip("id,text\n1,From a table.\n")),
        ("set/b.parquet", parquet(vec![("text", Arc::new(StringArray::from(vec!["From Parquet."])))])),
        ("set/c.png", [&b"\x89PNG"[..], &[0; 300_000]].concat()),
        ("set/d.txt", b"Um caf\xe9 curto.".to_vec()),
    ];
    let scratch = Scratch::new();
    files.iter().for_each(|(name, content)| drop(scratch.file(name, content)));
    let folder = Corpus::open(&[scratch.path("set")], &CorpusOptions::default()).unwrap();
    assert_eq!(folder.len(), 4003);
    let reversed: Vec<_> = files.iter().rev().cloned().collect();
    for (name, archive) in [("a.zip", zipped(&reversed)), ("a.tar", tar(&files)), ("a.tgz", gzip(tar(&files)))] {
        let corpus = open(name, archive);
        assert_eq!(corpus.fingerprint(), folder.fingerprint(), "{name}");
        assert!(corpus.skipped().map(|skip| skip.source.contains(name) && skip.source.ends_with("c.png")).eq([true]));
    }
}

#[test]
fn archives_serve_evaluation_and_prediction() {
    let scratch = Scratch::new();
    let pairs = [scratch.file("a.zip", zipped(&[("dev.csv", "A man sings.,A man is singing.,4.5\n")]))];
    assert!(
        matches!(Benchmark::open(&pairs, &CorpusOptions::default()).unwrap(), Benchmark::Pairs(rows) if rows.len() == 1)
    );
    let long = numbered(9000);
    let paths = [scratch.file("b.tar", tar(&[("1.txt", long.as_str()), ("2.txt", "\nLast.")]))];
    assert!(lines(&paths, None).unwrap().map(Result::unwrap).eq(long.lines().chain(["", "Last."])));
}

#[test]
fn archives_in_a_folder_are_read_unless_they_lie_beside_other_files() {
    let scratch = Scratch::new();
    scratch.file("data/1.zip", zipped(&[("a.txt", "First one.")]));
    scratch.file("data/2.tar.gz", gzip(tar(&[("b.txt", "Second one.")])));
    let reopen = || Corpus::open(&[scratch.path("data")], &CorpusOptions::default()).unwrap();
    assert_eq!(texts(&reopen()), ["First one.", "Second one."]);
    scratch.file("data/a.txt", "First one.");
    assert_eq!(texts(&reopen()), ["First one."]);
    assert!(reopen().skipped().map(|skip| skip.reason.contains("name it")).eq([true, true]));
    assert!(refusal("a.docx", zipped(&[("[Content_Types].xml", "<Types/>")])).contains("Office"));
}
