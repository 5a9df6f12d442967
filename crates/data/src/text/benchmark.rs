//! Files to measure a model by.

use std::path::PathBuf;

use super::{
    Corpus, CorpusOptions,
    columns::lacks_text,
    files,
    input::{Content, Entry, entries},
    roles::{Kind, Roles},
};
use crate::{Bytes, Error, Key, Result, Skipped, table::Table};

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
        let kind = first_table(paths, options, |table| Ok(Roles::of_benchmark(table, options)?.kind()))?;
        let kind = kind.unwrap_or(Kind::Sentences);
        let corpus = Corpus::of(paths, options, kind)?;
        Ok(match kind {
            Kind::Sentences | Kind::Matches(_) | Kind::Crops => Self::Text(corpus),
            Kind::Labelled => Self::Labelled(corpus.into()),
            Kind::Pairs => Self::Pairs(corpus.into()),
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

    fn corpus(&self) -> &Corpus {
        match self {
            Self::Pairs(Rows { corpus, .. }) | Self::Labelled(Rows { corpus, .. }) | Self::Text(corpus) => corpus,
        }
    }
}

impl<T> Rows<T> {
    pub(super) fn new(corpus: Corpus, parse: fn(&str) -> Option<T>) -> Self {
        Self { corpus, parse }
    }

    /// The rows as sentences, with tabs between their fields. A part of it, such as a hold-out, converts back to rows.
    pub fn corpus(&self) -> &Corpus {
        &self.corpus
    }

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

impl From<Corpus> for Rows<Pair> {
    fn from(corpus: Corpus) -> Self {
        Self::new(corpus, Pair::parse)
    }
}

impl From<Corpus> for Rows<Labelled> {
    fn from(corpus: Corpus) -> Self {
        Self::new(corpus, Labelled::parse)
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

/// What `look` makes of the first file that is not passed over, if that is a table.
pub(super) fn first_table<T>(
    paths: &[PathBuf],
    options: &CorpusOptions,
    look: impl Fn(&Table) -> Result<T>,
) -> Result<Option<T>> {
    let of_entry = |entry: Entry| match entry.input.map(|input| input.content) {
        Ok(Content::Table(table)) if !entry.is_named && lacks_text(&table, options) => None,
        Ok(Content::Table(table)) => Some(look(&table).map(Some)),
        Ok(Content::Text(_)) => Some(Ok(None)),
        Err(Error::Invalid { .. }) if !entry.is_named => None,
        Err(error) => Some(Err(error)),
    };
    let mut first = None;
    files::walk(paths, &mut |path, found| {
        if first.is_none() {
            first = entries(path, found, options).find_map(of_entry).transpose()?;
        }
        Ok(())
    })?;
    Ok(first.flatten())
}
