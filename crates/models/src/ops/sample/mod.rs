//! Deformable sampling: project points into the cameras, read the features there, and add them up by weight.
//!
//! A camera sees a point that lies before it and inside its image. Reading is bilinear, with the edge pixels repeated.
//! Each query's result is the sum over its points and over the cameras that see them. The samples themselves, which
//! are points x cameras x levels times as large, never exist.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::Tensor;

use super::{Node, dispatch};
use crate::{Bundle, Pass};

/// The least depth at which a camera sees a point, in metres.
const NEAREST: f32 = 0.1;

/// One resolution of the features; also the shape of their gradient.
#[derive(Clone, Debug)]
pub(crate) struct Level {
    /// `[frames * cameras, height, width, channels]`.
    pub(crate) features: Tensor<4>,
    /// `[frames * queries, points, groups]`. A group is a run of channels.
    pub(crate) weights: Tensor<3>,
}

/// Where to read.
#[derive(Clone, Debug)]
pub(crate) struct Probes {
    /// `[frames * queries, points, 3]`.
    pub(crate) points: Tensor<3>,
    /// `[frames, cameras, 12]`: three rows that take `[x, y, z, 1]` to `[u·d, v·d, d]`, where the image spans u and v
    /// from 0 to 1. They get no gradient.
    pub(crate) projections: Tensor<3>,
}

/// `[frames * queries, channels]`, summed over `levels`. The backward pass keeps the inputs and nothing else.
pub(crate) fn sample(probes: Probes, levels: Vec<Level>) -> Tensor<2> {
    let mut node = Node::new(Pass::Evaluate);
    let probes = Probes { points: node.input(probes.points), ..probes };
    let plain = |level: Level| Level { features: node.input(level.features), weights: node.input(level.weights) };
    let levels: Vec<Level> = levels.into_iter().map(plain).collect();
    let zeros = Tensor::zeros([probes.points.dims()[0], levels[0].features.dims()[3]], &probes.points.device());
    let output = levels.iter().fold(zeros, |onto, level| dispatch!(onto, forward(&probes, level, onto)));
    node.output(output, move |gradient| {
        let (mut points, mut found) = (probes.points.zeros_like(), Vec::new());
        for level in &levels {
            let weights;
            (points, weights) = dispatch!(gradient, probe_gradients(&probes, level, &gradient, points));
            found.push((dispatch!(gradient, feature_gradient(&probes, level, &gradient)), weights));
        }
        found.into_iter().fold(Bundle::from(points), |all, (features, weights)| all.with(features).with(weights))
    })
}

mod shapes {
    use super::{Level, Probes, Sizes, Tensor};
    use crate::trace::Call;

    fn reading(probes: &Probes, level: &Level) -> Call {
        Call::reading(&probes.points).and(&probes.projections).and(&level.features).and(&level.weights)
    }

    pub(super) fn forward(probes: &Probes, level: &Level, onto: Tensor<2>) -> Tensor<2> {
        let corners = 4 * Sizes::of(probes, level).points;
        reading(probes, level).multiplies(corners * onto.shape().num_elements()).overwrites(onto)
    }

    pub(super) fn probe_gradients(
        probes: &Probes,
        level: &Level,
        gradient: &Tensor<2>,
        onto: Tensor<3>,
    ) -> (Tensor<3>, Tensor<3>) {
        let weights = Call::default().makes(level.weights.dims());
        (reading(probes, level).and(gradient).overwrites(onto), weights)
    }

    /// It sorts each camera's points into strips.
    pub(super) fn feature_gradient(probes: &Probes, level: &Level, gradient: &Tensor<2>) -> Tensor<4> {
        let Sizes { queries, points, .. } = Sizes::of(probes, level);
        let dims = level.features.dims();
        reading(probes, level).and(gradient).scratch(2 * dims[0] * (queries * points).next_multiple_of(32)).makes(dims)
    }
}

