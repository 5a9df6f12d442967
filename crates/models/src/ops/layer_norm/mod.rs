//! LayerNorm, fused with the dropout and the residual sum that come before it in a transformer.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::Tensor;

use super::{dropout::Mask, kernel};
use crate::{Init, Param, Params};

/// Normalises each row of a `[tokens, width]` matrix.
#[derive(Clone, Debug)]
pub(crate) struct LayerNorm {
    pub(crate) weight: Param,
    pub(crate) bias: Param,
    epsilon: f32,
}

/// What the backward pass needs. It takes the place of the input.
pub(crate) struct Standardised {
    /// Each row with mean 0 and variance 1.
    rows: Tensor<2>,
    /// One over each row's standard deviation.
    gains: Tensor<1>,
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

    /// `norm(x)`, or with a residual, `norm(dropout(x) + residual)`.
    pub(crate) fn apply(&self, x: Tensor<2>, residual: Residual) -> (Tensor<2>, Standardised) {
        kernel!(x, normalise(x, residual, [self.weight.value(), self.bias.value()], self.epsilon))
    }

    /// Adds to the parameters' gradients, and returns that of what was normalised: the sum, where there was one.
    pub(crate) fn backward(&self, kept: Standardised, gradient: Tensor<2>) -> Tensor<2> {
        let [weight, bias] = kernel!(gradient, parameter_gradients(kept.rows.clone(), gradient.clone()));
        self.weight.add_gradient(weight);
        self.bias.add_gradient(bias);
        kernel!(gradient, input_gradient(kept, self.weight.value(), gradient))
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::{
        Pass,
        ops::{
            dropout,
            packing::Packing,
            testing::{assert_close, numbers, on_each_device, random},
        },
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
