//! A ResNet with a linear head, as stages, and its weights in and out of timm's format.

use std::path::Path;

use burn::tensor::{Device, Int, Tensor, TensorData, activation::log_softmax};

use super::{Backbone, Config};
use crate::{
    Bundle, Cost, Params, Pass, Result, Stage,
    ops::{Linear, Node, upload},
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
        let backbone = Backbone::new(&mut params, "", config.architecture);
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
        let live = |pass: Pass| self.live_norm && pass.trains();
        let stem = Stage::new(move |_, pass| {
            let images = upload(self.config.normalise(&images, [self.config.image_size; 2]), device);
            self.backbone.stem.forward(images, live(pass), pass)
        });
        let blocks = self.backbone.groups.iter().flatten();
        let blocks =
            blocks.map(|block| Stage::new(move |mut x: Bundle, pass| block.forward(x.pop(), live(pass), pass)));
        let head = Stage::new(|mut x: Bundle, pass| self.head.forward(average(x.pop(), pass), pass));
        [stem].into_iter().chain(blocks).chain([head]).collect()
    }

    /// The stage from logits to the sum of their cross-entropies with `labels`, divided by `divisor`.
    pub fn loss<'a>(labels: Vec<u32>, divisor: f64) -> Stage<'a> {
        Stage::new(move |mut input: Bundle, _| {
            let logits = input.pop::<2>();
            let labels =
                Tensor::<2, Int>::from_data(TensorData::new(labels.clone(), [labels.len(), 1]), &logits.device());
            log_softmax(logits, 1).gather(1, labels).sum() / -divisor
        })
    }

    /// The cost of each of [`Classifier::stages`] and then of [`Classifier::loss`], for `count` images.
    pub fn costs(&self, count: usize) -> Vec<Cost> {
        let (stem, mut dims) = self.backbone.stem.cost([count, self.config.image_size, self.config.image_size, 3]);
        let mut costs = vec![stem];
        for block in self.backbone.groups.iter().flatten() {
            let (cost, output) = block.cost(dims);
            costs.push(cost);
            dims = output;
        }
        let (features, logits) = (count * dims[3], count * self.config.class_count);
        let head =
            Cost::new("head", logits).saves(features).scratch(features, features + dims.iter().product::<usize>());
        costs.push(head.multiplies((logits * dims[3]) as f64));
        costs.push(Cost::new("loss", 1).saves(4 * logits).scratch(2 * logits, 4 * logits));
        costs
    }
}

/// Global average pooling, `[count, height, width, channels]` to `[count, channels]`. Its gradient stays a view until
/// the block before reads it, where Burn's own would be built from a tensor of ones.
fn average(x: Tensor<4>, pass: Pass) -> Tensor<2> {
    let mut node = Node::new(pass);
    let x = node.input(x);
    let dims @ [count, height, width, channels] = x.dims();
    let mean = x.reshape([count, height * width, channels]).mean_dim(1).reshape([count, channels]);
    node.output(mean, move |gradient| {
        (gradient / (height * width) as f32).reshape([count, 1, 1, channels]).expand(dims).into()
    })
}
