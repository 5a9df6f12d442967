//! AVX2 and AVX-512.

use std::arch::x86_64::*;

use super::{Kernel, Simd, pairs::add_products};

pub(super) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

pub(super) fn has_avx512() -> bool {
    has_avx2()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512bw")
}

macro_rules! instruction_set {
    (
        $name:ident, $with:ident, $features:literal, $lanes:literal x $rows:literal,
        $vector:ty, $splat:ident, $add:ident, $mul:ident, $max:ident, $mul_add:ident,
        |$a:ident, $limit:ident, $value:ident| $any_at_most:expr, $where_at_most:expr, $as_exponent:expr
    ) => {
        #[target_feature(enable = $features)]
        pub(super) fn $with<K: Kernel>(kernel: K) -> K::Output {
            kernel.run($name)
        }

        #[derive(Clone, Copy)]
        struct $name;

        impl Simd for $name {
            const LANES: usize = $lanes;
            const ROWS: usize = $rows;
            type Vector = $vector;

            #[inline(always)]
            fn splat(self, value: f32) -> $vector {
                // SAFETY: `self` is only made where the instructions exist.
                unsafe { $splat(value) }
            }

            #[inline(always)]
            fn add(self, a: $vector, b: $vector) -> $vector {
                // SAFETY: as in `splat`.
                unsafe { $add(a, b) }
            }

            #[inline(always)]
            fn mul(self, a: $vector, b: $vector) -> $vector {
                // SAFETY: as in `splat`.
                unsafe { $mul(a, b) }
            }

            #[inline(always)]
            fn relu(self, a: $vector) -> $vector {
                // SAFETY: as in `splat`. The instruction returns its second operand where either is NaN.
                unsafe { $max(self.splat(0.0), a) }
            }

            #[inline(always)]
            fn mul_add(self, a: $vector, b: $vector, c: $vector) -> $vector {
                // SAFETY: as in `splat`.
                unsafe { $mul_add(a, b, c) }
            }

            #[inline(always)]
            fn any_at_most(self, $a: $vector, $limit: $vector) -> bool {
                // SAFETY: as in `splat`.
                unsafe { $any_at_most }
            }

            #[inline(always)]
            fn where_at_most(self, $a: $vector, $limit: $vector, $value: $vector) -> $vector {
                // SAFETY: as in `splat`.
                unsafe { $where_at_most }
            }

            #[inline(always)]
            fn as_exponent(self, $a: $vector) -> $vector {
                // SAFETY: as in `splat`.
                unsafe { $as_exponent }
            }

            #[inline(always)]
            unsafe fn transpose_8x4(self, from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
                // SAFETY: the caller's promise, and both instruction sets include AVX.
                unsafe { transpose_8x4(from, from_stride, to, to_stride) }
            }
        }
    };
}

instruction_set!(
    Avx2, with_avx2, "avx2,fma", 8 x 6,
    __m256, _mm256_set1_ps, _mm256_add_ps, _mm256_mul_ps, _mm256_max_ps, _mm256_fmadd_ps,
    |a, limit, value|
    _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LE_OQ>(a, limit)) != 0,
    _mm256_and_ps(_mm256_cmp_ps::<_CMP_LE_OQ>(a, limit), value),
    _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)))
);

macro_rules! avx512 {
    ($name:ident, $with:ident, $features:literal, $mul_add:ident) => {
        instruction_set!(
            $name, $with, $features, 16 x 12,
            __m512, _mm512_set1_ps, _mm512_add_ps, _mm512_mul_ps, _mm512_max_ps, $mul_add,
            |a, limit, value|
            _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, limit) != 0,
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, limit), value),
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)))
        );
    };
}
avx512!(Avx512, with_avx512, "avx2,fma,avx512f,avx512vl,avx512dq,avx512bw", _mm512_fmadd_ps);
avx512!(Avx512Pairs, with_pairs, "avx2,fma,avx512f,avx512vl,avx512dq,avx512bw,avx512bf16", add_products);

/// Rows r and r + 4 share a register, so each half is a 4 x 4 transposition.
#[inline(always)]
unsafe fn transpose_8x4(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
    // SAFETY: the promise of `Simd::transpose_8x4`.
    unsafe {
        let a = _mm256_loadu2_m128(from.add(4 * from_stride), from);
        let b = _mm256_loadu2_m128(from.add(5 * from_stride), from.add(from_stride));
        let c = _mm256_loadu2_m128(from.add(6 * from_stride), from.add(2 * from_stride));
        let d = _mm256_loadu2_m128(from.add(7 * from_stride), from.add(3 * from_stride));
        let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
        _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
        _mm256_storeu_ps(to.add(to_stride), _mm256_shuffle_ps::<0xee>(ab_low, cd_low));
        _mm256_storeu_ps(to.add(2 * to_stride), _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
        _mm256_storeu_ps(to.add(3 * to_stride), _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
    }
}
