//! Where a sentence of prose ends.
//!
//! Unicode's default rules break after every "Dr." and have to classify each character. These look only at closing
//! punctuation, and then at the words on either side of it.

use super::words::{comes_before_number, is_abbreviation, is_title, is_unspaced, opens_sentence, reports_speech};

/// How far from a mark the rules look, in bytes.
pub(super) const CONTEXT: usize = 64;
/// The longest item of a list that is found by its number alone, in bytes.
const ITEM_LIMIT: usize = 400;
const ROMAN: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

/// The length of the first sentence in `text`, if another follows it. Words are one space apart.
///
/// Where the text is `caseless`, a sentence may begin with a small letter.
pub(super) fn first_sentence(text: &str, caseless: bool) -> Option<usize> {
    let item = Item::at(text);
    let next_item = item.as_ref().and_then(|item| item.successor(text));
    let mut at = item.map_or(0, |item| item.length);
    let bytes = &text.as_bytes()[..next_item.unwrap_or(text.len())];
    // The first bytes of all the marks in `is_mark`.
    let may_be_mark = |byte: &u8| matches!(byte, b'.' | b'!' | b'?' | 0xd6 | 0xd8 | 0xdb | 0xe0..=0xe3 | 0xef);
    while let Some(offset) = bytes.get(at..).and_then(|rest| rest.iter().position(may_be_mark)) {
        at += offset;
        if !text[at..].starts_with(is_mark) {
            at += 1;
            continue;
        }
        let stop = Stop::at(text, at);
        if stop.ends_sentence(caseless) {
            return Some(stop.end);
        }
        at = stop.end;
    }
    next_item
}

/// Whether `line` ends in closing punctuation.
pub(super) fn is_closed(line: &str) -> bool {
    line.trim_end_matches(|letter| is_closer(letter) || letter == ' ').ends_with(is_mark)
}

fn is_mark(letter: char) -> bool {
    matches!(letter, '.' | '!' | '?' | '…' | '‼' | '⁇' | '⁈' | '⁉') || is_full_stop(letter)
}

/// Marks that do nothing but end sentences, and need no space after them.
fn is_full_stop(letter: char) -> bool {
    matches!(letter, '。' | '｡' | '！' | '？' | '؟' | '۔' | '।' | '॥' | '։' | '።' | '။' | '។')
}

fn is_closer(letter: char) -> bool {
    "\"')]}_*”’»›」』）》】".contains(letter)
}

/// A run of closing marks with the quotes and brackets after it, and the text on both sides.
struct Stop<'a> {
    before: &'a str,
    marks: &'a str,
    closers: &'a str,
    after: &'a str,
    end: usize,
}

impl<'a> Stop<'a> {
    fn at(text: &'a str, start: usize) -> Self {
        let mut rest = text[start..].trim_start_matches(is_mark);
        // An ellipsis may be spaced out, unlike the point of ".NET" or ".5".
        while let Some(more) = rest.strip_prefix(" .").filter(|more| !more.starts_with(char::is_alphanumeric)) {
            rest = more.trim_start_matches(is_mark);
        }
        let marks = &text[start..text.len() - rest.len()];
        // French sets its closing quote off by a space, and German closes with the English opening one.
        let after =
            rest.strip_prefix(" » ").or(rest.strip_prefix("“ ")).map(|more| &rest[rest.len() - more.len() - 1..]);
        let after = after.unwrap_or_else(|| rest.trim_start_matches(is_closer));
        Self {
            before: &text[text.ceil_char_boundary(start.saturating_sub(CONTEXT))..start],
            marks,
            closers: &rest[..rest.len() - after.len()],
            after: &after[..after.floor_char_boundary(CONTEXT)],
            end: text.len() - after.len(),
        }
    }

