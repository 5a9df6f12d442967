//! Cuts delimited text into cells.
//!
//! That is done here and not by the `csv` crate, which has no limit on a record, keeps the quotes of a padded cell,
//! and lets one stray quote swallow the rows after it.

use std::borrow::Cow;

use super::{cell::number, row::COLUMN_LIMIT};
use crate::Quotes;

/// The separator of a table with one column.
pub(super) const LINE_END: u8 = b'\n';

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) separator: u8,
    pub(super) quotes: Quotes,
}

/// The cells of the record that starts `text`, and its length. `None` asks for more text, unless this is `all` of it.
pub(super) fn record(text: &str, dialect: Dialect, all: bool) -> Option<(Vec<String>, usize)> {
    let Dialect { separator, quotes } = dialect;
    let bytes = text.as_bytes();
    let ends_cell = |byte: u8| byte == separator || byte == b'\n';
    let after_padding = |from: usize| {
        from + bytes[from..].iter().take_while(|&&byte| matches!(byte, b' ' | b'\t') && byte != separator).count()
    };
    let (mut cells, mut at) = (Vec::new(), 0);
    loop {
        let start = after_padding(at);
        let mut quoted = None;
        if quotes != Quotes::No && bytes.get(start) == Some(&b'"') {
            match closing_quote(text, start + 1).map(|close| (close, after_padding(close + 1))) {
                Some((close, end)) if bytes.get(end).is_none_or(|&byte| ends_cell(byte)) => {
                    quoted = Some((Cow::Owned(text[start + 1..close].trim().replace("\"\"", "\"")), end));
                }
                None if !all => return None,
                // A quote that does not enclose the cell is part of its text.
                _ => {}
            }
        }
        let (cell, end) = quoted.unwrap_or_else(|| {
            let end = start + bytes[start..].iter().take_while(|&&byte| !ends_cell(byte)).count();
            (Cow::Borrowed(text[start..end].trim()), end)
        });
        // One too many shows that the limit is passed, and no more bounds the memory of a row of separators.
        if cells.len() <= COLUMN_LIMIT {
            cells.push(cell.into_owned());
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

/// Whether `text`, which was cut into one record of so many `cells`, is really whole rows of a file that quotes
/// nothing: a speech opens in one cell and closes in another.
pub(super) fn joins_rows(text: &str, cells: usize, separator: u8, width: usize) -> bool {
    if width < 2 || !text.contains('"') || text.contains("\"\"") {
        return false;
    }
    let separator = char::from(separator);
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let openers = || lines().map(|line| line.split(separator).next().unwrap_or_default().trim());
    let are_whole = lines().all(|line| line.split(separator).nth(width - 1).is_some());
    match (separator, lines().count()) {
        _ if !are_whole => false,
        ('\t', 1) => cells < width,
        ('\t', _) => {
            let kinds = || openers().map(|cell| (cell.is_empty(), number(cell).is_some()));
            kinds().zip(kinds().skip(1)).all(|(one, next)| one == next)
        }
        // Prose has commas of its own, so it takes row numbers to be sure.
        (_, count) => {
            let ids = || openers().map(|cell| cell.parse::<u32>().ok().map(u64::from));
            count > 2 && ids().zip(ids().skip(1)).all(|(one, next)| one.is_some_and(|one| Some(one + 1) == next))
        }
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
            let dialect = Dialect { separator, quotes: Quotes::Yes };
            prop_assert_eq!(record(&format!("{line}\"next\"\n"), dialect, false), Some((expected, line.len())));
            let start = &line[..line.floor_char_boundary(cut.index(line.len()))];
            prop_assert_eq!(record(start, dialect, false), None);
        }
    }
}
