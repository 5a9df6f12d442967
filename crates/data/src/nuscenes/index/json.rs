//! Reads a JSON array a row at a time, through a window of fixed size that the row's strings borrow from.

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use memchr::{memchr, memchr_iter, memchr3, memmem::Finder};
use serde::{Deserialize, Deserializer, de};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};

/// The longest row. nuScenes' are under 1 KiB.
const MAX_ROW_BYTES: usize = 64 << 10;
/// Small enough to stay in the processor's cache between reading and parsing.
const READ_BYTES: usize = 256 << 10;

/// A token of any length as 64 bits. The odds that two of trainval's links are confused are 1 in 30 million.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Token(u64);

impl Token {
    pub fn of(text: &str) -> Self {
        Self(xxh3_64(text.as_bytes()))
    }

    /// The token that the value of a [`Field`] starts with.
    pub fn of_value(value: &[u8]) -> Option<Self> {
        let text = value.strip_prefix(b"\"")?;
        Some(Self(xxh3_64(&text[..memchr(b'"', text)?])))
    }
}

impl<'de> Deserialize<'de> for Token {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Hasher;

        impl de::Visitor<'_> for Hasher {
            type Value = Token;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a token")
            }

            fn visit_str<E>(self, text: &str) -> Result<Token, E> {
                Ok(Token::of(text))
            }
        }

        deserializer.deserialize_str(Hasher)
    }
}

/// A table that is being read.
pub(super) struct Table {
    path: PathBuf,
    file: File,
    window: String,
    /// How much of `window` has been parsed.
    at: usize,
    /// Bytes read and not yet in `window`: between reads, the start of a character that a read cut in two.
    pending: Vec<u8>,
    exhausted: bool,
    rows: usize,
}

impl Table {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::io(path))?;
        let (window, pending) = (String::new(), Vec::with_capacity(READ_BYTES + 4));
        let mut table = Self { path: path.to_owned(), file, window, at: 0, pending, exhausted: false, rows: 0 };
        table.fill()?;
        if table.window.starts_with('\u{feff}') {
            table.at = '\u{feff}'.len_utf8();
        }
        if table.peek()? != Some(b'[') {
            return Err(damaged(path, "it is not a JSON array"));
        }
        table.at += 1;
        Ok(table)
    }

    /// The next row, or `None` after the last.
    pub fn next_row<'a, Row: Deserialize<'a>>(&'a mut self) -> Result<Option<Row>> {
        if self.advance()? { self.parse().map(Some) } else { Ok(None) }
    }

    /// As [`Table::next_row`], but it passes over rows whose `field` is `unwanted`, many times faster than parsing
    /// them. `unwanted` gets the text from that value on. Rows of an unusual form are returned whatever they hold.
    pub fn next_row_unless<'a, Row: Deserialize<'a>>(
        &'a mut self,
        field: &Field,
        unwanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Row>> {
        while self.advance()? {
            match plain_row(&self.window.as_bytes()[self.at..]).filter(|row| field.of(row).is_some_and(&unwanted)) {
                Some(row) => self.at += row.len(),
                None => return self.parse().map(Some),
            }
        }
        Ok(None)
    }

    /// Moves to the start of the next row, if there is one.
    fn advance(&mut self) -> Result<bool> {
        match (self.peek()?, self.rows) {
            (Some(b']'), _) => {
                self.at += 1;
                return self.peek()?.map_or(Ok(false), |_| Err(self.fault("more text follows the end of the table")));
            }
            (_, 0) => {}
            (Some(b','), _) => self.at += 1,
            (Some(_), _) => return Err(self.fault("a comma should follow it")),
            (None, _) => return Err(self.fault("the file is cut short")),
        }
        self.rows += 1;
        self.peek()?;
        self.fill()?;
        Ok(true)
    }

    fn parse<'a, Row: Deserialize<'a>>(&'a mut self) -> Result<Row> {
        let mut parser = serde_json::Deserializer::from_str(&self.window[self.at..]).into_iter();
        let cause = match parser.next() {
            Some(Ok(row)) => {
                self.at += parser.byte_offset();
                return Ok(row);
            }
            Some(Err(cause)) if !cause.is_eof() => without_position(&cause),
            _ if self.exhausted => "the file is cut short".to_owned(),
            _ => format!("it is longer than the limit of {MAX_ROW_BYTES} bytes"),
        };
        Err(self.fault(cause))
    }

    /// An error about the latest row.
    pub fn fault(&self, cause: impl fmt::Display) -> Error {
        damaged(&self.path, format!("row {}: {cause}", self.rows))
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.window.as_bytes().get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(&byte) => return Ok(Some(byte)),
                None if self.exhausted => return Ok(None),
                None => self.fill()?,
            }
        }
    }

    /// Makes sure that a whole row lies in the window.
    fn fill(&mut self) -> Result<()> {
        if self.exhausted || self.window.len() - self.at >= MAX_ROW_BYTES {
            return Ok(());
        }
        self.window.drain(..self.at);
        self.at = 0;
        let read = (&self.file).take(READ_BYTES as u64).read_to_end(&mut self.pending);
        self.exhausted = read.map_err(Error::io(&self.path))? < READ_BYTES;
        let text = str::from_utf8(&self.pending).or_else(|cause| match cause.error_len() {
            None => str::from_utf8(&self.pending[..cause.valid_up_to()]),
            Some(_) => Err(cause),
        });
        let text = text.map_err(|_| damaged(&self.path, "it is not UTF-8 text"))?;
        self.window.push_str(text);
        self.pending.drain(..text.len());
        Ok(())
    }
}

