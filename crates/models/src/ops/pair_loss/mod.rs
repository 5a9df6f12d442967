//! The losses that compare the embeddings of a whole batch, with their gradients worked out in the same pass.
//!
//! They run on the host. Even at a batch of thousands they are a hundredth of the encoder's arithmetic.

mod cosent;
mod ranking;

use burn::tensor::{Tensor, TensorData};

use super::{
    Node,
    cpu::{Host, row::dot},
    upload,
};
use crate::{
    Bundle, Pass, store,
    trace::{self, Call},
};

/// The floats that stand for one hash. Each holds 24 bits exactly.
const HASH_FLOATS: usize = 2;

/// Which loss compares the texts of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PairLoss {
    /// Each sample is an anchor, its match and any number of texts that do not match it. An anchor must pick its match
    /// among all but the anchors of the batch: sentence-transformers' `MultipleNegativesRankingLoss`.
    Ranking,
    /// Each sample is two texts and a score. Their cosines must come in the order of the scores: `CoSENTLoss`.
    Cosent,
}

/// A loss, and the layout of the rows that it reads: each sample's embeddings, and then its [`marks`].
#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    pub(crate) loss: PairLoss,
    /// What cosines are multiplied by.
    pub(crate) scale: f32,
    pub(crate) texts: usize,
    pub(crate) dimension: usize,
    /// The loss is summed over the embeddings cut to each of these.
    pub(crate) widths: Vec<usize>,
}

/// What the loss knows of a sample besides its embeddings.
struct Marks {
    score: f32,
    /// Samples of one group match each other's matches.
    group: u64,
    /// Of each text.
    hashes: Vec<u64>,
}

/// Embeddings of length one: first every sample's first text, then every sample's second, and so on.
struct Units {
    width: usize,
    values: Vec<f32>,
    /// What each was divided by.
    lengths: Vec<f32>,
}

/// A sample's marks as the floats that end its row.
pub(crate) fn marks(score: f32, group: u64, hashes: impl Iterator<Item = u64>) -> impl Iterator<Item = f32> {
    let floats = |hash: u64| [hash, hash >> 24].map(|bits| (bits & 0xff_ffff) as f32);
    [score].into_iter().chain([group].into_iter().chain(hashes).flat_map(floats))
}

impl Comparison {
    /// The whole batch's loss, `[1, 1]`.
    pub(crate) fn forward(&self, rows: Tensor<2>, pass: Pass) -> Tensor<2> {
        let mut node = Node::new(pass);
        let rows = node.input(rows);
        let device = rows.device();
        let (loss, gradient) = if trace::is_on() {
            (0.0, self.shapes(&rows))
        } else {
            let (dims, rows) = (rows.dims(), store::on_host_or_nan(rows));
            let (loss, gradient) = self.differentiate(&rows, dims[1]);
            (loss, Bundle::from(Host::from_vec(gradient, dims).into_tensor::<2>()).to_device(&device).pop())
        };
        let loss = upload(TensorData::new(vec![loss as f32], [1, 1]), &device);
        node.output(loss, move |upstream: Tensor<2>| (gradient * upstream).into())
    }

    fn shapes(&self, rows: &Tensor<2>) -> Tensor<2> {
        let [count, _] = rows.dims();
        let candidates = count * (self.texts - 1);
        // The unit vectors and their gradients, a block of scores, and the tables of equal texts.
        let scratch = 2 * count * self.texts * self.dimension + (ranking::BLOCK + 64) * candidates;
        let products = if self.loss == PairLoss::Ranking { 3 * count * candidates } else { count };
        Call::reading(rows)
            .scratch(scratch)
            .multiplies(products * self.widths.iter().sum::<usize>() / 3)
            .makes(rows.dims())
    }

    /// The loss of `rows`, which are `stride` long, and its gradient in their shape.
    fn differentiate(&self, rows: &[f32], stride: usize) -> (f64, Vec<f32>) {
        let marks: Vec<Marks> =
            rows.chunks(stride).map(|row| Marks::read(&row[self.texts * self.dimension..])).collect();
        let starts: Vec<usize> = (0..self.texts)
            .flat_map(|text| (0..marks.len()).map(move |sample| sample * stride + text * self.dimension))
            .collect();
        let (mut loss, mut gradient) = (0.0, vec![0.0; rows.len()]);
        for &width in &self.widths {
            let units = Units::new(starts.iter().map(|&start| &rows[start..][..width]), width);
            let mut of_units = vec![0.0; units.values.len()];
            loss += match self.loss {
                PairLoss::Ranking => ranking::differentiate(&units, &marks, self.scale, &mut of_units),
                PairLoss::Cosent => cosent::differentiate(&units, &marks, self.scale, &mut of_units),
            };
            for (place, &start) in starts.iter().enumerate() {
                units.add_gradient(place, &of_units[place * width..][..width], &mut gradient[start..][..width]);
            }
        }
        (loss, gradient)
    }
}

impl Marks {
    fn read(floats: &[f32]) -> Self {
        let mut hashes = floats[1..].chunks(HASH_FLOATS).map(|hash| hash[0] as u64 | (hash[1] as u64) << 24);
        Self { score: floats[0], group: hashes.next().unwrap_or_default(), hashes: hashes.collect() }
    }
}

impl Units {
    fn new<'a>(embeddings: impl ExactSizeIterator<Item = &'a [f32]>, width: usize) -> Self {
        let mut units = Self { width, values: Vec::with_capacity(embeddings.len() * width), lengths: Vec::new() };
        for embedding in embeddings {
            let length = dot(embedding, embedding).sqrt().max(1e-12);
            units.values.extend(embedding.iter().map(|value| value / length));
            units.lengths.push(length);
        }
        units
    }

    fn get(&self, place: usize) -> &[f32] {
        &self.values[place * self.width..][..self.width]
    }

    /// Takes `of_unit` back through the division by the length, and adds it to `of_embedding`.
    fn add_gradient(&self, place: usize, of_unit: &[f32], of_embedding: &mut [f32]) {
        let along = dot(self.get(place), of_unit);
        for ((sum, gradient), unit) in of_embedding.iter_mut().zip(of_unit).zip(self.get(place)) {
            *sum += (gradient - unit * along) / self.lengths[place];
        }
    }
}
