//! Burn's matmul, a tile at a time.
//!
//! Burn cannot add to a result, may copy either operand into another layout, and copies the result while it tunes.
//! Cutting all three to a tile bounds that scratch whatever the shapes. Tiles are powers of two, so that a few tuned
//! kernels serve any batch.

use burn::tensor::DType;
use burn_cubecl::{
    kernel::matmul::{MatmulStrategy, matmul},
    tensor::CubeTensor,
};
use cubecl::{client::Client, prelude::*, zspace::metadata::Metadata};

use super::{Buffer, ELEMENT, Grid, launch, plain, transfer::PIECE};
use crate::device::gpu::{Gpu, unwound};

/// Tiles start at multiples of this many rows and columns, which every device can bind as an offset.
pub(crate) const EDGE: usize = 128;
/// A result with fewer elements leaves a card idle, unless its sums are cut into runs that are worked on side by side.
const BUSY: usize = 1 << 21;
const SHORTEST_RUN: usize = 512;
/// Keeps a unit's loop short enough for Mesa's software adapter.
const LONGEST_SUM: usize = 1 << 15;

/// The most elements in a tile: 16 MiB on a card of 4 GiB or less, up to 48 MiB on larger ones.
pub(crate) fn tile(client: &Client) -> usize {
    (client.properties().memory.max_page_size / 64).clamp(16 << 20, 48 << 20) as usize / ELEMENT
}

/// A bound on the scratch of any op, in bytes: a convolution's patches, a partial result, Burn's three copies, and a
/// piece on its way in each direction.
pub(crate) fn workspace(client: &Client) -> u64 {
    ((5 * tile(client) + 2 * PIECE) * ELEMENT) as u64
}

/// Matrix products that share one buffer for partial results.
pub(crate) struct Products {
    /// The most elements in a tile; at least [`EDGE`] squared.
    pub(crate) tile: usize,
    /// Whether to run [`plain::matmul`] in place of Burn's.
    plain: bool,
    partial: Option<Buffer>,
}

impl Products {
    /// For the device of `buffer`.
    pub(crate) fn beside(buffer: &Buffer) -> Self {
        let plain = Gpu::of(&buffer.0.device).is_some_and(|gpu| gpu.is_software);
        Self { tile: tile(&buffer.0.client), plain, partial: None }
    }

    /// Writes `a · b` to `out`, or adds it if `add`. The operands may have any strides; none of the sizes is zero.
    pub(crate) fn multiply(&mut self, a: &Matrix, b: &Matrix, out: &Buffer, add: bool) {
        let ([m, k], [_, n]) = (a.dims(), b.dims());
        let [height, depth, width] = tiling([m, k.min(LONGEST_SUM), n], self.tile);
        let matmul = if self.plain { plain::matmul } else { burn_matmul };
        for (row, column) in (0..m).step_by(height).flat_map(|row| (0..n).step_by(width).map(move |at| (row, at))) {
            let (rows, columns, mut done) = (height.min(m - row), width.min(n - column), 0);
            while done < k {
                let left = depth.min(k - done);
                let [runs, run] = match a.is_transposed() && !b.is_transposed() {
                    true => runs(left, rows * columns, self.tile),
                    false => [1, left],
                };
                let a = a.runs([row, done], [runs, rows, run], [0, run]);
                let b = b.runs([done, column], [runs, run, columns], [run, 0]);
                let adds = add || done > 0;
                if !adds && runs == 1 && columns == n {
                    matmul(a, b, out.part(row * n, [1, rows, n]));
                } else {
                    let (partial, first) = (self.partial(out, [runs, rows, columns]), row * n + column);
                    matmul(a, b, partial.clone());
                    let place = PlaceLaunch::new(first, rows * columns, columns, n, u32::from(adds));
                    launch!(Grid::units(out, rows * columns), add_runs(partial.arg(), out.arg(), place));
                }
                done += runs * run;
            }
        }
    }

    fn partial(&mut self, beside: &Buffer, shape: [usize; 3]) -> Buffer {
        let len = shape.iter().product();
        self.partial.take_if(|partial| partial.len() < len);
        self.partial.get_or_insert_with(|| beside.unwritten([len])).part(0, shape)
    }
}

/// The sides of a tile of a product of `[m, k, n]`, such that no operand and no result has more than `most` elements.
fn tiling(mut sides: [usize; 3], most: usize) -> [usize; 3] {
    loop {
        let pairs = [[0, 1], [1, 2], [0, 2]].into_iter().filter(|&[a, b]| sides[a] * sides[b] > most);
        match pairs.flatten().max_by_key(|&side| sides[side]) {
            Some(longest) => sides[longest] = sides[longest].next_power_of_two() / 2,
            None => return sides,
        }
    }
}

/// How many runs of what length to take next of a sum of `terms`, for a result of `len` elements.
fn runs(terms: usize, len: usize, most: usize) -> [usize; 2] {
    let wanted = (BUSY.min(most) / len).max(1);
    let run = terms.div_ceil(wanted).next_power_of_two().max(SHORTEST_RUN);
    if terms / run < 2 { [1, terms] } else { [terms / run, run] }
}

