//! The arithmetic of matrix products.

use serde::{Deserialize, Serialize};

/// How exactly the products of linear layers and convolutions are made, as `--precision` spells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// 32-bit floats throughout.
    #[default]
    Fp32,
    /// The factors keep ten bits of their fractions, and the sums all. It is faster on NVIDIA's cards since Ampere.
    Tf32,
}

impl Precision {
    /// Why a device without cuBLAS does not work in this precision, if it does not.
    pub(super) fn without_cublas(self) -> Result<(), &'static str> {
        if self == Self::Fp32 { Ok(()) } else { Err("it acts through cuBLAS, on an NVIDIA card") }
    }
}
