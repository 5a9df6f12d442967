//! BatchNorm over the last dimension, cut into the pieces that fuse with its neighbours.
//!
//! The layer reduces `z` to a [`Norm`], a scale and a shift for each channel, and whatever reads `z` next applies them.
//! The backward pass writes its result over `z`.

pub(super) mod cpu;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
mod layer;

use burn::tensor::Tensor;
pub(crate) use layer::BatchNorm;

use super::{Node, dispatch, kept::Kept, maps::Maps};
use crate::{Bundle, Pass};

// PyTorch's defaults.
pub(crate) const EPSILON: f32 = 1e-5;
const MOMENTUM: f32 = 0.1;

/// What BatchNorm does to one batch: `z * scale + shift`.
#[derive(Clone, Debug)]
pub(crate) struct Norm {
    pub(crate) scale: Tensor<1>,
    pub(crate) shift: Tensor<1>,
    mean: Tensor<1>,
    /// Whether a ReLU follows.
    pub(crate) rectifies: bool,
}

impl Norm {
    /// The norm of `count` channels from `first` on.
    pub(super) fn narrow(&self, first: usize, count: usize) -> Self {
        let [scale, shift, mean] =
            [&self.scale, &self.shift, &self.mean].map(|all| all.clone().narrow(0, first, count));
        Self { scale, shift, mean, rectifies: self.rectifies }
    }
}

/// A tensor that is read through a norm, or as it is.
pub(crate) type Branch<'a> = (Tensor<4>, Option<&'a Norm>);

/// The part of a gradient that the batch's statistics absorb: `level + slope * (z - mean)`.
#[derive(Clone)]
struct Trend {
    level: Tensor<1>,
    slope: Tensor<1>,
}

/// `relu(branch + shortcut)`, the end of a residual block. `branch` has a norm pending, and neither has a ReLU. The
/// backward pass computes the sum again, so the result need not be kept.
pub(crate) fn add_and_relu(branch: Maps, shortcut: Maps, pass: Pass) -> Tensor<4> {
    let (norm, other_norm) = (branch.norm.clone().expect("a residual branch ends in a norm"), shortcut.norm.clone());
    assert!(other_norm.iter().chain([&norm]).all(|norm| !norm.rectifies), "a ReLU comes only after the sum");
    let mut node = Node::new(pass);
    let [(z, kept), (other, kept_other)] = [branch, shortcut].map(|maps| maps.kept_by(&mut node));
    let kept = node.records().then_some([kept, kept_other]);
    node.output(join(z.values, &norm, (other.values, other_norm.as_ref())), move |gradient| {
        let [z, other] = kept.expect("the op was recorded").map(Kept::restore);
        let gradient = join_gradient(z, &norm, (other, other_norm.as_ref()), gradient);
        Bundle::from(gradient.clone()).with(gradient)
    })
}

/// `[count, 2 * channels]`: each sample's means and then its biased variances. They depend on no other sample.
fn sample_moments(z: Tensor<4>) -> Tensor<2> {
    dispatch!(z, sample_moments(z))
}

/// From all [`sample_moments`]: the batch's mean and biased variance, and the `running` ones blended with them.
/// `unbias` makes the variance unbiased.
fn merge(rows: Tensor<2>, running: [Tensor<1>; 2], unbias: f32) -> [Tensor<1>; 4] {
    dispatch!(rows, merge(rows, running, unbias))
}

/// The scale, the shift and the inverse deviation, from the statistics and the layer's weight and bias.
fn affine(mean: Tensor<1>, variance: Tensor<1>, layer: [Tensor<1>; 2]) -> [Tensor<1>; 3] {
    dispatch!(mean, affine(mean, variance, layer))
}

/// Each channel's sum of `g` and of `g * (z - mean)`, where `g` is the gradient that passes the ReLU, if any.
fn gradient_sums(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>) -> (Tensor<1>, Tensor<1>) {
    dispatch!(z, gradient_sums(z, norm, gradient, norm.rectifies))
}

