//! TSDAE: a decoder that must rebuild a sentence from the embedding of a noisy copy.
//!
//! It is the encoder's own embeddings and layers, run causally, with a cross-attention in each layer and a
//! language-model head whose output matrix is the word embeddings.

use std::{path::Path, sync::Arc};

use burn::tensor::Device;

use super::{
    Encoder,
    encoder::{blank_ids, load_if_there},
    layers::{CrossAttention, Transform, linear},
};
use crate::{
    Bundle, Cost, Init, Kernels, Param, Params, Result, Stage, Tracer,
    ops::{Linear, cross_entropy::projected_loss, layer_norm::LayerNorm},
    weights::{self, Source, WeightsFile},
};

/// The decoder's own weights in a model folder. sentence-transformers ignores the file.
const FILE: &str = "tsdae_decoder.safetensors";

/// One sentence to rebuild. The ids are those of [`Tokenizer::encode`](super::Tokenizer::encode).
#[derive(Clone, Copy, Debug)]
pub struct Example<'a> {
    /// What the encoder reads.
    pub noisy: &'a [u32],
    /// What the decoder must give. All tokens but the first are targets.
    pub clean: &'a [u32],
    /// What the sentence's dropout is drawn from.
    pub key: u64,
}

/// An encoder and the decoder that is tied to it.
#[derive(Debug)]
pub struct Tsdae {
    encoder: Arc<Encoder>,
    params: Params,
    cross: Vec<CrossAttention>,
    transform: Transform,
    projection: Linear,
}

impl Tsdae {
    /// Declares the decoder; [`Tsdae::load`] gives it weights.
    pub fn new(encoder: Arc<Encoder>) -> Self {
        let (config, mut params) = (encoder.config(), encoder.params().clone());
        let (sizes, params_mut) = (&config.sizes, &mut params);
        let cross = (0..sizes.layers).map(|index| CrossAttention::new(params_mut, index, config)).collect();
        let transform = Transform {
            dense: linear(params_mut, "decoder.head.dense", [sizes.width; 2], config),
            norm: LayerNorm::new(params_mut, "decoder.head.norm", sizes.width, sizes.epsilon),
        };
        let bias = params.weight("decoder.head.bias", &[sizes.vocabulary], Init::Constant(0.0));
        let projection = Linear { weight: encoder.embeddings.words.clone(), bias };
        Self { encoder, params, cross, transform, projection }
    }

    /// Whether `source` holds a decoder that TSDAE has trained for this encoder.
    pub fn is_trained_in(&self, source: &Source) -> Result<bool> {
        Ok(self.saved(source)?.is_some())
    }

    /// The encoder's parameters, then the decoder's own.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// Loads the encoder from `source`, and the decoder if it has one. Else the head comes from its masked language
    /// model if it has that, and the rest starts from `seed`.
    pub fn load(&self, source: &Source, seed: u64, device: &Device) -> Result<()> {
        self.encoder.load(source, seed, device)?;
        if let Some(mut file) = self.saved(source)? {
            self.own().try_for_each(|param| file.load(param.name(), param, device))?;
        } else if source.scratch().is_none() {
            let (mut file, [dense, norm, bias]) =
                (self.encoder.checkpoint(source)?, self.encoder.config().family.names().head);
            let head = [
                (format!("{dense}.weight"), &self.transform.dense.weight),
                (format!("{dense}.bias"), &self.transform.dense.bias),
                (format!("{norm}.weight"), &self.transform.norm.weight),
                (format!("{norm}.bias"), &self.transform.norm.bias),
                (bias.to_owned(), &self.projection.bias),
            ];
            head.iter().try_for_each(|(name, param)| load_if_there(&mut file, name, param, device))?;
        }
        self.params.initialise(seed, device);
        Ok(())
    }

    /// Writes the encoder into `folder` as [`Encoder::save`] does, and the decoder's own weights beside it.
    pub fn save(&self, folder: &Path) -> Result<()> {
        self.encoder.save(folder)?;
        weights::save(&folder.join(FILE), self.own())
    }

    /// The stages from `examples` to the sum of their targets' cross-entropies, divided by `divisor`.
    pub fn stages<'a>(&'a self, examples: &[Example], divisor: f64, device: &'a Device) -> Vec<Stage<'a>> {
        let noisy: Vec<_> = examples.iter().map(|example| (example.noisy, example.key)).collect();
        let inputs: Vec<_> =
            examples.iter().map(|Example { clean, key, .. }| (&clean[..clean.len() - 1], *key)).collect();
        let labels: Vec<u32> = examples.iter().flat_map(|example| &example.clean[1..]).copied().collect();

        // From here on a bundle is the sentences' vectors and the tokens' states.
        let mut stages = self.encoder.stages(&noisy, device);
        let (embed, side) = self.encoder.begin(&inputs, true, device);
        stages.push(Stage::new(move |vectors: Bundle, pass| vectors.with(embed(pass))).named("decoder.embeddings"));
        for (index, (layer, cross)) in self.encoder.layers.iter().zip(&self.cross).enumerate() {
            let side = side.clone();
            let forward = move |mut bundle: Bundle, pass| {
                let x = layer.attend(bundle.pop(), &side, pass);
                let x = cross.forward(x, bundle.get(0), &side, pass);
                bundle.with(layer.feed_forward(x, &side, pass))
            };
            stages.push(Stage::new(forward).named(format!("decoder.{index}")));
        }
        let loss = move |mut bundle: Bundle, pass, upstream| {
            let x = self.transform.forward(bundle.pop(), pass);
            projected_loss(&self.projection, x, &labels, divisor, (pass, upstream))
        };
        stages.push(Stage::loss(loss).named("loss"));
        stages
    }

    /// The cost of each of [`Tsdae::stages`]. Each of `lengths` bounds both the noisy and the clean tokens of an example.
    pub fn costs(&self, lengths: &[usize], kernels: Kernels) -> Vec<Cost> {
        let (tracer, ids) = (Tracer::new(kernels), blank_ids(lengths));
        let example = |&length: &usize| Example { noisy: &ids[..length], clean: &ids[..length.max(2)], key: 0 };
        let examples: Vec<_> = lengths.iter().map(example).collect();
        tracer.costs(|| self.stages(&examples, 1.0, tracer.device()))
    }

    fn own(&self) -> impl Iterator<Item = &Param> + Clone {
        self.params.iter().skip(self.encoder.params().iter().count())
    }

    /// A decoder that was trained for embeddings of another length, before the pooling was replaced, does not count.
    fn saved(&self, source: &Source) -> Result<Option<WeightsFile>> {
        let path = if self.encoder.config().ours { source.file(FILE)? } else { None };
        let file = path.map(|path| WeightsFile::open(&path)).transpose()?;
        Ok(file.filter(|file| self.own().all(|param| file.shape(param.name()) == Some(param.shape()))))
    }
}
