//! Which of a table's first rows names its columns.

use super::cell::{Shape, is_missing, same_name};

/// The most rows of titles and remarks above a header.
const TITLE_ROWS: usize = 20;
/// A column has a shape if this share of its cells do.
const MOST: f64 = 0.8;

/// A row that is not empty.
pub(super) struct Record {
    pub(super) cells: Vec<String>,
    pub(super) end: usize,
    pub(super) after_gap: bool,
}

impl Record {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn has(&self, shapes: &[Shape]) -> bool {
        self.cells.iter().any(|cell| shapes.contains(&Shape::of(cell)))
    }
}

pub(super) fn is_known(cell: &str, known: &[&str]) -> bool {
    Shape::of(cell) == Shape::Name && known.iter().any(|name| same_name(cell, name))
}

/// The row that names the columns, if one does.
pub(super) fn find<'a>(rows: &'a [Record], known: &[&str]) -> Option<&'a Record> {
    let evidence = |at: usize| {
        let row = &rows[at];
        let names = row.cells.iter().filter(|cell| is_known(cell, known)).count();
        let candidate = Candidate { above: &rows[..at], row, below: &rows[at + 1..], names };
        candidate.is_header().then(|| (names, row.filled()))
    };
    // Of equals `max_by_key` gives the last, so the search runs upwards.
    let candidates = (0..rows.len().min(TITLE_ROWS)).rev().filter_map(|at| Some((evidence(at)?, &rows[at])));
    candidates.max_by_key(|(evidence, _)| *evidence).map(|(_, row)| row)
}

struct Candidate<'a> {
    above: &'a [Record],
    row: &'a Record,
    below: &'a [Record],
    /// How many of its cells are known names.
    names: usize,
}

impl Candidate<'_> {
    fn is_header(&self) -> bool {
        if self.is_data() || self.is_title() || !(self.is_under_titles() || self.names > 1) {
            return false;
        }
        let recurs = self.cells().any(|(at, cell)| self.column(at).any(|other| other == cell));
        let is_named = self.names > 1 || (self.names == 1 && !(recurs && self.row.has(&[Shape::Sentence])));
        is_named || (!recurs && self.stands_out() && !self.lacks_its_number())
    }

    fn is_data(&self) -> bool {
        (self.names < 2 && self.row.has(&[Shape::Number, Shape::File]))
            || (!self.above.is_empty() && self.row.has(&[Shape::Sentence]))
    }

    fn is_title(&self) -> bool {
        // Of two columns one may be an index without a name, as pandas writes it.
        let is_alone = self.row.filled() == 1 && self.row.cells.len() != 2;
        is_alone && self.names == 0 && !self.below.is_empty() && self.below.iter().all(|row| row.filled() > 1)
    }

    /// Whatever is above a header is dropped, so it must look like titles: narrower, or set off by an empty row.
    fn is_under_titles(&self) -> bool {
        let gap =
            if self.row.after_gap { Some(self.above.len()) } else { self.above.iter().rposition(|row| row.after_gap) };
        let set_off = gap.filter(|_| self.names > 0).unwrap_or(0);
        self.above[set_off..].iter().all(|title| title.filled() < self.row.filled())
    }

    /// Whether a cell is unlike those below it.
    fn stands_out(&self) -> bool {
        let mostly = |shape: Shape| self.cells().any(|(at, _)| shape.share(self.column(at)) >= MOST);
        let has_company = self.row.filled() > 1;
        // A lone cell may be a title or a short sentence, unless it is the first and reads as an identifier.
        let is_identifier = self.above.is_empty()
            && self.row.cells[0].chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let is_words = !self.row.has(&[Shape::Sentence]);
        mostly(Shape::Number)
            || mostly(Shape::File)
            || (is_words && mostly(Shape::Sentence) && (has_company || is_identifier))
            || (is_words && has_company && self.heads_codes())
    }

    /// Whether a cell without a digit is above a column of codes, such as `p07` or `0a4e1b`, that all have one.
    fn heads_codes(&self) -> bool {
        let is_code = |cell: &str| cell.contains(|letter: char| letter.is_ascii_digit()) && !cell.contains(' ');
        let has_codes = |at: usize| {
            let count = self.column(at).count();
            count > 1 && self.column(at).filter(|cell| is_code(cell)).count() * 20 >= count * 19
        };
        self.above.is_empty() && self.cells().any(|(at, cell)| !is_code(cell) && !is_missing(cell) && has_codes(at))
    }

    /// Whether the row is text that differs from the rows below only in having no score.
    fn lacks_its_number(&self) -> bool {
        let is_statement = |cell: &str| Shape::of(cell) == Shape::Sentence && cell.ends_with(['.', '!', '。']);
        let is_pair = self.cells().filter(|(_, cell)| is_statement(cell)).count() > 1;
        let has_phrase = self.cells().any(|(_, cell)| cell.contains(' ') || Shape::of(cell) == Shape::Sentence);
        // pandas leaves the name of its index empty.
        let is_gap = |at: usize, cell: &str| is_missing(cell) && (at > 0 || !cell.is_empty());
        let has_gap = (self.row.cells.iter().enumerate())
            .any(|(at, cell)| is_gap(at, cell) && Shape::Number.share(self.column(at)) >= MOST);
        is_pair || (has_phrase && has_gap)
    }

    fn cells(&self) -> impl Iterator<Item = (usize, &str)> {
        self.row.cells.iter().map(String::as_str).enumerate().filter(|(_, cell)| !cell.is_empty())
    }

    fn column(&self, at: usize) -> impl Iterator<Item = &str> {
        self.below.iter().filter_map(move |row| row.cells.get(at)).map(String::as_str).filter(|cell| !cell.is_empty())
    }
}
