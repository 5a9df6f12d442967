//! EfficientNet and MobileNetV3 as an ONNX graph.

use super::{Block, Network};
use crate::{
    onnx::{Graph, Value},
    ops::{conv::Conv, norm::BatchNorm},
};

impl Network {
    pub(crate) fn export(&self, graph: &Graph, images: Value) -> Value {
        let x = graph.activate(self.activation, unit(graph, &self.stem, images));
        let x = self.blocks.iter().fold(x, |x, block| block.export(graph, x));
        let means = graph.mean(graph.activate(self.activation, unit(graph, &self.last, x)), &[2, 3], false);
        self.hidden.iter().fold(means, |x, layer| graph.activate(self.activation, graph.linear(layer, x)))
    }
}

impl Block {
    fn export(&self, graph: &Graph, x: Value) -> Value {
        let y = self.widen.iter().fold(x, |x, widen| graph.activate(self.activation, unit(graph, widen, x)));
        let y = graph.activate(self.activation, graph.batch_norm(&self.filter.1, graph.depthwise(&self.filter.0, y)));
        let y = self.excite.iter().fold(y, |y, excite| {
            let means = graph.mean(y, &[2, 3], false);
            let gate =
                excite.layers.iter().fold(means, |x, (layer, after)| graph.activate(*after, graph.linear(layer, x)));
            graph.mul(y, graph.reshape(gate, &[0, 0, 1, 1]))
        });
        let y = unit(graph, &self.narrow, y);
        if self.is_residual { graph.add(y, x) } else { y }
    }
}

fn unit(graph: &Graph, (conv, norm): &(Conv, BatchNorm), x: Value) -> Value {
    graph.batch_norm(norm, graph.conv(conv, None, x))
}
