//! CSV and its kin.

use super::{
    cell::number,
    layout::Layout,
    record::{Dialect, LINE_END, joins_rows, record},
    row::{BROKE_OFF, COLUMN_LIMIT, Columns, RECORD_LIMIT, Row, SAMPLE_BYTES, line_ends, too_long, too_wide},
};
use crate::{Header, Quotes, Reading, Result, decoded::Decoded};

pub(super) struct Delimited {
    pub(super) text: Decoded,
    layout: Layout,
    /// The cells of a sheet cannot slip, so those beyond its columns are mere notes.
    is_sheet: bool,
    header_line: u64,
    line: u64,
    /// The first line whose quotation mark was taken for text.
    first_stray_quote: Option<u64>,
    /// The first line of a cell that goes on in the next.
    first_long_cell: Option<u64>,
}

impl Delimited {
    pub(super) fn open(mut text: Decoded, known: &[&str], reading: Reading) -> Result<Self> {
        let (head, all) = head(&mut text)?;
        let layout = Layout::of(head, all, known, reading);
        Self::new(text, layout, false)
    }

    pub(super) fn of_lines(mut text: Decoded, known: &[&str], reading: Reading) -> Result<Self> {
        let (head, all) = head(&mut text)?;
        let layout = Layout::separated_by(LINE_END, head, all, known, reading);
        Self::new(text, layout, false)
    }

    /// For a sheet that was written out with tabs and without quotes.
    pub(super) fn of_sheet(mut text: Decoded, known: &[&str], header: Header) -> Result<Self> {
        let (head, all) = head(&mut text)?;
        let layout = Layout::of_sheet(head, all, known, header);
        Self::new(text, layout, true)
    }

    fn new(mut text: Decoded, layout: Layout, is_sheet: bool) -> Result<Self> {
        if layout.width > COLUMN_LIMIT {
            return Err(too_wide(text.path()));
        }
        let above = &text.peek(layout.start)?[..layout.start];
        let header_line = 1 + line_ends(above.trim_end());
        let line = 1 + line_ends(above);
        text.consume(layout.start);
        Ok(Self { text, layout, is_sheet, header_line, line, first_stray_quote: None, first_long_cell: None })
    }

    pub(super) fn columns(&self) -> Columns {
        let Layout { header, width, .. } = &self.layout;
        let names = header.clone().unwrap_or_else(|| (1..=*width).map(|column| column.to_string()).collect());
        Columns { names, nested: vec![false; *width], are_named: header.is_some() }
    }

    pub(super) fn describe_separator(&self) -> String {
        match self.layout.dialect.separator {
            LINE_END => "one column".into(),
            b',' => "comma-separated".into(),
            b';' => "semicolon-separated".into(),
            b'\t' => "tab-separated".into(),
            other => format!("separated by `{}`", char::from(other)),
        }
    }

    /// `unit` is what a line is called.
    pub(super) fn describe_header(&self, unit: &str) -> String {
        match (&self.layout.header, self.header_line) {
            (None, _) => "no header (--header)".into(),
            (Some(_), 1) => format!("header on {unit} 1 (--header)"),
            (Some(_), line) => format!("header on {unit} {line} and nothing read above it (--header)"),
        }
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        let stray = |line| format!("quotation marks that would join rows are text, first on line {line} (--quotes no)");
        let long = |line| format!("cells in quotation marks span lines, first on line {line} (--quotes yes)");
        let quotes = [self.first_stray_quote.map(stray), self.first_long_cell.map(long)];
        self.text.remarks().into_iter().chain(quotes.into_iter().flatten()).collect()
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row>> {
        let Layout { dialect, width, .. } = self.layout;
        let mut wanted = 1;
        loop {
            let text = self.text.peek(wanted)?;
            if text.is_empty() {
                return Ok(None);
            }
            let (line, ended, full) = (self.line, text.len() < wanted, text.len() >= RECORD_LIMIT);
            let Some((mut cells, mut used)) = record(text, dialect, ended || full) else {
                wanted = (2 * text.len()).min(RECORD_LIMIT);
                continue;
            };
            if dialect.quotes == Quotes::Auto && joins_rows(&text[..used], cells.len(), dialect.separator, width) {
                (cells, used) = record(text, Dialect { quotes: Quotes::No, ..dialect }, true).unwrap_or((cells, used));
                self.first_stray_quote.get_or_insert(line);
            } else if dialect.quotes == Quotes::Auto && text[..used].trim_end().contains('\n') {
                self.first_long_cell.get_or_insert(line);
            }
            self.line += line_ends(&text[..used]);
            if full && !text[..used].ends_with('\n') {
                self.line += 1;
                self.text.consume(used);
                self.text.read_line(&mut String::new(), 0)?;
                return Ok(Some(Row { line, cells: Err(too_long()) }));
            }
            // In a table of one column, `""` is how a row without a value is written.
            let is_empty = cells.iter().all(String::is_empty) && !(width == 1 && text.starts_with('"'));
            self.text.consume(used);
            if !is_empty {
                return Ok(Some(Row { line, cells: self.fitted(cells) }));
            }
            wanted = 1;
        }
    }

    /// One of `cells` for each column.
    fn fitted(&self, mut cells: Vec<String>) -> Result<Vec<String>, String> {
        let Layout { dialect, width, ref header, .. } = self.layout;
        let filled = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        // Some rows of the STS benchmark name the sources of their two sentences after them.
        let names_sources =
            dialect.separator == b'\t' && header.is_none() && (width, filled) == (7, 9) && number(&cells[4]).is_some();
        if self.text.broke_off() {
            return Err(BROKE_OFF.to_owned());
        } else if filled > width && !names_sources && !self.is_sheet {
            return Err(format!(
                "the row has {filled} cells and the table {width} columns; a cell may lack its quotes"
            ));
        }
        cells.resize(width, String::new());
        Ok(cells)
    }
}

/// The start of `text`, with its first line whole if that is within the limit, and whether it is all of it.
fn head(text: &mut Decoded) -> Result<(&str, bool)> {
    let mut wanted = SAMPLE_BYTES + 1;
    while wanted < RECORD_LIMIT && !text.peek(wanted)?.contains('\n') {
        wanted = (2 * wanted).min(RECORD_LIMIT);
    }
    let head = text.peek(wanted)?;
    Ok((head, head.len() < wanted))
}