/// The sizes of one level's job.
#[derive(Clone, Copy)]
struct Sizes {
    /// In a frame.
    cameras: usize,
    queries: usize,
    /// Of a query.
    points: usize,
    groups: usize,
    height: usize,
    width: usize,
    channels: usize,
}

impl Sizes {
    fn of(probes: &Probes, level: &Level) -> Self {
        let ([frames, cameras, _], [rows, points, groups]) = (probes.projections.dims(), level.weights.dims());
        let [_, height, width, channels] = level.features.dims();
        Self { cameras, queries: rows / frames, points, groups, height, width, channels }
    }
}

/// Dense: it weighs every pixel for every point, and leaves the gradients to Burn's autodiff.
mod reference {
    use super::{Level, NEAREST, Probes, Sizes, Tensor};

    pub(super) fn forward(probes: &Probes, level: &Level, onto: Tensor<2>) -> Tensor<2> {
        let Sizes { cameras, queries, points, groups, height, width, channels } = Sizes::of(probes, level);
        let (frames, count) = (probes.projections.dims()[0], queries * points);
        let matrices = probes.projections.clone().reshape([frames, cameras, 3, 4]).transpose();
        let projected = probes.points.clone().reshape([frames, 1, count, 3]).matmul(matrices.clone().narrow(2, 0, 3))
            + matrices.narrow(2, 3, 1);
        let depth = projected.clone().narrow(3, 2, 1);
        let tent = |axis: usize, side: usize| {
            let at = projected.clone().narrow(3, axis, 1) / depth.clone().clamp_min(NEAREST);
            let seen = at.clone().greater_equal_elem(0.0).bool_and(at.clone().lower_elem(1.0));
            let seen = seen.bool_and(depth.clone().greater_elem(NEAREST)).float();
            let pixels = Tensor::arange(0..side as i64, &at.device()).float().unsqueeze();
            (-((at * side as f32 - 0.5).clamp(0.0, side as f32 - 1.0) - pixels).abs() + 1.0).clamp_min(0.0) * seen
        };
        let shares = tent(1, height).unsqueeze_dim::<5>(4) * tent(0, width).unsqueeze_dim(3);
        let features = level.features.clone().reshape([frames, cameras, height * width, channels]);
        let samples = shares.flatten::<4>(3, 4).matmul(features).sum_dim(1);
        let samples = samples.reshape([frames * queries, points, groups, channels / groups]);
        onto + (samples * level.weights.clone().unsqueeze_dim(3)).sum_dim(1).reshape([frames * queries, channels])
    }

    fn gradients(probes: &Probes, level: &Level, gradient: &Tensor<2>) -> (Tensor<3>, Level) {
        let [points, weights] = [&probes.points, &level.weights].map(|input| input.clone().autodiff().require_grad());
        let level = Level { features: level.features.clone().autodiff().require_grad(), weights };
        let probes = Probes { points, projections: probes.projections.clone() };
        let found = (forward(&probes, &level, gradient.zeros_like()) * gradient.clone()).sum().backward();
        let all = (probes.points.grad(&found), level.features.grad(&found), level.weights.grad(&found));
        let (Some(points), Some(features), Some(weights)) = all else { unreachable!("each input is on the graph") };
        (points, Level { features, weights })
    }

    pub(super) fn probe_gradients(
        probes: &Probes,
        level: &Level,
        gradient: &Tensor<2>,
        onto: Tensor<3>,
    ) -> (Tensor<3>, Tensor<3>) {
        let (points, level) = gradients(probes, level, gradient);
        (onto + points, level.weights)
    }

    pub(super) fn feature_gradient(probes: &Probes, level: &Level, gradient: &Tensor<2>) -> Tensor<4> {
        gradients(probes, level, gradient).1.features
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, TensorData};
    use proptest::prelude::*;

    use super::*;
    use crate::ops::testing::{assert_close, assert_finite_differences, cases, on_each_device, random};

