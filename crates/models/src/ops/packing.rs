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

    /// For each token in order, the number of its sentence and its place in it.
    #[cfg_attr(not(feature = "text"), allow(dead_code))]
    pub(crate) fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.spans.iter().enumerate().flat_map(|(sentence, span)| (0..span.len()).map(move |place| (sentence, place)))
    }
}
