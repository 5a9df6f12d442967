//! A run of voxels up a column, as arithmetic that the compiler turns into vector instructions.

use std::ops::{Add, AddAssign, Mul};

pub(super) const LANES: usize = 16;

/// One AVX-512 register, or a few narrower ones.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Lanes(pub(super) [f32; LANES]);

impl Lanes {
    pub(super) const ZERO: Self = Self([0.0; LANES]);

    #[inline(always)]
    pub(super) fn new(value: impl Fn(usize) -> f32) -> Self {
        let mut lanes = Self::ZERO;
        for (lane, place) in lanes.0.iter_mut().enumerate() {
            *place = value(lane);
        }
        lanes
    }

    /// Zero past the end of `from`.
    #[inline(always)]
    pub(super) fn load(from: &[f32]) -> Self {
        #[cold]
        fn padded(from: &[f32]) -> Lanes {
            Lanes::new(|lane| from.get(lane).copied().unwrap_or(0.0))
        }
        from.first_chunk().map_or_else(|| padded(from), |&whole| Self(whole))
    }

    #[inline(always)]
    pub(super) fn store(self, to: &mut [f32]) {
        match to.first_chunk_mut() {
            Some(whole) => *whole = self.0,
            None => to.copy_from_slice(&self.0[..to.len()]),
        }
    }

    #[inline(always)]
    pub(super) fn sum(mut self) -> f32 {
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                self.0[lane] += self.0[lane + half];
            }
        }
        self.0[0]
    }
}

macro_rules! lanewise {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::new(#[inline(always)] |lane| self.0[lane].$method(other.0[lane]))
            }
        }

        impl $trait<f32> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(Self([other; LANES]))
            }
        }
    )*};
}
lanewise!(Add add, Mul mul);

impl AddAssign for Lanes {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}
