//! NEON, on 64-bit Arm.

use std::arch::{aarch64::*, asm};

use super::{Kernel, Simd};

#[target_feature(enable = "neon")]
pub(super) fn with_neon<K: Kernel>(kernel: K) -> K::Output {
    kernel.run(Neon)
}

/// Into the second level of the cache, as on x86.
#[inline(always)]
pub(super) fn prefetch(address: *const f32) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe { asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}

#[derive(Clone, Copy)]
struct Neon;

impl Simd for Neon {
    const LANES: usize = 4;
    /// The 24 sums and their operands fit in the 32 registers.
    const ROWS: usize = 12;
    type Vector = float32x4_t;

    #[inline(always)]
    fn splat(self, value: f32) -> float32x4_t {
        // SAFETY: `self` is only made where the instructions exist.
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    fn add(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: as in `splat`.
        unsafe { vaddq_f32(a, b) }
    }

    #[inline(always)]
    fn mul(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: as in `splat`.
        unsafe { vmulq_f32(a, b) }
    }

    #[inline(always)]
    fn relu(self, a: float32x4_t) -> float32x4_t {
        // SAFETY: as in `splat`. Unlike `vmaxnmq_f32`, this instruction keeps a NaN.
        unsafe { vmaxq_f32(a, self.splat(0.0)) }
    }

    #[inline(always)]
    fn mul_add(self, a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
        // SAFETY: as in `splat`.
        unsafe { vfmaq_f32(c, a, b) }
    }

    #[inline(always)]
    fn any_at_most(self, a: float32x4_t, limit: float32x4_t) -> bool {
        // SAFETY: as in `splat`.
        unsafe { vmaxvq_u32(vcleq_f32(a, limit)) != 0 }
    }

    #[inline(always)]
    fn where_at_most(self, a: float32x4_t, limit: float32x4_t, value: float32x4_t) -> float32x4_t {
        // SAFETY: as in `splat`.
        unsafe { vreinterpretq_f32_u32(vandq_u32(vcleq_f32(a, limit), vreinterpretq_u32_f32(value))) }
    }

    #[inline(always)]
    fn as_exponent(self, a: float32x4_t) -> float32x4_t {
        // SAFETY: as in `splat`.
        unsafe { vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a))) }
    }

    /// As two transpositions of 4 x 4, each of which interleaves its rows twice.
    #[inline(always)]
    unsafe fn transpose_8x4(self, from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for first in [0, 4] {
            // SAFETY: the caller's promise, and as in `splat`.
            unsafe {
                let (from, to) = (from.add(first * from_stride), to.add(first));
                let even = vzipq_f32(self.load(from), self.load(from.add(2 * from_stride)));
                let odd = vzipq_f32(self.load(from.add(from_stride)), self.load(from.add(3 * from_stride)));
                let (left, right) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
                self.store(to, left.0);
                self.store(to.add(to_stride), left.1);
                self.store(to.add(2 * to_stride), right.0);
                self.store(to.add(3 * to_stride), right.1);
            }
        }
    }
}
