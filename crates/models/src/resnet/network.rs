//! ResNet's layers, from the images to the last block, with timm's parameter names.
//!
//! He, Zhang, Ren and Sun, "Deep Residual Learning for Image Recognition" (2015). As in timm and torchvision, a
//! bottleneck block strides in its 3 x 3 convolution.
//!
//! BatchNorm is where the samples of a batch meet, so each convolution and its norm are one part of a stage.

use burn::tensor::Tensor;

use super::Architecture;
use crate::{
    Bundle, Init, Params, Stage,
    ops::{
        conv::{Conv, Window},
        norm::{BatchNorm, add_and_relu},
        pool,
    },
};

/// The channels of the stem, and of the first group's 3 x 3 convolutions.
const WIDTH: usize = 64;

/// The stem and the four groups of blocks, at strides 4, 8, 16 and 32.
#[derive(Clone, Debug)]
pub(crate) struct Backbone {
    stem: Unit,
    pub(crate) groups: [Vec<Block>; 4],
}

/// `relu(branch(x) + shortcut(x))`.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    name: String,
    branch: Vec<Unit>,
    /// The shortcut, where the block changes the size or the channels. Elsewhere it is the identity.
    projection: Option<Unit>,
}

/// A convolution and its BatchNorm.
#[derive(Clone, Debug)]
struct Unit {
    conv: Conv,
    norm: BatchNorm,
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
    /// Declares the stem and the first `groups`. Each parameter's name is `prefix` followed by its name in timm.
    pub(crate) fn new(params: &mut Params, prefix: &str, architecture: Architecture, groups: usize) -> Self {
        let names = ["conv1", "bn1"].map(|name| format!("{prefix}{name}"));
        let stem = Unit::new(params, names, [3, WIDTH], Window { size: 7, stride: 2 }, Ending::Relu);
        let mut inputs = WIDTH;
        let groups = [0, 1, 2, 3].map(|group| {
            let blocks = if group < groups { architecture.blocks()[group] } else { 0 };
            let block = |index: usize| {
                let outputs = architecture.channels(group);
                let channels = [std::mem::replace(&mut inputs, outputs), WIDTH << group, outputs];
                let stride = if group > 0 && index == 0 { 2 } else { 1 };
                Block::new(params, prefix, format!("layer{}.{index}", group + 1), channels, stride)
            };
            (0..blocks).map(block).collect()
        });
        Self { stem, groups }
    }

    /// The stage that makes `images`, `[count, height, width, 3]`, and takes them to a quarter of their size. Unless
    /// it `is_live`, BatchNorm uses its running statistics in training too.
    pub(crate) fn stem<'a>(&'a self, images: impl Fn() -> Tensor<4> + 'a, is_live: bool) -> Stage<'a> {
        Stage::on_last(0, move |_, pass| self.stem.conv.forward(images(), pass))
            .meets(0, self.stem.norm.live(is_live))
            .then(Stage::on_last(1, |mut x: Bundle, pass| pool::maximum(x.pop_maps(), pass)))
            .named("stem")
    }
}

impl Block {
    /// `width` is that of the 3 x 3 convolutions. A block that has more outputs is a bottleneck.
    fn new(
        params: &mut Params,
        prefix: &str,
        name: String,
        [inputs, width, outputs]: [usize; 3],
        stride: usize,
    ) -> Self {
        let mut unit = |names: [&str; 2], channels, size, stride, ending| {
            let names = names.map(|part| format!("{prefix}{name}.{part}"));
            Unit::new(params, names, channels, Window { size, stride }, ending)
        };
        let branch = if outputs == width {
            vec![
                unit(["conv1", "bn1"], [inputs, width], 3, stride, Ending::Relu),
                unit(["conv2", "bn2"], [width, outputs], 3, 1, Ending::Branch),
            ]
        } else {
            vec![
                unit(["conv1", "bn1"], [inputs, width], 1, 1, Ending::Relu),
                unit(["conv2", "bn2"], [width, width], 3, stride, Ending::Relu),
                unit(["conv3", "bn3"], [width, outputs], 1, 1, Ending::Branch),
            ]
        };
        let projection = (inputs != outputs)
            .then(|| unit(["downsample.0", "downsample.1"], [inputs, outputs], 1, stride, Ending::Shortcut));
        Self { name, branch, projection }
    }

    /// The block on the bundle's last tensor. `is_live` is as for [`Backbone::stem`].
    pub(crate) fn stage(&self, is_live: bool) -> Stage<'_> {
        let (first, rest) = self.branch.split_first().expect("a branch has units");
        // From the fork to the sum, the bundle ends in the shortcut and the branch.
        let fork = Stage::on_last(1, |mut x: Bundle, pass| {
            let (branch, x) = first.conv.branch(x.pop_maps(), pass);
            match &self.projection {
                Some(projection) => Bundle::from(projection.conv.forward(x, pass)).with(branch),
                None => Bundle::from(x).with(branch),
            }
        });
        let mut stage = fork.meets(0, first.norm.live(is_live));
        if let Some(projection) = &self.projection {
            stage = stage.meets(1, projection.norm.live(is_live));
        }
        for unit in rest {
            let conv = Stage::on_last(1, |mut x: Bundle, pass| unit.conv.forward(x.pop_maps(), pass));
            stage = stage.then(conv).meets(0, unit.norm.live(is_live));
        }
        let sum = Stage::on_last(2, |mut x: Bundle, pass| add_and_relu(x.pop_maps(), x.pop_maps(), pass));
        stage.then(sum).named(&self.name)
    }
}

impl Unit {
    fn new(
        params: &mut Params,
        [conv, norm]: [String; 2],
        channels: [usize; 2],
        window: Window,
        ending: Ending,
    ) -> Self {
        let [_, outputs] = channels;
        // He et al.'s initialisation by fan-out, as in timm.
        let init = Init::Normal((2.0 / (outputs * window.size * window.size) as f32).sqrt());
        let conv = Conv::new(params, &conv, channels, window, init);
        let norm = match ending {
            Ending::Relu => BatchNorm::new(params, &norm, outputs, 1.0).and_relu(),
            Ending::Branch => BatchNorm::new(params, &norm, outputs, 0.0),
            Ending::Shortcut => BatchNorm::new(params, &norm, outputs, 1.0),
        };
        Self { conv, norm }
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
            let block = Block::new(&mut params, "", "block".into(), [16, 8, outputs], stride);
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
            let found = run(&|x| block.stage(is_live).forward(x.into(), Pass::Record).pop());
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
