//! Cuts a stream of text into sentences, in fixed memory.

use std::collections::VecDeque;

use super::{
    SENTENCE_LIMIT,
    boundary::{CONTEXT, first_sentence},
    style::{SEPARATORS, Style, Unit},
    words::is_unspaced,
};
use crate::Result;

/// The end of a sentence is sought in exactly this many bytes from its start, or in the rest of its paragraph. That is
/// why no sentence depends on where a read ends.
const WINDOW: usize = SENTENCE_LIMIT + 2 * CONTEXT;

/// A sentence whose words are one space apart.
pub(super) struct Piece<'a> {
    pub(super) text: &'a str,
    /// The line on which it starts.
    pub(super) line: u64,
    /// It went on past [`SENTENCE_LIMIT`].
    pub(super) cut: bool,
}

pub(super) struct Splitter {
    style: Style,
    /// `pending[start..]` is the part of the paragraph that has not been given out.
    pending: String,
    start: usize,
    /// Where in `pending` each line begins, and its number.
    lines: VecDeque<(usize, u64)>,
    line: u64,
    gap: Gap,
    /// `start` lies inside a sentence that was cut.
    dropping: bool,
}

/// The white space since the last character.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    None,
    Space,
    LineEnd,
}

impl Splitter {
    pub(super) fn new(style: Style) -> Self {
        Self {
            style,
            pending: String::new(),
            start: 0,
            lines: VecDeque::new(),
            line: 1,
            gap: Gap::None,
            dropping: false,
        }
    }

    /// The line that the next text is on.
    pub(super) fn line(&self) -> u64 {
        self.line
    }

    /// Takes more text, and gives `emit` the sentences that are now certain.
    pub(super) fn push(&mut self, mut text: &str, emit: &mut impl FnMut(Piece) -> Result<()>) -> Result<()> {
        while !text.is_empty() {
            let (run, rest) = text.split_at(plain_run(text));
            let mut letters = rest.chars();
            self.append(run);
            match letters.next() {
                Some('\n') => self.end_line(emit)?,
                Some(letter) if self.style.unicode_lines && SEPARATORS.contains(&letter) => self.end_line(emit)?,
                Some('\u{2029}') => self.finish(emit)?,
                Some('\u{feff}') | None => {}
                Some(_) => self.gap = self.gap.max(Gap::Space),
            }
            text = letters.as_str();
            while self.pending.len() - self.start > WINDOW {
                self.give(emit)?;
            }
        }
        Ok(())
    }

    /// Ends the paragraph.
    pub(super) fn finish(&mut self, emit: &mut impl FnMut(Piece) -> Result<()>) -> Result<()> {
        while self.start < self.pending.len() {
            self.give(emit)?;
        }
        self.pending.clear();
        self.lines.clear();
        (self.start, self.gap, self.dropping) = (0, Gap::None, false);
        Ok(())
    }

    /// Ends a text that broke off, without its last sentence.
    pub(super) fn abandon(mut self, emit: &mut impl FnMut(Piece) -> Result<()>) -> Result<()> {
        while self.style.unit != Unit::Sentence
            && first_sentence(&self.pending[self.start..], self.style.caseless).is_some()
        {
            self.give(emit)?;
        }
        Ok(())
    }

    fn end_line(&mut self, emit: &mut impl FnMut(Piece) -> Result<()>) -> Result<()> {
        self.line += 1;
        if self.style.unit != Unit::Wrapped || self.gap == Gap::LineEnd {
            return self.finish(emit);
        }
        self.gap = Gap::LineEnd;
        Ok(())
    }

    fn append(&mut self, run: &str) {
        if run.is_empty() {
            return;
        }
        if self.start > WINDOW {
            self.pending.drain(..self.start);
            self.lines.iter_mut().for_each(|(begins, _)| *begins = begins.saturating_sub(self.start));
            self.start = 0;
        }
        // A line may be wrapped where there was no space: after a hyphen, or anywhere in Chinese.
        let is_joined = || {
            self.pending.strip_suffix('-').is_some_and(|word| word.ends_with(char::is_alphabetic))
                || (self.pending.ends_with(is_unspaced) && run.starts_with(is_unspaced))
        };
        if !self.pending.is_empty() && (self.gap == Gap::Space || (self.gap == Gap::LineEnd && !is_joined())) {
            self.pending.push(' ');
        }
        if self.lines.back().is_none_or(|&(_, line)| line != self.line) {
            self.lines.push_back((self.pending.len(), self.line));
        }
        self.pending.push_str(run);
        self.gap = Gap::None;
    }

