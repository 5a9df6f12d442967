//! Training an encoder on texts that belong together.

use burn::tensor::{Device, Tensor, TensorData};

use super::Encoder;
pub use crate::ops::pair_loss::PairLoss;
use crate::{
    Bundle, Stage,
    ops::{
        self,
        pair_loss::{self, Comparison},
    },
};

/// How the texts of a batch are compared.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contrast {
    /// The loss.
    pub loss: PairLoss,
    /// What cosines are multiplied by.
    pub scale: f32,
    /// Matryoshka training: the loss is summed over the embeddings cut to each of these. Empty takes them whole.
    pub widths: Vec<usize>,
}

/// The texts of one sample. All samples of a batch have equally many.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Group {
    /// Each text's token ids, and a hash that equal texts share.
    pub texts: Vec<(Vec<u32>, u64)>,
    /// For [`PairLoss::Ranking`]: samples that share it are not each other's negatives.
    pub kin: u64,
    /// For [`PairLoss::Cosent`].
    pub score: f32,
}

impl Contrast {
    /// `loss` with sentence-transformers' scale of 20.
    pub fn new(loss: PairLoss) -> Self {
        Self { loss, scale: 20.0, widths: Vec::new() }
    }

    /// The stages from `groups`, each with the key of its dropout, to the whole batch's loss times `share`.
    pub fn stages<'a>(
        &self,
        encoder: &'a Encoder,
        groups: &[(&Group, u64)],
        share: f64,
        device: &'a Device,
    ) -> Vec<Stage<'a>> {
        let (count, texts, dimension) = (groups.len(), groups[0].0.texts.len(), encoder.config().full_dimension());
        let mut sentences = Vec::new();
        let mut marks = Vec::new();
        for &(group, key) in groups {
            sentences
                .extend(group.texts.iter().zip(0..).map(|((ids, _), column)| (&ids[..], key.wrapping_add(column))));
            marks.extend(pair_loss::marks(group.score, group.kin, group.texts.iter().map(|&(_, hash)| hash)));
        }
        let rows = move |mut embeddings: Bundle, _| {
            let marks = ops::upload(TensorData::new(marks.clone(), [count, marks.len() / count]), device);
            Tensor::cat(vec![embeddings.pop::<2>().reshape([count, texts * dimension]), marks], 1)
        };
        let widths = if self.widths.is_empty() { vec![dimension] } else { self.widths.clone() };
        let comparison = Comparison { loss: self.loss, scale: self.scale, texts, dimension, widths };

        let mut stages = encoder.stages(&sentences, device);
        stages.push(Stage::new(rows).named("rows"));
        stages.push(Stage::meeting(move |rows, pass| comparison.forward(rows, pass)).named("comparison"));
        stages.push(Stage::new(move |mut loss: Bundle, _| loss.pop::<2>().reshape([1]) * share).named("loss"));
        stages
    }
}
