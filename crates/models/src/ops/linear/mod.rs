//! The linear layer, and the matrix product on tensors that it is made of.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::Tensor;

use super::{
    Node, dispatch,
    gelu::{apply_gelu, gelu_gradient},
    kept::Kept,
    short::Short,
};
use crate::{Bundle, Init, Param, Params, Pass, Precision};

/// `y = x · Wᵀ + b`, with PyTorch's layout. Its backward pass adds to the parameters' gradients in place.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub(crate) weight: Param,
    pub(crate) bias: Param,
}

impl Linear {
    /// Declares `{name}.weight` and `{name}.bias`, to be initialised as PyTorch does.
    pub fn new(params: &mut Params, name: &str, inputs: usize, outputs: usize) -> Self {
        let init = Init::Uniform((inputs as f32).sqrt().recip());
        Self::with_init(params, name, [inputs, outputs], init, init)
    }

    pub(crate) fn with_init(params: &mut Params, name: &str, sizes: [usize; 2], weight: Init, bias: Init) -> Self {
        let [inputs, outputs] = sizes;
        Self {
            weight: params.weight(format!("{name}.weight"), &[outputs, inputs], weight),
            bias: params.weight(format!("{name}.bias"), &[outputs], bias),
        }
    }

    /// The same for a layer that files hold as a 1 x 1 convolution.
    pub(crate) fn pointwise(params: &mut Params, name: &str, [inputs, outputs]: [usize; 2], init: Init) -> Self {
        let (shape, stored) = ([outputs, inputs], [outputs, inputs, 1, 1]);
        Self {
            weight: params.weight_stored_as(format!("{name}.weight"), &shape, &stored, init),
            bias: params.weight(format!("{name}.bias"), &[outputs], Init::Constant(0.0)),
        }
    }

    /// `[rows, inputs]` to `[rows, outputs]`. The backward pass keeps `x` and nothing else.
    pub fn forward(&self, x: Tensor<2>, pass: Pass) -> Tensor<2> {
        self.last_branch(x.into(), pass)
    }

    /// As [`Linear::forward`], at a fork: it also returns `x`, for the other ops that read it.
    pub(crate) fn branch(&self, x: impl Into<Fork>, pass: Pass) -> (Tensor<2>, Fork) {
        let (mut node, mut fork, layer) = (Node::new(pass), x.into(), self.clone());
        let x = node.input(fork.values);
        let kept = node.keep_shared(&x, &mut fork.kept);
        let (output, values) = node.output_beside(self.apply(&x), x, move |gradient, others| {
            layer.learn(kept.restore(), &gradient);
            layer.input_gradient(gradient, others.map_or(Onto::Zero, Onto::Sum)).into()
        });
        (output, Fork { values, ..fork })
    }

    /// As [`Linear::forward`], for the last op that reads a fork.
    pub(crate) fn last_branch(&self, mut fork: Fork, pass: Pass) -> Tensor<2> {
        let (mut node, layer) = (Node::new(pass), self.clone());
        let x = node.input(fork.values);
        let (kept, is_tracked) = (node.keep_shared(&x, &mut fork.kept), node.has_tracked_input());
        node.output(self.apply(&x), move |gradient| {
            layer.learn(kept.restore(), &gradient);
            is_tracked.then(|| layer.input_gradient(gradient, Onto::Zero)).into_iter().collect::<Bundle>()
        })
    }

    /// The layer on `gelu(x)`. The backward pass keeps `x`, and computes the GELU again.
    pub(crate) fn after_gelu(&self, x: Tensor<2>, pass: Pass) -> Tensor<2> {
        let mut node = Node::new(pass);
        let (x, layer) = (node.input(x), self.clone());
        let (output, kept) = (self.apply(&apply_gelu(&x)), node.keep(&x));
        node.output(output, move |gradient| {
            let x = kept.restore();
            if layer.weight.is_weight() || layer.weight.adapter().is_some() {
                layer.learn(apply_gelu(&x), &gradient);
            }
            gelu_gradient(x, layer.input_gradient(gradient, Onto::Zero)).into()
        })
    }

