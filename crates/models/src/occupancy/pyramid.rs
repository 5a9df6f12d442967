//! From images to features: a backbone, a feature pyramid, and a range for each pixel.
//!
//! Lin et al., "Feature Pyramid Networks for Object Detection" (2017).

use std::rc::Rc;

use burn::tensor::{Device, Tensor};

use super::{
    Config,
    backbone::Backbone,
    frame::{RAY_CODE, Rig},
    layers::{Mixer, flatten, linear, map_of, unflatten},
    ranges::RangeHead,
};
use crate::{
    Bundle, Init, Params, Pass, Stage,
    ops::{Linear, upsample::add_doubled},
};

#[derive(Clone, Debug)]
pub(super) struct Pyramid {
    backbone: Backbone,
    /// For each level, finest first. In revision 1 only the finest has one.
    mixers: Vec<LevelMixer>,
    ranges: RangeHead,
}

/// Tells the pixels of a level which way they look, and lets them confer with their neighbours.
#[derive(Clone, Debug)]
struct LevelMixer {
    rays: Linear,
    smooth: Mixer,
}

impl LevelMixer {
    fn new(params: &mut Params, level: usize, channels: usize) -> Self {
        let suffix = if level == 0 { String::new() } else { level.to_string() };
        Self {
            rays: linear(params, &format!("pyramid.rays{suffix}"), [RAY_CODE, channels], 1.0, Init::Constant(0.0)),
            smooth: Mixer::new(params, &format!("pyramid.smooth{suffix}"), [channels, channels], 3),
        }
    }

    fn forward(&self, level: Tensor<4>, rig: &Rig, pass: Pass) -> Tensor<4> {
        let map @ [_, height, width] = map_of(level.dims());
        let rays = self.rays.forward(rig.rays([height, width], &level.device()), pass);
        unflatten(self.smooth.forward(flatten(level) + rays, map, pass), map)
    }
}

impl Pyramid {
    pub(super) fn new(params: &mut Params, config: &Config) -> Self {
        let backbone = Backbone::new(params, config);
        let mixed = if config.revision == 1 { 1 } else { backbone.levels() };
        let mixers = (0..mixed).map(|level| LevelMixer::new(params, level, config.channels())).collect();
        Self { backbone, mixers, ranges: RangeHead::new(params, config) }
    }

    pub(super) fn levels(&self) -> usize {
        self.backbone.levels()
    }

    /// They end with each level, `[images, height, width, channels]`, and then a map of the logarithms of ranges.
    pub(super) fn stages<'a>(&'a self, rig: &Rc<Rig<'a>>, device: &'a Device) -> Vec<Stage<'a>> {
        let (mut stages, rig) = (self.backbone.stages(rig, device), rig.clone());
        stages.push(Stage::new(move |levels, pass| self.top_down(levels, &rig, pass)).named("pyramid"));
        stages
    }

    fn top_down(&self, mut input: Bundle, rig: &Rig, pass: Pass) -> Bundle {
        let mut levels = Vec::<Tensor<4>>::new();
        for level in (0..self.levels()).rev() {
            let x = levels.last().into_iter().fold(input.pop(), |x, coarser| add_doubled(x, coarser.clone()));
            levels.push(self.mixers.get(level).into_iter().fold(x, |x, mixer| mixer.forward(x, rig, pass)));
        }
        let finest = levels.last().expect("there is a level").clone();
        let ranges = self.ranges.forward(flatten(finest.clone()), map_of(finest.dims()), rig, pass);
        levels.into_iter().rev().chain([ranges]).collect()
    }
}