    /// Moves `start` past one sentence, or further into one that is too long.
    fn give(&mut self, emit: &mut impl FnMut(Piece) -> Result<()>) -> Result<()> {
        while self.lines.get(1).is_some_and(|&(begins, _)| begins <= self.start) {
            self.lines.pop_front();
        }
        let rest = &self.pending[self.start..];
        let window = &rest[..rest.floor_char_boundary(WINDOW)];
        let end = (self.style.unit != Unit::Sentence).then(|| first_sentence(window, self.style.caseless)).flatten();
        let end = end.unwrap_or(window.len());
        let cut = end > SENTENCE_LIMIT;
        if !self.dropping {
            let text = window[..window.floor_char_boundary(end.min(SENTENCE_LIMIT))].trim_end();
            emit(Piece { text, line: self.lines.front().map_or(self.line, |&(_, line)| line), cut })?;
        }
        let next = if cut { window.floor_char_boundary(SENTENCE_LIMIT - CONTEXT) } else { end };
        self.start += next + usize::from(rest[next..].starts_with(' '));
        self.dropping = cut;
        Ok(())
    }
}

/// The length of the start of `text` that needs no tidying: words that are one space apart.
fn plain_run(text: &str) -> usize {
    let (mut end, mut after_space) = (0, true);
    for (at, letter) in text.char_indices() {
        if letter == ' ' && !after_space {
            after_space = true;
        } else if letter.is_ascii_graphic() || !is_blank(letter) {
            (end, after_space) = (at + letter.len_utf8(), false);
        } else {
            break;
        }
    }
    end
}

fn is_blank(letter: char) -> bool {
    letter.is_whitespace() || letter.is_control() || letter == '\u{feff}'
}

/// `cell` as one sentence, tidied and cut as a [`Splitter`] would.
pub(super) fn tidy(cell: &str) -> (String, bool) {
    let mut text = String::new();
    for word in cell.split(is_blank).filter(|word| !word.is_empty()) {
        if !text.is_empty() {
            text.push(' ');
        }
        text.push_str(&word[..word.ceil_char_boundary(word.len().min(SENTENCE_LIMIT + 1))]);
        if text.len() > SENTENCE_LIMIT {
            text.truncate(text[..text.floor_char_boundary(SENTENCE_LIMIT)].trim_end().len());
            return (text, true);
        }
    }
    (text, false)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn split<'a>(unit: Unit, reads: impl Iterator<Item = &'a str>) -> Vec<(String, u64, bool)> {
        let mut pieces = Vec::new();
        let mut emit = |piece: Piece| {
            pieces.push((piece.text.to_owned(), piece.line, piece.cut));
            Ok(())
        };
        let mut splitter = Splitter::new(Style { unit, caseless: false, unicode_lines: false });
        reads.for_each(|read| splitter.push(read, &mut emit).unwrap());
        splitter.finish(&mut emit).unwrap();
        pieces
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn sentences_do_not_depend_on_where_a_read_ends(
            parts in prop::collection::vec(
                (
                    select(&["Dr. ", "It ends. ", "no ", "1. ", "2. ", "\n", "\"", ". ", "猫", "。", "x-", " ", "É? "][..]),
                    select(&[1, 1, 1, 1, 1, 1, 2, 3, 7000][..]),
                ),
                0..40,
            ),
            unit in select(&[Unit::Sentence, Unit::Paragraph, Unit::Wrapped][..]),
        ) {
            let text: String = parts.iter().map(|(part, times)| part.repeat(*times)).collect();
            let whole = split(unit, [text.as_str()].into_iter());
            prop_assert!(whole.iter().all(|(text, ..)| (1..=SENTENCE_LIMIT).contains(&text.len())));
            prop_assert!(whole == split(unit, text.split_inclusive(|_| true)));
        }
    }
}
