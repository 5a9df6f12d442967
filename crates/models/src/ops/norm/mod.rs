//! BatchNorm over the last dimension, cut into the pieces that fuse with its neighbours.
//!
//! A normalised tensor is never stored. [`BatchNorm::fit`] reduces `z` to a [`Norm`], a scale and a shift for each
//! channel, and whatever reads `z` next applies them. So a layer keeps one activation where PyTorch keeps two, and
//! the backward pass writes its result over that one.

mod cpu;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;

use burn::tensor::Tensor;

use super::dispatch;
use crate::{Init, Param, Params};

// PyTorch's defaults.
const EPSILON: f32 = 1e-5;
const MOMENTUM: f32 = 0.1;

#[derive(Clone, Debug)]
pub(crate) struct BatchNorm {
    pub(crate) weight: Param,
    pub(crate) bias: Param,
    running_mean: Param,
    running_var: Param,
}

/// What BatchNorm does to one batch: `z * scale + shift`.
#[derive(Clone, Debug)]
pub(crate) struct Norm {
    pub(crate) scale: Tensor<1>,
    pub(crate) shift: Tensor<1>,
    mean: Tensor<1>,
    inverse_deviation: Tensor<1>,
    /// Whether the statistics came from the batch, and so have a gradient.
    live: bool,
}

/// A tensor that is read through a norm, or as it is.
pub(crate) type Branch<'a> = (Tensor<4>, Option<&'a Norm>);

impl BatchNorm {
    pub(crate) fn new(params: &mut Params, name: &str, channels: usize, gain: f32) -> Self {
        Self {
            weight: params.weight(format!("{name}.weight"), &[channels], Init::Constant(gain)),
            bias: params.weight(format!("{name}.bias"), &[channels], Init::Constant(0.0)),
            running_mean: params.state(format!("{name}.running_mean"), &[channels], Init::Constant(0.0)),
            running_var: params.state(format!("{name}.running_var"), &[channels], Init::Constant(1.0)),
        }
    }

    /// If `live`, takes the statistics from `z` and proposes new running ones. A channel with a single value has no
    /// variance, so it uses the running statistics and leaves them alone.
    pub(crate) fn fit(&self, z: &Tensor<4>, live: bool) -> Norm {
        let count = values_per_channel(z);
        let live = live && count > 1.0;
        let (mean, variance) = if live {
            let (mean, variance) = moments(z.clone());
            let blend = |old: &Param, new: Tensor<1>| old.propose(old.value() * (1.0 - MOMENTUM) + new * MOMENTUM);
            blend(&self.running_mean, mean.clone());
            blend(&self.running_var, variance.clone() * (count / (count - 1.0)));
            (mean, variance)
        } else {
            (self.running_mean.value(), self.running_var.value())
        };
        let inverse_deviation = (variance + EPSILON).sqrt().recip();
        let scale = self.weight.value() * inverse_deviation.clone();
        let shift = self.bias.value() - mean.clone() * scale.clone();
        Norm { scale, shift, mean, inverse_deviation, live }
    }

    /// Adds to the gradients of the weight and the bias, and returns that of `z`, written over `z`.
    /// With `relu`, `gradient` belongs to the output of a ReLU after the norm.
    pub(crate) fn backward(&self, norm: &Norm, z: Tensor<4>, gradient: Tensor<4>, relu: bool) -> Tensor<4> {
        let (sum, moment) = gradient_sums(z.clone(), norm, gradient.clone(), relu);
        let weight_gradient = moment * norm.inverse_deviation.clone();
        self.bias.add_gradient(sum.clone());
        self.weight.add_gradient(weight_gradient.clone());
        let share = if norm.live { values_per_channel(&z).recip() } else { 0.0 };
        let trend = Trend { level: sum * share, slope: weight_gradient * norm.inverse_deviation.clone() * share };
        input_gradient(z, norm, gradient, relu, trend)
    }
}

/// The part of a gradient that the batch's statistics absorb: `level + slope * (z - mean)`.
#[derive(Clone)]
struct Trend {
    level: Tensor<1>,
    slope: Tensor<1>,
}

fn values_per_channel(z: &Tensor<4>) -> f32 {
    z.dims()[..3].iter().product::<usize>() as f32
}

/// Each channel's mean and biased variance.
fn moments(z: Tensor<4>) -> (Tensor<1>, Tensor<1>) {
    dispatch!(z, moments(z))
}

/// Each channel's sum of `g` and of `g * (z - mean)`, where `g` is the gradient that passes the ReLU, if any.
fn gradient_sums(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>, relu: bool) -> (Tensor<1>, Tensor<1>) {
    dispatch!(z, gradient_sums(z, norm, gradient, relu))
}

/// `scale * (g - trend)`, written over `z`.
fn input_gradient(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>, relu: bool, trend: Trend) -> Tensor<4> {
    dispatch!(z, input_gradient(z, norm, gradient, relu, trend))
}

/// The end of a residual block: `relu(norm(z) + shortcut)`, written over `z` if nothing else holds it.
pub(crate) fn join(z: Tensor<4>, norm: &Norm, shortcut: Branch) -> Tensor<4> {
    dispatch!(z, join(z, norm, shortcut))
}

/// The gradient of the sum inside [`join`], written over `gradient`. The ReLU's mask is computed again, so the
/// block's output need not be kept.
pub(crate) fn join_gradient(z: Tensor<4>, norm: &Norm, shortcut: Branch, gradient: Tensor<4>) -> Tensor<4> {
    dispatch!(z, join_gradient(z, norm, shortcut, gradient))
}

