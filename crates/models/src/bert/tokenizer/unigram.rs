//! SentencePiece's unigram model (Kudo, 2018): the split of a word whose pieces have the highest total score.
//!
//! The `tokenizers` crate keeps a hash table for each node of a trie, which for the 250,000 pieces of XLM-R is hundreds
//! of megabytes. One table of the pieces gives the same ids.

use std::collections::HashMap;

use serde::Deserialize;

/// What an unknown character scores below the rarest piece.
const UNKNOWN_PENALTY: f64 = 10.0;

pub(super) struct Unigram {
    /// Each piece's id and score.
    pieces: HashMap<Box<str>, (u32, f64)>,
    count: usize,
    /// The bytes of the longest piece.
    longest: usize,
    unknown: (u32, f64),
}

/// The best split of a word up to some byte.
#[derive(Clone, Copy)]
struct Path {
    score: f64,
    /// Where its last piece starts, and that piece.
    start: usize,
    id: u32,
}

impl Unigram {
    pub(super) fn parse(json: &str) -> tokenizers::Result<Self> {
        #[derive(Deserialize)]
        struct File {
            vocab: Vec<(Box<str>, f64)>,
            unk_id: u32,
            #[serde(default)]
            byte_fallback: bool,
        }
        let File { vocab, unk_id, byte_fallback } = serde_json::from_str(json)?;
        if byte_fallback || unk_id as usize >= vocab.len() {
            return Err("its Unigram model falls back on bytes, or has no unknown token".into());
        }
        let lowest = vocab.iter().map(|&(_, score)| score).fold(f64::INFINITY, f64::min);
        let (count, longest) = (vocab.len(), vocab.iter().map(|(piece, _)| piece.len()).max().unwrap_or(0));
        let pieces = vocab.into_iter().enumerate().map(|(id, (piece, score))| (piece, (id as u32, score))).collect();
        Ok(Self { pieces, count, longest, unknown: (unk_id, lowest - UNKNOWN_PENALTY) })
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(super) fn unknown(&self) -> u32 {
        self.unknown.0
    }

    /// Viterbi's algorithm. A run of unknown characters is one token.
    pub(super) fn append(&self, word: &str, ids: &mut Vec<u32>) {
        let mut best: Vec<Option<Path>> = vec![None; word.len() + 1];
        for (start, first) in word.char_indices() {
            let (before, single) = (best[start].map_or(0.0, |path| path.score), start + first.len_utf8());
            for end in
                (single..=word.len().min(start + self.longest).max(single)).filter(|&end| word.is_char_boundary(end))
            {
                let piece = self.pieces.get(&word[start..end]).or((end == single).then_some(&self.unknown));
                if let Some(&(id, score)) = piece
                    && best[end].is_none_or(|path| before + score > path.score)
                {
                    best[end] = Some(Path { score: before + score, start, id });
                }
            }
        }
        let mut found: Vec<u32> =
            std::iter::successors(best[word.len()], |path| best[path.start]).map(|path| path.id).collect();
        found.dedup_by(|a, b| [*a, *b] == [self.unknown.0; 2]);
        ids.extend(found.iter().rev());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use tokenizers::{Model, models::unigram};

    use super::*;
    use crate::ops::testing::cases;

    proptest! {
        #![proptest_config(cases(300))]

        #[test]
        fn any_word_is_split_as_by_the_tokenizers_crate(
            pieces in prop::collection::btree_map("[abé猫]{1,4}", -9i8..0, 1..30),
            word in "[abé猫x]{0,12}",
        ) {
            let scored = pieces.into_iter().map(|(piece, score)| (piece, f64::from(score)));
            let vocab: Vec<_> = [("<unk>".to_owned(), 0.0)].into_iter().chain(scored).collect();
            let mut found = Vec::new();
            Unigram::parse(&json!({ "vocab": vocab, "unk_id": 0 }).to_string()).unwrap().append(&word, &mut found);
            let expected = unigram::Unigram::from(vocab, Some(0), false).unwrap().tokenize(&word).unwrap();
            prop_assert_eq!(found, expected.iter().map(|token| token.id).collect::<Vec<_>>());
        }
    }
}
