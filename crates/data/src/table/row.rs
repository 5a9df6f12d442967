//! What every kind of table is read into, and the limits that they share.

use std::path::Path;

use crate::{Bytes, Error};

/// The most bytes in one row of a text table. A longer row is a faulty one.
pub(super) const RECORD_LIMIT: usize = 4 << 20;
/// The most columns in a table, which is as many as Excel has.
pub(super) const COLUMN_LIMIT: usize = 16_384;
/// How much of a table is looked at to learn its layout.
pub(super) const SAMPLE_BYTES: usize = 64 << 10;
pub(super) const SAMPLE_ROWS: usize = 200;
/// The most that those rows may take with their empty cells and nested values.
pub(super) const SAMPLE_MEMORY: usize = 2 << 20;
pub(super) const BROKE_OFF: &str = "the file breaks off in this row";

/// One row of a table.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    /// The line on which it starts, or its row in Parquet or a sheet; from 1.
    pub(crate) line: u64,
    /// One trimmed cell for each column, empty where there is no value; or why the row cannot be read.
    pub(crate) cells: Result<Vec<String>, String>,
}

/// The columns of a table.
pub(super) struct Columns {
    pub(super) names: Vec<String>,
    /// For each, whether its values come from inside a list or an object.
    pub(super) nested: Vec<bool>,
    /// Whether the names come from the file.
    pub(super) are_named: bool,
}

pub(super) fn too_long() -> String {
    format!("the row is longer than {}", Bytes(RECORD_LIMIT as u64))
}

pub(super) fn too_wide(path: &Path) -> Error {
    Error::invalid(path, format!("has more than {COLUMN_LIMIT} columns"), "save only the columns that you need")
}

pub(super) fn line_ends(text: &str) -> u64 {
    text.bytes().filter(|&byte| byte == b'\n').count() as u64
}
