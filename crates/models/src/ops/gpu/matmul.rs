//! A whole matrix product: by cuBLAS where the device has it, and otherwise by [tiles](super::tile) of our own.

use cubecl::prelude::*;

use super::{
    Buffer, Grid, Matrix, launch,
    tile::{self, GROUP, Panel},
};
use crate::{
    device::gpu::{Gpu, Product},
    ops::short::Short,
};

/// The most elements of partial results: 8 MiB.
pub(super) const PARTIALS: usize = 1 << 21;
/// A shorter run of a sum is not worth a partial result.
const SHORTEST_RUN: usize = 256;
/// Keeps a unit's loop short enough for Mesa's software adapter.
const LONGEST_SOFTWARE_SUM: usize = 1 << 15;
/// For an adapter that does not say how many it has.
const USUAL_PROCESSORS: usize = 32;

/// What a product is added to.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    Zero,
    /// This row, repeated.
    Row(&'a Buffer),
    /// What the result holds.
    Sum,
}

/// Makes `out` `start + a · b`. None of the sizes is zero. Tensor cores round the factors to `short`; our own tiles
/// would gain nothing by it.
pub(crate) fn multiply(a: &Matrix, b: &Matrix, out: &Buffer, start: Start, short: Option<Short>) {
    let (sizes @ [m, k, n], gpu) = ([a.dims[0], a.dims[1], b.dims[1]], Gpu::of(&out.0.device));
    if let (Some(gpu), Some(left), Some(right)) = (gpu.filter(|gpu| gpu.has_library()), a.as_factor(), b.as_factor()) {
        if let Start::Row(row) = start {
            launch!(Grid::each(out), repeat_row(row.arg(), out.arg()));
        }
        let adds = !matches!(start, Start::Zero);
        return gpu.multiply(Product { sizes, factors: [left, right], out: out.0.handle.clone(), adds, short });
    }
    let (processors, longest) = match out.0.client.properties().hardware.num_streaming_multiprocessors {
        _ if gpu.is_some_and(Gpu::is_software) => (1, LONGEST_SOFTWARE_SUM),
        count => (count.map_or(USUAL_PROCESSORS, |count| count as usize), k),
    };
    for first in (0..k).step_by(longest) {
        let terms = longest.min(k - first);
        let start = if first == 0 { start } else { Start::Sum };
        Tiling::new([m, terms, n], processors).multiply(a, b, first..first + terms, out, start);
    }
}

/// How a product is shared among cubes.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    /// A tile's groups, down and across.
    groups: [usize; 2],
    /// The runs that each sum is cut into. They are worked on side by side, and then added up.
    runs: usize,
}

impl Tiling {
    /// The largest tiles that give every processor work.
    fn new([m, k, n]: [usize; 3], processors: usize) -> Self {
        let with_groups = |groups: [usize; 2]| {
            let tiles = m.div_ceil(groups[0] * GROUP) * n.div_ceil(groups[1] * GROUP);
            let runs = (2 * processors / tiles).min(k / SHORTEST_RUN).min(PARTIALS / (m * n)).max(1);
            (Self { groups, runs }, tiles * runs)
        };
        let (large, cubes) = with_groups([m, n].map(tile::groups));
        if cubes >= processors { large } else { with_groups([1, 1]).0 }
    }

    fn multiply(self, a: &Matrix, b: &Matrix, terms: std::ops::Range<usize>, out: &Buffer, start: Start) {
        let (m, n, [down, across]) = (a.dims[0], b.dims[1], self.groups);
        let run = terms.len().div_ceil(self.runs);
        let runs = terms.len().div_ceil(run);
        let tiles = [m.div_ceil(down * GROUP), n.div_ceil(across * GROUP)];
        let launch_tiles = |out: &Buffer, start: Start| {
            let strides = StridesLaunch::new(a.strides[0], a.strides[1], b.strides[1], b.strides[0]);
            let job = JobLaunch::new(m, n, terms.start, terms.end, run, tiles[0], tiles[1]);
            let (row, start) = start.arguments(&a.elements);
            launch!(
                Grid::cubes(out, runs * tiles[0] * tiles[1], tile::UNITS),
                multiply_tiles(a.elements.arg(), b.elements.arg(), row, out.arg(), strides, job, start, down, across)
            );
        };
        if runs == 1 {
            return launch_tiles(out, start);
        }
        let partials = out.unwritten([runs, m, n]);
        launch_tiles(&partials, Start::Zero);
        let (row, start) = start.arguments(&a.elements);
        launch!(Grid::each(out), add_runs(partials.arg(), row, out.arg(), start));
    }
}

impl Start<'_> {
    /// Without a row, a kernel binds `unread` in its place.
    fn arguments(self, unread: &Buffer) -> (BufferArg, OnsetLaunch) {
        match self {
            Self::Zero => (unread.arg(), OnsetLaunch::new(0, 0)),
            Self::Row(row) => (row.arg(), OnsetLaunch::new(1, 0)),
            Self::Sum => (unread.arg(), OnsetLaunch::new(0, 1)),
        }
    }
}

/// A [`Start`], as flags of 1 or 0. They are scalars, so that all products share their kernels.
#[derive(CubeType, CubeLaunch)]
struct Onset {
    has_row: u32,
    has_sum: u32,
}

/// Each factor's strides: along a side of the result, and along the sum.
#[derive(CubeType, CubeLaunch)]
struct Strides {
    left_outer: usize,
    left_inner: usize,
    right_outer: usize,
    right_inner: usize,
}

