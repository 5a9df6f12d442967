//! Dynamic loss scaling, which lifts small gradients into the range of fp16.
//!
//! Micikevicius et al., "Mixed Precision Training" (2018), with PyTorch's constants. A step that overflows is done again
//! at half the scale, where PyTorch would skip it, so every sample is still trained on.

use lowburn_models::Precision;
use serde::{Deserialize, Serialize};

const FIRST: f32 = 65_536.0;
/// Gradients that are all zero never overflow, so the scale needs a ceiling.
const LARGEST: f32 = 16_777_216.0;
const STEPS_TO_DOUBLE: u32 = 2000;

/// What the loss is multiplied by before the backward pass. It is a power of two, so dividing by it is exact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LossScale {
    pub(crate) factor: f32,
    /// The steps since it last changed.
    steady_steps: u32,
}

impl LossScale {
    /// The scale that a run in `precision` starts with, if it needs one.
    pub(crate) fn first(precision: Precision) -> Option<Self> {
        (precision == Precision::Fp16).then_some(Self { factor: FIRST, steady_steps: 0 })
    }

    /// The scale to try after an overflow. `None` if the gradient overflows even unscaled.
    pub(crate) fn halved(self) -> Option<Self> {
        (self.factor > 1.0).then_some(Self { factor: self.factor / 2.0, steady_steps: 0 })
    }

    /// The scale for the next step, after one that did not overflow.
    pub(crate) fn after_step(self) -> Self {
        match self.steady_steps + 1 {
            STEPS_TO_DOUBLE.. => Self { factor: (2.0 * self.factor).min(LARGEST), steady_steps: 0 },
            steady_steps => Self { steady_steps, ..self },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use super::*;

    #[test]
    fn it_halves_down_to_one_and_doubles_after_2000_steady_steps() {
        let first = LossScale::first(Precision::Fp16).unwrap();
        assert_eq!(successors(Some(first), |scale| scale.halved()).last().unwrap().factor, 1.0);
        let after = |scale: LossScale, steps| (0..steps).fold(scale, |scale, _| scale.after_step());
        assert_eq!([1999, 2000, 100_000].map(|steps| after(first, steps).factor), [FIRST, 2.0 * FIRST, LARGEST]);
        assert_eq!(after(after(first, 1999).halved().unwrap(), 1999).factor, FIRST / 2.0);
        assert_eq!(LossScale::first(Precision::Bf16), None);
    }
}
