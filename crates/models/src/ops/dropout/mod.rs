//! Dropout by a hash of (sentence key, position, site, column). No mask is stored, and every device draws the same.

mod cpu;
#[cfg(feature = "gpu")]
pub(super) mod gpu;

use burn::tensor::Tensor;

use super::{Node, kernel, packing::Packing};
use crate::Pass;

/// 2³² over the golden ratio: its multiples are spread evenly.
const STRIDE: u32 = 0x9e37_79b9;
/// The multipliers of Chris Wellons's `lowbias32`.
const MIXERS: [u32; 2] = [0x7feb_352d, 0x846c_a68b];

/// The dropout of one site in the model, on the rows of a [`Packing`].
#[derive(Clone)]
pub(crate) struct Mask {
    pub(super) packing: Packing,
    pub(super) site: u32,
    /// Elements whose hash is below this are dropped.
    pub(super) threshold: u32,
    /// What the others are multiplied by.
    pub(super) scale: f32,
}

impl Mask {
    /// Drops elements with probability `rate`, which is below 1.
    pub(crate) fn new(packing: &Packing, site: u32, rate: f64) -> Self {
        let (threshold, scale) = ((rate * (1u64 << 32) as f64) as u32, (1.0 - rate).recip() as f32);
        Self { packing: packing.clone(), site, threshold, scale }
    }

    /// What each column of the row of `token` is multiplied by.
    #[inline(always)]
    pub(super) fn row(&self, token: usize) -> impl Fn(usize) -> f32 + use<> {
        let (key, threshold, scale) = (hash(self.packing.keys()[token], self.site), self.threshold, self.scale);
        #[inline(always)]
        move |column| if hash(key, column as u32) < threshold { 0.0 } else { scale }
    }

    /// Drops elements of `x`, `[tokens, width]`. Each run of `group` columns is dropped or kept as one.
    pub(crate) fn forward(self, x: Tensor<2>, group: usize, pass: Pass) -> Tensor<2> {
        let mut node = Node::new(pass);
        let output = self.apply_to_groups(node.input(x), group);
        node.output(output, move |gradient| self.apply_to_groups(gradient, group).into())
    }

    /// The same on a plain tensor, element by element. The op is linear, so it is its own backward pass.
    pub(super) fn apply(&self, x: Tensor<2>) -> Tensor<2> {
        self.apply_to_groups(x, 1)
    }

    fn apply_to_groups(&self, x: Tensor<2>, group: usize) -> Tensor<2> {
        if self.threshold == 0 { x } else { kernel!(x, dropout(x, self, group)) }
    }
}

#[inline(always)]
fn hash(key: u32, index: u32) -> u32 {
    let x = key.wrapping_add(index.wrapping_mul(STRIDE));
    let x = (x ^ (x >> 16)).wrapping_mul(MIXERS[0]);
    let x = (x ^ (x >> 15)).wrapping_mul(MIXERS[1]);
    x ^ (x >> 16)
}

mod shapes {
    use super::{Mask, Tensor};
    use crate::trace::Call;

    pub(super) fn dropout(x: Tensor<2>, _: &Mask, _: usize) -> Tensor<2> {
        Call::default().overwrites(x)
    }
}

#[cfg(test)]
pub(super) mod reference {
    use burn::tensor::TensorData;

    use super::{Mask, Tensor};

    pub(crate) fn dropout(x: Tensor<2>, mask: &Mask, group: usize) -> Tensor<2> {
        let [tokens, width] = x.dims();
        let factors: Vec<f32> = (0..tokens * width).map(|at| mask.row(at / width)(at % width / group)).collect();
        Tensor::from_data(TensorData::new(factors, [tokens, width]), &x.device()) * x
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::ops::testing::{assert_close, on_each_device, random};

    on_each_device!(elements_and_groups_are_dropped_as_in_the_reference);

    fn elements_and_groups_are_dropped_as_in_the_reference(device: &Device) {
        let (mask, x) = (Mask::new(&Packing::new([(300, 1), (41, 2)]), 5, 0.3), random(1, [341, 70], device));
        for group in [1, 14] {
            assert_close(mask.apply_to_groups(x.clone(), group), reference::dropout(x.clone(), &mask, group), 1e-7);
        }
    }

    #[test]
    fn masks_have_the_rate_and_are_independent_across_columns_tokens_sites_and_sentences() {
        let packing = Packing::new([(200, 1), (200, 2)]);
        let [mask, other] = [0, 1].map(|site| Mask::new(&packing, site, 0.25));
        let share = |with: &dyn Fn(usize, usize) -> f32| {
            let both = |&at: &usize| mask.row(at / 500)(at % 500) == 0.0 && with(at / 500, at % 500) == 0.0;
            (0..100_000).filter(both).count() as f64 / 1e5
        };
        assert!((share(&|_, _| 0.0) - 0.25).abs() < 0.005);
        let shares = [
            share(&|token, column| mask.row(token)(column + 1)),
            share(&|token, column| mask.row(token + 1)(column)),
            share(&|token, column| other.row(token)(column)),
            share(&|token, column| mask.row(token + 200)(column)),
        ];
        assert!(shares.iter().all(|share| (share - 0.0625).abs() < 0.003), "{shares:?}");
    }
}
