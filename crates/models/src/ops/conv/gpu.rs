//! Convolution on a GPU, by Burn's kernels.

pub(super) use super::reference::{filter_gradient, forward, input_gradient};
