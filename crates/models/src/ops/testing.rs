//! What the tests of the fused ops share.

use burn::tensor::{Device, Tensor, TensorData};
use proptest::test_runner::{Config, RngSeed};

/// Turns functions of a device into tests: `cpu::NAME`, and with the `wgpu` feature `gpu::NAME`.
macro_rules! on_each_device {
    ($($test:ident),+ $(,)?) => {
        mod on_cpu {
            $(#[test]
            fn $test() {
                super::$test($crate::Hardware::cpu().device());
            })+
        }

        #[cfg(feature = "wgpu")]
        mod on_gpu {
            $(#[test]
            fn $test() {
                super::$test(&$crate::ops::testing::gpu());
            })+
        }
    };
}
pub(crate) use on_each_device;

/// The GPU that kernels are tested on: wgpu's, or the one that `LOWBURN_TEST_DEVICE` names. Without one a test fails.
#[cfg(feature = "wgpu")]
pub(crate) fn gpu() -> Device {
    let choice = std::env::var("LOWBURN_TEST_DEVICE").map_or(crate::DeviceChoice::Wgpu, |name| name.parse().unwrap());
    crate::Hardware::open(choice).unwrap_or_else(|error| panic!("{error}")).device().clone()
}

/// A seeded property test of `count` cases.
pub(crate) fn cases(count: u32) -> Config {
    Config { cases: count, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// `count` standard normal numbers.
pub(crate) fn numbers(key: u64, count: usize) -> Vec<f32> {
    (0..count as u64).map(|index| crate::random::normal(crate::random::bits(key, 0), index)).collect()
}

pub(crate) fn random<const D: usize>(key: u64, shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::from_data(TensorData::new(numbers(key, shape.iter().product()), shape), device)
}

/// Fails unless every element is within `tolerance` times the largest expected magnitude. NaN fails.
#[track_caller]
pub(crate) fn assert_close<const D: usize>(found: Tensor<D>, expected: Tensor<D>, tolerance: f32) {
    assert_eq!(found.dims(), expected.dims());
    let (found, expected) = (super::read(found).unwrap(), super::read(expected).unwrap());
    let bound = tolerance * expected.iter().fold(1e-6f32, |largest, value| largest.max(value.abs()));
    for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert!((found - expected).abs() <= bound, "element {index} is {found}, not {expected} within {bound}");
    }
}

/// Fails unless the gradient of every element of `inputs`, which are on the CPU, agrees with central differences of
/// `step`, within a hundredth of the largest gradient in its tensor.
#[track_caller]
pub(crate) fn assert_finite_differences<const D: usize>(
    inputs: crate::Bundle,
    step: f32,
    function: impl Fn(&crate::Bundle) -> Tensor<D>,
) {
    use super::cpu::Host;

    let (output, tape) = crate::Stage::new(|inputs, _| function(&inputs)).record(inputs.clone());
    let upstream = random(99, output.get::<D>(0).dims(), &Device::flex());
    let (weights, gradients) = (Host::of(&upstream), tape.backward(upstream.into()));
    for (input, gradient) in gradients.into_tensors().enumerate() {
        let loss = |index: usize, change: f32| -> f64 {
            let mut tensors: Vec<_> = inputs.tensors().cloned().collect();
            let mut values = Host::of(&tensors[input]);
            values[index] += change;
            tensors[input] = values.into_tensor();
            let inputs = tensors.into_iter().collect();
            Host::new(function(&inputs))
                .iter()
                .zip(&weights[..])
                .map(|(&y, &weight)| f64::from(y) * f64::from(weight))
                .sum()
        };
        let gradient = Host::new(gradient);
        let bound = 0.01 * gradient.iter().fold(0.0f32, |largest, value| largest.max(value.abs()));
        assert!(bound > 0.0, "input {input} has no gradient");
        for (index, found) in gradient.iter().enumerate() {
            let expected = (loss(index, step) - loss(index, -step)) as f32 / (2.0 * step);
            assert!((found - expected).abs() <= bound, "input {input}, element {index}: {found} is not {expected}");
        }
    }
}
