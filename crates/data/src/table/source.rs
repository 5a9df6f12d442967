//! The readers of the four kinds of table, as one.

use std::path::Path;

use super::{
    delimited::Delimited,
    json::{Json, is_json},
    parquet::Parquet,
    row::{Columns, RECORD_LIMIT, Row, SAMPLE_BYTES, SAMPLE_MEMORY},
    workbook::Sheet,
};
use crate::{Bytes, Error, Reading, Result, decoded::Decoded, unpack::Form};

/// What kind of file a table is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Delimited,
    JsonLines,
    /// JSON in any other form.
    Json,
    Workbook,
    Parquet,
}

pub(super) enum Source {
    Delimited(Delimited),
    Json(Json),
    Sheet(Sheet),
    Parquet(Parquet),
}

impl Source {
    pub(super) fn open(path: &Path, form: Form, known: &[&str], reading: Reading) -> Result<(Self, Columns)> {
        match form {
            Form::Other(bytes) => Self::of_text(Decoded::new(path, bytes, reading.encoding)?, known, reading),
            Form::Parquet(file) => {
                let parquet = Parquet::open(path, file, known)?;
                let columns = parquet.columns();
                Ok((Self::Parquet(parquet), columns))
            }
            Form::Workbook(zip) => {
                let sheet = Sheet::open(path, zip, known, reading)?;
                let columns = sheet.rows.columns();
                Ok((Self::Sheet(sheet), columns))
            }
            Form::Zip(_) | Form::Tar(_) => {
                Err(Error::invalid(path, "is an archive of files, not a table", "unpack it, and name what it holds"))
            }
        }
    }

    pub(super) fn of_text(mut text: Decoded, known: &[&str], reading: Reading) -> Result<(Self, Columns)> {
        if is_json(text.peek(SAMPLE_BYTES)?) {
            return Json::open(text).map(|(json, columns)| (Self::Json(json), columns));
        }
        let rows = Delimited::open(text, known, reading)?;
        let columns = rows.columns();
        Ok((Self::Delimited(rows), columns))
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row>> {
        match self {
            Self::Delimited(rows) | Self::Sheet(Sheet { rows, .. }) => rows.next_row(),
            Self::Json(json) => json.next_row(),
            Self::Parquet(parquet) => parquet.next_row(),
        }
    }

    pub(super) fn format(&self) -> Format {
        match self {
            Self::Delimited(_) => Format::Delimited,
            Self::Json(json) if json.is_lines() => Format::JsonLines,
            Self::Json(_) => Format::Json,
            Self::Sheet(_) => Format::Workbook,
            Self::Parquet(_) => Format::Parquet,
        }
    }

    pub(super) fn text(&self) -> Option<&Decoded> {
        match self {
            Self::Delimited(rows) => Some(&rows.text),
            Self::Json(json) => Some(json.text()),
            Self::Sheet(_) | Self::Parquet(_) => None,
        }
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::Delimited(rows) => {
                format!("{}, {}, {}", rows.describe_separator(), rows.describe_header("line"), rows.text.encoding())
            }
            Self::Json(json) => format!("{}, {}", json.describe(), json.text().encoding()),
            Self::Sheet(sheet) => format!("sheet `{}` (--sheet), {}", sheet.name, sheet.rows.describe_header("row")),
            Self::Parquet(_) => "Parquet".into(),
        }
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        match self {
            Self::Delimited(rows) => rows.remarks(),
            Self::Json(json) => json.text().remarks(),
            Self::Sheet(Sheet { others, .. }) if !others.is_empty() => {
                vec![format!("sheets that are not read: `{:.200}`", others.join("`, `"))]
            }
            Self::Sheet(_) | Self::Parquet(_) => Vec::new(),
        }
    }

    pub(super) fn memory(&self) -> Bytes {
        let row = Bytes(RECORD_LIMIT as u64);
        match self {
            // A row is held in the window, which grows by doubling, and again as cells.
            Self::Delimited(_) => row * 4,
            Self::Sheet(sheet) => row * 4 + sheet.memory,
            // It is also held whole, and once more if it has a NaN.
            Self::Json(_) => row * 6,
            Self::Parquet(parquet) => parquet.memory + Bytes(SAMPLE_MEMORY as u64),
        }
    }
}
