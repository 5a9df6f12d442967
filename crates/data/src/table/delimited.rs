//! CSV and its kin.
//!
//! The records are cut here and not by the `csv` crate, which has no limit on a record, keeps the quotes of a padded
//! cell, and lets one stray quote swallow the rows after it.

use super::{BROKE_OFF, RECORD_LIMIT, Row, SAMPLE_BYTES, layout::Layout, too_long};
use crate::{Result, encoding::Decoded};

/// The most cells that a record is cut into, which bounds the memory of a row of nothing but separators.
const CELL_LIMIT: usize = 16_384;

pub(super) struct Delimited {
    pub(super) text: Decoded,
    separator: u8,
    width: usize,
    line: u64,
}

impl Delimited {
    pub(super) fn open(mut text: Decoded, known: &[&str]) -> Result<(Self, Layout)> {
        let head = text.peek(SAMPLE_BYTES + 1)?;
        let layout = Layout::of(head, head.len() <= SAMPLE_BYTES, known);
        let line = 1 + line_ends(&head[..layout.start]);
        text.consume(layout.start);
        Ok((Self { text, separator: layout.separator, width: layout.width, line }, layout))
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row>> {
        let mut wanted = 1;
        loop {
            let text = self.text.peek(wanted)?;
            if text.is_empty() {
                return Ok(None);
            }
            let (line, ended, full) = (self.line, text.len() < wanted, text.len() >= RECORD_LIMIT);
            let Some((mut cells, used)) = record(text, self.separator, ended || full) else {
                wanted = (2 * text.len()).min(RECORD_LIMIT);
                continue;
            };
            if full && !text[..used].ends_with('\n') {
                self.line += line_ends(&text[..used]) + 1;
                self.text.consume(used);
                self.text.read_line(&mut String::new(), 0)?;
                return Ok(Some(Row { line, cells: Err(too_long()) }));
            }
            // In a table of one column, `""` is how a row without a value is written.
            let is_empty = cells.iter().all(String::is_empty) && !(self.width == 1 && text.starts_with('"'));
            self.line += line_ends(&text[..used]);
            self.text.consume(used);
            wanted = 1;
            if is_empty {
                continue;
            }
            let (filled, width) =
                (cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1), self.width);
            let cells = if self.text.broke_off() {
                Err(BROKE_OFF.to_owned())
            } else if filled > width {
                Err(format!("the row has {filled} cells and the table {width} columns; a cell may lack its quotes"))
            } else {
                cells.resize(width, String::new());
                Ok(cells)
            };
            return Ok(Some(Row { line, cells }));
        }
    }
}

fn line_ends(text: &str) -> u64 {
    text.bytes().filter(|&byte| byte == b'\n').count() as u64
}

/// The cells of the record that starts `text`, and its length. `None` asks for more text, unless this is `all` of it.
pub(super) fn record(text: &str, separator: u8, all: bool) -> Option<(Vec<String>, usize)> {
    let bytes = text.as_bytes();
    let ends_cell = |byte: u8| byte == separator || byte == b'\n';
    let after_padding = |from: usize| {
        from + bytes[from..].iter().take_while(|&&byte| matches!(byte, b' ' | b'\t') && byte != separator).count()
    };
    let (mut cells, mut at) = (Vec::new(), 0);
    loop {
        let start = after_padding(at);
        let mut quoted = None;
        if bytes.get(start) == Some(&b'"') {
            match closing_quote(text, start + 1).map(|close| (close, after_padding(close + 1))) {
                Some((close, end)) if bytes.get(end).is_none_or(|&byte| ends_cell(byte)) => {
                    quoted = Some((text[start + 1..close].trim().replace("\"\"", "\""), end));
                }
                None if !all => return None,
                // A quote that does not enclose the cell is part of its text.
                _ => {}
            }
        }
        let (cell, end) = quoted.unwrap_or_else(|| {
            let end = start + bytes[start..].iter().take_while(|&&byte| !ends_cell(byte)).count();
            (text[start..end].trim().to_owned(), end)
        });
        if cells.len() < CELL_LIMIT {
            cells.push(cell);
        }
        match bytes.get(end) {
            Some(b'\n') => return Some((cells, end + 1)),
            Some(_) => at = end + 1,
            None => return all.then_some((cells, end)),
        }
    }
}

/// The first quote from `at` on that is not doubled.
fn closing_quote(text: &str, mut at: usize) -> Option<usize> {
    loop {
        at += text[at..].find('"')?;
        if !text[at + 1..].starts_with('"') {
            return Some(at);
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        sample::{Index, select},
        test_runner::RngSeed,
    };

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_record_comes_back_as_the_csv_crate_wrote_it(
            cells in prop::collection::vec("[aé\",;|\t\n ]{0,6}", 1..5),
            separator in select(&b",;|\t"[..]),
            cut: Index,
        ) {
            let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
            writer.write_record(&cells).unwrap();
            let line = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            let expected = cells.iter().map(|cell| cell.trim().to_owned()).collect();
            prop_assert_eq!(record(&format!("{line}\"next\"\n"), separator, false), Some((expected, line.len())));
            let start = &line[..line.floor_char_boundary(cut.index(line.len()))];
            prop_assert_eq!(record(start, separator, false), None);
        }
    }
}
