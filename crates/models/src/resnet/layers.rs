//! The stem and the residual block, each one fused op with a hand-written backward pass.

use burn::tensor::Tensor;

use crate::{
    Bundle, Cost, Init, Param, Params, Pass,
    ops::{
        Node,
        conv::{self, Window},
        norm::{self, BatchNorm, Norm},
        pool,
    },
};

/// A convolution and its BatchNorm.
#[derive(Clone, Debug)]
pub(super) struct Unit {
    filters: Param,
    window: Window,
    norm: BatchNorm,
}

/// A unit's output before its norm, and the norm.
struct Raw {
    z: Tensor<4>,
    norm: Norm,
}

impl Unit {
    /// `gain` is the norm's initial weight.
    pub(super) fn new(
        params: &mut Params,
        names: [String; 2],
        channels: [usize; 2],
        window: Window,
        gain: f32,
    ) -> Self {
        let ([conv, norm], [inputs, outputs]) = (names, channels);
        // He et al.'s initialisation by fan-out, as in timm.
        let init = Init::Normal((2.0 / (outputs * window.size * window.size) as f32).sqrt());
        Self {
            filters: params.filters(format!("{conv}.weight"), [outputs, window.size, window.size, inputs], init),
            window,
            norm: BatchNorm::new(params, &norm, outputs, gain),
        }
    }

    fn forward(&self, x: &Tensor<4>, activation: Option<&Norm>, live: bool) -> Raw {
        let z = conv::forward(x.clone(), activation, self.filters.value(), self.window);
        Raw { norm: self.norm.fit(&z, live), z }
    }

    /// The gradient of `raw.z`. `x` and `activation` are what `forward` was given.
    fn learn(&self, x: &Tensor<4>, activation: Option<&Norm>, raw: Raw, gradient: Tensor<4>, relu: bool) -> Tensor<4> {
        let gradient = self.norm.backward(&raw.norm, raw.z, gradient, relu);
        self.filters.accumulate(|sum| conv::filter_gradient(x.clone(), activation, gradient.clone(), self.window, sum));
        gradient
    }

    fn input_gradient(&self, gradient: Tensor<4>, dims: [usize; 4], onto: Option<Tensor<4>>) -> Tensor<4> {
        conv::input_gradient(gradient, self.filters.value(), self.window, dims, onto)
    }

    /// Adds this unit, on an input of `dims`, to `cost`; returns that and the output's dimensions.
    fn add_cost(&self, cost: Cost, dims: [usize; 4]) -> (Cost, [usize; 4]) {
        let output = self.window.output(dims, self.filters.shape()[0]);
        // The norm's four vectors are kept too.
        let cost = cost.saves(floats(output) + 4 * output[3]).holds(floats(dims)).holds(floats(output));
        (cost.multiplies((floats(output) / output[3]) as f64 * self.filters.elements() as f64), output)
    }
}

fn floats(dims: [usize; 4]) -> usize {
    dims.iter().product()
}

/// Convolution, BatchNorm, ReLU and max pooling. Images get no gradient.
#[derive(Clone, Debug)]
pub(crate) struct Stem(pub(super) Unit);

impl Stem {
    pub(crate) fn forward(&self, images: Tensor<4>, live: bool, pass: Pass) -> Tensor<4> {
        let (unit, raw) = (self.0.clone(), self.0.forward(&images, None, live));
        Node::new(pass).output(pool::max_pool(raw.z.clone(), &raw.norm), move |gradient| {
            let gradient = pool::max_pool_gradient(raw.z.clone(), &raw.norm, gradient);
            unit.learn(&images, None, raw, gradient, true);
            Bundle::default()
        })
    }

    /// The cost of a stage that makes images of `dims` and runs the stem on them, and its output's dimensions.
    pub(crate) fn cost(&self, dims: [usize; 4]) -> (Cost, [usize; 4]) {
        let z = self.0.window.output(dims, self.0.filters.shape()[0]);
        let output = pool::WINDOW.output(z, z[3]);
        let cost = Cost::new("stem", floats(output)).saves(floats(dims)).scratch(0, floats(z));
        (self.0.add_cost(cost, dims).0, output)
    }
}

/// `relu(units(x) + shortcut(x))`, with a ReLU between the units. It keeps each convolution's output and no more.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub(super) name: String,
    pub(super) units: Vec<Unit>,
    /// Only where the block changes the size or the channels.
    pub(super) projection: Option<Unit>,
}

