//! The transforms of F(4, 3), on vectors of channels.
//!
//! The points are 0, ±A, ±B and infinity. In f32 these have several times less error than the usual ±1 and ±2.

use crate::ops::cpu::simd::Simd;

const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;
/// One over the product of a point's distances to the other finite points: at 0, at ±A and at ±B.
const AT_0: f32 = 1.0 / (A2 * B2);
const AT_A: f32 = 1.0 / (2.0 * A2 * (A2 - B2));
const AT_B: f32 = 1.0 / (2.0 * B2 * (B2 - A2));

/// A linear map from `FROM` values along one axis to `TO`.
pub(super) trait Transform<const FROM: usize, const TO: usize> {
    fn along<S: Simd>(simd: S, values: [S::Vector; FROM]) -> [S::Vector; TO];

    /// Applies it to the columns and then the rows of a square. Both closures take (y, x).
    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // Iterators' closures might not be inlined, and would lose the instruction set.
    fn square<S: Simd>(
        simd: S,
        load: impl Fn(usize, usize) -> S::Vector,
        mut store: impl FnMut(usize, usize, S::Vector),
    ) {
        let mut halfway = [[simd.splat(0.0); FROM]; TO];
        for x in 0..FROM {
            let mut column = [simd.splat(0.0); FROM];
            for y in 0..FROM {
                column[y] = load(y, x);
            }
            let column = Self::along(simd, column);
            for y in 0..TO {
                halfway[y][x] = column[y];
            }
        }
        for y in 0..TO {
            let row = Self::along(simd, halfway[y]);
            for x in 0..TO {
                store(y, x, row[x]);
            }
        }
    }
}

/// `k * x`.
#[inline(always)]
fn times<S: Simd>(simd: S, k: f32, x: S::Vector) -> S::Vector {
    simd.mul(simd.splat(k), x)
}

/// `x + k * y`.
#[inline(always)]
fn plus<S: Simd>(simd: S, x: S::Vector, k: f32, y: S::Vector) -> S::Vector {
    simd.mul_add(simd.splat(k), y, x)
}

/// `x ± k * y`.
#[inline(always)]
fn either<S: Simd>(simd: S, x: S::Vector, k: f32, y: S::Vector) -> [S::Vector; 2] {
    [plus(simd, x, k, y), plus(simd, x, -k, y)]
}

/// Bᵀ: six inputs to the six points.
pub(super) struct FromInput;

impl Transform<6, 6> for FromInput {
    #[inline(always)]
    fn along<S: Simd>(s: S, d: [S::Vector; 6]) -> [S::Vector; 6] {
        let a = either(s, plus(s, d[4], -B2, d[2]), A, plus(s, d[3], -B2, d[1]));
        let b = either(s, plus(s, d[4], -A2, d[2]), B, plus(s, d[3], -A2, d[1]));
        let zero = plus(s, plus(s, d[4], -(A2 + B2), d[2]), A2 * B2, d[0]);
        let infinity = plus(s, plus(s, d[5], -(A2 + B2), d[3]), A2 * B2, d[1]);
        [zero, a[0], a[1], b[0], b[1], infinity]
    }
}

/// G: three taps to the six points.
pub(super) struct FromFilter;

impl Transform<3, 6> for FromFilter {
    #[inline(always)]
    fn along<S: Simd>(s: S, g: [S::Vector; 3]) -> [S::Vector; 6] {
        let a = either(s, plus(s, times(s, AT_A, g[0]), AT_A * A2, g[2]), AT_A * A, g[1]);
        let b = either(s, plus(s, times(s, AT_B, g[0]), AT_B * B2, g[2]), AT_B * B, g[1]);
        [times(s, AT_0, g[0]), a[0], a[1], b[0], b[1], g[2]]
    }
}

/// Aᵀ: the six points to four outputs.
pub(super) struct ToOutput;

impl Transform<6, 4> for ToOutput {
    #[inline(always)]
    fn along<S: Simd>(s: S, m: [S::Vector; 6]) -> [S::Vector; 4] {
        let ([even_a, odd_a], [even_b, odd_b]) = (either(s, m[1], 1.0, m[2]), either(s, m[3], 1.0, m[4]));
        [
            s.add(s.add(even_a, even_b), m[0]),
            plus(s, times(s, A, odd_a), B, odd_b),
            plus(s, times(s, A2, even_a), B2, even_b),
            plus(s, plus(s, m[5], A2 * A, odd_a), B2 * B, odd_b),
        ]
    }
}

/// A: the gradients of four outputs to the six points.
pub(super) struct FromOutput;

impl Transform<4, 6> for FromOutput {
    #[inline(always)]
    fn along<S: Simd>(s: S, y: [S::Vector; 4]) -> [S::Vector; 6] {
        let a = either(s, plus(s, y[0], A2, y[2]), A, plus(s, y[1], A2, y[3]));
        let b = either(s, plus(s, y[0], B2, y[2]), B, plus(s, y[1], B2, y[3]));
        [y[0], a[0], a[1], b[0], b[1], y[3]]
    }
}

/// Gᵀ: the six points to the gradients of three taps.
pub(super) struct ToFilter;

impl Transform<6, 3> for ToFilter {
    #[inline(always)]
    fn along<S: Simd>(s: S, m: [S::Vector; 6]) -> [S::Vector; 3] {
        let ([even_a, odd_a], [even_b, odd_b]) = (either(s, m[1], 1.0, m[2]), either(s, m[3], 1.0, m[4]));
        [
            plus(s, plus(s, times(s, AT_0, m[0]), AT_A, even_a), AT_B, even_b),
            plus(s, times(s, AT_A * A, odd_a), AT_B * B, odd_b),
            plus(s, plus(s, m[5], AT_A * A2, even_a), AT_B * B2, even_b),
        ]
    }
}
