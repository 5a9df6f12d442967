//! A factor of a product: a matrix with any strides, read where it lies.

use burn::tensor::Tensor;
use burn_cubecl::tensor::CubeTensor;

use super::{Buffer, ELEMENT};
use crate::device::gpu::Factor;

#[derive(Clone)]
pub(crate) struct Matrix {
    /// All of the memory from the first element on.
    pub(super) elements: Buffer,
    pub(super) dims: [usize; 2],
    pub(super) strides: [usize; 2],
}

impl Matrix {
    pub(crate) fn new(tensor: Tensor<2>) -> Self {
        let (dims, tensor): (_, CubeTensor) = (tensor.dims(), super::primitive(tensor));
        let strides = [0, 1].map(|axis| tensor.meta.strides()[axis]);
        let len = tensor.handle.size_in_used() as usize / ELEMENT;
        Self { elements: Buffer(tensor).part(0, [len]), dims, strides }
    }

    /// `buffer` as rows of `width`.
    pub(crate) fn of(buffer: &Buffer, width: usize) -> Self {
        Self { elements: buffer.clone(), dims: [buffer.len() / width, width], strides: [width, 1] }
    }

    pub(crate) fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.dims, self.strides);
        Self { dims: [columns, rows], strides: [across, down], ..self }
    }

    /// A buffer on the same device, for a kernel that writes every element before it reads any.
    pub(crate) fn unwritten(&self, shape: [usize; 2]) -> Buffer {
        self.elements.unwritten(shape)
    }

    /// As a vendor's library takes it, if either its rows or its columns have no gaps and do not overlap.
    pub(super) fn as_factor(&self) -> Option<Factor> {
        let factor = |transposed, pitch| Factor { handle: self.elements.0.handle.clone(), transposed, pitch };
        let by_rows = self.pitch().map(|pitch| factor(false, pitch));
        by_rows.or_else(|| self.clone().transposed().pitch().map(|pitch| factor(true, pitch)))
    }

    /// The distance between rows, if it is row-major.
    fn pitch(&self) -> Option<usize> {
        let ([rows, columns], [down, across]) = (self.dims, self.strides);
        let pitch = if rows == 1 { columns } else { down };
        ((across == 1 || columns == 1) && pitch >= columns).then_some(pitch)
    }
}
