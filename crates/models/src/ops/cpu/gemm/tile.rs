//! The register tile, and the memory that its operands are packed into.

use std::cell::Cell;

use super::simd::Simd;

/// Multiples of every instruction set's tile.
pub(crate) const TILE_ROWS: usize = 12;
pub(crate) const TILE_COLUMNS: usize = 32;
/// In floats.
pub(crate) const CACHE_LINE: usize = 16;

thread_local! {
    static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

/// This thread's packing buffer, on loan. It never grows past 3 MiB, which the planner counts for each thread.
pub(crate) struct Scratch(Vec<f32>);

impl Scratch {
    pub(crate) fn take() -> Self {
        Self(SCRATCH.take())
    }

    /// `len` floats, left over from earlier work, that start a cache line.
    pub(crate) fn floats(&mut self, len: usize) -> &mut [f32] {
        if self.0.len() < len + CACHE_LINE {
            self.0 = Vec::new();
            self.0 = vec![0.0; len + CACHE_LINE];
        }
        let aligned = self.0.as_ptr().align_offset(CACHE_LINE * size_of::<f32>());
        &mut self.0[aligned..][..len]
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SCRATCH.set(std::mem::take(&mut self.0));
    }
}

/// `ROWS` rows by two vectors of a product, summed in registers. The steps are those of `a`.
///
/// # Safety
/// `a` must hold `ROWS` rows of `depth` at those steps, and `b` a panel of `[depth][2 * LANES]`.
#[inline(always)]
pub(crate) unsafe fn tile_sums<S: Simd, const ROWS: usize>(
    simd: S,
    mut a: *const f32,
    [row_step, depth_step]: [usize; 2],
    mut b: *const f32,
    depth: usize,
) -> [[S::Vector; 2]; ROWS] {
    let mut sums = [[simd.splat(0.0); 2]; ROWS];
    macro_rules! step {
        () => {
            // SAFETY: the caller's promise.
            unsafe {
                let columns = [simd.load(b), simd.load(b.add(S::LANES))];
                for (row, sum) in sums.iter_mut().enumerate() {
                    let value = simd.splat(*a.add(row * row_step));
                    *sum = [simd.mul_add(value, columns[0], sum[0]), simd.mul_add(value, columns[1], sum[1])];
                }
                (a, b) = (a.wrapping_add(depth_step), b.add(2 * S::LANES));
            }
        };
    }
    // Beside twelve multiply-adds, the loop's own instructions count. Offsets that vary would need more registers.
    let fours = if S::ROWS <= 6 && depth_step == 1 { depth / 4 } else { 0 };
    for _ in 0..fours {
        step!();
        step!();
        step!();
        step!();
    }
    for _ in 4 * fours..depth {
        step!();
    }
    sums
}

/// `to[j][i] = from[i][j]` for `i < rows` and `j < columns`.
#[inline(always)]
pub(crate) fn transpose<S: Simd>(
    simd: S,
    from: &[f32],
    stride: usize,
    [rows, columns]: [usize; 2],
    to: &mut [f32],
    width: usize,
) {
    if columns == 0 {
        return;
    }
    assert!((rows - 1) * stride + columns <= from.len() && rows <= width && columns * width <= to.len());
    let (whole_rows, whole_columns) = (rows / 8 * 8, columns / 4 * 4);
    for i in (0..whole_rows).step_by(8) {
        for j in (0..whole_columns).step_by(4) {
            // SAFETY: the 8 x 4 block is inside the bounds asserted above.
            unsafe {
                simd.transpose_8x4(
                    from.as_ptr().add(i * stride + j),
                    stride,
                    to.as_mut_ptr().add(j * width + i),
                    width,
                );
            }
        }
    }
    for i in 0..rows {
        for j in if i < whole_rows { whole_columns } else { 0 }..columns {
            to[j * width + i] = from[i * stride + j];
        }
    }
}
