//! Squeeze-and-excitation: each channel is scaled by a small network's answer to the means of all channels.
//!
//! Hu, Shen and Sun, "Squeeze-and-Excitation Networks" (2018).

use burn::tensor::Tensor;

use super::{Activation, apply, as_maps, as_rows, input_gradient, sums};
use crate::{
    Pass,
    ops::{Linear, Node, linear::Onto, maps::Maps},
};

#[derive(Clone, Debug)]
pub(crate) struct Excite {
    /// Each layer and what follows it. The second gives the gate.
    pub(crate) layers: [(Linear, Activation); 2],
}

impl Excite {
    /// The layer on `activation(x)`, which never exists. The backward pass keeps `x`.
    pub(crate) fn forward(&self, x: Maps, activation: Activation, pass: Pass) -> Tensor<4> {
        let (mut node, layers) = (Node::new(pass), self.layers.clone());
        let (x, kept_z) = x.kept_by(&mut node);
        let (z, curve) = (x.values, activation.after(x.norm));
        let pixels = (z.dims()[1] * z.dims()[2]) as f32;
        let mut gate = sums(z.clone(), &curve, None) / pixels;
        let kept = layers.each_ref().map(|(layer, activation)| {
            let (input, output) = (gate.clone(), as_maps(layer.apply(&gate)));
            gate = as_rows(apply(output.clone(), &activation.after(None), None, None));
            (input, output)
        });
        node.output(apply(z, &curve, Some(gate.clone()), None), move |gradient| {
            let z: Tensor<4> = kept_z.restore();
            let mut small = sums(z.clone(), &curve, Some(gradient.clone()));
            for ((layer, activation), (input, output)) in layers.iter().zip(kept).rev() {
                small = as_rows(input_gradient(output, &activation.after(None), as_maps(small), [None, None]));
                layer.learn(input, &small);
                small = layer.input_gradient(small, Onto::Zero);
            }
            input_gradient(z, &curve, gradient, [Some(gate), Some(small / pixels)]).into()
        })
    }
}
