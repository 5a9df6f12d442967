//! The two layers that the pyramid and the blocks share.

use burn::tensor::Tensor;

use crate::{
    Cost, Init, Param, Params, Pass,
    ops::{
        Linear, Node,
        conv::{self, Window},
        gelu::{gelu, gelu_gradient},
        layer_norm::LayerNorm,
        linear::Onto,
    },
};

const EPSILON: f32 = 1e-5;

/// A linear layer whose output starts as `bias` plus `gain` times the size of its input.
pub(super) fn linear(params: &mut Params, name: &str, sizes: [usize; 2], gain: f32, bias: Init) -> Linear {
    Linear::with_init(params, name, sizes, Init::Normal(gain / (sizes[0] as f32).sqrt()), bias)
}

/// LayerNorm on Burn's graph. It keeps as much as its input.
#[derive(Clone, Debug)]
pub(super) struct Norm(LayerNorm);

impl Norm {
    pub(super) fn new(params: &mut Params, name: &str, width: usize) -> Self {
        Self(LayerNorm::new(params, name, width, EPSILON))
    }

    pub(super) fn forward(&self, x: Tensor<2>, pass: Pass) -> Tensor<2> {
        let (mut node, norm) = (Node::new(pass), self.0.clone());
        let (y, kept) = norm.apply(node.input(x), None);
        node.output(y, move |gradient| norm.backward(kept, gradient).into())
    }
}

/// `x + linear(gelu(conv(norm(x))))` on a channels-last map, as one op. With a window of 1 it is a transformer's MLP.
#[derive(Clone, Debug)]
pub(super) struct Mixer {
    norm: LayerNorm,
    filters: Param,
    window: Window,
    out: Linear,
}

impl Mixer {
    pub(super) fn new(params: &mut Params, name: &str, [width, hidden]: [usize; 2], size: usize) -> Self {
        let init = Init::Normal(((size * size * width) as f32).sqrt().recip());
        Self {
            norm: LayerNorm::new(params, &format!("{name}.norm"), width, EPSILON),
            filters: params.filters(format!("{name}.conv.weight"), [hidden, size, size, width], init),
            window: Window { size, stride: 1 },
            out: linear(params, &format!("{name}.out"), [hidden, width], 0.5, Init::Constant(0.0)),
        }
    }

    /// `x` is `[count * height * width, channels]`, for the `[count, height, width]` of `map`.
    pub(super) fn forward(&self, x: Tensor<2>, map: [usize; 3], pass: Pass) -> Tensor<2> {
        let (mut node, layer) = (Node::new(pass), self.clone());
        let x = node.input(x);
        let (normed, kept) = self.norm.apply(x.clone(), None);
        let normed = unflatten(normed, map);
        let z = flatten(conv::forward(normed.clone(), None, self.filters.value(), self.window));
        node.output(self.out.apply(&gelu(&z)) + x, move |gradient| {
            let inner = layer.out.backward(&gelu(&z), &gradient, Onto::Zero);
            let (inner, dims) = (unflatten(gelu_gradient(z, inner), map), normed.dims());
            layer.filters.accumulate(|sum| conv::filter_gradient(normed, None, inner.clone(), layer.window, sum));
            let inner = conv::input_gradient(inner, layer.filters.value(), layer.window, dims, None);
            (layer.norm.backward(kept, flatten(inner)) + gradient).into()
        })
    }

    /// Adds to `cost` what the layer keeps and computes on `rows`. Its temporaries are at most three times
    /// `rows * (width + hidden)`, and are the caller's to count.
    pub(super) fn add_cost(&self, cost: Cost, rows: usize) -> Cost {
        let (hidden, width) = (self.filters.shape()[0], self.filters.shape()[3]);
        let work = rows as f64 * (self.filters.elements() + hidden * width) as f64;
        cost.saves(rows * (2 * width + hidden + 1)).holds(rows * hidden).multiplies(work)
    }
}

pub(super) fn flatten(map: Tensor<4>) -> Tensor<2> {
    let [count, height, width, channels] = map.dims();
    map.reshape([count * height * width, channels])
}

pub(super) fn unflatten(rows: Tensor<2>, [count, height, width]: [usize; 3]) -> Tensor<4> {
    let channels = rows.dims()[1];
    rows.reshape([count, height, width, channels])
}

/// All but the channels.
pub(super) fn map_of([count, height, width, _]: [usize; 4]) -> [usize; 3] {
    [count, height, width]
}
