//! What lies between the convolutions of today's backbones, as one pass over the maps:
//! `activation(norm(z)) * gate + shortcut`, where the gate has a factor for each sample and channel.
//!
//! The gate is a squeeze-and-excitation, a layer scale, a dropped path, or the product of several.

mod cpu;
mod excite;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::Tensor;
pub(crate) use excite::Excite;

use super::{Node, kernel, maps::Maps, norm::Norm};
use crate::{Bundle, Pass};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Activation {
    Identity,
    Relu,
    Sigmoid,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x / 6 + 1 / 2`, kept between 0 and 1.
    HardSigmoid,
    /// `x` times that.
    HardSwish,
}

/// `activation(norm(z))`.
#[derive(Clone)]
struct Curve {
    norm: Option<Norm>,
    activation: Activation,
}

impl Activation {
    /// On maps that may have a norm pending. The backward pass keeps `x`.
    pub(crate) fn forward(self, x: impl Into<Maps>, pass: Pass) -> Tensor<4> {
        let mut node = Node::new(pass);
        let (x, kept) = x.into().kept_by(&mut node);
        let curve = self.after(x.norm);
        node.output(apply(x.values, &curve, None, None), move |gradient| {
            input_gradient(kept.restore(), &curve, gradient, [None, None]).into()
        })
    }

    /// The same on rows.
    pub(crate) fn on_rows(self, x: Tensor<2>, pass: Pass) -> Tensor<2> {
        as_rows(self.forward(as_maps(x), pass))
    }

    fn after(self, norm: Option<Norm>) -> Curve {
        assert!(norm.as_ref().is_none_or(|norm| !norm.rectifies), "the norm has an activation of its own");
        Curve { norm, activation: self }
    }
}

/// `branch * gate + shortcut`, where `gate` is `[count, channels]`. The backward pass keeps `branch` if the gate learns.
pub(crate) fn join(
    branch: impl Into<Maps>,
    gate: Option<Tensor<2>>,
    shortcut: Option<Tensor<4>>,
    pass: Pass,
) -> Tensor<4> {
    let (mut node, mut branch) = (Node::new(pass), branch.into());
    let gate = gate.map(|gate| node.input(gate));
    let gate_learns = node.has_tracked_input();
    let (z, curve) = (node.input(branch.values), Activation::Identity.after(branch.norm));
    let (has_shortcut, kept) = (shortcut.is_some(), gate_learns.then(|| node.keep_shared(&z, &mut branch.kept)));
    let output = apply(z, &curve, gate.clone(), shortcut.map(|shortcut| node.input(shortcut)));
    node.output(output, move |gradient| {
        let gradients = match gate {
            None => Bundle::from(gradient.clone()),
            Some(gate) => {
                // Nothing reads the gradient of a gate that does not learn.
                let of_gate = kept.map_or_else(|| gate.clone(), |z| sums(z.restore(), &curve, Some(gradient.clone())));
                Bundle::from(of_gate).with(apply(gradient.clone(), &Activation::Identity.after(None), Some(gate), None))
            }
        };
        if has_shortcut { gradients.with(gradient) } else { gradients }
    })
}

fn as_maps(rows: Tensor<2>) -> Tensor<4> {
    let [count, channels] = rows.dims();
    rows.reshape([count, 1, 1, channels])
}

/// `[count, height, width, channels]` as a row for each pixel.
pub(crate) fn as_rows(maps: Tensor<4>) -> Tensor<2> {
    maps.flatten(0, 2)
}

/// `curve(z) * gate + addend`.
fn apply(z: Tensor<4>, curve: &Curve, gate: Option<Tensor<2>>, addend: Option<Tensor<4>>) -> Tensor<4> {
    kernel!(z, apply(z, curve, gate, addend))
}

/// `(gradient * gate + offset) * slope of the activation`, written over `gradient`: the gradient of `norm(z)`.
fn input_gradient(
    z: Tensor<4>,
    curve: &Curve,
    gradient: Tensor<4>,
    gate_and_offset: [Option<Tensor<2>>; 2],
) -> Tensor<4> {
    kernel!(z, input_gradient(z, curve, gradient, gate_and_offset))
}

/// `[count, channels]`: the sums of `curve(z) * weights` over each sample's pixels. They depend on no other sample.
fn sums(z: Tensor<4>, curve: &Curve, weights: Option<Tensor<4>>) -> Tensor<2> {
    kernel!(z, sums(z, curve, weights))
}

/// The partial sums that a GPU makes of one sample's `pixels`.
fn runs_of(pixels: usize) -> usize {
    pixels.div_ceil(64).min(256)
}

mod shapes {
    use super::{Curve, Tensor, runs_of};
    use crate::{
        Kernels,
        trace::{self, Call},
    };

    pub(super) fn apply(z: Tensor<4>, _: &Curve, gate: Option<Tensor<2>>, addend: Option<Tensor<4>>) -> Tensor<4> {
        Call::reading(&z).and_any(&[gate.as_ref()]).and_any(&[addend.as_ref()]).makes(z.dims())
    }

    pub(super) fn input_gradient(
        z: Tensor<4>,
        _: &Curve,
        gradient: Tensor<4>,
        [gate, offset]: [Option<Tensor<2>>; 2],
    ) -> Tensor<4> {
        Call::reading(&z).and_any(&[gate.as_ref(), offset.as_ref()]).overwrites(gradient)
    }

    pub(super) fn sums(z: Tensor<4>, _: &Curve, weights: Option<Tensor<4>>) -> Tensor<2> {
        let [count, height, width, channels] = z.dims();
        let runs = if trace::kernels() == Kernels::Gpu { runs_of(height * width) } else { 0 };
        Call::reading(&z).and_any(&[weights.as_ref()]).scratch(runs * count * channels).makes([count, channels])
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, activation};

    use super::*;
    use crate::ops::testing::{assert_close, on_each_device, random};

    pub(super) fn reference<const D: usize>(x: Tensor<D>, activation: Activation) -> Tensor<D> {
        let hard = |x: Tensor<D>| (x / 6.0 + 0.5).clamp(0.0, 1.0);
        match activation {
            Activation::Identity => x,
            Activation::Relu => activation::relu(x),
            Activation::Sigmoid => activation::sigmoid(x),
            Activation::Silu => activation::silu(x),
            Activation::HardSigmoid => hard(x),
            Activation::HardSwish => x.clone() * hard(x),
        }
    }

    on_each_device!(values_and_gradients_match_the_reference);

    fn values_and_gradients_match_the_reference(device: &Device) {
        use Activation::*;
        let dims @ [count, _, _, channels] = [3, 9, 11, 21];
        let inputs = |device: &Device| {
            let mut norm = Norm::random(1, channels, device);
            norm.rectifies = false;
            let [gate, offset] = [2, 3].map(|key| random(key, [count, channels], device));
            (norm, gate, offset, [4, 5, 6].map(|key| random(key, dims, device) * 2.0))
        };
        for activation in [Identity, Relu, Sigmoid, Silu, HardSigmoid, HardSwish] {
            let cpu = Device::flex();
            let (norm, gate, offset, [z, addend, upstream]) = inputs(&cpu);
            let normalised = (z * norm.scale.unsqueeze() + norm.shift.unsqueeze()).autodiff().require_grad();
            let (activated, gate) = (reference(normalised.clone(), activation), as_maps(gate));
            let slopes = (activated.clone() * (upstream.clone() * gate.clone() + as_maps(offset))).sum().backward();
            let activated = activated.inner();
            let totals = as_rows((activated.clone() * upstream).sum_dim(1).sum_dim(2));
            let expected = activated * gate + addend;

            let (norm, gate, offset, [z, addend, upstream]) = inputs(device);
            let curve = activation.after(Some(norm));
            assert_close(apply(z.clone(), &curve, Some(gate.clone()), Some(addend)), expected, 1e-5);
            assert_close(sums(z.clone(), &curve, Some(upstream.clone())), totals, 1e-5);
            let found = input_gradient(z, &curve, upstream, [Some(gate), Some(offset)]);
            assert_close(found, normalised.grad(&slopes).unwrap(), 1e-5);
        }
    }
}
