//! The parts of a transformer, each one fused op with a hand-written backward pass. The encoder and the decoder run
//! the same parts on the same parameters.

use burn::tensor::{Device, Tensor};

use super::{Config, family::Family};
use crate::{
    Bundle, Init, Param, Params, Pass,
    ops::{
        Linear, Node,
        attention::Attention,
        dropout::Mask,
        gelu::{gelu, gelu_gradient},
        layer_norm::{LayerNorm, Standardised},
        linear::Onto,
        packing::Packing,
        rows::Links,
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
    positions: Param,
    types: Option<Param>,
    norm: LayerNorm,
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
        let zeros = Tensor::zeros([ids.len(), side.config.sizes.width], device);
        let sum = lookups.iter().fold(zeros, |sum, (table, links)| links.add(sum, table.value()));
        let ((y, kept), norm, mask) =
            (self.norm.apply(sum, None), self.norm.clone(), side.mask(0, Site::Embeddings, pass));
        Node::new(pass).output(mask.apply(y), move |gradient| {
            let gradient = norm.backward(kept, mask.apply(gradient));
            for (table, links) in lookups {
                table.accumulate(|sum| links.reversed().add(sum, gradient.clone()));
            }
            Bundle::default()
        })
    }
}

/// `norm(dropout(dense(inner)) + x)`, which ends each part of a layer.
#[derive(Clone, Debug)]
struct Ending {
    dense: Linear,
    norm: LayerNorm,
}

/// What an [`Ending`] keeps for its backward pass, besides its inner input.
struct Ended {
    ending: Ending,
    mask: Mask,
    kept: Standardised,
}

impl Ending {
    fn new(params: &mut Params, names: [String; 2], inputs: usize, config: &Config) -> Self {
        let ([dense, norm], sizes) = (names, &config.sizes);
        Self {
            dense: linear(params, &dense, [inputs, sizes.width], config),
            norm: LayerNorm::new(params, &norm, sizes.width, sizes.epsilon),
        }
    }

    fn apply(&self, inner: &Tensor<2>, x: Tensor<2>, mask: Mask) -> (Tensor<2>, Ended) {
        let (y, kept) = self.norm.apply(self.dense.apply(inner), Some((&mask, x)));
        (y, Ended { ending: self.clone(), mask, kept })
    }
}

impl Ended {
    /// The gradients of `x` and of `inner`.
    fn backward(self, inner: Tensor<2>, gradient: Tensor<2>) -> (Tensor<2>, Tensor<2>) {
        let bypass = self.ending.norm.backward(self.kept, gradient);
        let of_inner = self.ending.dense.backward(&inner, &self.mask.apply(bypass.clone()), Onto::Zero);
        (bypass, of_inner)
    }
}

/// Self-attention and a feed-forward network. The decoder puts its cross-attention between them.
#[derive(Clone, Debug)]
pub(super) struct Layer {
    index: usize,
    /// Query, key and value.
    projections: [Linear; 3],
    /// MPNet's bias by distance, which all layers share.
    bias: Option<Param>,
    attended: Ending,
    up: Linear,
    fed: Ending,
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

    pub(super) fn attend(&self, x: Tensor<2>, side: &Side, pass: Pass) -> Tensor<2> {
        let mut node = Node::new(pass);
        let (x, projections, bias) = (node.input(x), self.projections.clone(), self.bias.clone());
        let attention = Attention {
            heads: side.config.sizes.heads,
            causal: side.decoding,
            bias: bias.as_ref().map(Param::value),
            mask: side.mask(self.index, Site::Weights, pass),
        };
        let inputs = projections.each_ref().map(|projection| projection.apply(&x));
        let mixed = attention.apply(&inputs);
        let (y, ended) = self.attended.apply(&mixed, x.clone(), side.mask(self.index, Site::Attention, pass));
        node.output(y, move |gradient| {
            let (bypass, gradient) = ended.backward(mixed, gradient);
            let (gradients, of_bias) = attention.backward(inputs, gradient);
            if let Some((bias, gradient)) = bias.zip(of_bias) {
                bias.add_gradient(gradient);
            }
            let pairs = projections.iter().zip(gradients);
            pairs.fold(bypass, |sum, (projection, gradient)| projection.backward(&x, &gradient, Onto::Sum(sum))).into()
        })
    }

    /// It keeps the GELU's input, and computes its output again.
    pub(super) fn feed_forward(&self, x: Tensor<2>, side: &Side, pass: Pass) -> Tensor<2> {
        let mut node = Node::new(pass);
        let (x, up) = (node.input(x), self.up.clone());
        let raised = up.apply(&x);
        let (y, ended) = self.fed.apply(&gelu(&raised), x.clone(), side.mask(self.index, Site::FeedForward, pass));
        node.output(y, move |gradient| {
            let (bypass, gradient) = ended.backward(gelu(&raised), gradient);
            up.backward(&x, &gelu_gradient(raised, gradient), Onto::Sum(bypass)).into()
        })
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
        let value = linear(params, &value, [config.dimension(), config.sizes.width], config);
        Self { index, value, ending: Ending::new(params, [output, norm], config.sizes.width, config) }
    }

    /// `vectors` is `[sentences, dimension]`.
    pub(super) fn forward(&self, x: Tensor<2>, vectors: Tensor<2>, side: &Side, pass: Pass) -> Tensor<2> {
        let mut node = Node::new(pass);
        let (x, vectors, value) = (node.input(x), node.input(vectors), self.value.clone());
        let links = Links::lookup(side.packing.places().map(|(sentence, _)| sentence));
        let (heads, size) =
            (side.mask(self.index, Site::Heads, pass), side.config.sizes.width / side.config.sizes.heads);
        let spread = heads.apply_to_groups(links.collect(side.packing.tokens(), value.apply(&vectors)), size);
        let (y, ended) = self.ending.apply(&spread, x, side.mask(self.index, Site::CrossAttention, pass));
        node.output(y, move |gradient| {
            let (bypass, gradient) = ended.backward(spread, gradient);
            let gradient = links.reversed().collect(vectors.dims()[0], heads.apply_to_groups(gradient, size));
            Bundle::from(bypass).with(value.backward(&vectors, &gradient, Onto::Zero))
        })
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
        let mut node = Node::new(pass);
        let (x, Self { dense, norm }) = (node.input(x), self.clone());
        let raised = dense.apply(&x);
        let (y, kept) = norm.apply(gelu(&raised), None);
        node.output(y, move |gradient| {
            dense.backward(&x, &gelu_gradient(raised, norm.backward(kept, gradient)), Onto::Zero).into()
        })
    }
}
