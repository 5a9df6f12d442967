//! Works out the separator and the columns of delimited text from its first rows.

use super::{
    header::{self, Record, is_known},
    record::{Dialect, LINE_END, record},
    row::SAMPLE_ROWS,
};
use crate::{Header, Quotes, Reading};

/// In order of preference where two fit equally well: a comma may be a decimal mark or part of a sentence.
const SEPARATORS: [u8; 4] = *b"\t;|,";
/// The most cells that are looked at, which keeps a wide table quick and small.
const SAMPLE_CELLS: usize = 1 << 16;

pub(super) struct Layout {
    pub(super) dialect: Dialect,
    pub(super) header: Option<Vec<String>>,
    pub(super) width: usize,
    /// Where the rows of data begin, in bytes.
    pub(super) start: usize,
}

impl Layout {
    /// `head` is the start of the file, or `all` of it.
    pub(super) fn of(head: &str, all: bool, known: &[&str], reading: Reading) -> Self {
        let guessed = || (separator(head, all, known, reading.quotes), 0);
        let (separator, start) = declared_separator(head).unwrap_or_else(guessed);
        let layout = Self::separated_by(separator, &head[start..], all, known, reading);
        Self { start: start + layout.start, ..layout }
    }

    pub(super) fn separated_by(separator: u8, head: &str, all: bool, known: &[&str], reading: Reading) -> Self {
        let dialect = Dialect { separator, quotes: reading.quotes };
        Self::with(dialect, &records(head, dialect, all), known, reading.header)
    }

    /// As [`Self::of`], for tab-separated rows that end at their last value.
    pub(super) fn of_sheet(head: &str, all: bool, known: &[&str], header: Header) -> Self {
        let dialect = Dialect { separator: b'\t', quotes: Quotes::No };
        let mut rows = records(head, dialect, all);
        let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(1);
        rows.truncate(SAMPLE_CELLS / width);
        rows.iter_mut().for_each(|row| row.cells.resize(width, String::new()));
        Self::with(dialect, &rows, known, header)
    }

    fn with(dialect: Dialect, rows: &[Record], known: &[&str], header: Header) -> Self {
        let usual = |width: usize| rows.iter().filter(|row| row.cells.len() == width).count();
        let width = rows.iter().map(|row| row.cells.len()).max_by_key(|&width| (usual(width), width)).unwrap_or(1);
        let found = || header::find(rows, known).filter(|row| row.cells.len() > 1 || width == 1);
        let names = match header {
            Header::Auto => found(),
            Header::Yes => found().or_else(|| rows.iter().find(|row| row.cells.len() >= width)),
            Header::No => None,
        };
        match names {
            Some(row) => Self { dialect, header: Some(row.cells.clone()), width: row.cells.len(), start: row.end },
            None => Self { dialect, header: None, width, start: 0 },
        }
    }

    fn fits(&self, row: &Record) -> bool {
        row.cells.get(self.width..).is_some_and(|beyond| beyond.iter().all(String::is_empty))
    }
}

/// The separator that cuts the rows most evenly, or that shows a header.
fn separator(head: &str, all: bool, known: &[&str], quotes: Quotes) -> u8 {
    let cut_by = |separator: u8| {
        let dialect = Dialect { separator, quotes };
        let rows = records(head, dialect, all);
        (Layout::with(dialect, &rows, known, Header::Auto), rows)
    };
    let mut best: Option<(f64, Layout)> = None;
    for separator in SEPARATORS {
        let (layout, rows) = cut_by(separator);
        let body: Vec<_> = rows.iter().filter(|row| row.end >= layout.start).collect();
        let fit = body.iter().filter(|row| layout.fits(row)).count() as f64 / body.len().max(1) as f64;
        // In a single column of sentences many rows have one comma, but not all, and a space follows it.
        let spaced = head.as_bytes().windows(2).filter(|pair| *pair == [separator, b' ']).count();
        let is_punctuation = spaced * 2 > head.bytes().filter(|&byte| byte == separator).count() && fit < 0.9;
        let is_named = layout.header.iter().flatten().any(|cell| is_known(cell, known));
        let score = fit + f64::from(u8::from(is_named));
        let is_plausible = layout.width > 1 && (is_named || (fit > 0.5 && !is_punctuation));
        if is_plausible && best.as_ref().is_none_or(|(best, _)| score > *best) {
            best = Some((score, layout));
        }
    }
    let (single, _) = cut_by(LINE_END);
    let is_named = single.header.iter().flatten().any(|cell| known.contains(&cell.to_lowercase().as_str()));
    match best {
        Some((_, layout)) if layout.header.is_some() || !is_named => layout.dialect.separator,
        _ => LINE_END,
    }
}

/// Excel's `sep=;` line, and its length.
fn declared_separator(head: &str) -> Option<(u8, usize)> {
    let line = head.split_inclusive('\n').next()?;
    match line.trim_matches(['"', ' ', '\n']).as_bytes() {
        [word @ .., separator] if word.eq_ignore_ascii_case(b"sep=") => Some((*separator, line.len())),
        _ => None,
    }
}

fn records(head: &str, dialect: Dialect, all: bool) -> Vec<Record> {
    let (mut rows, mut after_gap) = (Vec::new(), false);
    let (mut end, mut held) = (0, 0);
    while end < head.len() && rows.len() < SAMPLE_ROWS && held < SAMPLE_CELLS {
        // A first row longer than the head still shows its separator.
        let Some((cells, used)) = record(&head[end..], dialect, all || rows.is_empty()) else { break };
        end += used;
        let is_empty = cells.iter().all(String::is_empty);
        if !is_empty {
            held += cells.len();
            rows.push(Record { cells, end, after_gap });
        }
        after_gap = is_empty;
    }
    rows
}