/// The object that `text` starts with, if it has no other object and no escape in it. Then each quotation mark opens
/// or closes a string, so a brace after an even number of them is the object's end.
fn plain_row(text: &[u8]) -> Option<&[u8]> {
    let row = &text[..memchr3(b'}', b'{', b'\\', text.strip_prefix(b"{")?)? + 2];
    (row.ends_with(b"}") && memchr_iter(b'"', row).count().is_multiple_of(2)).then_some(row)
}

/// Finds one field in a [`plain_row`].
pub(super) struct Field(Finder<'static>);

impl Field {
    pub fn new(name: &str) -> Self {
        Self(Finder::new(&format!("\"{name}\"")).into_owned())
    }

    fn of<'a>(&self, row: &'a [u8]) -> Option<&'a [u8]> {
        let after = &row[self.0.find(row)? + self.0.needle().len()..];
        Some(after.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start())
    }
}

/// The parser counts lines from the start of the row, which would mislead.
fn without_position(cause: &serde_json::Error) -> String {
    let message = cause.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}

fn damaged(path: &Path, cause: impl ToString) -> Error {
    Error::invalid(path, cause, "unpack the tables again, or correct the program that wrote them")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn rows_come_back_wherever_a_read_ends_and_only_unwanted_ones_are_passed_over(
            rows in prop::collection::vec(("([{}é\\\\\",:]|\"key\": false){0,3}", any::<bool>(), 0..4), 0..6),
            short in 0..200usize,
            pretty: bool,
        ) {
            let row = |(text, key, form): (String, bool, i32)| {
                let inner = (form == 0).then(|| serde_json::json!({ "key": !key }));
                serde_json::json!({ "inner": inner, "a": text, "key": key, "z": text })
            };
            let rows = serde_json::Value::from_iter(rows.into_iter().map(row));
            let text = if pretty { format!("{rows:#}") } else { rows.to_string() };
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, " ".repeat(READ_BYTES - short) + &text).unwrap();
            let read = |pass_over: bool| {
                let (mut table, field) = (Table::open(file.path()).unwrap(), Field::new("key"));
                let next = || table.next_row_unless(&field, |value| pass_over && value.starts_with(b"false")).unwrap();
                std::iter::from_fn(next).collect::<Vec<serde_json::Value>>()
            };
            let wanted = |rows: Vec<serde_json::Value>| Vec::from_iter(rows.into_iter().filter(|row| row["key"] == true));
            prop_assert_eq!(&read(false), rows.as_array().unwrap());
            prop_assert_eq!(wanted(read(true)), wanted(read(false)));
        }
    }
}
