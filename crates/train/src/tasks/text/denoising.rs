//! The samples of `--loss tsdae`: a sentence, and what is left of it after some words are deleted.

use lowburn_data::{
    Key,
    text::{Corpus, SENTENCE_LIMIT, delete_words},
};
use lowburn_models::bert::Example;

use super::TextTask;
use crate::Result;

/// One sentence as token ids.
pub(crate) struct Denoising {
    id: u64,
    noisy: Vec<u32>,
    clean: Vec<u32>,
    pub(super) cut: bool,
}

impl Denoising {
    pub(super) fn size(&self) -> usize {
        self.clean.len().max(self.noisy.len())
    }

    pub(super) fn targets(&self) -> u64 {
        self.clean.len() as u64 - 1
    }

    pub(super) fn example(&self, key: Key) -> Example<'_> {
        Example { noisy: &self.noisy, clean: &self.clean, key: key.at(self.id).bits() }
    }
}

impl TextTask {
    /// The sentences of `corpus` from `start` on, each with the noise that `noise` and its id decide.
    pub(super) fn tokenized(
        &self,
        corpus: &Corpus,
        order: Option<Key>,
        start: u64,
        noise: Key,
    ) -> impl Iterator<Item = Result<Denoising>> + use<'_> {
        corpus.stream(order, start).map(move |sentence| {
            let (sentence, tokenizer) = (sentence?, self.encoder.tokenizer());
            let clean = tokenizer.encode(&sentence.text, self.max_tokens);
            let noisy =
                tokenizer.encode(&delete_words(&sentence.text, self.noise, noise.at(sentence.id)), self.max_tokens);
            self.mention_cut(clean.cut);
            // The reader drops the rest of a longer sentence, at the last whole character.
            let cut = clean.cut || sentence.text.len() + 4 > SENTENCE_LIMIT;
            Ok(Denoising { id: sentence.id, noisy: noisy.ids, clean: clean.ids, cut })
        })
    }
}
