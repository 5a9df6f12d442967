//! The memory and work of each stage, from the lengths of the sentences. Sizes are in floats.

use super::{Config, Pooling, config::Sizes, family::Family, modules::Module};
use crate::{
    Cost, Kernels,
    ops::{attention::BUCKETS, cross_entropy, rows::Link},
};

/// One entry of a lookup.
const LINK: usize = size_of::<Link>() / size_of::<f32>();

pub(super) struct Shapes<'a> {
    config: &'a Config,
    sizes: &'a Sizes,
    gpu: bool,
    sentences: usize,
    tokens: usize,
    longest: usize,
    /// Pairs of a query and a key.
    pairs: usize,
    /// One `[tokens, width]` matrix.
    states: usize,
}

impl<'a> Shapes<'a> {
    pub(super) fn new(config: &'a Config, lengths: &[usize], kernels: Kernels) -> Self {
        let tokens = lengths.iter().sum();
        Self {
            config,
            sizes: &config.sizes,
            gpu: kernels == Kernels::Gpu,
            sentences: lengths.len(),
            tokens,
            longest: lengths.iter().copied().max().unwrap_or(0),
            pairs: lengths.iter().map(|length| length * length).sum(),
            states: tokens * config.sizes.width,
        }
    }

    pub(super) fn encoder(&self) -> Vec<Cost> {
        let layers = (0..self.sizes.layers).map(|index| self.layer(format!("encoder.{index}"), 0));
        [self.embeddings("encoder.embeddings", 0)].into_iter().chain(layers).chain([self.pooling()]).collect()
    }

    pub(super) fn decoder(&self) -> Vec<Cost> {
        let (vectors, values) = (self.sentences * self.config.dimension(), self.sentences * self.sizes.width);
        // The cross-attention keeps its dense layer's input, its norm's rows and gains, and its lookup.
        let layer = |index| {
            self.layer(format!("decoder.{index}"), vectors)
                .saves(2 * self.states + (1 + LINK) * self.tokens)
                .scratch(values, values + 2 * vectors)
                .multiplies((self.states + vectors) as f64 * self.sizes.width as f64)
        };
        let layers = (0..self.sizes.layers).map(layer);
        [self.embeddings("decoder.embeddings", vectors)].into_iter().chain(layers).chain([self.head(vectors)]).collect()
    }

    /// `passed` is what the stage hands on unchanged. The ids and the packing are counted here too.
    fn embeddings(&self, name: &str, passed: usize) -> Cost {
        Cost::new(name, self.states + passed)
            .saves(self.states + (8 + 3 * LINK) * self.tokens)
            .scratch(3 * LINK * self.tokens, passed + 3 * LINK * self.tokens + self.sums(2 * self.sizes.width))
            .holds(self.sizes.vocabulary * self.sizes.width)
    }

    fn layer(&self, name: String, passed: usize) -> Cost {
        let Sizes { width, inner, heads, .. } = *self.sizes;
        let (states, raised) = (self.states, self.tokens * inner);
        let scores = if self.gpu { self.tokens * heads * self.longest } else { 0 };
        let buckets = if self.config.family == Family::Mpnet { self.tokens * heads * BUCKETS } else { 0 };
        // The attention's gradients, made in parts and then joined, come after the feed-forward's tensors are freed.
        let backward = (2 * raised + states).max(4 * states + 2 * scores + buckets);
        // It keeps queries, keys, values, their mix, both norms' rows and gains, and the feed-forward's two inputs.
        Cost::new(name, states + passed)
            .saves(7 * states + raised + 2 * self.tokens)
            .scratch(raised.max(scores), backward + self.sums(inner.max(2 * width)))
            .holds(raised.max(scores).max(width * inner))
            .multiplies(states as f64 * (4 * width + 2 * inner) as f64 + 2.0 * self.pairs as f64 * width as f64)
    }

    fn pooling(&self) -> Cost {
        let modules = &self.config.modules;
        let sizes = modules.after.iter().filter_map(|module| match module {
            Module::Dense { sizes, .. } => Some(*sizes),
            Module::Normalize => None,
        });
        let widest = sizes.map(|[_, outputs]| outputs).fold(self.sizes.width, usize::max);
        // These are Burn's own ops, with a few tensors each. Its slice's gradient is as large as what was sliced.
        let each = 4 * self.sentences * widest;
        let gradient = if modules.pooling == Pooling::Max { 3 * self.states } else { self.states };
        Cost::new("pooling", self.sentences * self.config.dimension())
            .saves(each * (1 + modules.after.len()) + LINK * self.tokens)
            .scratch(each, gradient + each + 3 * LINK * self.tokens + self.sums(widest))
    }

    fn head(&self, vectors: usize) -> Cost {
        let Sizes { width, vocabulary, .. } = *self.sizes;
        let rows = self.tokens.min(cross_entropy::chunk(vocabulary));
        let (logits, sums) = (rows * vocabulary, (rows / 16 + 8) * vocabulary);
        // It keeps the GELU's input, the norm's rows and gains, the labels, and the gradient that the loss has made.
        Cost::new("loss", 1)
            .saves(3 * self.states + 3 * self.tokens)
            .scratch(self.states + logits + sums, 2 * self.states + vectors + self.sums(2 * width))
            .holds(logits.max(self.states))
            // The projection's backward pass runs in this forward pass, and the planner triples the work for it.
            .multiplies(self.states as f64 * (width + vocabulary) as f64)
    }

    /// The partial sums of a bias's gradient over all tokens.
    fn sums(&self, columns: usize) -> usize {
        (self.tokens / 16 + 8) * columns
    }
}
