//! The arithmetic of matrix products, and the form in which activations wait for the backward pass.

use std::{cell::Cell, fmt};

use serde::{Deserialize, Serialize};

use crate::ops::short::Short;

thread_local! {
    static CURRENT: Cell<Precision> = const { Cell::new(Precision::Fp32) };
}

/// How exactly linear layers and convolutions work, as `--precision` spells it.
///
/// Weights, gradients, sums, norms and losses are 32-bit floats under all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// 32-bit floats throughout.
    #[default]
    Fp32,
    /// The factors keep ten bits of their fractions, and the sums all. It is faster on NVIDIA's cards since Ampere.
    Tf32,
    /// Factors and kept activations have 16 bits: seven of fraction, and the range of fp32.
    Bf16,
    /// The same with ten bits of fraction, and a range so narrow that the loss has to be scaled.
    Fp16,
}

/// Puts the thread's earlier precision back, also after a panic.
struct Restore(Precision);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl Precision {
    /// Runs `work` with this precision for the stages that it runs or traces on this thread.
    #[doc(hidden)]
    pub fn during<R>(self, work: impl FnOnce() -> R) -> R {
        let _restore = Restore(CURRENT.replace(self));
        work()
    }

    /// Whether it halves the activations that are kept.
    pub fn has_16_bits(self) -> bool {
        self.short().is_some()
    }

    /// The 16-bit type of this thread's stages, if they have one.
    pub(crate) fn current_short() -> Option<Short> {
        CURRENT.get().short()
    }

    pub(crate) fn short(self) -> Option<Short> {
        match self {
            Self::Fp32 | Self::Tf32 => None,
            Self::Bf16 => Some(Short::Bf16),
            Self::Fp16 => Some(Short::Fp16),
        }
    }

    /// Why it is no faster than fp32 on a GPU without cuBLAS.
    pub(super) fn without_cublas(self) -> Result<(), &'static str> {
        if self == Self::Fp32 { Ok(()) } else { Err("its products run through cuBLAS, on an NVIDIA card") }
    }

    /// Why it is no faster than fp32 on this processor, if it is not.
    pub(super) fn on_cpu(self) -> Result<(), &'static str> {
        match (self, crate::ops::cpu::simd::multiplies_pairs()) {
            (Self::Fp32 | Self::Tf32, _) => self.without_cublas(),
            (Self::Bf16, true) => Ok(()),
            (Self::Bf16, false) => Err("this processor has no bf16 instructions"),
            (Self::Fp16, true) => Err("this processor multiplies bf16 only; use --precision bf16"),
            (Self::Fp16, false) => Err("this processor has no 16-bit instructions"),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