/// The trend and the weight's gradient, from the whole batch's [`gradient_sums`], of which a value has this `share`.
fn trend(sums: [Tensor<1>; 2], inverse_deviation: Tensor<1>, share: f32) -> (Trend, Tensor<1>) {
    dispatch!(inverse_deviation, trend(sums, inverse_deviation, share))
}

/// `scale * (g - trend)`, written over `z`.
fn input_gradient(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>, trend: Trend) -> Tensor<4> {
    dispatch!(z, input_gradient(z, norm, gradient, norm.rectifies, trend))
}

/// `relu(norm(z) + shortcut)`, written over `z` if nothing else holds it.
fn join(z: Tensor<4>, norm: &Norm, shortcut: Branch) -> Tensor<4> {
    dispatch!(z, join(z, norm, shortcut))
}

/// The gradient of the sum inside [`join`], written over `gradient`.
fn join_gradient(z: Tensor<4>, norm: &Norm, shortcut: Branch, gradient: Tensor<4>) -> Tensor<4> {
    dispatch!(z, join_gradient(z, norm, shortcut, gradient))
}

/// The partial sums that a GPU makes of one sample's `pixels`, in each channel.
fn runs_of(pixels: usize) -> usize {
    pixels.div_ceil(64).min(256)
}

mod shapes {
    use super::{Branch, Norm, Tensor, Trend, runs_of};
    use crate::{
        Kernels,
        ops::partial_sums,
        trace::{self, Call},
    };

    fn vectors<const N: usize>(like: &Tensor<1>) -> [Tensor<1>; N] {
        [(); N].map(|()| Call::reading(like).makes(like.dims()))
    }

    pub(super) fn sample_moments(z: Tensor<4>) -> Tensor<2> {
        let [count, height, width, channels] = z.dims();
        let runs = if trace::kernels() == Kernels::Gpu { count * runs_of(height * width) } else { 0 };
        Call::reading(&z).scratch(2 * runs * channels).makes([count, 2 * channels])
    }

    pub(super) fn merge(_: Tensor<2>, running: [Tensor<1>; 2], _: f32) -> [Tensor<1>; 4] {
        vectors(&running[0])
    }

    pub(super) fn affine(mean: Tensor<1>, _: Tensor<1>, _: [Tensor<1>; 2]) -> [Tensor<1>; 3] {
        vectors(&mean)
    }

    pub(super) fn gradient_sums(z: Tensor<4>, norm: &Norm, gradient: Tensor<4>, _: bool) -> (Tensor<1>, Tensor<1>) {
        let [count, height, width, channels] = z.dims();
        let call = Call::reading(&z).and(&gradient).scratch(partial_sums(count * height * width, 2 * channels));
        (call.makes([channels]), Call::reading(&norm.mean).makes([channels]))
    }

    pub(super) fn trend(_: [Tensor<1>; 2], inverse_deviation: Tensor<1>, _: f32) -> (Trend, Tensor<1>) {
        let [level, slope, weight_gradient] = vectors(&inverse_deviation);
        (Trend { level, slope }, weight_gradient)
    }

    pub(super) fn input_gradient(z: Tensor<4>, _: &Norm, gradient: Tensor<4>, _: bool, _: Trend) -> Tensor<4> {
        Call::reading(&gradient).overwrites(z)
    }

    pub(super) fn join(z: Tensor<4>, _: &Norm, shortcut: Branch) -> Tensor<4> {
        Call::reading(&shortcut.0).overwrites(z)
    }

    pub(super) fn join_gradient(z: Tensor<4>, _: &Norm, shortcut: Branch, gradient: Tensor<4>) -> Tensor<4> {
        Call::reading(&z).and(&shortcut.0).overwrites(gradient)
    }
}

pub(crate) mod reference {
    use burn::tensor::activation;

    use super::{Branch, EPSILON, MOMENTUM, Norm, Tensor, Trend};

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

    pub(super) fn sample_moments(z: Tensor<4>) -> Tensor<2> {
        let pixels = z.flatten::<3>(1, 2);
        let mean = pixels.clone().mean_dim(1);
        let variance = (pixels - mean.clone()).square().mean_dim(1);
        Tensor::cat(vec![mean, variance], 2).flatten(0, 1)
    }

