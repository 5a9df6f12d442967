//! The layers that the pyramid and the blocks share.

use burn::tensor::Tensor;

use crate::{
    Init, Params, Pass,
    ops::{
        Linear,
        conv::{Conv, Window},
        layer_norm::LayerNorm,
    },
};

const EPSILON: f32 = 1e-5;

/// A linear layer whose output starts as `bias` plus `gain` times the size of its input.
pub(super) fn linear(params: &mut Params, name: &str, sizes: [usize; 2], gain: f32, bias: Init) -> Linear {
    Linear::with_init(params, name, sizes, Init::Normal(gain / (sizes[0] as f32).sqrt()), bias)
}

pub(super) fn layer_norm(params: &mut Params, name: &str, width: usize) -> LayerNorm {
    LayerNorm::new(params, name, width, EPSILON)
}

/// `x + linear(gelu(conv(norm(x))))` on a channels-last map. With a window of 1 it is a transformer's MLP.
#[derive(Clone, Debug)]
pub(super) struct Mixer {
    norm: LayerNorm,
    conv: Conv,
    out: Linear,
}

impl Mixer {
    pub(super) fn new(params: &mut Params, name: &str, [width, hidden]: [usize; 2], size: usize) -> Self {
        let init = Init::Normal(((size * size * width) as f32).sqrt().recip());
        Self {
            norm: layer_norm(params, &format!("{name}.norm"), width),
            conv: Conv::new(params, &format!("{name}.conv"), [width, hidden], Window { size, stride: 1 }, init),
            out: linear(params, &format!("{name}.out"), [hidden, width], 0.5, Init::Constant(0.0)),
        }
    }

    /// `x` is `[count * height * width, channels]`, for the `[count, height, width]` of `map`.
    pub(super) fn forward(&self, x: Tensor<2>, map: [usize; 3], pass: Pass) -> Tensor<2> {
        let mixed = self.conv.forward(unflatten(self.norm.forward(x.clone(), pass), map), pass);
        self.out.after_gelu(flatten(mixed), pass) + x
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
