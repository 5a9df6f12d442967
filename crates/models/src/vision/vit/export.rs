//! A vision transformer as an ONNX graph.

use super::{Block, Layout, Network};
use crate::{
    Hardware, Pass,
    onnx::{Attribute::Int, Graph, Value},
    ops::cpu::Host,
};

impl Network {
    pub(crate) fn export(&self, graph: &Graph, images: Value) -> Value {
        let (design, (conv, bias)) = (&self.design, &self.patches);
        let patches = graph.transpose(graph.reshape(graph.conv(conv, Some(bias), images), &[0, 0, -1]), &[0, 2, 1]);
        let tokens = graph.op("Pad", &[patches, graph.ints(&[0, design.prefix() as i64, 0, 0, 0, 0])]);
        let table = Host::new(self.table(Pass::Evaluate, Hardware::cpu().device()));
        let tokens = graph.add(tokens, graph.floats(&table, &[self.length(), design.width]));
        let x = self.blocks.iter().fold(tokens, |x, block| self.export_block(graph, block, x));
        let x = graph.layer_norm(&self.norm, x);
        let read = graph.reshape(graph.slice(x, 1, 0..design.read_tokens()), &[0, -1]);
        if design.layout != Layout::Dinov2 {
            return read;
        }
        graph.with("Concat", &[read, graph.mean(graph.slice(x, 1, 1..self.length()), &[1], false)], &[("axis", Int(1))])
    }

    fn export_block(&self, graph: &Graph, block: &Block, x: Value) -> Value {
        let (width, heads) = (self.design.width, self.design.heads);
        let add = |branch: usize, y, x| {
            graph.add(block.scales[branch].iter().fold(y, |y, scale| graph.mul(y, graph.param(scale))), x)
        };
        let normalised = graph.layer_norm(&block.norms[0], x);
        let inputs = match block.projections.iter().map(|layer| graph.linear(layer, normalised)).collect::<Vec<_>>()[..]
        {
            [query, key, value] => [query, key, value],
            ref joined => [0, 1, 2].map(|part| graph.slice(joined[0], 2, part * width..(part + 1) * width)),
        };
        let x = add(0, graph.linear(&block.output, graph.attention(inputs, [heads, width / heads], None)), x);
        let raised = graph.linear(&block.up, graph.layer_norm(&block.norms[1], x));
        add(1, graph.linear(&block.down, graph.gelu(raised)), x)
    }
}
