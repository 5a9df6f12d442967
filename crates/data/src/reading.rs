//! What a user can say about text files and tables, in place of a guess.

use std::{num::NonZeroUsize, str::FromStr};

use serde::{Deserialize, Serialize, de::value};

use crate::Encoding;

/// How text files and tables are read. By default each part is worked out from the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// The encoding of files that have no byte-order mark and are not valid UTF-8.
    pub encoding: Option<Encoding>,
    /// Whether delimited text or a sheet has a row that names its columns.
    pub header: Header,
    /// Whether quotation marks enclose the cells of delimited text.
    pub quotes: Quotes,
    /// The sheet of a workbook, by number from 1.
    pub sheet: Option<NonZeroUsize>,
}

/// Whether a table has a row that names its columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Header {
    /// It has one if a row near the top differs from those below it.
    #[default]
    Auto,
    /// It has one: its first whole row, unless a later one stands out.
    Yes,
    /// Every row is data.
    No,
}

/// Whether quotation marks enclose cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Quotes {
    /// They do, except where that would join lines which are whole rows.
    #[default]
    Auto,
    /// They do, and such a cell may hold separators and line ends.
    Yes,
    /// They are part of the text, and each line is a row.
    No,
}

impl FromStr for Header {
    type Err = value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(value::StrDeserializer::new(&name.trim().to_lowercase()))
    }
}
