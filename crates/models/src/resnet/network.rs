//! ResNet's layers, from the images to the last block.
//!
//! He, Zhang, Ren and Sun, "Deep Residual Learning for Image Recognition" (2015). As in timm and torchvision, a
//! bottleneck block strides in its 3 x 3 convolution.
//!
//! BatchNorm is where the samples of a batch meet, so each convolution and its norm are one part of a stage.

use burn::tensor::Tensor;

use super::Design;
use crate::{
    Bundle, Init, Params, Stage,
    ops::{
        conv::{Conv, Window},
        depthwise::halve,
        norm::{BatchNorm, add_and_relu},
        pointwise::{Activation, join},
        pool,
    },
    vision::{DropPath, Input},
};

/// The stem and the groups of blocks, at strides 4, 8, 16 and 32.
#[derive(Clone, Debug)]
pub(crate) struct Backbone {
    pub(super) stem: Vec<Unit>,
    pub(crate) groups: Vec<Vec<Block>>,
}

/// `relu(branch(x) + shortcut(x))`.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    name: String,
    pub(super) branch: Vec<Unit>,
    /// The shortcut, where the block changes the size or the channels. Elsewhere it is the identity.
    pub(super) projection: Option<Unit>,
    /// Whether the shortcut begins by halving the maps.
    pub(super) pools: bool,
}

/// A convolution and its BatchNorm.
#[derive(Clone, Debug)]
pub(super) struct Unit {
    pub(super) conv: Conv,
    pub(super) norm: BatchNorm,
}

/// What a unit ends in.
#[derive(Clone, Copy)]
enum Ending {
    Relu,
    /// The branch's last unit. Its gain starts at zero, so that a fresh block is the identity.
    Branch,
    Shortcut,
}

impl Backbone {
    /// Declares the stem and the first `groups`. Each parameter's name is `prefix` followed by its name in files.
    pub(crate) fn new(params: &mut Params, prefix: &str, design: &Design, groups: usize) -> Self {
        let mut inputs = 3;
        let stem_unit = |(unit, &outputs): (usize, &usize)| {
            let names = design.stem_names(unit).map(|name| format!("{prefix}{name}"));
            let window =
                Window { size: if design.stem.len() == 1 { 7 } else { 3 }, stride: if unit == 0 { 2 } else { 1 } };
            Unit::new(params, names, [std::mem::replace(&mut inputs, outputs), outputs], (window, 1), Ending::Relu)
        };
        let stem = design.stem.iter().enumerate().map(stem_unit).collect();
        let group = |(group, &outputs): (usize, &usize)| {
            let block = |index: usize| {
                Block::new(params, prefix, design, [group, index], [std::mem::replace(&mut inputs, outputs), outputs])
            };
            (0..if group < groups { design.blocks[group] } else { 0 }).map(block).collect()
        };
        Self { stem, groups: design.channels.iter().enumerate().map(group).collect() }
    }

    /// The stage that makes `images`, `[count, height, width, 3]`, and takes them to a quarter of their size. Unless
    /// it `is_live`, BatchNorm uses its running statistics in training too.
    pub(crate) fn stem<'a>(&'a self, images: impl Fn() -> Tensor<4> + 'a, is_live: bool) -> Stage<'a> {
        let (first, rest) = self.stem.split_first().expect("a stem has units");
        let stage =
            Stage::on_last(0, move |_, pass| first.conv.forward(images(), pass)).meets(0, first.norm.live(is_live));
        let pooling = Stage::on_last(1, |mut x: Bundle, pass| pool::maximum(x.pop_maps(), pass));
        rest.iter().fold(stage, |stage, unit| unit.after(stage, is_live)).then(pooling).named("stem")
    }

    /// The stages that end in the mean of each channel.
    pub(crate) fn stages<'a>(&'a self, Input { images, is_live, drop_path, .. }: Input<'a>) -> Vec<Stage<'a>> {
        let blocks = self.groups.iter().flatten();
        let drops = drop_path.rising(blocks.clone().count());
        let blocks = blocks.zip(drops).map(|(block, drop_path)| block.stage(is_live, drop_path));
        let features = Stage::new(|mut x: Bundle, pass| pool::average(x.pop(), pass)).named("features");
        [self.stem(images, is_live)].into_iter().chain(blocks).chain([features]).collect()
    }
}

impl Block {
    fn new(
        params: &mut Params,
        prefix: &str,
        design: &Design,
        place: [usize; 2],
        [inputs, outputs]: [usize; 2],
    ) -> Self {
        let ([group, index], width) = (place, design.width(outputs));
        let stride = if group > 0 && index == 0 { 2 } else { 1 };
        let mut unit = |unit: Option<usize>, channels, [size, stride, groups]: [usize; 3], ending| {
            let names = design.block_names(place, unit).map(|name| format!("{prefix}{name}"));
            Unit::new(params, names, channels, (Window { size, stride }, groups), ending)
        };
        let branch = if design.is_bottleneck {
            vec![
                unit(Some(0), [inputs, width], [1, 1, 1], Ending::Relu),
                unit(Some(1), [width, width], [3, stride, design.cardinality], Ending::Relu),
                unit(Some(2), [width, outputs], [1, 1, 1], Ending::Branch),
            ]
        } else {
            vec![
                unit(Some(0), [inputs, width], [3, stride, 1], Ending::Relu),
                unit(Some(1), [width, outputs], [3, 1, 1], Ending::Branch),
            ]
        };
        let pools = design.pools_shortcut && stride > 1;
        let projection = (inputs != outputs || stride > 1)
            .then(|| unit(None, [inputs, outputs], [1, if pools { 1 } else { stride }, 1], Ending::Shortcut));
        Self { name: format!("layer{}.{index}", group + 1), branch, projection, pools }
    }