    fn ends_sentence(&self, caseless: bool) -> bool {
        let next = self.after.trim_start();
        if next.is_empty() || next.starts_with([',', ';', ':', '，', '、']) {
            return false;
        }
        if self.marks.contains(is_full_stop) {
            // Japanese ties a quotation to its verb with a particle.
            return self.closers.is_empty() || !next.starts_with(['と', 'っ']);
        }
        if !self.after.starts_with(' ') {
            return next.starts_with(is_unspaced) && self.before.ends_with(is_unspaced) && !self.marks.contains('…');
        }
        let next = next.trim_start_matches(|letter: char| !letter.is_alphanumeric());
        let (next_word, later) =
            next.split_at(next.find(|letter: char| !letter.is_alphanumeric()).unwrap_or(next.len()));
        if self.before.ends_with(['[', '(']) || (next.starts_with(char::is_lowercase) && !caseless) {
            return false;
        }
        if !self.closers.is_empty() {
            let verb = later.trim_start().split(|letter: char| !letter.is_alphabetic()).next();
            return self.marks == "." || !verb.is_some_and(reports_speech);
        }
        match self.marks {
            "." => self.point_ends_sentence(next_word, later),
            // "I" has its capital anywhere, so it does not show whether the thought goes on.
            "..." | ". . ." | "…" => next_word != "I" && !caseless,
            _ => true,
        }
    }

    fn point_ends_sentence(&self, next_word: &str, later: &str) -> bool {
        let is_part = |letter: char| letter.is_alphanumeric() || matches!(letter, '.' | '-' | '°' | '\'' | '’');
        let written = self.before[self.before.trim_end_matches(is_part).len()..].trim_start_matches(['\'', '.', '-']);
        let written = written.rsplit("--").next().unwrap_or(written);
        if written.len() > 8 {
            return true;
        }
        let word = written.to_lowercase();
        if is_title(&word) || (comes_before_number(&word) && next_word.starts_with(char::is_numeric)) {
            return false;
        }
        let is_initial =
            written.chars().count() == 1 && written.starts_with(|c: char| c.is_uppercase() || c.is_ascii_lowercase());
        let is_letters = |part: &str| part.chars().count() <= 2 && part.chars().all(char::is_alphabetic);
        let is_acronym = word.contains('.') && word.split(['.', '-']).all(is_letters);
        if is_initial || is_acronym || is_abbreviation(&word) {
            return opens_sentence(&next_word.to_lowercase()) && !later.starts_with('.');
        }
        true
    }
}

/// The number that opens an item of a list, such as `1.`, `b)`, `IV.` or `• 10.`
struct Item<'a> {
    bullet: &'a str,
    number: &'a str,
    close: &'a str,
    length: usize,
}

impl<'a> Item<'a> {
    fn at(text: &'a str) -> Option<Self> {
        let rest = text.strip_prefix(['•', '⁃', '-', '*']).map_or(text, str::trim_start);
        let digits = rest.bytes().take(6).take_while(u8::is_ascii_alphanumeric).count();
        let (number, after) = rest.split_at(digits);
        let close = [".) ", ". ", ") "].into_iter().find(|close| after.starts_with(close))?;
        let is_number = match number.as_bytes() {
            [] => false,
            [_] => true,
            all => (all.len() <= 3 && all.iter().all(u8::is_ascii_digit)) || all.iter().all(|b| b"IVXL".contains(b)),
        };
        let length = text.len() - after.len() + close.len();
        is_number.then(|| Self { bullet: &text[..text.len() - rest.len()], number, close, length })
    }

    /// Where the next item of the list begins, if it is near.
    fn successor(&self, text: &str) -> Option<usize> {
        let number = match (self.number.parse::<u32>(), self.number.as_bytes()) {
            (Ok(number), _) => (number + 1).to_string(),
            (_, &[letter @ b'a'..=b'y']) => char::from(letter + 1).to_string(),
            _ => ROMAN.windows(2).find(|pair| pair[0] == self.number)?[1].to_owned(),
        };
        let near = text.get(self.length..text.floor_char_boundary(ITEM_LIMIT))?;
        Some(self.length + near.find(&format!(" {}{number}{}", self.bullet, self.close))?)
    }
}
