//! A ResNet as an ONNX graph.

use super::{Backbone, network::Unit};
use crate::onnx::{
    Attribute::{Int, Ints},
    Graph, Value,
};

impl Backbone {
    pub(crate) fn export(&self, graph: &Graph, images: Value) -> Value {
        let through = |x, unit: &Unit| graph.batch_norm(&unit.norm, graph.conv(&unit.conv, None, x));
        let window = [("kernel_shape", Ints(&[3, 3])), ("strides", Ints(&[2, 2])), ("pads", Ints(&[1; 4]))];
        let halving = [("kernel_shape", Ints(&[2, 2])), ("strides", Ints(&[2, 2])), ("ceil_mode", Int(1))];
        let mut x = graph.with("MaxPool", &[self.stem.iter().fold(images, through)], &window);
        for block in self.groups.iter().flatten() {
            let shortcut = if block.pools { graph.with("AveragePool", &[x], &halving) } else { x };
            let sum = graph.add(block.branch.iter().fold(x, through), block.projection.iter().fold(shortcut, through));
            x = graph.op("Relu", &[sum]);
        }
        graph.mean(x, &[2, 3], false)
    }
}
