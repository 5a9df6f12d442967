//! A matmul for software adapters, which is what tests run on.
//!
//! Burn's is compiled anew for each class of shapes and works through shared memory, which such an adapter emulates
//! slowly. This one is compiled once, and uses registers alone.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::{Buffer, ELEMENT, Grid, launch};

/// A unit makes a square of this side.
const SIDE: usize = 8;
const UNITS: u32 = 32;

/// `[batch, m, k] · [batch, k, n]`, with any strides.
pub(super) fn matmul(a: CubeTensor, b: CubeTensor, out: Buffer) {
    let ([batch, m, k], n) = ([0, 1, 2].map(|axis| a.meta.shape()[axis]), b.meta.shape()[2]);
    let [(a, left), (b, right)] = [(a, [0, 1, 2]), (b, [0, 2, 1])].map(|(operand, axes)| {
        let [batch, outer, inner] = axes.map(|axis| operand.meta.strides()[axis]);
        let all = operand.handle.size_in_used() as usize / ELEMENT;
        (Buffer(operand).part(0, [all]), StridesLaunch::new(batch, outer, inner))
    });
    let squares = batch * m.div_ceil(SIDE) * n.div_ceil(SIDE);
    let grid = Grid::cubes(&out, squares.div_ceil(UNITS as usize), UNITS);
    launch!(grid, multiply(a.arg(), b.arg(), out.arg(), left, right, m, k, n));
}

/// An operand's strides: from one matrix to the next, along the result's side, and along the sum.
#[derive(CubeType, CubeLaunch)]
struct Strides {
    batch: usize,
    outer: usize,
    inner: usize,
}

#[cube(launch)]
#[allow(clippy::too_many_arguments, clippy::manual_div_ceil)]
fn multiply(a: &[f32], b: &[f32], out: &mut [f32], left: &Strides, right: &Strides, m: usize, k: usize, n: usize) {
    let (down, across) = ((m + SIDE - 1) / SIDE, (n + SIDE - 1) / SIDE);
    let (line, column) = (ABSOLUTE_POS / across, ABSOLUTE_POS % across * SIDE);
    let (batch, row) = (line / down, line % down * SIDE);
    if batch * m * n < out.len() {
        let mut sums = Array::<f32>::new(SIDE * SIDE);
        let mut factors = Array::<f32>::new(SIDE);
        #[unroll]
        for at in 0..SIDE * SIDE {
            sums[at] = 0.0;
        }
        // A square that hangs over the edge repeats the last row or column, and does not write it.
        for term in 0..k {
            #[unroll]
            for j in 0..SIDE {
                factors[j] = b[batch * right.batch + min(column + j, n - 1) * right.outer + term * right.inner];
            }
            #[unroll]
            for i in 0..SIDE {
                let factor = a[batch * left.batch + min(row + i, m - 1) * left.outer + term * left.inner];
                #[unroll]
                for j in 0..SIDE {
                    sums[i * SIDE + j] += factor * factors[j];
                }
            }
        }
        #[unroll]
        for at in 0..SIDE * SIDE {
            if row + at / SIDE < m && column + at % SIDE < n {
                out[(batch * m + row + at / SIDE) * n + column + at % SIDE] = sums[at];
            }
        }
    }
}