    /// The block on the bundle's last tensor. `is_live` is as for [`Backbone::stem`].
    pub(crate) fn stage<'a>(&'a self, is_live: bool, drop_path: DropPath<'a>) -> Stage<'a> {
        let (first, rest) = self.branch.split_first().expect("a branch has units");
        // From the fork to the sum, the bundle ends in the shortcut and the branch.
        let fork = Stage::on_last(1, |mut x: Bundle, pass| {
            let (branch, x) = first.conv.branch(x.pop_maps(), pass);
            let x = if self.pools { halve(x.values, pass).into() } else { x };
            match &self.projection {
                Some(projection) => Bundle::from(projection.conv.forward(x, pass)).with(branch),
                None => Bundle::from(x).with(branch),
            }
        });
        let mut stage = fork.meets(0, first.norm.live(is_live));
        if let Some(projection) = &self.projection {
            stage = stage.meets(1, projection.norm.live(is_live));
        }
        let sum = Stage::on_last(2, move |mut x: Bundle, pass| {
            let (branch, shortcut) = (x.pop_maps(), x.pop_maps());
            let Some(gate) = drop_path.gate(0, branch.values.dims()[3], pass) else {
                return add_and_relu(branch, shortcut, pass);
            };
            Activation::Relu.forward(join(branch, Some(gate), Some(join(shortcut, None, None, pass)), pass), pass)
        });
        rest.iter().fold(stage, |stage, unit| unit.after(stage, is_live)).then(sum).named(&self.name)
    }
}

impl Unit {
    /// `shape` is the window and the number of groups.
    fn new(
        params: &mut Params,
        [conv, norm]: [String; 2],
        channels: [usize; 2],
        shape: (Window, usize),
        ending: Ending,
    ) -> Self {
        let [_, outputs] = channels;
        let conv = Conv::grouped(params, &conv, channels, shape, Init::by_fan_out(outputs, shape.0.size));
        let norm = match ending {
            Ending::Relu => BatchNorm::new(params, &norm, outputs, 1.0).and_relu(),
            Ending::Branch => BatchNorm::new(params, &norm, outputs, 0.0),
            Ending::Shortcut => BatchNorm::new(params, &norm, outputs, 1.0),
        };
        Self { conv, norm }
    }

    /// `stage`, and then this unit on its last tensor.
    fn after<'a>(&'a self, stage: Stage<'a>, is_live: bool) -> Stage<'a> {
        let conv = Stage::on_last(1, |mut x: Bundle, pass| self.conv.forward(x.pop_maps(), pass));
        stage.then(conv).meets(0, self.norm.live(is_live))
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, activation::relu};

    use super::*;
    use crate::{
        Param, Pass,
        ops::{
            conv,
            testing::{assert_close, numbers, on_each_device, random},
        },
    };

    /// A unit in plain Burn ops, with the gradients left to Burn's autodiff.
    fn plain(unit: &Unit, x: Tensor<4>, is_live: bool) -> Tensor<4> {
        let z = conv::reference::forward(x, None, unit.conv.filters.tensor(Pass::Record), unit.conv.window);
        let [weight, bias] = [&unit.norm.weight, &unit.norm.bias].map(|param| param.tensor::<1>(Pass::Record));
        let mean = |x: Tensor<4>| x.flatten::<2>(0, 2).mean_dim(0).unsqueeze::<4>();
        let z = if is_live { z.clone() - mean(z) } else { z };
        let variance = if is_live { mean(z.clone().square()) } else { z.ones_like() };
        z / (variance + 1e-5).sqrt() * weight.unsqueeze() + bias.unsqueeze()
    }

    on_each_device!(blocks_have_the_gradients_of_plain_burn);

    fn blocks_have_the_gradients_of_plain_burn(device: &Device) {
        for (outputs, stride, is_live) in [(16, 1, true), (32, 2, true), (32, 2, false)] {
            let mut params = Params::default();
            let block = Block::new(&mut params, "", &Design::plain([1; 4], true), [stride - 1, 0], [16, outputs]);
            let gain = &block.branch[2].norm.weight;
            gain.set(numbers(1, gain.elements()), device);
            params.initialise(1, device);

            let run = |forward: &dyn Fn(Tensor<4>) -> Tensor<4>| {
                params.iter().for_each(Param::discard);
                let x = random(2, [3, 7, 6, 16], device).autodiff().require_grad();
                let y = forward(x.clone());
                let found = (y.clone() * random(3, y.dims(), device)).sum().backward();
                let mut all = vec![y.inner().flatten(0, 3), x.grad(&found).unwrap().flatten(0, 3)];
                all.extend(params.iter().filter_map(Param::gradient::<1>));
                all
            };
            let found = run(&|x| block.stage(is_live, DropPath::default()).forward(x.into(), Pass::Record).pop());
            let expected = run(&|x| {
                let first = plain(&block.branch[0], x.clone(), is_live);
                let branch = block.branch[1..].iter().fold(first, |x, unit| plain(unit, relu(x), is_live));
                relu(branch + block.projection.iter().fold(x, |x, unit| plain(unit, x, is_live)))
            });
            assert_eq!(found.len(), expected.len());
            found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected, 1e-4));
        }
    }
}
