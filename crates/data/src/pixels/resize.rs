//! Antialiased resizing of part of a picture, as Pillow's `Image.resize(size, filter, box)` does it.

use fast_image_resize::{
    FilterType, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedImage, TypedImageRef},
    pixels::U8x3,
};

use super::rgb::Rgb;
use crate::Bytes;

/// A picture this many times as long as wide is resized along its length first, which keeps the step between small.
const STRIP: u64 = 100;

/// How pixels are interpolated. Both widen with the reduction, so neither aliases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// Pillow's `BILINEAR`.
    Bilinear,
    /// Pillow's `BICUBIC`, the Catmull-Rom spline.
    Bicubic,
}

/// A rectangle in a picture, in pixels from its top left corner. What lies outside the picture is cut off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Crop {
    /// The left edge.
    pub left: f64,
    /// The top edge.
    pub top: f64,
    /// The extent to the right.
    pub width: f64,
    /// The extent downwards.
    pub height: f64,
}

impl Crop {
    /// All of any picture.
    pub const WHOLE: Self = Self { left: 0.0, top: 0.0, width: f64::INFINITY, height: f64::INFINITY };

    pub(super) fn inside(self, width: u32, height: u32) -> [Span; 2] {
        let across = Span { start: self.left, length: self.width };
        let down = Span { start: self.top, length: self.height };
        [across.inside(width), down.inside(height)]
    }
}

/// A crop along one axis.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: f64,
    pub(super) length: f64,
}

impl Span {
    /// The part within `0..side`, and never empty.
    fn inside(self, side: u32) -> Self {
        const SLIVER: f64 = 1e-3;
        let start = self.start.max(0.0).min(f64::from(side) - SLIVER);
        Self { start, length: (self.length + self.start.min(0.0)).max(SLIVER).min(f64::from(side) - start) }
    }

    pub(super) fn scaled(self, factor: f64) -> Self {
        Self { start: self.start * factor, length: self.length * factor }
    }

    fn pixels(start: u32, length: u32) -> Self {
        Self { start: start.into(), length: length.into() }
    }
}

impl Rgb {
    /// The part `crop`, resized to `width` by `height`.
    ///
    /// # Panics
    /// If this picture has no pixels, or `data` is too short.
    pub fn resize(&self, crop: Crop, width: u32, height: u32, filter: Filter) -> Self {
        self.resample(crop.inside(self.width, self.height), [width, height], filter, false)
    }

    /// Each pass rounds and clips to 8 bits, so their order shows at sharp edges. Pillow resizes rows first, and they
    /// are this picture's columns if it is `transposed`.
    pub(super) fn resample(&self, [across, down]: [Span; 2], size: [u32; 2], filter: Filter, transposed: bool) -> Self {
        let is_strip = |long: u32, short: u32| u64::from(long) > STRIP * u64::from(short);
        if is_strip(self.height, self.width) || transposed && !is_strip(self.width, self.height) {
            // Left to itself, the resizer takes columns first.
            return self.convolve([across, down], size, filter);
        }
        let reach = 2.0 * (down.length / f64::from(size[1])).max(1.0) + 1.0;
        let first = (down.start - reach) as u32;
        let rows = ((down.start + down.length + reach).ceil() as u32).min(self.height) - first;
        let narrowed = self.convolve([across, Span::pixels(first, rows)], [size[0], rows], filter);
        let down = Span { start: down.start - f64::from(first), ..down };
        narrowed.convolve([Span::pixels(0, size[0]), down], size, filter)
    }

    fn convolve(&self, [across, down]: [Span; 2], [width, height]: [u32; 2], filter: Filter) -> Self {
        let mut data = vec![0; width as usize * height as usize * 3];
        if !data.is_empty() {
            let filter = match filter {
                Filter::Bilinear => FilterType::Bilinear,
                Filter::Bicubic => FilterType::CatmullRom,
            };
            let (across, down) = (across.inside(self.width), down.inside(self.height));
            let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter)).use_alpha(false);
            let options = options.crop(across.start, down.start, across.length, down.length);
            let source = TypedImageRef::<U8x3>::from_buffer(self.width, self.height, &self.data);
            let source = source.expect("the data fills the picture");
            let mut result = TypedImage::<U8x3>::from_buffer(width, height, &mut data).expect("sized above");
            Resizer::new().resize_typed(&source, &mut result, &options).expect("the crop lies in the picture");
        }
        Self { width, height, data }
    }
}

/// The most that resizing holds besides its source: the step between the passes, the weights and the result twice.
pub(super) fn scratch(source: [u32; 2], result: [u32; 2]) -> Bytes {
    let [[width, height], [across, down]] = [source, result].map(|size| size.map(|side| side as usize));
    let between = width.max(height).min(STRIP as usize * width.min(height));
    // A source pixel has four weights, held as f64 and as i16; a result pixel has a few more, and a list of its own.
    let weights = Bytes(48) * (width + height) + Bytes(160) * (across + down);
    Bytes(3) * between * across.max(down) + weights + Bytes(6) * across * down
}
