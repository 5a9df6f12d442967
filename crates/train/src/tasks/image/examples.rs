//! Pictures on their way into the model: their streams, and the stages that take them to logits.

use std::borrow::Cow;

use burn::tensor::{Device, Tensor, TensorData};
use lowburn_data::{
    Allowance, Key,
    image::{Image, ImageSet, Mixed, Transform},
};
use lowburn_models::{
    Pass, Stage,
    execution::{Stowed, Tier, is_tracing},
    ops,
};

use super::{
    ImageTask,
    features::{FeatureCache, Name},
};
use crate::Samples;

/// One picture, and its classes.
#[derive(Default)]
pub(crate) struct Example {
    pub(super) id: u64,
    /// Empty once they are stowed.
    pub(super) pixels: Vec<u8>,
    stowed: Option<Stowed>,
    /// Each class and its share. A blend of two pictures has the classes of both.
    pub(super) labels: Vec<(u32, f32)>,
    /// Its name in the cache of features, if it belongs there, and its features if they are there.
    cached: Option<(Name, Option<Vec<f32>>)>,
}

impl Example {
    fn new(set: &ImageSet, image: Image, partner: Option<(u64, f32)>) -> Self {
        let own = (image.id, 1.0 - partner.map_or(0.0, |(_, share)| share));
        let labels = [own]
            .into_iter()
            .chain(partner)
            .flat_map(|(id, share)| set.labels(id).into_iter().map(move |class| (class, share)));
        Self { id: image.id, pixels: image.pixels.data, stowed: None, labels: labels.collect(), cached: None }
    }

    /// The same with its pixels in `tier`.
    pub(super) fn stowed(self, tier: &Tier) -> Self {
        Self { stowed: Some(tier.stow(&self.pixels)), pixels: Vec::new(), ..self }
    }

    fn read_pixels(&self) -> Cow<'_, [u8]> {
        self.stowed.as_ref().map_or(Cow::Borrowed(&self.pixels), |stowed| stowed.read().into())
    }

    /// Its class, where a picture has one.
    pub(super) fn label(&self) -> u32 {
        self.labels.first().map_or(0, |&(class, _)| class)
    }

    fn features(&self) -> Option<&[f32]> {
        self.cached.as_ref()?.1.as_deref()
    }
}

impl ImageTask {
    /// Some `positions` of an epoch of training.
    pub(super) fn to_train_on(
        &self,
        order: Key,
        positions: impl Iterator<Item = usize> + Send + 'static,
        allowance: Allowance,
    ) -> Samples<'_, Example> {
        let set = &self.inputs.main;
        let Some(mixup) = self.mixup else {
            return self.stream(set, Some(order), positions, self.augmented, allowance);
        };
        let blends = set.stream_mixed(order, positions, self.augmented, allowance, mixup);
        Box::new(
            blends.map(move |blend| Ok(blend.map(|Mixed { image, partner, .. }| Example::new(set, image, partner)))),
        )
    }

    /// With an `order` it is the training set.
    pub(super) fn stream<'a>(
        &'a self,
        set: &'a ImageSet,
        order: Option<Key>,
        positions: impl Iterator<Item = usize> + Send + 'static,
        transform: Transform,
        allowance: Allowance,
    ) -> Samples<'a, Example> {
        let (cache, name) = (self.cache.clone().filter(|_| transform == self.centred), move |id| (order.is_none(), id));
        let known = cache.clone();
        let is_known = move |id| known.as_ref().is_some_and(|cache| cache.has(name(id)));
        Box::new(set.stream_at(order, positions, transform, allowance, is_known).map(move |image| {
            let mut example = image.map(|image| Example::new(set, image, None));
            if let (Ok(example), Some(cache)) = (&mut example, &cache) {
                example.cached = Some((name(example.id), cache.get(name(example.id))?));
            }
            Ok(example)
        }))
    }

    /// The stages from `examples` to logits. Dropped paths are drawn from the step's `key`.
    pub(super) fn to_logits<'a>(
        &'a self,
        examples: &'a [Example],
        key: Option<Key>,
        device: &'a Device,
    ) -> Vec<Stage<'a>> {
        if let Some(cache) = self.cache.as_deref().filter(|_| examples[0].cached.is_some() && !is_tracing()) {
            return vec![Stage::new(move |_, _| self.through_cache(cache, examples, device)), self.model.head()];
        }
        let keys: Vec<_> =
            key.iter().flat_map(|key| examples.iter().map(|example| key.at(example.id).bits())).collect();
        let mut stages = self.model.features_of(examples.len(), |place| examples[place].read_pixels(), &keys, device);
        stages.push(self.model.head());
        stages
    }

    /// The features of `examples`. Those that `cache` lacked are computed, and added to it.
    fn through_cache(&self, cache: &FeatureCache, examples: &[Example], device: &Device) -> Tensor<2> {
        let (width, fresh) =
            (self.model.feature_count(), examples.iter().filter(|example| example.features().is_none()));
        let pixels: Vec<_> = fresh.clone().map(|example| &example.pixels[..]).collect();
        let mut computed = Vec::new();
        if !pixels.is_empty() {
            let features = Stage::chain(&self.model.features(pixels, &[], device), Pass::Evaluate).pop::<2>();
            // A GPU keeps its failure for the end of the step.
            computed = ops::read(features).unwrap_or_default();
        }
        let names = fresh.flat_map(|example| &example.cached);
        names.zip(computed.chunks(width)).for_each(|((name, _), row)| cache.put(*name, row));
        let (mut rows, lost) = (computed.chunks(width), vec![f32::NAN; width]);
        let all = examples.iter().flat_map(|example| example.features().or_else(|| rows.next()).unwrap_or(&lost));
        ops::upload(TensorData::new(all.copied().collect(), [examples.len(), width]), device)
    }
}