/// The terms `first..end` of a result of `m` by `n`, in runs of `run`.
#[derive(CubeType, CubeLaunch)]
struct Job {
    m: usize,
    n: usize,
    first: usize,
    end: usize,
    run: usize,
    tiles_down: usize,
    tiles_across: usize,
}

/// `out` is `[runs, m, n]`.
#[cube(launch)]
#[allow(clippy::too_many_arguments)]
fn multiply_tiles(
    a: &[f32],
    b: &[f32],
    bias: &[f32],
    out: &mut [f32],
    strides: &Strides,
    job: &Job,
    onset: &Onset,
    #[comptime] down: usize,
    #[comptime] across: usize,
) {
    let line = CUBE_POS / job.tiles_across;
    let run = line / job.tiles_down;
    let row = line % job.tiles_down * comptime!(down * GROUP);
    let column = CUBE_POS % job.tiles_across * comptime!(across * GROUP);
    let first = job.first + run * job.run;
    if first < job.end {
        let left = Panel {
            start: row * strides.left_outer + first * strides.left_inner,
            lines: job.m - row,
            outer: strides.left_outer,
            inner: strides.left_inner,
        };
        let right = Panel {
            start: column * strides.right_outer + first * strides.right_inner,
            lines: job.n - column,
            outer: strides.right_outer,
            inner: strides.right_inner,
        };
        let mut sums = tile::multiply(a, b, left, right, min(job.run, job.end - first), down, across);
        if onset.has_row == 1 {
            tile::add_bias(&mut sums, bias, column, down, across);
        }
        let start = (run * job.m + row) * job.n + column;
        let target = Panel { start, lines: left.lines, outer: job.n, inner: 1usize };
        tile::store(&sums, out, target, right.lines, 1.0f32, onset.has_sum == 1, down, across);
    }
}

#[cube(launch)]
fn add_runs(partials: &[f32], bias: &[f32], out: &mut [f32], onset: &Onset) {
    if ABSOLUTE_POS < out.len() {
        let mut sum = 0.0f32;
        for at in range_stepped(ABSOLUTE_POS, partials.len(), out.len()) {
            sum += partials[at];
        }
        if onset.has_row == 1 {
            sum += bias[ABSOLUTE_POS % bias.len()];
        }
        if onset.has_sum == 1 {
            sum += out[ABSOLUTE_POS];
        }
        out[ABSOLUTE_POS] = sum;
    }
}

#[cube(launch)]
fn repeat_row(row: &[f32], out: &mut [f32]) {
    if ABSOLUTE_POS < out.len() {
        out[ABSOLUTE_POS] = row[ABSOLUTE_POS % row.len()];
    }
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn::tensor::{Device, Tensor, s};

    use super::{Buffer, LONGEST_SOFTWARE_SUM, Matrix, Start, Tiling, multiply};
    use crate::ops::testing::{assert_close, gpu, random};

    type Layout = fn(u64, [usize; 2], &Device) -> Tensor<2>;

    const BY_ROWS: Layout = random;
    const BY_COLUMNS: Layout = |key, [rows, columns], device| random(key, [columns, rows], device).transpose();
    const WITH_GAPS: Layout =
        |key, [rows, columns], device| random(key, [rows, columns + 128], device).slice(s![.., 128..]);
    const REPEATED: Layout = |key, dims, device| random(key, [1, dims[1]], device).expand(dims);

    /// Tries each start, with `tiling` or else as the device chooses.
    fn check([m, k, n]: [usize; 3], [left, right]: [Layout; 2], tiling: Option<Tiling>) {
        let (cpu, device) = (Device::flex(), gpu());
        let product = left(1, [m, k], &cpu).matmul(right(2, [k, n], &cpu));
        let (a, b) = (Matrix::new(left(1, [m, k], &device)), Matrix::new(right(2, [k, n], &device)));
        let row = Buffer::new(random(3, [n], &device));
        let starts = [
            (Start::Zero, product.clone()),
            (Start::Row(&row), product.clone() + random(3, [1, n], &cpu)),
            (Start::Sum, product + random(4, [m, n], &cpu)),
        ];
        for (start, expected) in starts {
            let out = Buffer::owned(random(4, [m, n], &device));
            match tiling {
                Some(tiling) => tiling.multiply(&a, &b, 0..k, &out, start),
                None => multiply(&a, &b, &out, start, None),
            }
            assert_close(out.into_tensor(), expected, 2e-5);
        }
    }

    #[test]
    fn each_tiling_on_the_gpu_matches_the_cpu() {
        let cases = [
            ([1, 1], 1, [BY_ROWS, BY_ROWS]),
            ([1, 2], 3, [BY_COLUMNS, BY_ROWS]),
            ([2, 1], 2, [WITH_GAPS, BY_COLUMNS]),
            ([2, 2], 1, [BY_COLUMNS, BY_COLUMNS]),
        ];
        for (groups, runs, layouts) in cases {
            check([131, 53, 150], layouts, Some(Tiling { groups, runs }));
        }
    }

    #[test]
    fn any_layout_and_sides_of_one_on_the_gpu_match_the_cpu() {
        let layouts = [[BY_ROWS, BY_COLUMNS], [BY_COLUMNS, WITH_GAPS], [WITH_GAPS, BY_ROWS], [REPEATED, REPEATED]];
        for sizes in [[1, 1, 1], [1, 17, 5], [6, 1, 5], [6, 17, 1], [6, 17, 5]] {
            layouts.into_iter().for_each(|layouts| check(sizes, layouts, None));
        }
        check([2, 2 * LONGEST_SOFTWARE_SUM + 3, 3], [BY_COLUMNS, BY_ROWS], None);
    }
}
