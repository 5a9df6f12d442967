//! Chooses AVX-512, AVX2, NEON or portable code at run time. `LOWBURN_SIMD=avx2` or `portable` lowers the choice.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;

#[cfg(target_arch = "x86_64")]
pub(crate) use pairs::Pairs;
use portable::Portable;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Portable,
    #[cfg(target_arch = "aarch64")]
    Neon,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Level {
    /// The instruction sets of this processor, from the narrowest to the widest.
    fn detected() -> Vec<Self> {
        let all = [
            (Self::Portable, true),
            #[cfg(target_arch = "aarch64")]
            (Self::Neon, std::arch::is_aarch64_feature_detected!("neon")),
            #[cfg(target_arch = "x86_64")]
            (Self::Avx2, x86::has_avx2()),
            #[cfg(target_arch = "x86_64")]
            (Self::Avx512, x86::has_avx512()),
        ];
        all.into_iter().filter_map(|(level, is_there)| is_there.then_some(level)).collect()
    }

    /// As `LOWBURN_SIMD` spells it.
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// # Safety
    /// The level must be one of [`Level::detected`].
    #[inline]
    unsafe fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            Self::Portable => kernel.run(Portable),
            // SAFETY: the caller's promise.
            #[cfg(target_arch = "aarch64")]
            Self::Neon => unsafe { neon::with_neon(kernel) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => unsafe { x86::with_avx2(kernel) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => unsafe { x86::with_avx512(kernel) },
        }
    }
}

static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let (detected, asked) = (Level::detected(), std::env::var("LOWBURN_SIMD").unwrap_or_default());
    detected.iter().find(|level| level.name() == asked).or(detected.last()).copied().unwrap_or(Level::Portable)
});

/// Whether products in bf16 have instructions of their own.
pub(crate) fn multiplies_pairs() -> bool {
    #[cfg(target_arch = "x86_64")]
    return Pairs::detected().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Runs `kernel` with the best instructions that the processor has.
#[inline]
pub(crate) fn run<K: Kernel>(kernel: K) -> K::Output {
    // SAFETY: `LEVEL` names only instruction sets that were detected.
    unsafe { LEVEL.run(kernel) }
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
    #[cfg(target_arch = "aarch64")]
    neon::prefetch(address);
    let _ = address;
}

#[cfg(test)]
mod tests;
