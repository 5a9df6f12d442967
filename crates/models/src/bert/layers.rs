//! The parts of a transformer. The encoder and the decoder run the same parts on the same parameters.

use burn::tensor::{Device, Tensor};

use super::{Config, family::Family};
use crate::{
    Init, Param, Params, Pass,
    ops::{
        Linear,
        attention::Attention,
        dropout::Mask,
        gelu::gelu,
        layer_norm::LayerNorm,
        packing::Packing,
        rows::{Links, embed},
    },
};

/// Where dropout is drawn, within a layer.
#[derive(Clone, Copy)]
enum Site {
    Embeddings,
    Weights,
    Attention,
    Heads,
    CrossAttention,
    FeedForward,
}

/// The sentences on one side of the model.
#[derive(Clone)]
pub(super) struct Side<'a> {
    pub(super) config: &'a Config,
    pub(super) packing: Packing,
    /// The decoder is causal, and draws its own dropout.
    pub(super) decoding: bool,
}

impl Side<'_> {
    fn mask(&self, layer: usize, site: Site, pass: Pass) -> Mask {
        let rate = match site {
            _ if !pass.trains() => 0.0,
            Site::Attention if self.config.family == Family::DistilBert => 0.0,
            Site::Weights | Site::Heads => self.config.attention_dropout,
            _ => self.config.dropout,
        };
        Mask::new(&self.packing, (layer as u32) << 4 | (site as u32) << 1 | u32::from(self.decoding), rate)
    }
}

/// A linear layer as transformers initialises it. `sizes` are its inputs and outputs.
pub(super) fn linear(params: &mut Params, name: &str, sizes: [usize; 2], config: &Config) -> Linear {
    Linear::with_init(params, name, sizes, Init::Normal(config.sizes.deviation), Init::Constant(0.0))
}

/// `dropout(norm(word + position + type))`. All tokens are of the first type.
#[derive(Clone, Debug)]
pub(super) struct Embeddings {
    pub(super) words: Param,
    pub(super) positions: Param,
    pub(super) types: Option<Param>,
    pub(super) norm: LayerNorm,
}

impl Embeddings {
    pub(super) fn new(params: &mut Params, config: &Config) -> Self {
        let sizes = &config.sizes;
        let mut table = |name: &str, rows| {
            params.weight(format!("embeddings.{name}.weight"), &[rows, sizes.width], Init::Normal(sizes.deviation))
        };
        let typed = matches!(config.family, Family::Bert | Family::Roberta);
        Self {
            words: table("word_embeddings", sizes.vocabulary),
            positions: table("position_embeddings", sizes.positions),
            types: typed.then(|| table("token_type_embeddings", sizes.token_types)),
            norm: LayerNorm::new(params, "embeddings.LayerNorm", sizes.width, sizes.epsilon),
        }
    }

    pub(super) fn forward(&self, ids: &[u32], side: &Side, pass: Pass, device: &Device) -> Tensor<2> {
        let first = side.config.first_position();
        let mut lookups = vec![
            (self.words.clone(), Links::lookup(ids.iter().map(|&id| id as usize))),
            (self.positions.clone(), Links::lookup(side.packing.places().map(|(_, place)| first + place))),
        ];
        lookups.extend(self.types.clone().map(|types| (types, Links::lookup(ids.iter().map(|_| 0)))));
        let x = self.norm.forward(embed(lookups, ids.len(), device, pass), pass);
        side.mask(0, Site::Embeddings, pass).forward(x, 1, pass)
    }
}

/// `norm(dropout(dense(inner)) + x)`, which ends each part of a layer.
#[derive(Clone, Debug)]
pub(super) struct Ending {
    pub(super) dense: Linear,
    pub(super) norm: LayerNorm,
}

impl Ending {
    fn new(params: &mut Params, names: [String; 2], inputs: usize, config: &Config) -> Self {
        let ([dense, norm], sizes) = (names, &config.sizes);
        Self {
            dense: linear(params, &dense, [inputs, sizes.width], config),
            norm: LayerNorm::new(params, &norm, sizes.width, sizes.epsilon),
        }
    }

    fn forward(&self, inner: Tensor<2>, dropout: Mask, x: Tensor<2>, pass: Pass) -> Tensor<2> {
        self.norm.of_residual(self.dense.forward(inner, pass), dropout, x, pass)
    }
}

