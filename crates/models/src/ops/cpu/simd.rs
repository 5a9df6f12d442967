//! Chooses AVX-512, AVX2 or portable code at run time. `LOWBURN_SIMD=avx2` or `portable` lowers the choice.

use std::sync::LazyLock;

/// The few vector operations that the matrix product spells out. Other kernels are plain loops in [`vectorised`].
///
/// A value of an implementing type exists only where the processor has its instructions.
pub(crate) trait Simd: Copy {
    /// Floats in a vector.
    const LANES: usize;
    /// Rows of a register tile that is two vectors wide; a multiple of three.
    const ROWS: usize;
    type Vector: Copy;

    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Zero in place of negative values. NaN stays NaN.
    fn relu(self, a: Self::Vector) -> Self::Vector;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// Whether any lane of `a` is at most that of `limit`.
    fn any_at_most(self, a: Self::Vector, limit: Self::Vector) -> bool;
    /// `value` in the lanes where `a` is at most `limit`, and zero in the others.
    fn where_at_most(self, a: Self::Vector, limit: Self::Vector, value: Self::Vector) -> Self::Vector;
    /// The floats whose exponent fields are the low bits of `a`.
    fn as_exponent(self, a: Self::Vector) -> Self::Vector;

    /// # Safety
    /// `from` must be readable for [`Self::LANES`] floats.
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self::Vector {
        // SAFETY: the caller's promise; a vector is `LANES` floats.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    /// # Safety
    /// `to` must be writable for [`Self::LANES`] floats.
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: Self::Vector) {
        // SAFETY: the caller's promise; a vector is `LANES` floats.
        unsafe { to.cast::<Self::Vector>().write_unaligned(vector) }
    }

    /// Turns 8 rows of 4 floats into 4 rows of 8.
    ///
    /// # Safety
    /// Those rows must be readable at `from` and writable at `to`, at the given strides.
    #[inline(always)]
    unsafe fn transpose_8x4(self, from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for row in 0..8 {
            for column in 0..4 {
                // SAFETY: the caller's promise.
                unsafe { *to.add(column * to_stride + row) = *from.add(row * from_stride + column) };
            }
        }
    }
}

/// Work that is compiled once for each instruction set. Mark `run` and all that it calls `#[inline(always)]`.
pub(crate) trait Kernel {
    type Output;

    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Portable,
    Avx2,
    Avx512,
}

static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let limit = match std::env::var("LOWBURN_SIMD").as_deref() {
        Ok("portable") => Level::Portable,
        Ok("avx2") => Level::Avx2,
        _ => Level::Avx512,
    };
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        let wide = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512bw");
        return limit.min(if wide { Level::Avx512 } else { Level::Avx2 });
    }
    limit.min(Level::Portable)
});

/// Runs `kernel` with the best instructions that the processor has.
#[inline]
pub(crate) fn run<K: Kernel>(kernel: K) -> K::Output {
    match *LEVEL {
        // SAFETY: `LEVEL` names only instruction sets that were detected.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => unsafe { x86::with_avx512(kernel) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => unsafe { x86::with_avx2(kernel) },
        _ => kernel.run(Portable),
    }
}

/// Lets the compiler vectorise the loops of an `#[inline(always)]` closure with the best instructions at hand.
/// Use `a * b + c` in it, not `mul_add`, which is a slow library call on the portable path.
#[inline]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    struct Closure<F>(F);

    impl<R, F: FnOnce() -> R> Kernel for Closure<F> {
        type Output = R;

        #[inline(always)]
        fn run<S: Simd>(self, _: S) -> R {
            (self.0)()
        }
    }

    run(Closure(work))
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

/// Arrays that the compiler maps to SSE2 or NEON.
#[derive(Clone, Copy)]
struct Portable;

impl Simd for Portable {
    const LANES: usize = 4;
    const ROWS: usize = 6;
    type Vector = [f32; 4];

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn add(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]]
    }

    #[inline(always)]
    fn mul(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        [a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]]
    }

    #[inline(always)]
    fn relu(self, a: [f32; 4]) -> [f32; 4] {
        [super::relu(a[0]), super::relu(a[1]), super::relu(a[2]), super::relu(a[3])]
    }

    #[inline(always)]
    fn mul_add(self, a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
        self.add(self.mul(a, b), c)
    }

    #[inline(always)]
    fn any_at_most(self, a: [f32; 4], limit: [f32; 4]) -> bool {
        (a[0] <= limit[0]) | (a[1] <= limit[1]) | (a[2] <= limit[2]) | (a[3] <= limit[3])
    }

    #[inline(always)]
    fn where_at_most(self, a: [f32; 4], limit: [f32; 4], value: [f32; 4]) -> [f32; 4] {
        let lane = |lane: usize| if a[lane] <= limit[lane] { value[lane] } else { 0.0 };
        [lane(0), lane(1), lane(2), lane(3)]
    }

    #[inline(always)]
    fn as_exponent(self, a: [f32; 4]) -> [f32; 4] {
        let lane = |lane: usize| f32::from_bits(a[lane].to_bits() << 23);
        [lane(0), lane(1), lane(2), lane(3)]
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Kernel, Simd};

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
    instruction_set!(
        Avx512, with_avx512, "avx2,fma,avx512f,avx512vl,avx512dq,avx512bw", 16 x 12,
        __m512, _mm512_set1_ps, _mm512_add_ps, _mm512_mul_ps, _mm512_max_ps, _mm512_fmadd_ps,
        |a, limit, value|
        _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, limit) != 0,
        _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, limit), value),
        _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)))
    );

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
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    #[test]
    fn the_kernels_pass_on_the_narrower_instruction_sets() {
        for level in ["avx2", "portable"] {
            let mut tests = Command::new(env::current_exe().unwrap());
            tests.args(["ops::", "--skip", "simd::", "--skip", "gpu"]).env("LOWBURN_SIMD", level);
            let output = tests.output().unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success() && !report.contains(" 0 passed"), "{level}: {report}");
        }
    }
}
