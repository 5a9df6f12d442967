//! The flags that take the place of guesses about text files and tables.

use std::num::NonZeroUsize;

use lowburn_data::{Encoding, Header, Quotes, Reading};
use serde::Serialize;

use crate::cli::flags::one_of;

#[derive(clap::Args, Serialize)]
pub(crate) struct ReadingFlags {
    /// The encoding of files that are not in UTF-8, such as windows-1250 or macintosh [default: guessed]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
    /// Whether a table has a row that names its columns [default: auto]
    #[arg(long, value_parser = one_of::<Header>(&["auto", "yes", "no"]), ignore_case = true)]
    header: Option<Header>,
    /// Whether quotation marks enclose the cells of a CSV or TSV file [default: auto]
    #[arg(long, value_parser = one_of::<Quotes>(&["auto", "yes", "no"]), ignore_case = true)]
    quotes: Option<Quotes>,
    /// The sheet of an .xlsx workbook, by number from 1 [default: the obvious one]
    #[arg(long, value_name = "N")]
    sheet: Option<NonZeroUsize>,
}

impl ReadingFlags {
    pub(crate) fn reading(&self) -> Reading {
        let mut reading = Reading::default();
        reading.encoding = self.encoding;
        reading.header = self.header.unwrap_or_default();
        reading.quotes = self.quotes.unwrap_or_default();
        reading.sheet = self.sheet;
        reading
    }
}
