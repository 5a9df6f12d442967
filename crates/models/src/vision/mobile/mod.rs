//! EfficientNet and MobileNetV3, which are made of one kind of block, with timm's parameter names.
//!
//! Tan and Le, "EfficientNet" (2019); Howard et al., "Searching for MobileNetV3" (2019). As in ResNet, each
//! convolution and its norm are one part of a stage.

mod design;
mod export;

pub(crate) use design::Design;
use design::Sizes;

use super::{DropPath, Input};
use crate::{
    Bundle, Init, Params, Stage,
    ops::{
        Linear,
        conv::{Conv, Window},
        depthwise::Depthwise,
        norm::BatchNorm,
        pointwise::{Activation, Excite, join},
        pool,
    },
};

const POINTWISE: Window = Window { size: 1, stride: 1 };

#[derive(Clone, Debug)]
pub(crate) struct Network {
    activation: Activation,
    stem: (Conv, BatchNorm),
    blocks: Vec<Block>,
    last: (Conv, BatchNorm),
    hidden: Option<Linear>,
}

/// Widens the channels, filters each by itself, excites them and narrows them again.
#[derive(Clone, Debug)]
struct Block {
    name: String,
    activation: Activation,
    /// The first group's blocks do not widen.
    widen: Option<(Conv, BatchNorm)>,
    filter: (Depthwise, BatchNorm),
    excite: Option<Excite>,
    narrow: (Conv, BatchNorm),
    /// Whether the input is added to the result.
    is_residual: bool,
}

impl Network {
    pub(crate) fn new(params: &mut Params, design: &Design) -> Self {
        let stem =
            unit(params, ["conv_stem", "bn1"].map(String::from), [3, design.stem], Window { size: 3, stride: 2 });
        let (mut blocks, mut channels) = (Vec::new(), design.stem);
        for (group, all) in design.groups.iter().enumerate() {
            for (index, sizes) in all.iter().enumerate() {
                blocks.push(Block::new(params, format!("blocks.{group}.{index}"), sizes, group > 0));
                channels = sizes.channels[2];
            }
        }
        let names = match design.has_hidden_layer {
            true => ["conv", "bn1"].map(|part| format!("blocks.{}.0.{part}", design.groups.len())),
            false => ["conv_head", "bn2"].map(String::from),
        };
        let last = unit(params, names, [channels, design.last], POINTWISE);
        let hidden = design.has_hidden_layer.then(|| pointwise(params, "conv_head", [design.last, design.features]));
        Self { activation: design.activation, stem, blocks, last, hidden }
    }

    pub(crate) fn stages<'a>(&'a self, Input { images, is_live, drop_path, .. }: Input<'a>) -> Vec<Stage<'a>> {
        let stem = Stage::on_last(0, move |_, pass| self.stem.0.forward(images(), pass))
            .meets(0, self.stem.1.live(is_live))
            .then(Stage::on_last(1, |mut x: Bundle, pass| self.activation.forward(x.pop_maps(), pass)));
        let drops = drop_path.rising(self.blocks.len());
        let blocks = self.blocks.iter().zip(drops).map(|(block, drop_path)| block.stage(is_live, drop_path));
        let pooling = Stage::on_last(1, |mut x: Bundle, pass| {
            let means = pool::average(self.activation.forward(x.pop_maps(), pass), pass);
            self.hidden.iter().fold(means, |x, layer| self.activation.on_rows(layer.forward(x, pass), pass))
        });
        let features = Stage::on_last(1, |mut x: Bundle, pass| self.last.0.forward(x.pop_maps(), pass))
            .meets(0, self.last.1.live(is_live))
            .then(pooling);
        [stem.named("stem")].into_iter().chain(blocks).chain([features.named("features")]).collect()
    }
}

impl Block {
    fn new(params: &mut Params, name: String, sizes: &Sizes, widens: bool) -> Self {
        let Sizes { size, stride, channels: [inputs, middle, outputs], activation, excite } = *sizes;
        let (part, norm) =
            (|part: &str| format!("{name}.{part}"), |later| format!("{name}.bn{}", later + usize::from(widens)));
        let widen = widens.then(|| unit(params, [part("conv_pw"), norm(0)], [inputs, middle], POINTWISE));
        let depthwise =
            Depthwise::new(params, &part("conv_dw"), middle, Window { size, stride }, Init::by_fan_out(1, size));
        let filter = (depthwise, BatchNorm::new(params, &norm(1), middle, 1.0));
        let excite = excite.map(|(width, [inner, gate])| {
            let reduce = pointwise(params, &part("se.conv_reduce"), [middle, width]);
            Excite { layers: [(reduce, inner), (pointwise(params, &part("se.conv_expand"), [width, middle]), gate)] }
        });
        let narrow =
            unit(params, [part(if widens { "conv_pwl" } else { "conv_pw" }), norm(2)], [middle, outputs], POINTWISE);
        Self { activation, widen, filter, excite, narrow, is_residual: stride == 1 && inputs == outputs, name }
    }

    fn stage<'a>(&'a self, is_live: bool, drop_path: DropPath<'a>) -> Stage<'a> {
        // Until the sum, the bundle of a residual block ends in its input and the branch.
        let fork = Stage::on_last(1, |mut x: Bundle, pass| {
            let x = x.pop_maps();
            match (&self.widen, self.is_residual) {
                (Some((conv, _)), true) => {
                    let (branch, x) = conv.branch(x, pass);
                    Bundle::from(x).with(branch)
                }
                (Some((conv, _)), false) => conv.forward(x, pass).into(),
                (None, true) => Bundle::from(x.clone()).with(self.filter.0.forward(x.values, pass)),
                (None, false) => self.filter.0.forward(x.values, pass).into(),
            }
        });
        let filtered = self.widen.iter().fold(fork, |fork, (_, norm)| {
            let filter = |mut x: Bundle, pass| self.filter.0.forward(self.activation.forward(x.pop_maps(), pass), pass);
            fork.meets(0, norm.live(is_live)).then(Stage::on_last(1, filter))
        });
        let narrow = Stage::on_last(1, |mut x: Bundle, pass| {
            let x = match &self.excite {
                Some(excite) => excite.forward(x.pop_maps(), self.activation, pass),
                None => self.activation.forward(x.pop_maps(), pass),
            };
            self.narrow.0.forward(x, pass)
        });
        let sum = Stage::on_last(1 + usize::from(self.is_residual), move |mut x: Bundle, pass| {
            let branch = x.pop_maps();
            let gate = self.is_residual.then(|| drop_path.gate(0, branch.values.dims()[3], pass)).flatten();
            join(branch, gate, self.is_residual.then(|| x.pop()), pass)
        });
        let narrowed =
            filtered.meets(0, self.filter.1.live(is_live)).then(narrow).meets(0, self.narrow.1.live(is_live));
        narrowed.then(sum).named(&self.name)
    }
}

fn unit(params: &mut Params, [conv, norm]: [String; 2], channels: [usize; 2], window: Window) -> (Conv, BatchNorm) {
    let conv = Conv::new(params, &conv, channels, window, Init::by_fan_out(channels[1], window.size));
    (conv, BatchNorm::new(params, &norm, channels[1], 1.0))
}

fn pointwise(params: &mut Params, name: &str, sizes: [usize; 2]) -> Linear {
    Linear::pointwise(params, name, sizes, Init::by_fan_out(sizes[1], 1))
}
