//! The noise of TSDAE (Wang, Reimers and Gurevych, 2021): deleting words.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::words::is_unspaced;
use crate::Key;

/// English endings that count as words of their own, as in the Penn Treebank.
const CLITICS: [&str; 7] = ["n't", "'s", "'m", "'d", "'re", "'ve", "'ll"];

/// `text` with each word deleted with probability `rate`. If none is left, one is kept at random.
///
/// Words are counted as NLTK counts them: a punctuation mark is one, and so is the end of "don't". In scripts without
/// spaces, such as Chinese and Japanese, each character is one. The result depends only on the arguments.
pub fn delete_words(text: &str, rate: f64, key: Key) -> String {
    let words = words(text);
    let mut rng = key.rng();
    let mut kept: Vec<usize> = (0..words.len()).filter(|_| rng.unit() >= rate).collect();
    if kept.is_empty() && !words.is_empty() {
        kept.push(rng.below(words.len()));
    }
    let mut noisy = String::with_capacity(text.len());
    let mut previous = None;
    for at in kept {
        let word = &text[words[at].clone()];
        match previous.replace(at) {
            Some(previous) if previous + 1 == at => noisy.push_str(&text[words[previous].end..words[at].start]),
            Some(_) if !clings(&noisy, word) => noisy.push(' '),
            _ => {}
        }
        noisy.push_str(word);
    }
    noisy
}

/// Whether `word` is written after `before` with no space.
fn clings(before: &str, word: &str) -> bool {
    before.ends_with(['(', '[', '{', '“', '«', '$', '¿', '¡'])
        || word.starts_with([',', '.', ';', ':', '!', '?', '%', ')', ']', '}', '”', '»', '…'])
        || clitic(word) == Some(0)
        || (before.ends_with(is_unspaced) && word.starts_with(is_unspaced))
}

/// Where the clitic that ends `word` begins.
fn clitic(word: &str) -> Option<usize> {
    let start = |ending: &str| {
        let mut letters = word.char_indices().rev();
        ending.chars().rev().try_fold(0, |_, wanted| {
            let (at, letter) = letters.next()?;
            (letter.eq_ignore_ascii_case(&wanted) || (letter, wanted) == ('’', '\'')).then_some(at)
        })
    };
    CLITICS.into_iter().find_map(start)
}

/// Unicode's words, regrouped as the Treebank has them.
fn words(text: &str) -> Vec<Range<usize>> {
    let is_letter = |letter: char| letter.is_alphanumeric() && !is_unspaced(letter);
    let mut words: Vec<Range<usize>> = Vec::new();
    for (start, part) in text.split_word_bound_indices().filter(|(_, part)| !part.trim().is_empty()) {
        let (before, end) = (&text[..start], start + part.len());
        let after = &text[end..];
        let continues = match part {
            "-" | "/" | "@" if before.ends_with(is_letter) && after.starts_with(is_letter) => true,
            "-" => before.ends_with('-'),
            // Only the last point of a sentence stands alone; the others belong to abbreviations.
            "." => before.ends_with('.') || (before.ends_with(is_letter) && after.starts_with(' ')),
            _ => {
                part.starts_with(is_letter)
                    && before.strip_suffix(['-', '/', '@']).is_some_and(|b| b.ends_with(is_letter))
            }
        };
        let stem = clitic(part).filter(|&at| at > 0).map_or(end, |at| start + at);
        match words.last_mut() {
            Some(last) if continues => last.end = stem,
            _ => words.push(start..stem),
        }
        words.extend((stem < end).then_some(stem..end));
    }
    words
}
