//! From images to the levels of a pyramid: through a ResNet with frozen BatchNorm, or through a vision transformer.

use std::rc::Rc;

use burn::tensor::{Device, Tensor};

use super::{
    Config,
    frame::Rig,
    layers::{flatten, layer_norm, linear, map_of, unflatten},
};
use crate::{
    Bundle, Init, Params, Pass, Stage,
    ops::{
        Linear,
        conv::{Conv, Window},
        layer_norm::LayerNorm,
    },
    resnet,
    vision::{DropPath, vit},
};

/// What the names of each kind of backbone's parameters start with.
pub(super) const RESNET: &str = "backbone.";
pub(super) const TRANSFORMER: &str = "transformer.";
const MOST_LEVELS: usize = 3;
/// How many of a transformer's blocks are read, at even distances up to the last.
const TAPS: usize = 3;

#[derive(Clone, Debug)]
pub(super) enum Backbone {
    ResNet(ResNet),
    Transformer(Transformer),
}

#[derive(Clone, Debug)]
pub(super) struct ResNet {
    network: resnet::Backbone,
    /// Finest first, each with the count of groups that it follows.
    laterals: Vec<(usize, Lateral)>,
}

/// The patches are the coarse level. The fine one is made straight from the pixels, and says where edges lie in a patch.
#[derive(Clone, Debug)]
pub(super) struct Transformer {
    network: vit::Network,
    laterals: Vec<(usize, Lateral)>,
    detail: Conv,
}

/// Takes a map of the backbone's to the pyramid's channels.
#[derive(Clone, Debug)]
struct Lateral {
    linear: Linear,
    norm: LayerNorm,
}

impl Backbone {
    pub(super) fn new(params: &mut Params, config: &Config) -> Self {
        match &config.transformer {
            Some(design) => Self::Transformer(Transformer::new(params, design, config)),
            None => Self::ResNet(ResNet::new(params, config)),
        }
    }

    pub(super) fn levels(&self) -> usize {
        match self {
            Self::ResNet(resnet) => resnet.laterals.len(),
            Self::Transformer(_) => 2,
        }
    }

    /// They end with each level, finest first, as `[images, height, width, channels]`.
    pub(super) fn stages<'a>(&'a self, rig: &Rc<Rig<'a>>, device: &'a Device) -> Vec<Stage<'a>> {
        match self {
            Self::ResNet(resnet) => resnet.stages(rig.clone(), device),
            Self::Transformer(transformer) => transformer.stages(rig.clone(), device),
        }
    }
}

impl ResNet {
    fn new(params: &mut Params, config: &Config) -> Self {
        let used = config.resnet_groups;
        let network = resnet::Backbone::new(params, RESNET, &config.backbone.into(), used);
        // The first group has the stem's stride, so the stem is a level only where there is no group.
        let first = (used + 1).saturating_sub(MOST_LEVELS).max(1).min(used);
        let lateral = |groups: usize| {
            let inputs = groups.checked_sub(1).map_or(64, |last| config.backbone.channels(last));
            (groups, Lateral::new(params, &format!("pyramid.level{}", groups - first), inputs, config))
        };
        Self { network, laterals: (first..=used).map(lateral).collect() }
    }

    fn stages<'a>(&'a self, rig: Rc<Rig<'a>>, device: &'a Device) -> Vec<Stage<'a>> {
        let mut stages = vec![self.network.stem(move || rig.images(device), false)];
        let groups = std::iter::once(&[][..]).chain(self.network.groups.iter().map(Vec::as_slice));
        for (count, blocks) in groups.enumerate() {
            stages.extend(blocks.iter().map(|block| block.stage(false, DropPath::default())));
            stages.extend(self.level(count));
        }
        stages
    }

    /// The stage that makes the level that follows `groups`, if one does.
    fn level(&self, groups: usize) -> Option<Stage<'_>> {
        let index = self.laterals.iter().position(|(after, _)| *after == groups)?;
        let (lateral, is_coarsest) = (&self.laterals[index].1, index + 1 == self.laterals.len());
        let forward = move |mut levels: Bundle, pass| {
            let x = levels.pop::<4>();
            let levels = levels.with(lateral.forward(x.clone(), pass));
            if is_coarsest { levels } else { levels.with(x) }
        };
        Some(Stage::new(forward).named(format!("level {index}")))
    }
}

impl Transformer {
    fn new(params: &mut Params, design: &vit::Design, config: &Config) -> Self {
        let [width, height] = config.image_size;
        let network = vit::Network::new(params, TRANSFORMER, design, [height, width]);
        let taps = TAPS.min(design.depth);
        let lateral = |tap: usize| {
            (
                (tap + 1) * design.depth / taps - 1,
                Lateral::new(params, &format!("pyramid.tap{tap}"), design.width, config),
            )
        };
        let laterals = (0..taps).map(lateral).collect();
        let size = design.patch / 2;
        let init = Init::Normal(0.3 / size as f32);
        let detail = Conv::new(params, "pyramid.detail", [3, config.channels()], Window { size, stride: size }, init);
        Self { network, laterals, detail }
    }

    fn stages<'a>(&'a self, rig: Rc<Rig<'a>>, device: &'a Device) -> Vec<Stage<'a>> {
        let taps: Vec<usize> = self.laterals.iter().map(|(block, _)| *block).collect();
        let (count, again) = (rig.frames.len() * rig.cameras, rig.clone());
        let mut stages = self.network.map_stages(move || rig.images(device), count, &taps, device);
        let levels = move |maps: Bundle, pass| {
            let tapped =
                self.laterals.iter().enumerate().map(|(tap, (_, lateral))| lateral.forward(maps.get(tap), pass));
            let coarse = tapped.reduce(Tensor::add).expect("there is a tap") / (taps.len() as f32).sqrt();
            Bundle::from(self.detail.forward(again.images(device), pass)).with(coarse)
        };
        stages.push(Stage::new(levels).named("levels"));
        stages
    }
}

impl Lateral {
    fn new(params: &mut Params, name: &str, inputs: usize, config: &Config) -> Self {
        let linear = linear(params, name, [inputs, config.channels()], 1.0, Init::Constant(0.0));
        Self { linear, norm: layer_norm(params, &format!("{name}.norm"), config.channels()) }
    }

    fn forward(&self, x: Tensor<4>, pass: Pass) -> Tensor<4> {
        let map = map_of(x.dims());
        unflatten(self.norm.forward(self.linear.forward(flatten(x), pass), pass), map)
    }
}
