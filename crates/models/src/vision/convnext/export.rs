//! ConvNeXt as an ONNX graph. Its convolutions want the channels first, and all else wants them last.

use super::{Block, EPSILON, Network, Shrink};
use crate::{
    Param,
    onnx::{Attribute::Ints, Graph, Value},
    ops::layer_norm::LayerNorm,
};

const CHANNELS_LAST: &[i64] = &[0, 2, 3, 1];
const CHANNELS_FIRST: &[i64] = &[0, 3, 1, 2];

impl Network {
    pub(crate) fn export(&self, graph: &Graph, images: Value) -> Value {
        let x = normalise(graph, &self.stem.norm, convolve(graph, &self.stem, images));
        let x = self.blocks.iter().fold(x, |x, block| block.export(graph, x));
        graph.layer_norm(&self.norm, graph.mean(x, &[2, 3], false))
    }
}

impl Block {
    fn export(&self, graph: &Graph, x: Value) -> Value {
        let x = self.shrink.iter().fold(x, |x, shrink| convolve(graph, shrink, normalise(graph, &shrink.norm, x)));
        let y = graph.layer_norm(&self.norm, graph.transpose(graph.depthwise(&self.depthwise, x), CHANNELS_LAST));
        let y = self.response.iter().fold(graph.gelu(graph.linear(&self.up, y)), |y, layer| respond(graph, layer, y));
        let y = self.scale.iter().fold(graph.linear(&self.down, y), |y, scale| graph.mul(y, graph.param(scale)));
        graph.add(graph.transpose(y, CHANNELS_FIRST), x)
    }
}

fn convolve(graph: &Graph, shrink: &Shrink, x: Value) -> Value {
    graph.conv(&shrink.conv, Some(&shrink.bias), x)
}

fn normalise(graph: &Graph, norm: &LayerNorm, x: Value) -> Value {
    graph.transpose(graph.layer_norm(norm, graph.transpose(x, CHANNELS_LAST)), CHANNELS_FIRST)
}

fn respond(graph: &Graph, [weight, bias]: &[Param; 2], x: Value) -> Value {
    let norms = graph.with("ReduceL2", &[x], &[("axes", Ints(&[1, 2]))]);
    let shares = graph.div(norms, graph.add(graph.mean(norms, &[3], true), graph.float(EPSILON)));
    let gate = graph.add(graph.mul(shares, graph.param(weight)), graph.float(1.0));
    graph.add(graph.mul(x, gate), graph.param(bias))
}
