//! From images to features: a ResNet with frozen BatchNorm, a feature pyramid, and a range for each pixel.
//!
//! Lin et al., "Feature Pyramid Networks for Object Detection" (2017).

use std::rc::Rc;

use burn::tensor::{Device, Tensor};

use super::{
    Config,
    frame::{RAY_CODE, Rig},
    layers::{Mixer, flatten, layer_norm, linear, map_of, unflatten},
};
use crate::{
    Bundle, Init, Params, Pass, Stage,
    ops::{Linear, layer_norm::LayerNorm, upsample::add_doubled},
    resnet::{Backbone, Block},
    vision::DropPath,
};

/// What the backbone's parameters' names start with.
pub(super) const BACKBONE: &str = "backbone.";
const MOST_LEVELS: usize = 3;

#[derive(Clone, Debug)]
pub(super) struct Pyramid {
    backbone: Backbone,
    /// Finest first.
    laterals: Vec<Lateral>,
    rays: Linear,
    smooth: Mixer,
    range: Linear,
}

/// What makes a level of the output of the backbone's first `groups`.
#[derive(Clone, Debug)]
struct Lateral {
    groups: usize,
    linear: Linear,
    norm: LayerNorm,
}

impl Pyramid {
    pub(super) fn new(params: &mut Params, config: &Config) -> Self {
        let (used, channels, zero) = (config.resnet_groups, config.channels(), Init::Constant(0.0));
        let backbone = Backbone::new(params, BACKBONE, &config.backbone.into(), used);
        // The first group has the stem's stride, so the stem is a level only where there is no group.
        let first = (used + 1).saturating_sub(MOST_LEVELS).max(1).min(used);
        let lateral = |groups: usize| {
            let (name, inputs) = (format!("pyramid.level{}", groups - first), groups.checked_sub(1));
            let inputs = inputs.map_or(64, |last| config.backbone.channels(last));
            let linear = linear(params, &name, [inputs, channels], 1.0, zero);
            Lateral { groups, linear, norm: layer_norm(params, &format!("{name}.norm"), channels) }
        };
        Self {
            backbone,
            laterals: (first..=used).map(lateral).collect(),
            rays: linear(params, "pyramid.rays", [RAY_CODE, channels], 1.0, zero),
            smooth: Mixer::new(params, "pyramid.smooth", [channels, channels], 3),
            range: linear(params, "pyramid.range", [channels, 1], 0.05, zero),
        }
    }

    pub(super) fn levels(&self) -> usize {
        self.laterals.len()
    }

    /// They end with each level, `[images, height, width, channels]`, and then the finest one's logarithms of ranges.
    pub(super) fn stages<'a>(&'a self, rig: &Rc<Rig<'a>>, device: &'a Device) -> Vec<Stage<'a>> {
        let (images, rig) = (rig.clone(), rig.clone());
        let mut stages = vec![self.backbone.stem(move || images.images(device), false)];
        for (groups, blocks) in self.groups() {
            stages.extend(blocks.iter().map(|block| block.stage(false, DropPath::default())));
            stages.extend(self.lateral(groups));
        }
        stages.push(Stage::new(move |levels, pass| self.top_down(levels, &rig, pass)).named("pyramid"));
        stages
    }

    fn top_down(&self, mut input: Bundle, rig: &Rig, pass: Pass) -> Bundle {
        let (mut fine, mut coarser) = (input.pop::<4>(), Vec::<Tensor<4>>::new());
        for _ in 1..self.levels() {
            coarser.push(fine.clone());
            fine = add_doubled(input.pop(), fine);
        }
        let map @ [_, height, width] = map_of(fine.dims());
        let rays = self.rays.forward(rig.rays([height, width], &fine.device()), pass);
        let fine = self.smooth.forward(flatten(fine) + rays, map, pass);
        let ranges = unflatten(self.range.forward(fine.clone(), pass), map);
        coarser.into_iter().rev().fold(Bundle::from(unflatten(fine, map)), Bundle::with).with(ranges)
    }

    /// Each count of groups from none to four, with the blocks of the last of them.
    fn groups(&self) -> impl Iterator<Item = (usize, &[Block])> {
        std::iter::once(&[][..]).chain(self.backbone.groups.iter().map(Vec::as_slice)).enumerate()
    }

    /// The stage that makes the level that follows `groups`, if one does.
    fn lateral(&self, groups: usize) -> Option<Stage<'_>> {
        let index = self.laterals.iter().position(|lateral| lateral.groups == groups)?;
        let (lateral, is_coarsest) = (&self.laterals[index], index + 1 == self.levels());
        let forward = move |mut levels: Bundle, pass| {
            let x = levels.pop::<4>();
            let level = lateral.norm.forward(lateral.linear.forward(flatten(x.clone()), pass), pass);
            let levels = levels.with(unflatten(level, map_of(x.dims())));
            if is_coarsest { levels } else { levels.with(x) }
        };
        Some(Stage::new(forward).named(format!("level {index}")))
    }
}