    pub(super) fn apply(&self, x: &Tensor<2>) -> Tensor<2> {
        layer_product(x.clone(), self.weight.merged().transpose(), Onto::Bias(self.bias.value()))
    }

    /// Adds to the parameters' gradients.
    pub(super) fn learn(&self, x: Tensor<2>, gradient: &Tensor<2>) {
        if let Some([down, up]) = self.weight.adapter() {
            let lowered = product(x.clone(), down.value::<2>().transpose(), Onto::Zero);
            up.accumulate(|sum| product(gradient.clone().transpose(), lowered, Onto::Sum(sum)));
            let of_lowered = product(gradient.clone(), up.value(), Onto::Zero);
            down.accumulate(|sum| product(of_lowered.transpose(), x.clone(), Onto::Sum(sum)));
        }
        self.weight.accumulate(|sum| layer_product(gradient.clone().transpose(), x, Onto::Sum(sum)));
        self.bias.accumulate(|sum| add_column_sums(gradient.clone(), sum));
    }

    pub(super) fn input_gradient(&self, gradient: Tensor<2>, onto: Onto) -> Tensor<2> {
        layer_product(gradient, self.weight.merged(), onto)
    }
}

/// Rows that several layers read, with the 16-bit copy that they share.
pub(crate) struct Fork {
    pub(crate) values: Tensor<2>,
    kept: Option<Kept>,
}

impl From<Tensor<2>> for Fork {
    fn from(values: Tensor<2>) -> Self {
        Self { values, kept: None }
    }
}

/// Adds `bias` to each row of `x`, along its last side.
pub(crate) fn add_bias<const D: usize>(x: Tensor<D>, bias: &Param, pass: Pass) -> Tensor<D> {
    let (mut node, bias) = (Node::new(pass), bias.clone());
    let output = node.input(x) + bias.value::<1>().unsqueeze();
    node.output(output, move |gradient| {
        bias.accumulate(|sum| add_column_sums(gradient.clone().reshape([-1, bias.elements() as i64]), sum));
        gradient.into()
    })
}

/// What a product is added to.
#[derive(Clone)]
pub(crate) enum Onto {
    Zero,
    /// A row, repeated.
    Bias(Tensor<1>),
    /// A matrix, which is overwritten.
    Sum(Tensor<2>),
}

/// `onto + a · b`, in fp32. Transposed views and ranges of rows or columns are read where they are.
pub(crate) fn product(a: Tensor<2>, b: Tensor<2>, onto: Onto) -> Tensor<2> {
    dispatch!(a, product(a, b, onto, None))
}

/// The same for a layer's weights or their gradient: under 16 bits, the factors are rounded.
pub(crate) fn layer_product(a: Tensor<2>, b: Tensor<2>, onto: Onto) -> Tensor<2> {
    dispatch!(a, product(a, b, onto, Precision::current_short()))
}

/// Adds each row of `x` to `onto`.
pub(crate) fn add_column_sums(x: Tensor<2>, onto: Tensor<1>) -> Tensor<1> {
    dispatch!(x, add_column_sums(x, onto))
}

mod shapes {
    use super::{Onto, Short, Tensor};
    use crate::{ops::partial_sums, trace::Call};

    pub(super) fn product(a: Tensor<2>, b: Tensor<2>, onto: Onto, _: Option<Short>) -> Tensor<2> {
        let ([rows, depth], [_, columns]) = (a.dims(), b.dims());
        let call = Call::reading(&a).and(&b).viewing().multiplies(rows * depth * columns);
        match onto {
            Onto::Zero => call.makes([rows, columns]),
            Onto::Bias(bias) => call.and(&bias).makes([rows, columns]),
            Onto::Sum(sum) => call.overwrites(sum),
        }
    }

