//! Activations that wait for the backward pass: as they are, or under 16 bits in half the memory.
//!
//! The forward pass goes on with the unrounded tensor, so running a stage again gives the same numbers.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use std::sync::{Arc, Mutex, PoisonError};

use burn::tensor::{Shape, Tensor};

use super::{kernel, short::Short};
use crate::{Precision, stage::unranked};

/// A plain tensor that a backward pass will read. Ops that keep the same tensor share clones of one of these.
#[derive(Clone, Debug)]
pub(crate) struct Kept(Form);

#[derive(Clone, Debug)]
enum Form {
    Whole(Tensor<1>),
    Narrowed(Arc<Mutex<Narrowed>>),
}

#[derive(Debug)]
enum Narrowed {
    /// Two elements in the bits of each float, the first in the low half.
    Waiting { pairs: Tensor<1>, shape: Shape, short: Short },
    /// One reader has widened it, for the others too.
    Widened(Tensor<1>),
}

impl Kept {
    /// In this thread's precision.
    pub(crate) fn new<const D: usize>(tensor: &Tensor<D>) -> Self {
        let Some(short) = Precision::current_short() else { return Self::whole(tensor) };
        let pairs = kernel!(tensor, narrow(unranked(tensor.clone()), short));
        Self(Form::Narrowed(Arc::new(Mutex::new(Narrowed::Waiting { pairs, shape: tensor.shape(), short }))))
    }

    /// As it is, in any precision.
    pub(crate) fn whole<const D: usize>(tensor: &Tensor<D>) -> Self {
        Self(Form::Whole(unranked(tensor.clone())))
    }

    /// A clone for the next op that keeps the same tensor, if that would otherwise make a second copy.
    pub(crate) fn shared(&self) -> Option<Self> {
        matches!(self.0, Form::Narrowed(_)).then(|| self.clone())
    }

    /// The tensor, in 32 bits. The last reader gets it unshared, and may write over it.
    pub(crate) fn restore<const D: usize>(self) -> Tensor<D> {
        let tensor = match self.0 {
            Form::Whole(tensor) => tensor,
            Form::Narrowed(shared) => shared.lock().unwrap_or_else(PoisonError::into_inner).widened(),
        };
        Tensor::from_dispatch(tensor.into_dispatch())
    }
}

impl Narrowed {
    fn widened(&mut self) -> Tensor<1> {
        let tensor = match self {
            Self::Waiting { pairs, shape, short } => kernel!(pairs, widen(pairs.clone(), shape.clone(), *short)),
            Self::Widened(tensor) => return tensor.clone(),
        };
        *self = Self::Widened(tensor.clone());
        tensor
    }
}

mod shapes {
    use super::{Shape, Short, Tensor};
    use crate::trace::Call;

    pub(super) fn narrow(tensor: Tensor<1>, _: Short) -> Tensor<1> {
        Call::reading(&tensor).makes([tensor.shape().num_elements().div_ceil(2)])
    }

    pub(super) fn widen(pairs: Tensor<1>, shape: Shape, _: Short) -> Tensor<1> {
        Call::reading(&pairs).makes_unranked(shape)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, TensorData};

    use super::*;
    use crate::ops::{
        read,
        short::hard_cases,
        testing::{assert_close, on_each_device, random},
        upload,
    };

    on_each_device!(a_kept_tensor_comes_back_rounded, views_and_odd_lengths_keep_their_shapes);

    fn a_kept_tensor_comes_back_rounded(device: &Device) {
        // A GPU may flush the subnormal numbers of fp32.
        let values: Vec<f32> = hard_cases().into_iter().filter(|value| !value.is_subnormal()).collect();
        let tensor = upload::<1>(TensorData::new(values.clone(), [values.len()]), device);
        for short in [Short::Bf16, Short::Fp16] {
            let found = read(Precision::from(short).during(|| Kept::new(&tensor)).restore::<1>()).unwrap();
            for (found, &value) in found.into_iter().zip(&values) {
                let expected = short.widen(short.narrow(value));
                assert!(found == expected || (found.is_nan() && value.is_nan()), "{short:?} of {value} is {found}");
            }
        }
    }

    fn views_and_odd_lengths_keep_their_shapes(device: &Device) {
        let view = random(1, [5, 7, 3], device).swap_dims(0, 2);
        let kept = Precision::Fp16.during(|| Kept::new(&view));
        let (first, second) = (kept.shared().unwrap().restore::<3>(), kept.restore::<3>());
        assert_close(first.clone(), second, 0.0);
        assert_close(first, view.clone(), 5e-4);
        assert!(Kept::new(&view).shared().is_none());
    }
}
