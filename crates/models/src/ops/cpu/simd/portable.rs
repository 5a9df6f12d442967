//! Arrays, which the compiler maps to whatever vectors every processor of the target has.

use super::{super::relu, Simd};

#[derive(Clone, Copy)]
pub(super) struct Portable;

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
        [relu(a[0]), relu(a[1]), relu(a[2]), relu(a[3])]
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
