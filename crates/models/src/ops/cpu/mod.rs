//! What the CPU kernels share: tensors as slices, SIMD chosen at run time, and the matrix product.
//!
//! Kernels split their work by shape alone and add partial sums in a fixed order, so a result does not depend on
//! which thread ran what.

pub(crate) mod gemm;
#[cfg_attr(not(feature = "text"), allow(dead_code))]
pub(crate) mod row;
pub(crate) mod simd;

use std::ops::{Deref, DerefMut, Range};

use burn::{
    backend::{Flex, flex::FlexTensor},
    tensor::{Shape, Tensor, TensorData},
};
use rayon::prelude::*;
pub(crate) use simd::vectorised;

/// Elements that one task of an element-wise kernel handles: enough to hide the cost of scheduling it.
pub(crate) const GRAIN: usize = 1 << 14;

/// A plain CPU tensor as a row-major slice. Writing to it copies it first if anything else holds it.
pub(crate) struct Host(FlexTensor);

impl Host {
    pub(crate) fn new<const D: usize>(tensor: Tensor<D>) -> Self {
        let tensor = primitive(tensor);
        Self(if tensor.is_contiguous() { tensor } else { tensor.to_contiguous() })
    }

    pub(crate) fn of<const D: usize>(tensor: &Tensor<D>) -> Self {
        Self::new(tensor.clone())
    }

    pub(crate) fn from_vec(values: Vec<f32>, shape: impl Into<Shape>) -> Self {
        Self(FlexTensor::from_data(TensorData::new(values, shape.into())))
    }

    /// A vector of sums that were taken in f64.
    pub(crate) fn narrowed(values: &[f64]) -> Self {
        Self::from_vec(values.iter().map(|&value| value as f32).collect(), [values.len()])
    }

    /// A buffer for a kernel that writes every element before it reads any. It saves a pass over memory.
    #[allow(clippy::uninit_vec)]
    pub(crate) fn unwritten(shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        let mut values = Vec::<f32>::with_capacity(shape.num_elements());
        // SAFETY: the capacity is there, every bit pattern is an f32, and callers write before they read. Tests fill
        // the buffer with NaN, which shows in the result of a kernel that does not.
        unsafe { values.set_len(shape.num_elements()) };
        if cfg!(test) {
            values.fill(f32::NAN);
        }
        Self::from_vec(values, shape)
    }

    /// Whether writing to it needs no copy.
    pub(crate) fn is_unshared(&self) -> bool {
        self.0.is_unique()
    }

    pub(crate) fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Flex>(self.0)
    }

    fn range(&self) -> Range<usize> {
        let layout = self.0.layout();
        layout.start_offset()..layout.start_offset() + layout.num_elements()
    }
}

impl Deref for Host {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.0.storage()[self.range()]
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut [f32] {
        let range = self.range();
        &mut self.0.storage_mut()[range]
    }
}

pub(crate) fn primitive<const D: usize>(tensor: Tensor<D>) -> FlexTensor {
    tensor.try_into_primitive::<Flex>().expect("CPU kernels take plain tensors on the CPU")
}

/// The elements in a task of whole rows of `width`, at about [`GRAIN`].
pub(crate) fn grain(width: usize) -> usize {
    width.max(1) * (GRAIN / width.max(1)).max(1)
}

/// Sums `width` quantities over `rows` rows. `add` puts the sums of a short run of rows into a zeroed slice; the runs
/// are then added in f64, so the error does not grow with the number of rows.
pub(crate) fn sum_rows(rows: usize, width: usize, add: impl Fn(Range<usize>, &mut [f32]) + Sync) -> Vec<f64> {
    const RUN: usize = 64;
    const MOST_TASKS: usize = 64;
    let per_task = rows.div_ceil(MOST_TASKS).max(GRAIN / width.max(1)).max(1).next_multiple_of(RUN);
    let task = |task: usize| {
        let (mut run, mut total) = (vec![0.0; width], vec![0.0; width]);
        let end = rows.min((task + 1) * per_task);
        for first in (task * per_task..end).step_by(RUN) {
            add(first..end.min(first + RUN), &mut run);
            total.iter_mut().zip(&mut run).for_each(|(total, run)| *total += f64::from(std::mem::take(run)));
        }
        total
    };
    let parts: Vec<Vec<f64>> = (0..rows.div_ceil(per_task)).into_par_iter().map(task).collect();
    (0..width).map(|column| parts.iter().map(|part| part[column]).sum()).collect()
}

/// Unlike `f32::max`, this keeps a NaN, so that a run that has diverged is noticed.
#[inline(always)]
pub(crate) fn relu(x: f32) -> f32 {
    if x < 0.0 { 0.0 } else { x }
}
