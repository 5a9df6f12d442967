//! Files to measure a model by.

use std::path::PathBuf;

use super::{
    Corpus, CorpusOptions,
    columns::lacks_text,
    files,
    input::{Content, Entry, entries},
    roles::{Kind, Roles},
};
use crate::{Bytes, Error, Key, Result, Skipped};

/// Files to measure a model by, told apart by their columns.
#[derive(Clone, Debug)]
pub enum Benchmark {
    /// Two columns of text and a number.
    Pairs(Rows<Pair>),
    /// A column of text and a column of labels.
    Labelled(Rows<Labelled>),
    /// Anything else that is a corpus.
    Text(Corpus),
}

/// Two sentences and how alike they are.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pair {
    /// The sentence in the earlier column.
    pub first: String,
    /// The sentence in the later column.
    pub second: String,
    /// A finite number on the file's own scale.
    pub score: f64,
}

/// A sentence and its class.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labelled {
    /// The sentence.
    pub text: String,
    /// Its class, as the file writes it.
    pub label: String,
}

/// The rows of a benchmark, which can be streamed any number of times.
#[derive(Clone, Debug)]
pub struct Rows<T> {
    /// Holds each row as one sentence, with tabs between its fields.
    corpus: Corpus,
    parse: fn(&str) -> Option<T>,
}

impl Benchmark {
    /// Reads files and folders as [`Corpus::open`] does. The first file decides the kind.
    pub fn open(paths: &[PathBuf], options: &CorpusOptions) -> Result<Self> {
        let kind = first_kind(paths, options)?;
        let corpus = Corpus::of(paths, options, kind)?;
        Ok(match kind {
            Kind::Sentences => Self::Text(corpus),
            Kind::Labelled => Self::Labelled(Rows { corpus, parse: Labelled::parse }),
            Kind::Pairs => Self::Pairs(Rows { corpus, parse: Pair::parse }),
        })
    }

    /// As [`Corpus::notes`].
    pub fn notes(&self) -> &[String] {
        self.corpus().notes()
    }

    /// As [`Corpus::skipped_count`].
    pub fn skipped_count(&self) -> u64 {
        self.corpus().skipped_count()
    }

    /// As [`Corpus::skipped`].
    pub fn skipped(&self) -> impl Iterator<Item = Skipped> + Send + use<> {
        self.corpus().skipped()
    }

    /// As [`Corpus::fingerprint`].
    pub fn fingerprint(&self) -> String {
        self.corpus().fingerprint()
    }

    /// As [`Corpus::memory`].
    pub fn memory(&self) -> Bytes {
        self.corpus().memory()
    }

    /// As [`Corpus::at_most`].
    pub fn at_most(&self, count: u64, key: Key) -> Self {
        let corpus = self.corpus().at_most(count, key);
        match self {
            Self::Pairs(rows) => Self::Pairs(Rows { corpus, parse: rows.parse }),
            Self::Labelled(rows) => Self::Labelled(Rows { corpus, parse: rows.parse }),
            Self::Text(_) => Self::Text(corpus),
        }
    }

    /// As [`Corpus::verify`].
    pub fn verify(&self) -> bool {
        self.corpus().verify()
    }

    fn corpus(&self) -> &Corpus {
        match self {
            Self::Pairs(Rows { corpus, .. }) | Self::Labelled(Rows { corpus, .. }) | Self::Text(corpus) => corpus,
        }
    }
}

impl<T> Rows<T> {
    /// The number of rows, without the skipped ones.
    pub fn len(&self) -> u64 {
        self.corpus.len()
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.corpus.is_empty()
    }

    /// As [`Corpus::stream`]. The first rows of a shuffled stream are a sample from all over the files.
    pub fn stream(&self, order: Option<Key>, start: u64) -> impl Iterator<Item = Result<T>> + Send + use<T> {
        let (corpus, parse) = (self.corpus.clone(), self.parse);
        self.corpus.stream(order, start).map(move |row| parse(&row?.text).ok_or_else(|| corpus.damaged()))
    }
}

impl Pair {
    fn parse(row: &str) -> Option<Self> {
        let mut fields = row.split('\t');
        Some(Self { first: fields.next()?.into(), second: fields.next()?.into(), score: fields.next()?.parse().ok()? })
    }
}

impl Labelled {
    fn parse(row: &str) -> Option<Self> {
        row.split_once('\t').map(|(text, label)| Self { text: text.into(), label: label.into() })
    }
}

fn first_kind(paths: &[PathBuf], options: &CorpusOptions) -> Result<Kind> {
    let mut kind = None;
    files::walk(paths, &mut |path, found| {
        if kind.is_none() {
            kind = entries(path, found, options).find_map(|entry| kind_of(entry, options).transpose()).transpose()?;
        }
        Ok(())
    })?;
    Ok(kind.unwrap_or(Kind::Sentences))
}

/// The kind of a file, unless it is one that is passed over.
fn kind_of(entry: Entry, options: &CorpusOptions) -> Result<Option<Kind>> {
    match entry.input.map(|input| input.content) {
        Ok(Content::Table(table)) if !entry.is_named && lacks_text(&table, options) => Ok(None),
        Ok(Content::Table(table)) => Ok(Some(Roles::of_benchmark(&table, options)?.kind())),
        Ok(Content::Text(_)) => Ok(Some(Kind::Sentences)),
        Err(Error::Invalid { .. }) if !entry.is_named => Ok(None),
        Err(error) => Err(error),
    }
}
