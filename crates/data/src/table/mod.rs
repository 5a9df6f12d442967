//! Tables as people save them, streamed a row at a time: delimited text, JSON Lines and Parquet.

mod cell;
mod delimited;
mod json_lines;
mod layout;
mod parquet;

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
};

pub(crate) use self::{
    cell::{Shape, number, same_name},
    parquet::is_parquet,
};
use self::{delimited::Delimited, json_lines::JsonLines, parquet::Parquet};
use crate::{Bytes, Result, encoding::Decoded};

/// The most bytes in one row of a text table. A longer row is a faulty one.
const RECORD_LIMIT: usize = 4 << 20;
/// How much of a table is looked at to learn its layout.
const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_ROWS: usize = 200;

/// One row of a table.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    /// The line on which it starts, or its row in Parquet; from 1.
    pub(crate) line: u64,
    /// One trimmed cell for each column, empty where there is no value; or why the row cannot be read.
    pub(crate) cells: Result<Vec<String>, String>,
}

/// The rows of a table below its header, without the empty ones.
pub(crate) struct Table {
    path: PathBuf,
    columns: Vec<String>,
    has_header: bool,
    sample: VecDeque<Row>,
    source: Source,
}

enum Source {
    Delimited(Delimited),
    JsonLines(JsonLines),
    Parquet(Parquet),
}

impl Table {
    /// Opens a table of any kind, told by its content. `known` are column names that mark a row as the header.
    pub(crate) fn open(path: &Path, known: &[&str]) -> Result<Self> {
        if is_parquet(path)? {
            let (source, columns) = Parquet::open(path)?;
            return Self::new(path.to_owned(), columns, true, Source::Parquet(source));
        }
        Self::from_text(Decoded::open(path)?, known)
    }

    /// As [`Self::open`], for delimited text or JSON Lines that is already open.
    pub(crate) fn from_text(mut text: Decoded, known: &[&str]) -> Result<Self> {
        let path = text.path().to_owned();
        if json_lines::is_json(text.peek(SAMPLE_BYTES)?) {
            let (source, columns) = JsonLines::open(text)?;
            return Self::new(path, columns, true, Source::JsonLines(source));
        }
        let (source, layout) = Delimited::open(text, known)?;
        let has_header = layout.header.is_some();
        let columns = layout.header.unwrap_or_else(|| (1..=layout.width).map(|column| column.to_string()).collect());
        Self::new(path, columns, has_header, Source::Delimited(source))
    }

    fn new(path: PathBuf, columns: Vec<String>, has_header: bool, mut source: Source) -> Result<Self> {
        let (mut sample, mut bytes) = (VecDeque::new(), 0);
        while sample.len() < SAMPLE_ROWS && bytes < SAMPLE_BYTES {
            let Some(row) = source.next_row()? else { break };
            bytes += row.cells.iter().flatten().map(String::len).sum::<usize>();
            sample.push_back(row);
        }
        Ok(Self { path, columns, has_header, sample, source })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The names of the columns; `1`, `2` and so on where there is no header.
    pub(crate) fn columns(&self) -> &[String] {
        &self.columns
    }

    pub(crate) fn has_header(&self) -> bool {
        self.has_header
    }

    /// The column with the earliest of `names` that the table has, in any letter case.
    pub(crate) fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.columns.iter().position(|column| same_name(column, name)))
    }

    /// The cells of `column` in the first rows, without the empty ones. Ask before iterating.
    pub(crate) fn sample(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        let cells = self.sample.iter().filter_map(move |row| row.cells.as_ref().ok()?.get(column));
        cells.map(String::as_str).filter(|cell| !cell.is_empty())
    }

    /// Names a row for an error or a [`crate::Skipped`].
    pub(crate) fn locate(&self, line: u64) -> String {
        let unit = if matches!(self.source, Source::Parquet(_)) { "row" } else { "line" };
        format!("{}, {unit} {line}", self.path.display())
    }

    /// What a user should hear about the rows read so far.
    pub(crate) fn remarks(&self) -> Vec<String> {
        self.source.text().map(Decoded::remarks).unwrap_or_default()
    }

    /// Whether the file has been found to end too early.
    pub(crate) fn is_truncated(&self) -> bool {
        self.source.text().is_some_and(Decoded::is_truncated)
    }

    /// The most memory that reading takes.
    pub(crate) fn memory(&self) -> Bytes {
        match &self.source {
            Source::Parquet(source) => source.memory,
            // A row is held in the window, which grows by doubling, and again as cells.
            _ => Bytes(RECORD_LIMIT as u64) * 4,
        }
    }
}

impl Iterator for Table {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.sample.pop_front().map(Ok).or_else(|| self.source.next_row().transpose())
    }
}

impl Source {
    fn text(&self) -> Option<&Decoded> {
        match self {
            Self::Delimited(source) => Some(&source.text),
            Self::JsonLines(source) => Some(&source.text),
            Self::Parquet(_) => None,
        }
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        match self {
            Self::Delimited(source) => source.next_row(),
            Self::JsonLines(source) => source.next_row(),
            Self::Parquet(source) => source.next_row(),
        }
    }
}

fn too_long() -> String {
    format!("the row is longer than {}", Bytes(RECORD_LIMIT as u64))
}

const BROKE_OFF: &str = "the file breaks off in this row";
