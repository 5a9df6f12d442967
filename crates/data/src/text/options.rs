//! How files become sentences.

use std::str::FromStr;

use serde::{Deserialize, Serialize, de::value};

use crate::Reading;

/// How files become sentences.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CorpusOptions {
    /// Where a sentence ends.
    pub split: Split,
    /// The column of a table that holds the text, by name or by number from 1. By default, the obvious one.
    ///
    /// Nested text is named by its keys, as `messages.content`.
    pub column: Option<String>,
    /// The column that holds the scores of pairs, in a [`Benchmark`](super::Benchmark). By default, the obvious one.
    pub score_column: Option<String>,
    /// The column that holds the labels, in a [`Benchmark`](super::Benchmark). By default, the obvious one, if any.
    pub label_column: Option<String>,
    /// The encoding, and how tables are laid out.
    pub reading: Reading,
    /// Keeps the numbers and times of subtitles, and the `<doc>` lines of extracted Wikipedia.
    pub keep_markup: bool,
    /// Sentences with fewer characters are skipped. The default, 1, keeps them all.
    pub min_chars: usize,
    /// Turns sentences to lower case, after they are split.
    pub lowercase: bool,
}

impl Default for CorpusOptions {
    fn default() -> Self {
        Self {
            split: Split::Auto,
            column: None,
            score_column: None,
            label_column: None,
            reading: Reading::default(),
            keep_markup: false,
            min_chars: 1,
            lowercase: false,
        }
    }
}

/// Where a sentence ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Split {
    /// Chosen for each file from how it starts.
    #[default]
    Auto,
    /// At the end of each line, or of each cell in a table.
    Lines,
    /// At closing punctuation and at the end of a paragraph.
    Prose,
}

impl FromStr for Split {
    type Err = value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(value::StrDeserializer::new(&name.trim().to_lowercase()))
    }
}
