//! Channels-last images, cut into tiles of 4 x 4 pixels.

use std::ops::Range;

use super::{block::Planes, transform::Transform};
use crate::ops::{
    cpu::{
        Host,
        simd::{Simd, prefetch},
    },
    norm::Norm,
};

pub(super) const TILE: usize = 4;

pub(in super::super) struct Images<'a> {
    data: &'a [f32],
    /// `[count, height, width, channels]`.
    pub(super) dims: [usize; 4],
    /// Read `max(x * scale + shift, 0)` in place of x.
    activation: Option<[Vec<f32>; 2]>,
}

/// A square of pixels around a tile, which may hang over the image's edges.
pub(super) struct Square {
    /// Where its top left pixel would be.
    corner: isize,
    steps: [usize; 2],
    /// A bit for each of its rows, and of its columns, that lies on the image.
    inside: [u32; 2],
}

impl Square {
    /// Tile number `tile` of images of `dims`, with `margin` more pixels on each side.
    #[inline(always)]
    pub(super) fn new([_, height, width, channels]: [usize; 4], tile: usize, margin: usize) -> Self {
        let (down, across) = (height.div_ceil(TILE), width.div_ceil(TILE));
        let (image, y, x) = (tile / across / down, tile / across % down * TILE, tile % across * TILE);
        let inside = |at: usize, side: usize| {
            ((1 << (side + margin - at).min(TILE + 2 * margin)) - 1) & !((1 << margin.saturating_sub(at)) - 1)
        };
        let corner = ((image * height + y) * width + x) as isize - (margin * (width + 1)) as isize;
        let steps = [width * channels, channels];
        Self { corner: corner * channels as isize, steps, inside: [inside(y, height), inside(x, width)] }
    }

    /// Where a pixel's channels start, if it is on the image.
    #[inline(always)]
    pub(super) fn pixel(&self, y: usize, x: usize) -> Option<usize> {
        let offset = (y * self.steps[0] + x * self.steps[1]).wrapping_add_signed(self.corner);
        (self.inside[0] >> y & self.inside[1] >> x & 1 == 1).then_some(offset)
    }
}

impl<'a> Images<'a> {
    pub(in super::super) fn new(data: &'a [f32], dims: [usize; 4], activation: Option<&Norm>) -> Self {
        let activation = activation.map(|norm| [&norm.scale, &norm.shift].map(|tensor| Host::of(tensor).to_vec()));
        assert_eq!(data.len(), dims.iter().product::<usize>(), "the images do not fill their slice");
        assert!(activation.iter().flatten().all(|vector| vector.len() == dims[3]), "the norm has other channels");
        Self { data, dims, activation }
    }

    pub(super) fn tiles(&self) -> usize {
        self.dims[0] * self.dims[1].div_ceil(TILE) * self.dims[2].div_ceil(TILE)
    }

    /// Takes squares of `SIDE` around `tiles` to the 36 points, as matrices of `[tiles][pitch]`.
    ///
    /// # Safety
    /// The ranges must lie in the images, `channels` must be whole vectors, and `to` must have room.
    #[inline(always)]
    pub(super) unsafe fn transform<S: Simd, const SIDE: usize, T: Transform<SIDE, 6>>(
        &self,
        simd: S,
        [tiles, channels]: [Range<usize>; 2],
        to: Planes,
        pitch: usize,
    ) {
        for (row, tile) in tiles.enumerate() {
            let square = Square::new(self.dims, tile, (SIDE - TILE) / 2);
            for channel in channels.clone().step_by(S::LANES) {
                // SAFETY: the caller's promise, and `pixel` gives only places on the image.
                unsafe {
                    let (from, at) = (self.data.as_ptr().add(channel), row * pitch + channel - channels.start);
                    let mut affine = [simd.splat(0.0); 2];
                    if let Some([scale, shift]) = &self.activation {
                        affine = [simd.load(scale.as_ptr().add(channel)), simd.load(shift.as_ptr().add(channel))];
                    }
                    let (activates, next) = (self.activation.is_some(), TILE * self.dims[3]);
                    T::square(
                        simd,
                        #[inline(always)]
                        |y, x| {
                            let Some(pixel) = square.pixel(y, x) else { return simd.splat(0.0) };
                            prefetch(from.wrapping_add(pixel + next));
                            let value = simd.load(from.add(pixel));
                            // Two roundings, like the kernels that later ask which of these values were positive.
                            if activates { simd.relu(simd.add(simd.mul(value, affine[0]), affine[1])) } else { value }
                        },
                        #[inline(always)]
                        |y, x, value| simd.store(to.at(y, x, at), value),
                    );
                }
            }
        }
    }
}
