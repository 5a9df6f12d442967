//! From a sentence's tokens to one vector.

use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};

use crate::{
    Pass,
    ops::{
        packing::Packing,
        rows::{Link, Links},
    },
};

/// How a sentence's tokens become one vector, with the names of sentence-transformers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Pooling {
    /// The first token.
    #[default]
    Cls,
    /// The mean of all tokens.
    Mean,
    /// Each column's largest value.
    Max,
    /// The sum over the root of the length.
    #[serde(rename = "mean_sqrt_len_tokens")]
    MeanSqrtLenTokens,
    /// The mean, with each token weighted by its position from 1.
    WeightedMean,
    /// The last token.
    LastToken,
}

impl Pooling {
    /// `[tokens, width]` to `[sentences, width]`.
    pub(super) fn forward(self, x: Tensor<2>, packing: &Packing, pass: Pass) -> Tensor<2> {
        let spans = packing.spans();
        // The weight of the token at a place from 1, in a sentence of a length.
        let weight: fn(f32, f32) -> f32 = match self {
            Self::Cls => |place, _| f32::from(place == 1.0),
            Self::Mean => |_, length| length.recip(),
            Self::MeanSqrtLenTokens => |_, length| length.sqrt().recip(),
            Self::WeightedMean => |place, length| 2.0 * place / (length * (length + 1.0)),
            Self::LastToken => |place, length| f32::from(place == length),
            Self::Max => {
                return Tensor::cat(
                    spans.iter().map(|span| x.clone().slice_dim(0, span.clone()).max_dim(0)).collect(),
                    0,
                );
            }
        };
        let link = |(from, (to, place)): (usize, (usize, usize))| Link {
            to,
            from,
            weight: weight((place + 1) as f32, spans[to].len() as f32),
        };
        let links = Links(packing.places().enumerate().map(link).filter(|link| link.weight != 0.0).collect());
        links.forward(spans.len(), x, pass)
    }
}
