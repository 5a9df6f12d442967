//! Tables as people save them, streamed a row at a time: delimited text, JSON, Excel's workbooks and Parquet.

mod cell;
mod delimited;
mod header;
mod json;
mod layout;
mod leaves;
mod pages;
mod parquet;
mod record;
mod row;
mod source;
mod workbook;

use std::{
    collections::{HashMap, VecDeque},
    path::{Path, PathBuf},
};

use self::{
    cell::letters,
    delimited::Delimited,
    row::{Columns, SAMPLE_BYTES, SAMPLE_MEMORY, SAMPLE_ROWS},
    source::Source,
};
pub(crate) use self::{
    cell::{Shape, number, same_name},
    pages::largest_page,
    parquet::is_parquet,
    row::Row,
    source::Format,
};
use crate::{
    Bytes, Error, Reading, Result,
    decoded::Decoded,
    unpack::{Stream, Unpacked},
};

/// The most columns that a message lists.
const LISTED: usize = 30;

/// The rows of a table below its header, without the empty ones.
pub(crate) struct Table {
    path: PathBuf,
    columns: Columns,
    /// The first column of each name, by its letters.
    by_name: HashMap<String, usize>,
    sample: VecDeque<Row>,
    source: Source,
    /// What taking the compression off takes.
    unpacking: Bytes,
}

impl Table {
    /// Opens a table of any kind, told by its content. `known` are column names that mark a row as the header.
    pub(crate) fn open_with(path: &Path, known: &[&str], reading: Reading) -> Result<Self> {
        Self::from_unpacked(Unpacked::open(path)?, known, reading)
    }

    /// As [`Self::open_with`], for a file inside an archive. `path` names it in errors.
    pub(crate) fn from_stream(path: &Path, bytes: Stream, known: &[&str], reading: Reading) -> Result<Self> {
        Self::from_unpacked(Unpacked::from_stream(path, bytes)?, known, reading)
    }

    /// A table in which each line is the one cell of its row, whatever separators it holds.
    pub(crate) fn from_lines(path: &Path, bytes: Stream, known: &[&str], reading: Reading) -> Result<Self> {
        let rows = Delimited::of_lines(Decoded::new(path, bytes, reading.encoding)?, known, reading)?;
        let columns = rows.columns();
        Self::new(path.to_owned(), Source::Delimited(rows), columns)
    }

    /// As [`Self::open_with`], for a file that is already open.
    pub(crate) fn from_unpacked(file: Unpacked, known: &[&str], reading: Reading) -> Result<Self> {
        let Unpacked { path, form, memory } = file;
        let (source, columns) = Source::open(&path, form, known, reading)?;
        Ok(Self { unpacking: memory, ..Self::new(path, source, columns)? })
    }

    /// As [`Self::open_with`], for delimited text or JSON that is already decoded.
    pub(crate) fn from_text(text: Decoded, known: &[&str], reading: Reading) -> Result<Self> {
        let path = text.path().to_owned();
        let (source, columns) = Source::of_text(text, known, reading)?;
        Self::new(path, source, columns)
    }

    fn new(path: PathBuf, mut source: Source, columns: Columns) -> Result<Self> {
        let (mut sample, mut bytes, mut memory) = (VecDeque::new(), 0, 0);
        while sample.len() < SAMPLE_ROWS && bytes < SAMPLE_BYTES && memory < SAMPLE_MEMORY {
            let Some(row) = source.next_row()? else { break };
            for (cell, &is_nested) in row.cells.iter().flatten().zip(&columns.nested) {
                bytes += if is_nested { 0 } else { cell.len() };
                memory += cell.len() + size_of::<String>();
            }
            sample.push_back(row);
        }
        let by_name = columns.names.iter().enumerate().rev().map(|(at, name)| (letters(name).collect(), at)).collect();
        Ok(Self { path, columns, by_name, sample, source, unpacking: Bytes(0) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn format(&self) -> Format {
        self.source.format()
    }

    /// The names of the columns; `1`, `2` and so on where there is no header.
    pub(crate) fn columns(&self) -> &[String] {
        &self.columns.names
    }

    pub(crate) fn has_header(&self) -> bool {
        self.columns.are_named
    }

    /// Whether `column` comes from inside a list or an object. Then each line of a cell is one value.
    pub(crate) fn is_nested(&self, column: usize) -> bool {
        self.columns.nested[column]
    }

    /// The column with the earliest of `names` that the table has, in any letter case.
    pub(crate) fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.by_name.get(&String::from_iter(letters(name))).copied())
    }

    /// The column that a user `asked` for, by name or by number from 1.
    pub(crate) fn find(&self, asked: &str) -> Result<usize> {
        let by_name = self.columns().iter().position(|name| name == asked).or(self.column(&[asked]));
        let by_number = asked.parse().ok().filter(|number| (1..=self.columns().len()).contains(number));
        by_name.or(by_number.map(|number| number - 1)).ok_or_else(|| {
            let cause = format!("has no column `{asked}`; its columns are {}", self.listing(0..self.columns().len()));
            Error::invalid(&self.path, cause, "pick one by its name or its number")
        })
    }

    /// The first of `columns` by name, each with the start of its first value.
    pub(crate) fn listing(&self, columns: impl IntoIterator<Item = usize>) -> String {
        let entry = |at: usize| {
            let value: String = self.sample(at).next().unwrap_or_default().chars().take(24).collect();
            let nested = if self.is_nested(at) { "nested, " } else { "" };
            format!("`{:.40}` ({nested}{value:?})", self.columns()[at])
        };
        let mut columns = columns.into_iter();
        let mut entries: Vec<_> = columns.by_ref().take(LISTED).map(entry).collect();
        entries.extend(columns.next().map(|_| "and more".to_owned()));
        entries.join(", ")
    }

    /// The cells of `column` in the first rows, without the empty ones. Ask before iterating.
    pub(crate) fn sample(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        let cells = self.sample.iter().filter_map(move |row| row.cells.as_ref().ok()?.get(column));
        cells.map(String::as_str).filter(|cell| !cell.is_empty())
    }

    /// The first rows that can be read. Ask before iterating.
    #[cfg(feature = "image")]
    pub(crate) fn sample_rows(&self) -> impl Iterator<Item = &[String]> {
        self.sample.iter().filter_map(|row| row.cells.as_deref().ok())
    }

    /// Names a row for an error or a [`crate::Skipped`].
    pub(crate) fn locate(&self, line: u64) -> String {
        let unit = if matches!(self.format(), Format::Parquet | Format::Workbook) { "row" } else { "line" };
        format!("{}, {unit} {line}", self.path.display())
    }

    /// How the file is read: its format, its header and its encoding.
    pub(crate) fn describe(&self) -> String {
        self.source.describe()
    }

    /// What else a user should hear about the rows read so far.
    pub(crate) fn remarks(&self) -> Vec<String> {
        self.source.remarks()
    }

    /// Whether the file has been found to end too early.
    pub(crate) fn is_truncated(&self) -> bool {
        self.source.text().is_some_and(Decoded::is_truncated)
    }

    /// The most memory that reading takes.
    pub(crate) fn memory(&self) -> Bytes {
        self.source.memory() + self.unpacking
    }
}

impl Iterator for Table {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.sample.pop_front().map(Ok).or_else(|| self.source.next_row().transpose())
    }
}
