//! The sparse product on the CPU. It is a thousandth of a step's work, so one thread does it.

use burn::tensor::Tensor;

use super::Link;
use crate::ops::cpu::{Host, vectorised};

pub(super) fn add(target: Tensor<2>, source: Tensor<2>, links: &[Link]) -> Tensor<2> {
    let (width, mut target, source) = (target.dims()[1], Host::new(target), Host::new(source));
    let (sums, source) = (&mut target[..], &source[..]);
    vectorised(
        #[inline(always)]
        || {
            for &Link { to, from, weight } in links {
                for (sum, term) in sums[to * width..][..width].iter_mut().zip(&source[from * width..]) {
                    *sum += weight * term;
                }
            }
        },
    );
    target.into_tensor()
}
