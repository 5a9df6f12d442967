//! A ResNet with a linear head, as stages, and its weights in and out of timm's format.

use std::path::Path;

use burn::tensor::{Device, Int, Tensor, TensorData, activation::log_softmax};

use super::{Backbone, Config};
use crate::{
    Bundle, Cost, Kernels, Params, Result, Stage, Tracer,
    ops::{Linear, pool, upload_with},
    weights::{self, Source},
};

/// An image classifier.
#[derive(Clone, Debug)]
pub struct Classifier {
    config: Config,
    params: Params,
    backbone: Backbone,
    head: Linear,
    live_norm: bool,
}

impl Classifier {
    /// Declares the model; [`Classifier::load`] gives it weights. It trains with live BatchNorm.
    pub fn new(config: Config) -> Self {
        let mut params = Params::default();
        let backbone = Backbone::new(&mut params, "", config.architecture, 4);
        let head = Linear::new(&mut params, "fc", config.architecture.channels(3), config.class_count);
        Self { config, params, backbone, head, live_norm: true }
    }

    /// Makes BatchNorm use its running statistics in training too. Its weights and biases still learn.
    #[must_use]
    pub fn with_frozen_norm(self) -> Self {
        Self { live_norm: false, ..self }
    }

    /// Its description.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Its parameters.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// Loads the weights of `source`. Outputs are matched by class name; those that `source` lacks, and all weights
    /// of a `scratch:` source, start from `seed`.
    pub fn load(&self, source: &Source, seed: u64, device: &Device) -> Result<()> {
        if source.scratch().is_none() {
            let (theirs, mut file) = (Config::open(source)?, source.weights()?);
            let same = (&theirs.classes, theirs.class_count) == (&self.config.classes, self.config.class_count);
            for param in self.params.iter() {
                if same || !param.name().starts_with("fc.") {
                    file.load(param.name(), param, device)?;
                } else if !theirs.classes.is_empty() {
                    let shape = [&[theirs.class_count], &param.shape()[1..]].concat();
                    let (old, mut new) = (file.read(param.name(), &shape)?, param.initial_values(seed));
                    let width = new.len() / self.config.class_count;
                    for (class, row) in self.config.classes.iter().zip(new.chunks_mut(width)) {
                        if let Some(index) = theirs.classes.iter().position(|name| name == class) {
                            row.copy_from_slice(&old[index * width..][..width]);
                        }
                    }
                    param.set(new, device);
                }
            }
        }
        self.params.initialise(seed, device);
        Ok(())
    }

    /// Writes `config.json` and `model.safetensors` into `folder`, for timm's `local-dir:`.
    pub fn save(&self, folder: &Path) -> Result<()> {
        weights::save_json(&folder.join("config.json"), &self.config.to_json())?;
        weights::save(&folder.join("model.safetensors"), self.params.iter())
    }

    /// The stages from `images`, each the RGB bytes of a square of the configured size, to logits `[count, classes]`.
    pub fn stages<'a>(&'a self, images: Vec<&'a [u8]>, device: &'a Device) -> Vec<Stage<'a>> {
        let (count, size) = (images.len(), self.config.image_size);
        let images = move || upload_with([count, size, size, 3], device, || self.config.normalise(&images, [size; 2]));
        let blocks = self.backbone.groups.iter().flatten().map(|block| block.stage(self.live_norm));
        let head = Stage::new(|mut x: Bundle, pass| self.head.forward(pool::average(x.pop(), pass), pass));
        [self.backbone.stem(images, self.live_norm)].into_iter().chain(blocks).chain([head.named("head")]).collect()
    }

    /// The stage from logits to the sum of their cross-entropies with `labels`, divided by `divisor`.
    pub fn loss<'a>(labels: Vec<u32>, divisor: f64) -> Stage<'a> {
        Stage::new(move |mut input: Bundle, _| {
            let logits = input.pop::<2>();
            let labels =
                Tensor::<2, Int>::from_data(TensorData::new(labels.clone(), [labels.len(), 1]), &logits.device());
            log_softmax(logits, 1).gather(1, labels).sum() / -divisor
        })
        .named("loss")
    }

    /// The cost of each of [`Classifier::stages`] and then of [`Classifier::loss`], for `count` images on the CPU.
    pub fn costs(&self, count: usize) -> Vec<Cost> {
        self.costs_on(count, Kernels::Cpu)
    }

    /// The same on `kernels`.
    pub fn costs_on(&self, count: usize, kernels: Kernels) -> Vec<Cost> {
        let tracer = Tracer::new(kernels);
        tracer.costs(|| {
            let mut stages = self.stages(vec![&[]; count], tracer.device());
            stages.push(Self::loss(vec![0; count], 1.0));
            stages
        })
    }
}
