//! The matrices that a product reads. Some never exist in memory: their rows are gathered while they are packed.

use std::ops::Range;

use super::super::simd::Simd;

/// One side of a matrix product.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(super) source: Source<'a>,
    /// Rows and columns of the source, before any transposition.
    stored: [usize; 2],
    pub(super) transposed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Matrix { data: &'a [f32], stride: usize },
    Stack { data: &'a [f32], stride: usize, starts: &'a [usize], height: usize },
    Patches(&'a Patches<'a>),
}

/// The im2col matrix of channels-last images: a row for each output pixel, a column for each (y, x, channel) under
/// the filter. Pairs are (height, width).
pub(crate) struct Patches<'a> {
    pub(crate) images: &'a [f32],
    /// `[count, height, width, channels]`.
    pub(crate) dims: [usize; 4],
    pub(crate) filter: [usize; 2],
    pub(crate) stride: usize,
    /// How far above and left of the image the first patch starts.
    pub(crate) padding: [isize; 2],
    pub(crate) output: [usize; 2],
    /// Read `max(x * scale + shift, 0)` in place of x. Both are repeated once for each column of the filter.
    pub(crate) activation: Option<(Vec<f32>, Vec<f32>)>,
}

impl<'a> Operand<'a> {
    /// A row-major matrix whose rows are `stride` apart.
    pub(crate) fn strided(data: &'a [f32], [rows, columns]: [usize; 2], stride: usize) -> Self {
        assert!(rows == 0 || (rows - 1) * stride + columns <= data.len(), "the matrix ends past its slice");
        Self { source: Source::Matrix { data, stride }, stored: [rows, columns], transposed: false }
    }

    /// A row-major matrix with no gaps.
    pub(crate) fn matrix(data: &'a [f32], dims: [usize; 2]) -> Self {
        Self::strided(data, dims, dims[1])
    }

    /// Matrices of the same `dims` and `stride` that begin at `starts`, one under the other.
    pub(crate) fn stack(data: &'a [f32], starts: &'a [usize], [height, columns]: [usize; 2], stride: usize) -> Self {
        let source = Source::Stack { data, stride, starts, height };
        Self { source, stored: [starts.len() * height, columns], transposed: false }
    }

    pub(crate) fn patches(patches: &'a Patches<'a>) -> Self {
        let Patches { dims: [count, _, _, channels], filter, output, .. } = *patches;
        let stored = [count * output[0] * output[1], filter[0] * filter[1] * channels];
        Self { source: Source::Patches(patches), stored, transposed: false }
    }

    /// The transpose of a matrix that is in memory.
    pub(crate) fn t(self) -> Self {
        assert!(matches!(self.source, Source::Matrix { .. }), "gathered matrices cannot be transposed");
        Self { transposed: !self.transposed, ..self }
    }

    pub(crate) fn dims(&self) -> [usize; 2] {
        if self.transposed { [self.stored[1], self.stored[0]] } else { self.stored }
    }
}

impl Source<'_> {
    /// Its elements and the distance between its rows, if it lies in memory as a matrix does, before any activation.
    #[inline(always)]
    pub(super) fn in_memory(&self) -> Option<(&[f32], usize)> {
        match *self {
            Self::Matrix { data, stride } => Some((data, stride)),
            Self::Patches(Patches { images, dims, filter: [1, 1], stride: 1, .. }) => Some((images, dims[3])),
            _ => None,
        }
    }

    /// Copies a block of the source into `to`, a row every `stride` floats.
    #[inline(always)]
    pub(super) fn gather<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        columns: Range<usize>,
        to: &mut [f32],
        to_stride: usize,
    ) {
        let lines = rows.clone().zip(to.chunks_mut(to_stride));
        match *self {
            Self::Matrix { data, stride } => {
                for (row, line) in lines {
                    copy(simd, &data[row * stride..][columns.clone()], line);
                }
            }
            Self::Stack { data, stride, starts, height } => {
                let (mut layer, mut row) = (rows.start / height, rows.start % height);
                for (_, line) in lines {
                    copy(simd, &data[starts[layer] + row * stride..][columns.clone()], line);
                    (layer, row) = if row + 1 == height { (layer + 1, 0) } else { (layer, row + 1) };
                }
            }
            Self::Patches(patches) => {
                let [height, width] = patches.output;
                let mut pixel = [rows.start / (height * width), rows.start / width % height, rows.start % width];
                let run = patches.filter[1] * patches.dims[3];
                let first = (columns.start / run, columns.start % run);
                for (_, line) in lines {
                    patches.gather(simd, pixel, first, &mut line[..columns.len()]);
                    pixel = match pixel {
                        [image, y, x] if x + 1 < width => [image, y, x + 1],
                        [image, y, _] if y + 1 < height => [image, y + 1, 0],
                        [image, ..] => [image + 1, 0, 0],
                    };
                }
            }
        }
    }
}