    pub(super) fn add_column_sums(x: Tensor<2>, onto: Tensor<1>) -> Tensor<1> {
        let [rows, width] = x.dims();
        Call::reading(&x).scratch(partial_sums(rows, width)).overwrites(onto)
    }
}

mod reference {
    use super::{Onto, Short, Tensor};

    pub(super) fn product(a: Tensor<2>, b: Tensor<2>, onto: Onto, _: Option<Short>) -> Tensor<2> {
        match onto {
            Onto::Zero => a.matmul(b),
            Onto::Bias(bias) => a.matmul(b) + bias.unsqueeze(),
            Onto::Sum(sum) => sum + a.matmul(b),
        }
    }

    pub(super) fn add_column_sums(x: Tensor<2>, onto: Tensor<1>) -> Tensor<1> {
        onto + x.sum_dim(0).flatten(0, 1)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, s};

    use super::*;
    use crate::ops::testing::{assert_close, on_each_device, random};

    on_each_device!(
        products_of_views_match_the_reference,
        a_layer_has_the_gradients_of_plain_burn,
        an_adapter_has_the_gradients_of_its_two_products
    );

    fn products_of_views_match_the_reference(device: &Device) {
        let a = random(1, [70, 45], device).slice(s![3..40, 2..]).transpose();
        let b = random(2, [50, 37], device).transpose();
        for onto in [Onto::Zero, Onto::Bias(random(3, [50], device)), Onto::Sum(random(4, [43, 50], device))] {
            let expected = reference::product(a.clone(), b.clone(), onto.clone(), None);
            assert_close(product(a.clone(), b.clone(), onto), expected, 1e-5);
        }
    }

    fn an_adapter_has_the_gradients_of_its_two_products(device: &Device) {
        let mut params = Params::default();
        let layer = Linear::new(&mut params, "fc", 19, 33);
        params.adapt(&layer.weight, 3);
        let [down, up] = layer.weight.adapter().unwrap();
        up.set(crate::ops::testing::numbers(3, up.elements()), device);
        params.initialise(0, device);
        let run = |forward: &dyn Fn(Tensor<2>) -> Tensor<2>| {
            let x = random(1, [50, 19], device).autodiff().require_grad();
            let found = (forward(x.clone()) * random(2, [50, 33], device)).sum().backward();
            [x.grad(&found).unwrap().flatten(0, 1), down.take_gradient(), up.take_gradient()]
        };
        let found = run(&|x| layer.forward(x, Pass::Record));
        let [weight, down, up] =
            [&layer.weight, down, up].map(|param| move || param.tensor::<2>(Pass::Record).transpose());
        let expected = run(&|x| x.clone().matmul(weight()) + x.matmul(down()).matmul(up()));
        found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected, 1e-5));
        assert!(layer.weight.gradient::<1>().is_none());
    }

    fn a_layer_has_the_gradients_of_plain_burn(device: &Device) {
        let mut params = Params::default();
        let layer = Linear::new(&mut params, "fc", 19, 33);
        params.initialise(0, device);
        let leaf = |tensor: Tensor<2>| tensor.autodiff().require_grad();
        let (x, upstream) = (random(1, [150, 19], device), random(2, [150, 33], device));

        let ours = leaf(x.clone());
        let found = (layer.forward(ours.clone(), Pass::Record) * upstream.clone()).sum().backward();
        let (x, weight, bias) = (leaf(x), leaf(layer.weight.value()), leaf(layer.bias.value::<1>().unsqueeze()));
        let expected = ((x.clone().matmul(weight.clone().transpose()) + bias.clone()) * upstream).sum().backward();

        assert_close(ours.grad(&found).unwrap(), x.grad(&expected).unwrap(), 1e-5);
        assert_close(layer.weight.gradient().unwrap(), weight.grad(&expected).unwrap(), 1e-5);
        assert_close(layer.bias.gradient::<1>().unwrap().unsqueeze(), bias.grad(&expected).unwrap(), 1e-5);
    }
}
