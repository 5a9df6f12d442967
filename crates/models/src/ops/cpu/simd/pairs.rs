//! AVX-512's bf16 instructions. They take each lane of a factor as two bf16, and add both products to a float.

use std::arch::x86_64::*;

use super::{Kernel, LEVEL, Level, x86};

const LANES: usize = 16;

/// Exists only where the processor has the instructions.
#[derive(Clone, Copy)]
pub(crate) struct Pairs(());

impl Pairs {
    pub(crate) fn detected() -> Option<Self> {
        (*LEVEL == Level::Avx512 && is_x86_feature_detected!("avx512bf16")).then_some(Self(()))
    }

    /// Runs `kernel` with a `mul_add` whose two factors are pairs.
    pub(crate) fn run<K: Kernel>(self, kernel: K) -> K::Output {
        // SAFETY: `self` shows that the instructions exist.
        unsafe { x86::with_pairs(kernel) }
    }

    /// Writes each two neighbours of `from` as a pair. An odd last one is paired with zero.
    #[inline(always)]
    pub(crate) fn of_neighbours(self, from: &[f32], to: &mut [f32]) {
        let (whole, rest) = from.as_chunks::<{ 2 * LANES }>();
        let (to, last) = to[..from.len().div_ceil(2)].split_at_mut(whole.len() * LANES);
        for (from, to) in whole.iter().zip(to.as_chunks_mut::<LANES>().0) {
            self.store(self.narrowed(&from[..LANES], &from[LANES..]), to);
        }
        if !rest.is_empty() {
            let (low, high) = rest.split_at(rest.len().min(LANES));
            self.store(self.narrowed(low, high), last);
        }
    }

    /// Writes each element of `first` and that of `second` as a pair.
    #[inline(always)]
    pub(crate) fn of_rows(self, first: &[f32], second: &[f32], to: &mut [f32]) {
        /// For each half of a lane, its place among 16 numbers of the first row and then 16 of the second.
        const ORDER: [u16; 2 * LANES] = [
            0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
            30, 15, 31,
        ];
        let mut start = 0;
        while start < first.len() {
            let lanes = start..first.len().min(start + LANES);
            let apart = self.narrowed(&first[lanes.clone()], &second[lanes.clone()]);
            // SAFETY: `self` shows that the instructions exist, and the table is a vector wide.
            let pairs = unsafe { _mm512_permutexvar_epi16(_mm512_loadu_si512(ORDER.as_ptr().cast()), apart) };
            self.store(pairs, &mut to[lanes]);
            start += LANES;
        }
    }

    /// `low` and then `high` in bf16, each filled up to 16 with zeros.
    #[inline(always)]
    fn narrowed(self, low: &[f32], high: &[f32]) -> __m512i {
        // SAFETY: `self` shows that the instructions exist. The masks keep the loads inside the slices.
        unsafe {
            let low = _mm512_maskz_loadu_ps(mask(low.len()), low.as_ptr());
            let high = _mm512_maskz_loadu_ps(mask(high.len()), high.as_ptr());
            std::mem::transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high, low))
        }
    }

    /// Writes as many of the pairs as `to` holds.
    #[inline(always)]
    fn store(self, pairs: __m512i, to: &mut [f32]) {
        // SAFETY: `self` shows that the instructions exist. The mask keeps the store inside the slice.
        unsafe { _mm512_mask_storeu_epi32(to.as_mut_ptr().cast(), mask(to.len()), pairs) }
    }
}

#[inline(always)]
fn mask(lanes: usize) -> __mmask16 {
    ((1u32 << lanes.min(LANES)) - 1) as __mmask16
}

/// `sums` plus, in each lane, both products of the pairs `a` and `b`.
///
/// # Safety
/// The processor must have the instructions.
#[inline(always)]
pub(super) unsafe fn add_products(a: __m512, b: __m512, sums: __m512) -> __m512 {
    // SAFETY: the caller's promise, and any bits are a vector of bf16.
    unsafe {
        let (a, b) = (std::mem::transmute::<__m512, __m512bh>(a), std::mem::transmute::<__m512, __m512bh>(b));
        _mm512_dpbf16_ps(sums, a, b)
    }
}
