//! A ResNet with a linear head, as stages, and its weights in and out of timm's format.

use std::path::Path;

use burn::tensor::Device;

use super::Config;
use crate::{Cost, Kernels, Params, Result, Stage, Tracer, vision, weights::Source};

/// An image classifier.
#[derive(Clone, Debug)]
pub struct Classifier {
    config: Config,
    model: vision::Classifier,
}

impl Classifier {
    /// Declares the model; [`Classifier::load`] gives it weights. It trains with live BatchNorm.
    pub fn new(config: Config) -> Self {
        Self { model: vision::Classifier::new(config.general()), config }
    }

    /// Makes BatchNorm use its running statistics in training too. Its weights and biases still learn.
    #[must_use]
    pub fn with_frozen_norm(self) -> Self {
        Self { model: self.model.with_frozen_norm(), ..self }
    }

    /// Its description.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Its parameters.
    pub fn params(&self) -> &Params {
        self.model.params()
    }

    /// Loads the weights of `source`. Outputs are matched by class name; those that `source` lacks, and all weights
    /// of a `scratch:` source, start from `seed`.
    pub fn load(&self, source: &Source, seed: u64, device: &Device) -> Result<()> {
        self.model.load(source, seed, device)
    }

    /// Writes `config.json` and `model.safetensors` into `folder`, for timm's `local-dir:`.
    pub fn save(&self, folder: &Path) -> Result<()> {
        self.model.save(folder)
    }

    /// The stages from `images`, each the RGB bytes of a square of the configured size, to logits `[count, classes]`.
    pub fn stages<'a>(&'a self, images: Vec<&'a [u8]>, device: &'a Device) -> Vec<Stage<'a>> {
        let mut stages = self.model.features(images, &[], device);
        let pooling = stages.pop().expect("they end in the pooling");
        stages.push(pooling.then(self.model.head()).named("head"));
        stages
    }

    /// The stage from logits to the sum of their cross-entropies with `labels`, divided by `divisor`.
    pub fn loss<'a>(labels: Vec<u32>, divisor: f64) -> Stage<'a> {
        vision::loss::of_labels(labels, divisor)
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