    pub(super) fn merge(rows: Tensor<2>, running: [Tensor<1>; 2], unbias: f32) -> [Tensor<1>; 4] {
        let channels = rows.dims()[1] / 2;
        let [means, variances] = [0, channels].map(|start| rows.clone().narrow(1, start, channels));
        let mean = means.clone().mean_dim(0);
        let variance = (variances + (means - mean.clone()).square()).mean_dim(0);
        let [mean, variance] = [mean, variance].map(|row| row.flatten::<1>(0, 1));
        let blend = |old: &Tensor<1>, new: Tensor<1>| old.clone() * (1.0 - MOMENTUM) + new * MOMENTUM;
        [mean.clone(), variance.clone(), blend(&running[0], mean), blend(&running[1], variance * unbias)]
    }

    pub(super) fn affine(mean: Tensor<1>, variance: Tensor<1>, [weight, bias]: [Tensor<1>; 2]) -> [Tensor<1>; 3] {
        let inverse_deviation = (variance + EPSILON).sqrt().recip();
        let scale = weight * inverse_deviation.clone();
        [scale.clone(), bias - mean * scale, inverse_deviation]
    }

    pub(super) fn trend([sum, moment]: [Tensor<1>; 2], inverse_deviation: Tensor<1>, share: f32) -> (Trend, Tensor<1>) {
        let weight_gradient = moment * inverse_deviation.clone();
        (Trend { level: sum * share, slope: weight_gradient.clone() * inverse_deviation * share }, weight_gradient)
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
            let [scale, shift, mean] = [1, 2, 3].map(|n| random(10 * key + n, [channels], device));
            Self { scale, shift, mean, rectifies: true }
        }
    }

    fn assert_all_close<const N: usize>(found: [Tensor<1>; N], expected: [Tensor<1>; N]) {
        found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected, 1e-4));
    }

    fn check_statistics(dims: [usize; 4], device: &Device) {
        let [a, b, c, d] = [6, 7, 8, 9].map(|key| move || random(key, [dims[3]], device));
        // A mean far from zero would swamp a variance taken as E[z²] - E[z]².
        let z = || random(1, dims, device) + 100.0;
        let (rows, expected) = (sample_moments(z()), reference::sample_moments(z()));
        let halves = |rows: &Tensor<2>| [0, dims[3]].map(|start| rows.clone().narrow(1, start, dims[3]).flatten(0, 1));
        assert_all_close(halves(&rows), halves(&expected));
        assert_close(sample_moments(z().narrow(0, 1, 1)), rows.clone().narrow(0, 1, 1), 0.0);
        assert_all_close(merge(rows.clone(), [a(), b()], 1.5), reference::merge(rows, [a(), b()], 1.5));
        assert_all_close(affine(a(), b().abs(), [c(), d()]), reference::affine(a(), b().abs(), [c(), d()]));
        let flat = |(trend, weight): (Trend, Tensor<1>)| [trend.level, trend.slope, weight];
        assert_all_close(flat(trend([a(), b()], c(), 0.3)), flat(reference::trend([a(), b()], c(), 0.3)));
    }

    fn check(dims: [usize; 4], flag: bool, device: &Device) {
        check_statistics(dims, device);
        let [z, other, gradient] = [1, 2, 3].map(|key| move || random(key, dims, device));
        let [norm, second] = &[4, 5].map(|key| Norm { rectifies: flag, ..Norm::random(key, dims[3], device) });
        let expected = reference::gradient_sums(z(), norm, gradient(), flag);
        assert_all_close::<2>(gradient_sums(z(), norm, gradient()).into(), expected.into());
        let trend = || Trend { level: second.shift.clone(), slope: second.scale.clone() };
        let expected = reference::input_gradient(z(), norm, gradient(), flag, trend());
        assert_close(input_gradient(z(), norm, gradient(), trend()), expected, 1e-5);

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
}