impl Patches<'_> {
    /// Fills `line` from one pixel's patch. Each row of the filter covers one contiguous run of the image; the line
    /// starts `offset` floats into the run of row `row`.
    #[inline(always)]
    fn gather<S: Simd>(&self, simd: S, [image, y, x]: [usize; 3], first: (usize, usize), mut line: &mut [f32]) {
        let [_, height, width, channels] = self.dims;
        let (mut row, mut offset) = first;
        let run = self.filter[1] * channels;
        let left = ((x * self.stride) as isize - self.padding[1]) * channels as isize;
        // The part of a run that lies on the image.
        let inside = (-left).max(0) as usize..((width * channels) as isize - left).max(0) as usize;
        while !line.is_empty() {
            let (piece, rest) = line.split_at_mut((run - offset).min(line.len()));
            let source_y = (y * self.stride + row) as isize - self.padding[0];
            let (from, to) = (inside.start.max(offset), inside.end.min(offset + piece.len()));
            let on_image = (0..height as isize).contains(&source_y) && from < to;
            if !on_image || to - from < piece.len() {
                piece.fill(0.0);
            }
            if on_image {
                let start = ((image * height + source_y as usize) * width * channels + from).wrapping_add_signed(left);
                let (source, piece) = (&self.images[start..start + to - from], &mut piece[from - offset..]);
                match &self.activation {
                    Some((scale, shift)) => activate(simd, source, &scale[from..to], &shift[from..to], piece),
                    None => copy(simd, source, piece),
                }
            }
            (line, row, offset) = (rest, row + 1, 0);
        }
    }
}

/// Calls `vector` at offsets that cover `0..len`, the last overlapping the one before; below one vector's length,
/// `scalar` at each offset. The runs are too short for `memcpy` or the compiler's own loops to pay.
#[inline(always)]
fn cover<S: Simd>(len: usize, mut vector: impl FnMut(usize), scalar: impl FnMut(usize)) {
    let Some(last) = len.checked_sub(S::LANES) else { return (0..len).for_each(scalar) };
    let mut at = 0;
    loop {
        vector(at.min(last));
        at += S::LANES;
        if at >= len {
            break;
        }
    }
}

#[inline(always)]
pub(super) fn copy<S: Simd>(simd: S, from: &[f32], to: &mut [f32]) {
    let (len, to, from) = (from.len(), to[..from.len()].as_mut_ptr(), from.as_ptr());
    // SAFETY: both slices have `len` floats, and `cover` stays inside that.
    unsafe {
        cover::<S>(
            len,
            #[inline(always)]
            |at| simd.store(to.add(at), simd.load(from.add(at))),
            #[inline(always)]
            |at| *to.add(at) = *from.add(at),
        );
    }
}

/// Multiplies and adds in two roundings, like the kernels that later ask which of these values were positive.
#[inline(always)]
fn activate<S: Simd>(simd: S, from: &[f32], scale: &[f32], shift: &[f32], to: &mut [f32]) {
    let len = from.len();
    let (to, from) = (to[..len].as_mut_ptr(), from.as_ptr());
    let (scale, shift) = (scale[..len].as_ptr(), shift[..len].as_ptr());
    // SAFETY: all four slices have `len` floats, and `cover` stays inside that.
    unsafe {
        cover::<S>(
            len,
            #[inline(always)]
            |at| {
                let y = simd.add(simd.mul(simd.load(from.add(at)), simd.load(scale.add(at))), simd.load(shift.add(at)));
                simd.store(to.add(at), simd.relu(y));
            },
            #[inline(always)]
            |at| *to.add(at) = super::super::relu(*from.add(at) * *scale.add(at) + *shift.add(at)),
        );
    }
}
