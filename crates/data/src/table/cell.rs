//! What the text of one cell means.

/// How much of a cell is looked at to tell its shape.
const SHAPE_BYTES: usize = 16 << 10;

/// The finite number in `cell`. Of a comma and a point, the later is the decimal mark; a lone comma is one too.
pub(crate) fn number(cell: &str) -> Option<f64> {
    if cell.chars().nth(40).is_some() {
        return None;
    }
    let cell: String = cell.chars().map(narrow).collect();
    let plain = match (cell.rfind(','), cell.rfind('.')) {
        (Some(comma), Some(point)) if comma < point => cell.replace(',', ""),
        (Some(_), _) => cell.replace('.', "").replace(',', "."),
        (None, _) => cell,
    };
    plain.parse().ok().filter(|value: &f64| value.is_finite())
}

/// The ASCII twin of the minus sign, and of the full-width forms that East Asian keyboards type.
fn narrow(letter: char) -> char {
    match letter {
        '\u{2212}' => '-',
        '！'..='～' => char::from((u32::from(letter) - 0xfee0) as u8),
        _ => letter,
    }
}

/// Whether `cell` is empty, or holds what programs and people write where there is no value.
pub(crate) fn is_missing(cell: &str) -> bool {
    let marks = ["", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"];
    marks.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// Whether two column names differ only in letter case, spaces and punctuation, as `File Name` and `file_name`.
pub(crate) fn same_name(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

/// What [`same_name`] compares.
pub(super) fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// Adds `text` to `line`, with Unicode's paragraph separator for an empty line and a space for any other line end.
pub(super) fn push_on_one_line(line: &mut String, text: &str) {
    let mut gap = None;
    for part in text.trim().lines() {
        if part.is_empty() {
            gap = Some('\u{2029}');
        } else {
            line.extend(gap.replace(' '));
            line.extend(part.chars().map(|letter| if matches!(letter, '\t' | '\r') { ' ' } else { letter }));
        }
    }
}

/// What a cell looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Empty,
    Number,
    /// A file name or an address.
    File,
    /// Several words, or a few with a full stop.
    Sentence,
    /// A label, an id or the name of a column.
    Name,
}

impl Shape {
    pub(crate) fn of(cell: &str) -> Self {
        let cell = &cell[..cell.floor_char_boundary(SHAPE_BYTES)];
        let is_extension = |end: &str| (3..=4).contains(&end.len()) && end.bytes().all(|b| b.is_ascii_alphabetic());
        let words = cell.split_whitespace().take(4).count();
        // From Thai on come the scripts that leave no space between words.
        let unspaced = cell.chars().filter(|&letter| letter >= '\u{e00}' && letter.is_alphabetic()).take(7).count();
        if cell.is_empty() {
            Self::Empty
        } else if number(cell).is_some() {
            Self::Number
        } else if words < 4 && (cell.contains("://") || cell.rsplit_once('.').is_some_and(|(_, e)| is_extension(e))) {
            Self::File
        } else if words == 4 || unspaced == 7 || (words > 1 && cell.ends_with(['.', '?', '!'])) || cell.ends_with('。')
        {
            Self::Sentence
        } else {
            Self::Name
        }
    }

    /// The share of `cells` that have this shape; 0 where there are none.
    pub(crate) fn share<'a>(self, cells: impl Iterator<Item = &'a str>) -> f64 {
        let (mut alike, mut all) = (0, 0);
        for cell in cells {
            alike += usize::from(Self::of(cell) == self);
            all += 1;
        }
        alike as f64 / all.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_number_is_the_same_with_either_decimal_mark(thousands in -999..999, units in 0..1000, cents in 0..100) {
            let expected = format!("{thousands}{units:03}.{cents:02}").parse().ok();
            for (group, mark) in [("", "."), ("", ","), (",", "."), (".", ",")] {
                prop_assert_eq!(number(&format!("{thousands}{group}{units:03}{mark}{cents:02}")), expected);
            }
        }
    }
}