/// Self-attention and a feed-forward network. The decoder puts its cross-attention between them.
#[derive(Clone, Debug)]
pub(super) struct Layer {
    index: usize,
    /// Query, key and value.
    pub(super) projections: [Linear; 3],
    /// MPNet's bias by distance, which all layers share.
    pub(super) bias: Option<Param>,
    pub(super) attended: Ending,
    pub(super) up: Linear,
    pub(super) fed: Ending,
}

impl Layer {
    pub(super) fn new(params: &mut Params, index: usize, bias: Option<Param>, config: &Config) -> Self {
        let (names, width, inner) = (config.family.names(), config.sizes.width, config.sizes.inner);
        let name = |part: &str| format!("{}.{index}.{part}", names.layers);
        let ([query, key, value, output, norm], [up, down, last]) =
            (names.attention.map(name), names.feed_forward.map(name));
        Self {
            index,
            projections: [query, key, value].map(|name| linear(params, &name, [width, width], config)),
            bias,
            attended: Ending::new(params, [output, norm], width, config),
            up: linear(params, &up, [width, inner], config),
            fed: Ending::new(params, [down, last], inner, config),
        }
    }

    /// The weights of its linear layers.
    pub(super) fn matrices(&self) -> impl Iterator<Item = Param> {
        self.projections
            .iter()
            .chain([&self.attended.dense, &self.up, &self.fed.dense])
            .map(|layer| layer.weight.clone())
    }

    pub(super) fn attend(&self, x: Tensor<2>, side: &Side, pass: Pass) -> Tensor<2> {
        let [query, key, value] = &self.projections;
        let (queries, x) = query.branch(x, pass);
        let (keys, x) = key.branch(x, pass);
        let (values, x) = value.branch(x, pass);
        let attention = Attention {
            heads: side.config.sizes.heads,
            causal: side.decoding,
            bias: self.bias.as_ref().map(|bias| bias.tensor(pass)),
            mask: side.mask(self.index, Site::Weights, pass),
        };
        let mixed = attention.forward([queries, keys, values], pass);
        self.attended.forward(mixed, side.mask(self.index, Site::Attention, pass), x.values, pass)
    }

    pub(super) fn feed_forward(&self, x: Tensor<2>, side: &Side, pass: Pass) -> Tensor<2> {
        let (raised, x) = self.up.branch(x, pass);
        let lowered = self.fed.dense.after_gelu(raised, pass);
        self.fed.norm.of_residual(lowered, side.mask(self.index, Site::FeedForward, pass), x.values, pass)
    }
}

/// Attention to the sentence's one vector. A softmax over one key is 1, so there are no queries and no keys; what is
/// left of it is its dropout, which removes whole heads from a token.
#[derive(Clone, Debug)]
pub(super) struct CrossAttention {
    index: usize,
    value: Linear,
    ending: Ending,
}

impl CrossAttention {
    pub(super) fn new(params: &mut Params, index: usize, config: &Config) -> Self {
        let [value, output, norm] = ["value", "output", "norm"].map(|part| format!("decoder.layer.{index}.{part}"));
        let value = linear(params, &value, [config.full_dimension(), config.sizes.width], config);
        Self { index, value, ending: Ending::new(params, [output, norm], config.sizes.width, config) }
    }

    /// `vectors` is `[sentences, dimension]`.
    pub(super) fn forward(&self, x: Tensor<2>, vectors: Tensor<2>, side: &Side, pass: Pass) -> Tensor<2> {
        let sizes = &side.config.sizes;
        let to_tokens = Links::lookup(side.packing.places().map(|(sentence, _)| sentence));
        let values = to_tokens.forward(side.packing.tokens(), self.value.forward(vectors, pass), pass);
        let mixed = side.mask(self.index, Site::Heads, pass).forward(values, sizes.width / sizes.heads, pass);
        self.ending.forward(mixed, side.mask(self.index, Site::CrossAttention, pass), x, pass)
    }
}

/// `norm(gelu(dense(x)))`, which comes before the projection onto the vocabulary.
#[derive(Clone, Debug)]
pub(super) struct Transform {
    pub(super) dense: Linear,
    pub(super) norm: LayerNorm,
}

impl Transform {
    pub(super) fn forward(&self, x: Tensor<2>, pass: Pass) -> Tensor<2> {
        self.norm.forward(gelu(self.dense.forward(x, pass), pass), pass)
    }
}
