//! Our layers as ONNX's ops, as they run in evaluation. Maps are `[count, channels, height, width]` here.

use super::{
    Attribute::{Float, Int, Ints},
    Graph, Value,
};
use crate::{
    Param,
    ops::{
        Linear,
        conv::{Conv, Window},
        depthwise::Depthwise,
        layer_norm::LayerNorm,
        norm::{self, BatchNorm},
        pointwise::Activation,
    },
};

impl Graph {
    /// On the last side of `x`. A runtime transposes the weight once, when it loads the model.
    pub(crate) fn linear(&self, layer: &Linear, x: Value) -> Value {
        let product = self.op("MatMul", &[x, self.transpose(self.param(&layer.weight), &[1, 0])]);
        self.add(product, self.param(&layer.bias))
    }

    pub(crate) fn layer_norm(&self, layer: &LayerNorm, x: Value) -> Value {
        let inputs = [x, self.param(&layer.weight), self.param(&layer.bias)];
        self.with("LayerNormalization", &inputs, &[("epsilon", Float(layer.epsilon))])
    }

    /// With its ReLU, if it has one.
    pub(crate) fn batch_norm(&self, layer: &BatchNorm, x: Value) -> Value {
        let params =
            [&layer.weight, &layer.bias, &layer.running_mean, &layer.running_var].map(|param| self.param(param));
        let y = self.with("BatchNormalization", &[&[x][..], &params].concat(), &[("epsilon", Float(norm::EPSILON))]);
        if layer.rectifies { self.op("Relu", &[y]) } else { y }
    }

    pub(crate) fn conv(&self, layer: &Conv, bias: Option<&Param>, x: Value) -> Value {
        self.convolve(x, &layer.filters, bias, layer.window, layer.groups)
    }

    pub(crate) fn depthwise(&self, layer: &Depthwise, x: Value) -> Value {
        self.convolve(x, &layer.filters, layer.bias.as_ref(), layer.window, layer.filters.shape()[0])
    }

    pub(crate) fn activate(&self, activation: Activation, x: Value) -> Value {
        match activation {
            Activation::Identity => x,
            Activation::Relu => self.op("Relu", &[x]),
            Activation::Sigmoid => self.op("Sigmoid", &[x]),
            Activation::Silu => self.mul(x, self.op("Sigmoid", &[x])),
            Activation::HardSigmoid => self.with("HardSigmoid", &[x], &[("alpha", Float(1.0 / 6.0))]),
            Activation::HardSwish => self.op("HardSwish", &[x]),
        }
    }

    /// ONNX has an op for it only from opset 20 on. Runtimes know this pattern.
    pub(crate) fn gelu(&self, x: Value) -> Value {
        let erf = self.op("Erf", &[self.div(x, self.float(std::f32::consts::SQRT_2))]);
        self.mul(self.mul(x, self.add(erf, self.float(1.0))), self.float(0.5))
    }

    /// Queries, keys and values are `[count, length, heads * size]`. `bias` is added to the scores.
    pub(crate) fn attention(&self, inputs: [Value; 3], [heads, size]: [usize; 2], bias: Option<Value>) -> Value {
        let [queries, keys, values] = inputs.map(|x| self.reshape(x, &[0, 0, heads as i64, size as i64]));
        let scores = self.op("MatMul", &[self.transpose(queries, &[0, 2, 1, 3]), self.transpose(keys, &[0, 2, 3, 1])]);
        let scores = self.div(scores, self.float((size as f32).sqrt()));
        let weights = self.op("Softmax", &[bias.map_or(scores, |bias| self.add(scores, bias))]);
        let mixed = self.op("MatMul", &[weights, self.transpose(values, &[0, 2, 1, 3])]);
        self.reshape(self.transpose(mixed, &[0, 2, 1, 3]), &[0, 0, (heads * size) as i64])
    }

    fn convolve(&self, x: Value, filters: &Param, bias: Option<&Param>, window: Window, groups: usize) -> Value {
        let params = [filters].into_iter().chain(bias).map(|param| self.param(param));
        let [size, stride, padding] = [window.size, window.stride, window.padding()].map(|number| number as i64);
        let attributes = [
            ("kernel_shape", Ints(&[size; 2])),
            ("strides", Ints(&[stride; 2])),
            ("pads", Ints(&[padding; 4])),
            ("group", Int(groups as i64)),
        ];
        self.with("Conv", &[x].into_iter().chain(params).collect::<Vec<_>>(), &attributes)
    }
}
