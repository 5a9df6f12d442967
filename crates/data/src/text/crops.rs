//! Pairs from unlabelled prose: two runs of sentences that follow one another in a document.
//!
//! González-Márquez, Berens and Kobak, "Cropping outperforms dropout as an augmentation strategy for training
//! self-supervised text embeddings" (2025). Here no sentence is in two pairs, so a pair that is held out is unseen.

use std::path::PathBuf;

use super::{Corpus, CorpusOptions, Match, Rows, roles::Kind};
use crate::Result;

/// A crop ends with the first sentence that gives it this many characters.
const LEAST_CHARACTERS: usize = 120;

impl Rows<Match> {
    /// Reads files and folders as [`Corpus::open`] does, and pairs each passage with the one that follows it.
    ///
    /// A file of text is one document, and so is each cell of a table. A document of one sentence is skipped.
    pub fn of_prose(paths: &[PathBuf], options: &CorpusOptions) -> Result<Self> {
        Ok(Corpus::of(paths, options, Kind::Crops)?.into())
    }
}

/// Gathers the sentences of one document into pairs of crops.
#[derive(Default)]
pub(super) struct Cropper {
    /// The pair before the one that is being filled. A last lone sentence joins it.
    complete: Option<Draft>,
    filling: Draft,
}

#[derive(Default)]
struct Draft {
    crops: [String; 2],
    /// Where the last sentence of the first crop starts.
    last_start: usize,
    line: u64,
}

/// A pair as a line of the spool, and the line of the file on which it starts.
pub(super) type Cropped = (String, u64);

impl Cropper {
    /// Adds a sentence that starts on `line`. Returns an earlier pair, once nothing more can join it.
    pub(super) fn push(&mut self, sentence: &str, line: u64) -> Option<Cropped> {
        let (draft, is_full) = (&mut self.filling, |crop: &String| crop.chars().count() >= LEAST_CHARACTERS);
        if draft.crops[0].is_empty() {
            draft.line = line;
        }
        let place = usize::from(is_full(&draft.crops[0]));
        if place == 0 {
            draft.last_start = draft.crops[0].len();
        }
        append(&mut draft.crops[place], sentence);
        is_full(&draft.crops[1]).then(|| self.complete.replace(std::mem::take(draft)))?.map(Draft::into_row)
    }

    /// Ends the document. Returns its last pairs, or its one sentence's line if it has no more.
    pub(super) fn finish(&mut self) -> Result<Vec<Cropped>, u64> {
        let Self { mut complete, filling: mut last } = std::mem::take(self);
        if last.crops[1].is_empty() && last.last_start > 0 {
            last.crops[1] = last.crops[0].split_off(last.last_start).trim_start().into();
        }
        match (&mut complete, &last.crops) {
            (_, [first, second]) if first.is_empty() || !second.is_empty() => {}
            (Some(before), [lone, _]) => append(&mut before.crops[1], lone),
            (None, _) => return Err(last.line),
        }
        Ok(complete.into_iter().chain((!last.crops[1].is_empty()).then_some(last)).map(Draft::into_row).collect())
    }
}

impl Draft {
    fn into_row(self) -> Cropped {
        (self.crops.join("\t"), self.line)
    }
}

fn append(crop: &mut String, sentence: &str) {
    crop.extend([if crop.is_empty() { "" } else { " " }, sentence]);
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_sentence_is_in_one_pair_and_in_order(sentences in prop::collection::vec("[aé]{1,150}", 0..30)) {
            let mut cropper = Cropper::default();
            let mut rows: Vec<_> = sentences.iter().zip(1..).filter_map(|(text, line)| cropper.push(text, line)).collect();
            let last = cropper.finish();
            prop_assert_eq!(last.as_ref().err(), (sentences.len() == 1).then_some(&1));
            rows.extend(last.unwrap_or_default());
            let mut next = 0;
            for (place, (row, line)) in rows.iter().enumerate() {
                let least = if place + 1 < rows.len() { LEAST_CHARACTERS } else { 1 };
                prop_assert_eq!(row.split('\t').filter(|crop| crop.chars().count() >= least).count(), 2);
                prop_assert_eq!(*line, next as u64 + 1);
                for sentence in row.split([' ', '\t']) {
                    prop_assert_eq!(sentence, &sentences[next]);
                    next += 1;
                }
            }
            prop_assert_eq!(next, if sentences.len() == 1 { 0 } else { sentences.len() });
        }
    }
}
