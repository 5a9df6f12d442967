//! What the CPU kernels share: tensors as slices, SIMD chosen at run time, and the matrix product.
//!
//! Kernels split their work by shape alone and add partial sums in a fixed order, so a result does not depend on
//! which thread ran what.

pub(crate) mod gemm;
pub(crate) mod row;
pub(crate) mod simd;

use std::ops::{Deref, DerefMut, Range};

use burn::{
    backend::{Flex, TensorMetadata, flex::FlexTensor},
    tensor::{Shape, Tensor, TensorData},
};
use rayon::prelude::*;
pub(crate) use simd::vectorised;

/// Elements that one task of an element-wise kernel handles: enough to hide the cost of scheduling it.
pub(crate) const GRAIN: usize = 1 << 14;

/// A plain CPU tensor as a row-major slice. Writing to it copies it first if anything else holds it.
#[derive(Clone, Debug)]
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

    /// A buffer of arbitrary numbers, for a kernel that writes every element. It saves a pass over memory. Tests fill
    /// it with NaN, which shows in the result of a kernel that misses one.
    pub(crate) fn unwritten(shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        let count = shape.num_elements();
        Self::from_vec(if cfg!(test) { vec![f32::NAN; count] } else { arbitrary(count) }, shape)
    }

    /// The elements of `range`, flat and not copied.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let flat = self.clone().into_tensor::<1>().reshape([self.len()]);
        Self::new(flat.narrow(0, range.start, range.len()))
    }

    /// The same elements, copied if they would keep other memory alive.
    pub(crate) fn into_unshared(self) -> Self {
        if self.0.storage::<f32>().len() == self.len() { self } else { Self::from_vec(self.to_vec(), self.shape()) }
    }

    pub(crate) fn shape(&self) -> Shape {
        self.0.shape()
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

/// A plain CPU matrix whose rows may have gaps between them, as some columns of a wider one do.
pub(crate) struct Spaced {
    tensor: FlexTensor,
    stride: usize,
}

impl Spaced {
    pub(crate) fn new(matrix: Tensor<2>) -> Self {
        let (width, tensor) = (matrix.dims()[1], primitive(matrix));
        match tensor.layout().as_2d_strides() {
            Some((_, _, stride @ 1.., 1)) => Self { tensor, stride: stride as usize },
            _ => Self { tensor: tensor.to_contiguous(), stride: width },
        }
    }

    /// The block of `dims` that starts at `[row, column]`.
    pub(crate) fn block(&self, [row, column]: [usize; 2], dims: [usize; 2]) -> gemm::Operand<'_> {
        let start = self.tensor.layout().start_offset() + row * self.stride + column;
        gemm::Operand::strided(&self.tensor.storage()[start..], dims, self.stride)
    }
}

/// `count` initialised numbers that may be any at all.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) fn arbitrary(count: usize) -> Vec<f32> {
    const IN_A_PAGE: usize = 1024;
    let mut values = Vec::<f32>::with_capacity(count);
    let room = &mut values.spare_capacity_mut()[..count];
    // Until it is written to, a page that an allocator has handed back lazily may still turn to zeros.
    for place in (0..count).step_by(IN_A_PAGE).chain(count.checked_sub(1)) {
        room[place].write(0.0);
    }
    // SAFETY: the assembly does nothing, but may write to the buffer for all that the compiler knows. Writing the bits
    // that are there is one thing that it could have done, so the buffer is initialised; any bits are an f32.
    unsafe {
        std::arch::asm!("/* {0} */", in(reg) room.as_mut_ptr(), options(nostack, preserves_flags));
        values.set_len(count);
    }
    values
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) fn arbitrary(count: usize) -> Vec<f32> {
    vec![0.0; count]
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
