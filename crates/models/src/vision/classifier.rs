//! A backbone with a linear head, as stages.

use std::{borrow::Cow, collections::HashMap};

use burn::tensor::{Device, Tensor};

use super::{Config, DropPath, Family, Input, design::Backbone, normalise, transformers::RENAMED};
use crate::{
    Bundle, Init, Kernels, Param, Params, Stage, Tracer, Tuning,
    ops::{Linear, upload_with},
    trace::{self, Owner},
    tuning::Adapters,
};

/// Except on a ResNet, a new head starts near zero, so that its first gradients do not wreck a pretrained backbone.
const HEAD: Init = Init::Normal(0.002);

/// An image classifier.
#[derive(Clone, Debug)]
pub struct Classifier {
    pub(super) config: Config,
    pub(super) params: Params,
    /// How many of the parameters are in the model's file. Adapters and averages follow them.
    pub(super) stored: usize,
    pub(super) backbone: Backbone,
    /// None without classes, and two for a distilled DeiT.
    pub(super) heads: Vec<Linear>,
    pub(super) adapters: Option<Adapters>,
    live_norm: bool,
    drop_path: f64,
    /// How many of the first stages are frozen.
    frozen: usize,
}

impl Classifier {
    /// Declares the model; [`Classifier::load`] gives it weights. It trains with live BatchNorm.
    ///
    /// # Panics
    /// If the image size is below [`Config::least_size`].
    pub fn new(config: Config) -> Self {
        assert!(config.image_size >= config.least_size(), "the images are too small for this backbone");
        let mut params = Params::default();
        let backbone = Backbone::new(&mut params, &config.design, config.image_size);
        let names = config.design.heads();
        let sizes @ [inputs, outputs] = [config.design.features() / names.len(), config.class_count];
        let head = |name: &&str| match config.family() {
            Family::ResNet => Linear::new(&mut params, name, inputs, outputs),
            _ => Linear::with_init(&mut params, name, sizes, HEAD, Init::Constant(0.0)),
        };
        let heads = names.iter().filter(|_| outputs > 0).map(head).collect();
        let stored = params.iter().count();
        Self { config, params, stored, backbone, heads, adapters: None, live_norm: true, drop_path: 0.0, frozen: 0 }
    }

    /// Makes BatchNorm use its running statistics in training too. Its weights and biases still learn.
    #[must_use]
    pub fn with_frozen_norm(self) -> Self {
        Self { live_norm: false, ..self }
    }

    /// Makes each sample skip the last residual block with the chance `rate`, below 1, and earlier ones less often.
    #[must_use]
    pub fn with_drop_path(self, rate: f64) -> Self {
        Self { drop_path: rate, ..self }
    }

    /// Keeps a moving average of all that trains, of which each step leaves the share `decay`. It comes after
    /// [`Classifier::tune`].
    #[doc(hidden)]
    pub fn keep_averages(&mut self, decay: f64) {
        self.params.keep_averages(decay);
    }

    /// Trains only a part of the model, once. `base` names the model that adapters belong on. The error says why
    /// `tuning` does not fit this model.
    pub fn tune(&mut self, tuning: &Tuning, base: &str) -> Result<(), String> {
        if let Some(freeze) = &tuning.freeze {
            self.frozen = freeze.apply(&self.owners())?;
        }
        let Some(rank) = tuning.lora else { return Ok(()) };
        let Backbone::Transformer(network) = &self.backbone else {
            let name = self.config.architecture();
            return Err(format!("--lora is for transformers, and {name} is none; --freeze trains less of it"));
        };
        let heads = self.head_params().cloned().collect();
        self.adapters.insert(Adapters::new(&mut self.params, network.matrices(), heads, rank, base)?).renamed = RENAMED;
        Ok(())
    }

    /// Its description.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Its parameters.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// The length of what [`Classifier::features`] makes of an image.
    pub fn feature_count(&self) -> usize {
        self.config.design.features()
    }

    /// Whether nothing but the head trains.
    pub fn trains_only_its_head(&self) -> bool {
        self.params.iter().filter(|param| param.is_weight()).count() == self.head_params().count()
    }

    /// For each parameter's name, how many layers lie between it and the head, as timm's layer decay counts them.
    #[doc(hidden)]
    pub fn depths(&self) -> HashMap<String, usize> {
        let owners = Self { frozen: 0, ..self.clone() }.owners();
        // The stage that pools counts with the last block.
        let stages = owners.iter().rev().zip([0, 1].into_iter().chain(1..));
        let depth =
            |param: &Param, depth| (param.name().to_owned(), if param.name().starts_with("head.") { 0 } else { depth });
        stages.flat_map(|(stage, place)| stage.params.iter().map(move |param| depth(param, place))).collect()
    }

    /// The stages from `images`, each the RGB bytes of a square of the configured size, to logits `[count, classes]`.
    /// Dropped paths are drawn from `keys`: one for each image, or none to drop nothing.
    pub fn stages<'a>(&'a self, images: Vec<&'a [u8]>, keys: &[u64], device: &'a Device) -> Vec<Stage<'a>> {
        let mut stages = self.features(images, keys, device);
        stages.push(self.head());
        stages
    }

    /// The same without the last: they end in what the head reads, `[count, features]`.
    pub fn features<'a>(&'a self, images: Vec<&'a [u8]>, keys: &[u64], device: &'a Device) -> Vec<Stage<'a>> {
        self.features_of(images.len(), move |place| Cow::Borrowed(images[place]), keys, device)
    }

    /// The same for `count` images that `read` gives each time that the first stage runs.
    #[doc(hidden)]
    pub fn features_of<'a>(
        &'a self,
        count: usize,
        read: impl Fn(usize) -> Cow<'a, [u8]> + 'a,
        keys: &[u64],
        device: &'a Device,
    ) -> Vec<Stage<'a>> {
        let Config { image_size: size, mean, deviation, .. } = &self.config;
        let pixels = move || {
            let images: Vec<_> = (0..count).map(&read).collect();
            normalise(&images.iter().map(|image| &image[..]).collect::<Vec<_>>(), [*size; 2], *mean, *deviation)
        };
        let images = Box::new(move || upload_with([count, *size, *size, 3], device, &pixels));
        let drop_path = DropPath::new(self.drop_path, keys, device);
        let stages = self.backbone.stages(Input { images, is_live: self.live_norm, drop_path, count, device });
        Stage::with_frozen(stages, self.frozen)
    }

    /// The stage from features to logits. A model without classes passes the features on.
    pub fn head(&self) -> Stage<'_> {
        let forward = |mut x: Bundle, pass| match &self.heads[..] {
            [] => x.pop::<2>(),
            [head] => head.forward(x.pop(), pass),
            heads => {
                let shares = heads.iter().zip(x.pop::<2>().chunk(heads.len(), 1));
                let sum = shares.map(|(head, share)| head.forward(share, pass)).reduce(Tensor::add);
                sum.expect("there are several") / heads.len() as f32
            }
        };
        Stage::new(forward).named("head")
    }

    pub(super) fn head_params(&self) -> impl Iterator<Item = &Param> {
        self.heads.iter().flat_map(|head| [&head.weight, &head.bias])
    }

    fn owners(&self) -> Vec<Owner> {
        let tracer = Tracer::new(Kernels::Cpu);
        trace::owners(&tracer, || self.stages(vec![&[]], &[], tracer.device()))
    }
}
