//! A folder to write inputs to, with a cache that is not the user's.

use std::{
    env, fs,
    io::{Cursor, Write},
    path::{Path, PathBuf},
    sync::Once,
};

use arrow_array::{ArrayRef, RecordBatch};
use flate2::{Compression, write::GzEncoder};
use lowburn_data::text::{Corpus, CorpusOptions};
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;
use zip::{ZipWriter, write::SimpleFileOptions};

pub struct Scratch(TempDir);

pub fn cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("text_data_cache")
}

impl Scratch {
    pub fn new() -> Self {
        static CACHE: Once = Once::new();
        CACHE.call_once(|| {
            let _ = fs::remove_dir_all(cache());
            // SAFETY: these tests reach the environment only through `std::env`, which locks it.
            unsafe { env::set_var("LOWBURN_CACHE", cache()) };
        });
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }
}

pub fn open(name: &str, content: impl AsRef<[u8]>) -> Corpus {
    open_with(name, content, |_| {})
}

pub fn open_with(name: &str, content: impl AsRef<[u8]>, change: impl FnOnce(&mut CorpusOptions)) -> Corpus {
    let mut options = CorpusOptions::default();
    change(&mut options);
    Corpus::open(&[Scratch::new().file(name, content)], &options).unwrap()
}

/// The message with which a file is refused. It must name the file.
pub fn refusal(name: &str, content: impl AsRef<[u8]>) -> String {
    let message =
        Corpus::open(&[Scratch::new().file(name, content)], &CorpusOptions::default()).unwrap_err().to_string();
    assert!(message.contains(name), "{message}");
    message
}

pub fn texts(corpus: &Corpus) -> Vec<String> {
    corpus.stream(None, 0).map(|sentence| sentence.unwrap().text).collect()
}

/// The line or row of each skip, and its reason.
pub fn skips(corpus: &Corpus) -> Vec<String> {
    corpus.skipped().map(|skip| format!("{}: {}", skip.source.rsplit_once(", ").unwrap().1, skip.reason)).collect()
}

pub fn has_note(corpus: &Corpus, words: &str) -> bool {
    corpus.notes().iter().any(|note| note.contains(words))
}

/// `count` lines that all differ.
pub fn numbered(count: usize) -> String {
    (0..count).map(|number| format!("This is sentence number {number} of the file.\n")).collect()
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zipped(files: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_ref()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    parquet_with(columns, WriterProperties::default())
}

pub fn parquet_with(columns: Vec<(&str, ArrayRef)>, properties: WriterProperties) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
