//! LayerNorm, fused with the dropout and the residual sum that come before it in a transformer.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::Tensor;

use super::{Node, dropout::Mask, kernel};
use crate::{Bundle, Init, Param, Params, Pass};

/// Normalises each row of a `[tokens, width]` matrix.
#[derive(Clone, Debug)]
pub(crate) struct LayerNorm {
    pub(crate) weight: Param,
    pub(crate) bias: Param,
    pub(crate) epsilon: f32,
}

/// What the backward pass needs. It takes the place of the input.
struct Standardised {
    /// Each row with mean 0 and variance 1.
    rows: Tensor<2>,
    /// One over each row's standard deviation.
    gains: Tensor<1>,
}

impl Standardised {
    /// What gives it back in the backward pass.
    fn kept_by(self, node: &Node) -> impl FnOnce() -> Self + Send + use<> {
        let (rows, gains) = (node.keep(&self.rows), self.gains);
        move || Self { rows: rows.restore(), gains }
    }
}

/// The dropout that the input goes through, and what is then added to it.
type Residual<'a> = Option<(&'a Mask, Tensor<2>)>;

impl LayerNorm {
    /// Declares `{name}.weight` and `{name}.bias`.
    pub(crate) fn new(params: &mut Params, name: &str, width: usize, epsilon: f32) -> Self {
        Self {
            weight: params.weight(format!("{name}.weight"), &[width], Init::Constant(1.0)),
            bias: params.weight(format!("{name}.bias"), &[width], Init::Constant(0.0)),
            epsilon,
        }
    }

    /// The backward pass keeps as much as `x`, and takes its place if nothing else holds it.
    pub(crate) fn forward(&self, x: Tensor<2>, pass: Pass) -> Tensor<2> {
        let (mut node, layer) = (Node::new(pass), self.clone());
        let (output, standardised) = self.apply(node.input(x), None);
        let restore = standardised.kept_by(&node);
        node.output(output, move |gradient| layer.backward(restore(), gradient).into())
    }

    /// `norm(dropout(branch) + shortcut)`, which ends each part of a BERT layer.
    #[cfg_attr(not(feature = "text"), allow(dead_code))]
    pub(crate) fn of_residual(&self, branch: Tensor<2>, dropout: Mask, shortcut: Tensor<2>, pass: Pass) -> Tensor<2> {
        let (mut node, layer) = (Node::new(pass), self.clone());
        let (branch, shortcut) = (node.input(branch), node.input(shortcut));
        let (output, standardised) = self.apply(branch, Some((&dropout, shortcut)));
        let restore = standardised.kept_by(&node);
        node.output(output, move |gradient| {
            let of_sum = layer.backward(restore(), gradient);
            Bundle::from(dropout.apply(of_sum.clone())).with(of_sum)
        })
    }

    /// `norm(x)`, or with a residual, `norm(dropout(x) + residual)`.
    fn apply(&self, x: Tensor<2>, residual: Residual) -> (Tensor<2>, Standardised) {
        kernel!(x, normalise(x, residual, [self.weight.value(), self.bias.value()], self.epsilon))
    }

    /// Adds to the parameters' gradients, and returns that of what was normalised: the sum, where there was one.
    fn backward(&self, kept: Standardised, gradient: Tensor<2>) -> Tensor<2> {
        self.weight.accumulate(|weights| {
            let mut of_weight = None;
            self.bias.accumulate(|biases| {
                let (rows, onto) = (kept.rows.clone(), [weights, biases]);
                let [weights, biases] = kernel!(gradient, add_parameter_gradients(rows, gradient.clone(), onto));
                of_weight = Some(weights);
                biases
            });
            of_weight.expect("the kernel has run")
        });
        kernel!(gradient, input_gradient(kept, self.weight.value(), gradient))
    }
}

mod shapes {
    use super::{Residual, Standardised, Tensor};
    use crate::{ops::partial_sums, trace::Call};

    pub(super) fn normalise(x: Tensor<2>, residual: Residual, _: [Tensor<1>; 2], _: f32) -> (Tensor<2>, Standardised) {
        let dims = x.dims();
        let rows = residual.as_ref().map_or_else(Call::default, |(_, rows)| Call::reading(rows)).overwrites(x);
        (Call::default().makes(dims), Standardised { rows, gains: Call::default().makes([dims[0]]) })
    }

    pub(super) fn add_parameter_gradients(
        rows: Tensor<2>,
        gradient: Tensor<2>,
        onto: [Tensor<1>; 2],
    ) -> [Tensor<1>; 2] {
        let [tokens, width] = rows.dims();
        onto.map(|onto| Call::reading(&gradient).scratch(partial_sums(tokens, 2 * width)).overwrites(onto))
    }

    pub(super) fn input_gradient(kept: Standardised, _: Tensor<1>, gradient: Tensor<2>) -> Tensor<2> {
        Call::reading(&kept.rows).overwrites(gradient)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::ops::{
        dropout,
        packing::Packing,
        testing::{assert_close, numbers, on_each_device, random},
    };

    fn reference(norm: &LayerNorm, x: Tensor<2>) -> Tensor<2> {
        let [weight, bias] = [&norm.weight, &norm.bias].map(|param| param.tensor::<1>(Pass::Record).unsqueeze());
        let centred = x.clone() - x.mean_dim(1);
        centred.clone() / ((centred.clone() * centred).mean_dim(1) + norm.epsilon).sqrt() * weight + bias
    }

    on_each_device!(values_and_gradients_match_the_reference);

    fn values_and_gradients_match_the_reference(device: &Device) {
        for (dims @ [tokens, width], joined) in [([150, 300], true), ([3, 7], false)] {
            let mut params = Params::default();
            let norm = LayerNorm::new(&mut params, "norm", width, 1e-2);
            params.iter().zip(1..).for_each(|(param, key)| param.set(numbers(key, width), device));
            let mask = Mask::new(&Packing::new([(tokens, 1)]), 0, 0.2);
            let [x, residual, upstream] = [3, 4, 5].map(|key| random(key, dims, device) + 2.0);

            let (y, kept) = norm.apply(x.clone(), joined.then(|| (&mask, residual.clone())));
            let gradient = norm.backward(kept, upstream.clone());
            let found: Vec<_> = params.iter().map(Param::take_gradient).collect();

            let sum = if joined { dropout::reference::dropout(x, &mask, 1) + residual } else { x };
            let sum = sum.autodiff().require_grad();
            let expected = reference(&norm, sum.clone());
            assert_close(gradient, sum.grad(&(expected.clone() * upstream).sum().backward()).unwrap(), 1e-5);
            assert_close(y, expected.inner(), 1e-5);
            params.iter().zip(found).for_each(|(param, found)| assert_close(found, param.take_gradient(), 1e-5));
        }
    }
}
