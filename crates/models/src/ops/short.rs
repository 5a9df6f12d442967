//! The two 16-bit floats, as bits. Both round to the nearest, and ties to even.
//!
//! The conversions have no branch that a compiler cannot turn into a selection, so loops of them are vectorised.

use crate::Precision;

/// From this magnitude on, the bits of an `f32` are infinity or NaN.
pub(super) const INFINITE: u32 = 0x7f80_0000;
/// The bits of 2⁻¹⁴ and of 2¹⁶, between which fp16 has its normal numbers.
pub(super) const FP16_NORMAL: u32 = 0x3880_0000;
pub(super) const FP16_BEYOND: u32 = 0x4780_0000;
/// What the exponents of `f32` are biased by beyond those of fp16, in place.
pub(super) const REBIAS: u32 = 0x3800_0000;
/// The step between fp16's smallest numbers, 2⁻²⁴. It is also the step of `f32` between a half and one.
pub(super) const FP16_STEP: f32 = 1.0 / 16_777_216.0;

/// A 16-bit float type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Short {
    Bf16,
    Fp16,
}

impl Short {
    #[inline(always)]
    pub(crate) fn narrow(self, value: f32) -> u16 {
        let bits = value.to_bits();
        let size = bits & 0x7fff_ffff;
        let short = match self {
            Self::Bf16 if size > INFINITE => 0x7fc0,
            Self::Bf16 => (size + 0x7fff + (size >> 16 & 1)) >> 16,
            Self::Fp16 if size > INFINITE => 0x7e00,
            Self::Fp16 if size >= FP16_BEYOND => 0x7c00,
            Self::Fp16 if size < FP16_NORMAL => (f32::from_bits(size) + 0.5).to_bits() - 0.5f32.to_bits(),
            Self::Fp16 => (size - REBIAS + 0xfff + (size >> 13 & 1)) >> 13,
        };
        (bits >> 16 & 0x8000 | short) as u16
    }

    #[inline(always)]
    pub(crate) fn widen(self, short: u16) -> f32 {
        let (sign, size) = (u32::from(short & 0x8000) << 16, u32::from(short & 0x7fff));
        let bits = match self {
            Self::Bf16 => size << 16,
            Self::Fp16 if size >= 0x7c00 => INFINITE | size << 13,
            Self::Fp16 if size < 0x400 => (size as i32 as f32 * FP16_STEP).to_bits(),
            Self::Fp16 => (size << 13) + REBIAS,
        };
        f32::from_bits(sign | bits)
    }

    /// Replaces each of `values` by the nearest that this type has.
    #[inline(always)]
    pub(crate) fn round(self, values: &mut [f32]) {
        self.specialised(
            #[inline(always)]
            |short| values.iter_mut().for_each(|value| *value = short.widen(short.narrow(*value))),
        );
    }

    /// Compiles the `#[inline(always)]` closure `work` once for each type, so that its loops need not ask which.
    #[inline(always)]
    pub(crate) fn specialised(self, work: impl FnOnce(Self)) {
        match self {
            Self::Bf16 => work(Self::Bf16),
            Self::Fp16 => work(Self::Fp16),
        }
    }
}

impl From<Short> for Precision {
    fn from(short: Short) -> Self {
        match short {
            Short::Bf16 => Self::Bf16,
            Short::Fp16 => Self::Fp16,
        }
    }
}

/// Numbers of every size that lie on a value of either type, half-way between two, or just beside those.
#[cfg(test)]
pub(crate) fn hard_cases() -> Vec<f32> {
    (0..1u32 << 20).step_by(7).flat_map(|high| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low))).collect()
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    fn same(found: f32, expected: f32) -> bool {
        found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan())
    }

    #[test]
    fn both_types_convert_as_the_half_crate_does() {
        for bits in 0..=u16::MAX {
            assert!(same(Short::Bf16.widen(bits), bf16::from_bits(bits).to_f32()), "{bits:x}");
            assert!(same(Short::Fp16.widen(bits), f16::from_bits(bits).to_f32()), "{bits:x}");
        }
        for value in hard_cases().into_iter().chain([65519.9, 65520.0, f32::MAX, f32::INFINITY]) {
            let [brain, half] = [Short::Bf16, Short::Fp16].map(|short| short.widen(short.narrow(value)));
            assert!(
                same(brain, bf16::from_f32(value).to_f32()) && same(half, f16::from_f32(value).to_f32()),
                "{value}"
            );
        }
    }
}