pub(crate) mod reference {
    use burn::tensor::activation;

    use super::{Branch, Norm, Tensor, Trend};

    fn each(channel: &Tensor<1>) -> Tensor<4> {
        channel.clone().unsqueeze()
    }

    fn total(x: Tensor<4>) -> Tensor<1> {
        x.flatten::<2>(0, 2).sum_dim(0).flatten(0, 1)
    }

    fn apply((z, norm): Branch) -> Tensor<4> {
        if let Some(norm) = norm { z * each(&norm.scale) + each(&norm.shift) } else { z }
    }

    pub(crate) fn activate(z: Tensor<4>, norm: &Norm) -> Tensor<4> {
        activation::relu(apply((z, Some(norm))))
    }

    fn passed(z: &Tensor<4>, norm: &Norm, gradient: Tensor<4>, relu: bool) -> Tensor<4> {
        if relu { gradient.mask_fill(apply((z.clone(), Some(norm))).lower_equal_elem(0.0), 0.0) } else { gradient }
    }

    pub(crate) fn moments(z: Tensor<4>) -> (Tensor<1>, Tensor<1>) {
        let count = super::values_per_channel(&z);
        let mean = total(z.clone()) / count;
        (mean.clone(), total((z - each(&mean)).square()) / count)
    }

    pub(super) fn gradient_sums(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>, relu: bool) -> (Tensor<1>, Tensor<1>) {
        let gradient = passed(&z, norm, gradient, relu);
        (total(gradient.clone()), total(gradient * (z - each(&norm.mean))))
    }

    pub(super) fn input_gradient(
        z: Tensor<4>,
        norm: &Norm,
        gradient: Tensor<4>,
        relu: bool,
        trend: Trend,
    ) -> Tensor<4> {
        let gradient = passed(&z, norm, gradient, relu);
        (gradient - each(&trend.level) - (z - each(&norm.mean)) * each(&trend.slope)) * each(&norm.scale)
    }

    pub(super) fn join(z: Tensor<4>, norm: &Norm, shortcut: Branch) -> Tensor<4> {
        activation::relu(apply((z, Some(norm))) + apply(shortcut))
    }

    pub(super) fn join_gradient(z: Tensor<4>, norm: &Norm, shortcut: Branch, gradient: Tensor<4>) -> Tensor<4> {
        gradient.mask_fill(join(z, norm, shortcut).lower_equal_elem(0.0), 0.0)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;
    use proptest::prelude::*;

    use super::*;
    use crate::ops::testing::{assert_close, cases, on_each_device, random};

    impl Norm {
        pub(crate) fn random(key: u64, channels: usize, device: &Device) -> Self {
            let [scale, shift, mean, inverse_deviation] =
                [1, 2, 3, 4].map(|n| random(10 * key + n, [channels], device));
            Self { scale, shift, mean, inverse_deviation, live: true }
        }
    }

    fn check(dims: [usize; 4], flag: bool, device: &Device) {
        let [z, other, gradient] = [1, 2, 3].map(|key| move || random(key, dims, device));
        let [norm, second] = &[4, 5].map(|key| Norm::random(key, dims[3], device));
        let both = |found: (Tensor<1>, Tensor<1>), expected: (Tensor<1>, Tensor<1>)| {
            assert_close(found.0, expected.0, 1e-4);
            assert_close(found.1, expected.1, 1e-4);
        };
        // A mean far from zero would swamp a variance taken as E[z²] - E[z]².
        both(moments(z() + 100.0), reference::moments(z() + 100.0));
        both(gradient_sums(z(), norm, gradient(), flag), reference::gradient_sums(z(), norm, gradient(), flag));
        let trend = || Trend { level: second.shift.clone(), slope: second.scale.clone() };
        let expected = reference::input_gradient(z(), norm, gradient(), flag, trend());
        assert_close(input_gradient(z(), norm, gradient(), flag, trend()), expected, 1e-5);

        let (shortcut, held) = (|| (other(), flag.then_some(second)), z());
        assert_close(join(z(), norm, shortcut()), reference::join(z(), norm, shortcut()), 1e-5);
        assert_close(join(held.clone(), norm, shortcut()), reference::join(z(), norm, shortcut()), 1e-5);
        assert_close(held, z(), 0.0);
        let expected = reference::join_gradient(z(), norm, shortcut(), gradient());
        assert_close(join_gradient(z(), norm, shortcut(), gradient()), expected, 0.0);
    }

    on_each_device!(large_batches_match_the_reference);

    fn large_batches_match_the_reference(device: &Device) {
        check([5, 23, 19, 64], true, device);
        check([5, 23, 19, 64], false, device);
    }

    proptest! {
        #![proptest_config(cases(40))]

        #[test]
        fn any_shape_matches_the_reference(dims in [2usize..5, 1usize..20, 1usize..20, 1usize..70], flag: bool) {
            check(dims, flag, &Device::flex());
        }
    }

    #[test]
    fn a_single_value_uses_the_running_statistics_and_leaves_them() {
        let (mut params, device) = (Params::default(), Device::flex());
        let layer = BatchNorm::new(&mut params, "bn", 4, 1.0);
        params.initialise(0, &device);
        let norm = layer.fit(&random(1, [1, 1, 1, 4], &device), true);
        assert_close(norm.scale, Tensor::ones([4], &device), 1e-5);
        assert!(layer.running_mean.change().is_none() && layer.running_var.change().is_none());
    }
}