impl Block {
    pub(crate) fn forward(&self, x: Tensor<4>, live: bool, pass: Pass) -> Tensor<4> {
        let mut node = Node::new(pass);
        let x = node.input(x);
        let mut raws = vec![self.units[0].forward(&x, None, live)];
        for (unit, index) in self.units[1..].iter().zip(0..) {
            raws.push(unit.forward(&raws[index].z, Some(&raws[index].norm), live));
        }
        let projected = self.projection.as_ref().map(|unit| unit.forward(&x, None, live));
        if !node.records() {
            let last = raws.pop().expect("a block has units");
            return norm::join(last.z, &last.norm, shortcut(&x, projected.as_ref()));
        }
        let last = &raws[raws.len() - 1];
        let output = norm::join(last.z.clone(), &last.norm, shortcut(&x, projected.as_ref()));
        let block = self.clone();
        node.output(output, move |gradient| block.backward(x, raws, projected, gradient).into())
    }

    fn backward(&self, x: Tensor<4>, mut raws: Vec<Raw>, projected: Option<Raw>, gradient: Tensor<4>) -> Tensor<4> {
        let mut raw = raws.pop().expect("a block has units");
        let mut gradient = norm::join_gradient(raw.z.clone(), &raw.norm, shortcut(&x, projected.as_ref()), gradient);
        let bypass = match self.projection.as_ref().zip(projected) {
            Some((unit, projected)) => unit.learn(&x, None, projected, gradient.clone(), false),
            None => gradient.clone(),
        };
        let mut relu = false;
        for (unit, input) in self.units[1..].iter().zip(raws).rev() {
            let own = unit.learn(&input.z, Some(&input.norm), raw, gradient, relu);
            (gradient, raw, relu) = (unit.input_gradient(own, input.z.dims(), None), input, true);
        }
        let gradient = self.units[0].learn(&x, None, raw, gradient, relu);
        match &self.projection {
            Some(unit) => {
                unit.input_gradient(bypass, x.dims(), Some(self.units[0].input_gradient(gradient, x.dims(), None)))
            }
            None => self.units[0].input_gradient(gradient, x.dims(), Some(bypass)),
        }
    }

    /// The cost on an input of `dims`, and the output's dimensions.
    pub(crate) fn cost(&self, dims: [usize; 4]) -> (Cost, [usize; 4]) {
        let channels = self.units[self.units.len() - 1].filters.shape()[0];
        let output = self.units.iter().fold(dims, |dims, unit| unit.window.output(dims, channels));
        let (mut cost, mut input, mut last_input) = (Cost::new(&self.name, floats(output)), dims, dims);
        for unit in &self.units {
            last_input = input;
            (cost, input) = unit.add_cost(cost, input);
        }
        if let Some(unit) = &self.projection {
            cost = unit.add_cost(cost, dims).0;
        }
        // The backward pass peaks when it makes the gradient of the last unit's input. Each later gradient takes the
        // place of tensors that are done with: the input's own is no larger than the output's two.
        (cost.scratch(0, floats(last_input)), output)
    }
}

fn shortcut<'a>(x: &Tensor<4>, projected: Option<&'a Raw>) -> norm::Branch<'a> {
    projected.map_or_else(|| (x.clone(), None), |raw| (raw.z.clone(), Some(&raw.norm)))
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, activation::relu};

    use super::*;
    use crate::ops::testing::{assert_close, on_each_device, random};

    /// A unit in plain Burn ops, with the gradients left to Burn's autodiff.
    fn plain(unit: &Unit, x: Tensor<4>, live: bool) -> Tensor<4> {
        let z = conv::reference::forward(x, None, unit.filters.tensor(Pass::Record), unit.window);
        let [weight, bias] = [&unit.norm.weight, &unit.norm.bias].map(|param| param.tensor::<1>(Pass::Record));
        let (mean, variance) = match live {
            true => norm::reference::moments(z.clone()),
            false => (Tensor::zeros(bias.dims(), &bias.device()), Tensor::ones(bias.dims(), &bias.device())),
        };
        (z - mean.unsqueeze()) * (weight / (variance + 1e-5).sqrt()).unsqueeze() + bias.unsqueeze()
    }

    on_each_device!(blocks_have_the_gradients_of_plain_burn);

    fn blocks_have_the_gradients_of_plain_burn(device: &Device) {
        for (stride, live) in [(1, true), (2, true), (2, false)] {
            let mut params = Params::default();
            let mut unit = |name: &str, channels, size, stride| {
                Unit::new(&mut params, [name.into(), format!("{name}.bn")], channels, Window { size, stride }, 0.7)
            };
            let units = vec![unit("a", [16, 8], 1, 1), unit("b", [8, 8], 3, stride), unit("c", [8, 16], 1, 1)];
            let projection = (stride > 1).then(|| unit("d", [16, 16], 1, stride));
            let block = Block { name: String::new(), units, projection };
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
            let found = run(&|x| block.forward(x, live, Pass::Record));
            let expected = run(&|x| {
                let first = plain(&block.units[0], x.clone(), live);
                let main = block.units[1..].iter().fold(first, |x, unit| plain(unit, relu(x), live));
                relu(main + block.projection.iter().fold(x, |x, unit| plain(unit, x, live)))
            });
            assert_eq!(found.len(), expected.len());
            found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected, 1e-4));
        }
    }
}
