//! Sentences laid end to end as the rows of one matrix, so that no padding exists.

use std::{ops::Range, sync::Arc};

#[cfg(feature = "gpu")]
use super::gpu::Buffer;
use crate::random;

/// Which rows of a `[tokens, width]` matrix belong to which sentence. Clones share the lists.
#[derive(Clone)]
pub(crate) struct Packing {
    spans: Arc<[Range<usize>]>,
    /// What each token's dropout is drawn from: a hash of its sentence's key and its place in that sentence.
    keys: Arc<[u32]>,
    #[cfg(feature = "gpu")]
    table: Arc<std::sync::OnceLock<Buffer>>,
    #[cfg(feature = "gpu")]
    bands: Arc<std::sync::OnceLock<Vec<Band>>>,
}

/// The most places of each sentence that are in one band.
pub(crate) const BAND: usize = 512;

/// The tokens at the same [`BAND`] places of every sentence.
#[cfg(feature = "gpu")]
pub(crate) struct Band {
    /// The first of the places.
    pub(crate) from: usize,
    pub(crate) tokens: usize,
    /// Each of the tokens. Then for each sentence, where its own begin among them.
    pub(crate) table: Buffer,
}

impl Packing {
    /// Packs sentences, each given as its length and its key.
    pub(crate) fn new(sentences: impl IntoIterator<Item = (usize, u64)>) -> Self {
        let (mut spans, mut keys) = (Vec::new(), Vec::new());
        for (length, key) in sentences {
            assert!(length > 0, "a sentence has no tokens");
            spans.push(keys.len()..keys.len() + length);
            keys.extend((0..length as u64).map(|position| random::bits(key, position) as u32));
        }
        Self {
            spans: spans.into(),
            keys: keys.into(),
            #[cfg(feature = "gpu")]
            table: Arc::default(),
            #[cfg(feature = "gpu")]
            bands: Arc::default(),
        }
    }

    /// The rows of each sentence.
    pub(crate) fn spans(&self) -> &[Range<usize>] {
        &self.spans
    }

    #[cfg_attr(not(feature = "text"), allow(dead_code))]
    pub(crate) fn tokens(&self) -> usize {
        self.keys.len()
    }

    /// The tokens of the longest sentence.
    pub(crate) fn longest(&self) -> usize {
        self.spans.iter().map(Range::len).max().unwrap_or(1)
    }

    pub(crate) fn keys(&self) -> &[u32] {
        &self.keys
    }

    /// Three numbers for each token: its key, its sentence's first token and that sentence's length. Then each
    /// sentence's first token. They are uploaded once, to the device of `beside`.
    #[cfg(feature = "gpu")]
    pub(crate) fn table(&self, beside: &Buffer) -> &Buffer {
        self.table.get_or_init(|| {
            let entry = |((sentence, _), &key): ((usize, usize), &u32)| {
                [key, self.spans[sentence].start as u32, self.spans[sentence].len() as u32]
            };
            let firsts = self.spans.iter().map(|span| span.start as u32);
            beside.table(&self.places().zip(self.keys()).flat_map(entry).chain(firsts).collect::<Vec<_>>())
        })
    }

    /// All tokens, in bands. Their tables are uploaded once, to the device of `beside`.
    #[cfg(feature = "gpu")]
    pub(crate) fn bands(&self, beside: &Buffer) -> &[Band] {
        let band = |from: usize| {
            let (mut tokens, mut firsts) = (Vec::new(), Vec::new());
            for span in self.spans.iter() {
                firsts.push(tokens.len() as u32);
                tokens.extend(span.clone().skip(from).take(BAND).map(|token| token as u32));
            }
            Band { from, tokens: tokens.len(), table: beside.table(&[tokens, firsts].concat()) }
        };
        self.bands.get_or_init(|| (0..self.longest()).step_by(BAND).map(band).collect())
    }

    /// For each token in order, the number of its sentence and its place in it.
    #[cfg_attr(not(feature = "text"), allow(dead_code))]
    pub(crate) fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.spans.iter().enumerate().flat_map(|(sentence, span)| (0..span.len()).map(move |place| (sentence, place)))
    }
}