fn burn_matmul(a: CubeTensor, b: CubeTensor, out: Buffer) {
    let gpu = Gpu::of(&out.0.device);
    let launched = unwound(|| matmul(a, b, Some(out.0), MatmulStrategy::default(), DType::F32));
    if let Err(cause) = launched.and_then(|result| result.map_err(|cause| format!("{cause:?}"))) {
        gpu.unwrap_or_else(|| panic!("{cause}")).fail(&cause);
    }
}

/// An operand: a tensor of rank 2 with any strides.
#[derive(Clone)]
pub(crate) struct Matrix(CubeTensor);

impl Matrix {
    pub(crate) fn new(tensor: burn::tensor::Tensor<2>) -> Self {
        Self(super::primitive(tensor))
    }

    /// `buffer` as rows of `width`.
    pub(crate) fn of(buffer: &Buffer, width: usize) -> Self {
        Self(buffer.part(0, [buffer.len() / width, width]).0)
    }

    pub(crate) fn transposed(mut self) -> Self {
        let ([rows, columns], [down, across]) = (self.dims(), self.strides());
        *self.0.meta = Metadata::new([columns, rows], [across, down]);
        self
    }

    /// A buffer on the same device, for a kernel that writes every element before it reads any.
    pub(crate) fn unwritten(&self, shape: [usize; 2]) -> Buffer {
        Buffer(self.0.clone()).unwritten(shape)
    }

    fn dims(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.0.meta.shape()[axis])
    }

    fn strides(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.0.meta.strides()[axis])
    }

    fn is_transposed(&self) -> bool {
        self.strides()[0] < self.strides()[1]
    }

    /// A batch of blocks: the first has its corner at `start`, and each lies `step` rows and columns past the last.
    fn runs(&self, start: [usize; 2], shape: [usize; 3], step: [usize; 2]) -> CubeTensor {
        let ([down, across], mut view) = (self.strides(), self.0.clone());
        view.handle = view.handle.offset_start(((start[0] * down + start[1] * across) * ELEMENT) as u64);
        // Burn copies a batch whose stride is not the largest, even a batch of one.
        let apart =
            if shape[0] > 1 { step[0] * down + step[1] * across } else { (shape[1] * down).max(shape[2] * across) };
        *view.meta = Metadata::new(shape, [apart, down, across]);
        view
    }
}

/// Where a tile of `len` elements in rows of `width` lies in a result with rows of `stride`.
#[derive(CubeType, CubeLaunch)]
struct Place {
    first: usize,
    len: usize,
    width: usize,
    stride: usize,
    /// Not a compile-time flag: CubeCL takes a kernel that only writes a buffer to have mended all of it, and would
    /// forget that an earlier tile failed.
    adds: u32,
}

#[cube(launch)]
fn add_runs(partial: &[f32], out: &mut [f32], place: &Place) {
    if ABSOLUTE_POS < place.len {
        let at = place.first + ABSOLUTE_POS / place.width * place.stride + ABSOLUTE_POS % place.width;
        let mut sum = 0.0f32;
        for term in range_stepped(ABSOLUTE_POS, partial.len(), place.len) {
            sum += partial[term];
        }
        if place.adds != 0 {
            sum += out[at];
        }
        out[at] = sum;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{EDGE, runs, tiling};
    use crate::ops::testing::cases;

    proptest! {
        #![proptest_config(cases(500))]

        #[test]
        fn tiles_are_small_enough_and_start_on_an_edge(
            sides in [1usize..600_000, 1usize..40_000, 1usize..3000].prop_shuffle(),
            most in EDGE * EDGE..1 << 24,
        ) {
            let tile @ [m, k, n] = tiling(sides, most);
            prop_assert!(m * k <= most && k * n <= most && m * n <= most);
            prop_assert!(tile.into_iter().zip(sides).all(|(cut, whole)| cut == whole || cut % EDGE == 0));
            let [count, run] = runs(k, m * n, most);
            prop_assert!(count * m * n <= most && count * run <= k && (count * run == k || run % EDGE == 0));
        }
    }

    #[cfg(feature = "wgpu")]
    #[test]
    fn a_product_in_many_tiles_matches_the_cpu_by_either_kernel() {
        use super::{Buffer, Matrix, Products};
        use crate::ops::testing::{assert_close, gpu, random};

        let (cpu, device) = (burn::tensor::Device::flex(), gpu());
        // Cut along every side; then one long sum, in runs and a remainder.
        for ([m, k, n], tile, add) in [([256, 256, 256], EDGE * EDGE, false), ([24, 1736, 40], 1 << 20, true)] {
            let operands = |device| (random(1, [k, m], device).transpose(), random(2, [k, n], device));
            let (a, b) = operands(&cpu);
            let expected = a.matmul(b) + random(3, [m, n], &cpu) * u8::from(add);
            for plain in [true, false] {
                let ((a, b), out) = (operands(&device), Buffer::owned(random(3, [m, n], &device)));
                Products { tile, plain, partial: None }.multiply(&Matrix::new(a), &Matrix::new(b), &out, add);
                assert_close(out.into_tensor(), expected.clone(), 1e-5);
            }
        }
    }
}
