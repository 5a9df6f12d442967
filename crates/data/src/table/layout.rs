//! Works out the separator and the header of delimited text from its first rows.

use super::{SAMPLE_ROWS, Shape, delimited::record, same_name};

/// In order of preference where two fit equally well: a comma may be a decimal mark or part of a sentence.
const SEPARATORS: [u8; 4] = *b"\t;|,";
/// The separator of a table with one column.
const LINE_END: u8 = b'\n';
/// The most rows of titles and remarks above a header.
const TITLE_ROWS: usize = 20;

pub(super) struct Layout {
    pub(super) separator: u8,
    pub(super) header: Option<Vec<String>>,
    pub(super) width: usize,
    /// Where the rows of data begin, in bytes.
    pub(super) start: usize,
}

/// A row that is not empty.
struct Record {
    cells: Vec<String>,
    end: usize,
    after_gap: bool,
}

impl Layout {
    /// `head` is the start of the file, or `all` of it.
    pub(super) fn of(head: &str, all: bool, known: &[&str]) -> Self {
        if let Some((separator, start)) = declared_separator(head) {
            return Self::with(separator, start, &records(head, start, separator, all), known);
        }
        let mut best: Option<(f64, Self)> = None;
        for separator in SEPARATORS {
            let rows = records(head, 0, separator, all);
            let layout = Self::with(separator, 0, &rows, known);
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
        let single = Self::with(LINE_END, 0, &records(head, 0, LINE_END, all), known);
        let is_named = single.header.iter().flatten().any(|cell| known.contains(&cell.to_lowercase().as_str()));
        match best {
            Some((_, layout)) if layout.header.is_some() || !is_named => layout,
            _ => single,
        }
    }

    fn with(separator: u8, start: usize, rows: &[Record], known: &[&str]) -> Self {
        let usual = |width: usize| rows.iter().filter(|row| row.cells.len() == width).count();
        let width = rows.iter().map(|row| row.cells.len()).max_by_key(|&width| (usual(width), width)).unwrap_or(1);
        match header(rows, known).filter(|row| row.cells.len() > 1 || width == 1) {
            Some(row) => Self { separator, header: Some(row.cells.clone()), width: row.cells.len(), start: row.end },
            None => Self { separator, header: None, width, start },
        }
    }

    fn fits(&self, row: &Record) -> bool {
        row.cells.get(self.width..).is_some_and(|beyond| beyond.iter().all(String::is_empty))
    }
}

impl Record {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn has(&self, shapes: &[Shape]) -> bool {
        self.cells.iter().any(|cell| shapes.contains(&Shape::of(cell)))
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

fn records(head: &str, mut end: usize, separator: u8, all: bool) -> Vec<Record> {
    let (mut rows, mut after_gap) = (Vec::new(), false);
    while end < head.len() && rows.len() < SAMPLE_ROWS {
        // A first row longer than the head still shows its separator.
        let Some((cells, used)) = record(&head[end..], separator, all || rows.is_empty()) else { break };
        end += used;
        let is_empty = cells.iter().all(String::is_empty);
        if !is_empty {
            rows.push(Record { cells, end, after_gap });
        }
        after_gap = is_empty;
    }
    rows
}

fn is_known(cell: &str, known: &[&str]) -> bool {
    Shape::of(cell) == Shape::Name && known.iter().any(|name| same_name(cell, name))
}

/// The row that names the columns, if one does.
fn header<'a>(rows: &'a [Record], known: &[&str]) -> Option<&'a Record> {
    let evidence = |at: usize| {
        let (above, row, below) = (&rows[..at], &rows[at], &rows[at + 1..]);
        let column = |column: usize| {
            below.iter().filter_map(move |row| row.cells.get(column)).map(String::as_str).filter(|c| !c.is_empty())
        };
        let cells = || row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
        let names = cells().filter(|(_, cell)| is_known(cell, known)).count();
        // Whatever is above a header is dropped, so it must look like titles: narrower, or set off by an empty row.
        let set_off = rows[..=at].iter().rposition(|row| row.after_gap).filter(|_| names > 0).unwrap_or(0);
        let under_titles = above[set_off..].iter().all(|title| title.filled() < row.filled());
        // Of two columns one may be an index without a name, as pandas writes it.
        let is_title = row.filled() == 1 && below.iter().all(|row| row.filled() > 1) && row.cells.len() != 2;
        let is_data = (names < 2 && row.has(&[Shape::Number, Shape::File])) || (at > 0 && row.has(&[Shape::Sentence]));
        if is_data || (is_title && names == 0 && !below.is_empty()) || !(under_titles || names > 1) {
            return None;
        }
        let recurs = cells().filter(|(at, cell)| column(*at).any(|other| other == *cell)).count();
        let mostly = |shape: Shape| cells().any(|(at, _)| shape.share(column(at)) >= 0.8);
        // A lone cell may be a title or a short sentence, unless it is the first and reads as an identifier.
        let is_identifier =
            at == 0 && row.cells[0].chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let stands_out = mostly(Shape::Number)
            || mostly(Shape::File)
            || (mostly(Shape::Sentence) && !row.has(&[Shape::Sentence]) && (row.filled() > 1 || is_identifier));
        let is_named = names > 1 || (names == 1 && !(recurs > 0 && row.has(&[Shape::Sentence])));
        (is_named || (stands_out && recurs == 0)).then_some((names, row.filled()))
    };
    // Of equals `max_by_key` gives the last, so the search runs upwards.
    let candidates = (0..rows.len().min(TITLE_ROWS)).rev().filter_map(|at| Some((evidence(at)?, &rows[at])));
    candidates.max_by_key(|(evidence, _)| *evidence).map(|(_, row)| row)
}