    /// Cameras near the origin that face all round, with fields of view that overlap if there are four or more.
    fn probes(frames: usize, sizes: Sizes, device: &Device) -> Probes {
        let camera = |image: usize| {
            let (sin, cos) = (image as f32 * 1.3).sin_cos();
            let [right, down, ahead] = [[sin, -cos, 0.0, 0.1], [0.0, 0.0, -1.0, 0.3], [cos, sin, 0.0, -0.2]];
            let row = |side: [f32; 4]| [0, 1, 2, 3].map(|at| 0.4 * side[at] + 0.5 * ahead[at]);
            [row(right), row(down), ahead].concat()
        };
        let projections =
            TensorData::new((0..frames * sizes.cameras).flat_map(camera).collect(), [frames, sizes.cameras, 12]);
        Probes {
            points: random(1, [frames * sizes.queries, sizes.points, 3], device) * 5.0,
            projections: Tensor::from_data(projections, device),
        }
    }

    fn level(frames: usize, sizes: Sizes, device: &Device) -> Level {
        Level {
            features: random(2, [frames * sizes.cameras, sizes.height, sizes.width, sizes.channels], device),
            weights: random(3, [frames * sizes.queries, sizes.points, sizes.groups], device),
        }
    }

    /// The reference runs on the CPU.
    fn check(frames: usize, sizes: Sizes, device: &Device) {
        let inputs = |device: &Device| {
            let (probes, rows) = (probes(frames, sizes, device), frames * sizes.queries);
            let moved = random(5, probes.points.dims(), device);
            (probes, level(frames, sizes, device), random(4, [rows, sizes.channels], device), moved)
        };
        let (probes, level, x, moved) = inputs(device);
        let output = dispatch!(x, forward(&probes, &level, x.clone()));
        let (points, weights) = dispatch!(x, probe_gradients(&probes, &level, &x, moved));
        let features = dispatch!(x, feature_gradient(&probes, &level, &x));

        let (probes, level, x, moved) = inputs(&Device::flex());
        assert_close(output, reference::forward(&probes, &level, x.clone()), 1e-4);
        let expected = reference::probe_gradients(&probes, &level, &x, moved);
        assert_close(points, expected.0, 1e-4);
        assert_close(weights, expected.1, 1e-4);
        assert_close(features, reference::feature_gradient(&probes, &level, &x), 1e-4);
    }

    const SIZES: Sizes = Sizes { cameras: 5, queries: 37, points: 3, groups: 4, height: 6, width: 43, channels: 16 };

    on_each_device!(wide_and_tiny_levels_match_the_reference);

    fn wide_and_tiny_levels_match_the_reference(device: &Device) {
        check(2, SIZES, device);
        check(1, Sizes { height: 1, width: 2, points: 1, groups: 1, channels: 4, ..SIZES }, device);
    }

    proptest! {
        #![proptest_config(cases(30))]

        #[test]
        fn any_shape_matches_the_reference(
            (frames, cameras, queries, points) in (1usize..3, 1usize..8, 1usize..90, 1usize..5),
            (groups, group, height, width) in (1usize..5, 1usize..40, 1usize..9, 1usize..12),
        ) {
            let sizes = Sizes { cameras, queries, points, groups, height, width, channels: groups * group };
            check(frames, sizes, &Device::flex());
        }
    }

    #[test]
    fn every_input_agrees_with_finite_differences() {
        let (device, sizes) = (Device::flex(), Sizes { queries: 5, height: 3, width: 4, channels: 8, ..SIZES });
        let probes = probes(1, sizes, &device);
        let [fine, coarse] = [sizes, Sizes { height: 2, width: 2, ..sizes }].map(|sizes| level(1, sizes, &device));
        let inputs = Bundle::from(probes.points.clone()).with(fine.features).with(fine.weights);
        assert_finite_differences(inputs.with(coarse.features).with(coarse.weights * 0.5), 2e-3, |x| {
            let levels = [1, 3].map(|at| Level { features: x.get(at), weights: x.get(at + 1) });
            sample(Probes { points: x.get(0), projections: probes.projections.clone() }, levels.into())
        });
    }
}
