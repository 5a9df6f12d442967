//! A decoded picture.

use image::{
    ExtendedColorType, ImageEncoder,
    codecs::{jpeg::JpegEncoder, png::PngEncoder},
};

/// A picture with 8 bits for each of red, green and blue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rgb {
    /// Pixels in a row.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// `[height, width, 3]`, from the top left.
    pub data: Vec<u8>,
}

impl Rgb {
    /// A picture whose pixel at column `x` and row `y` is `colour(x, y)`.
    pub fn from_fn(width: u32, height: u32, mut colour: impl FnMut(u32, u32) -> [u8; 3]) -> Self {
        let mut data = Vec::with_capacity(width as usize * height as usize * 3);
        for y in 0..height {
            for x in 0..width {
                data.extend(colour(x, y));
            }
        }
        Self { width, height, data }
    }

    /// The pixel at column `x` and row `y`, which must lie in the picture.
    pub fn pixel(&self, x: u32, y: u32) -> [u8; 3] {
        self.data.as_chunks().0[y as usize * self.width as usize + x as usize]
    }

    /// Swaps left and right.
    pub fn mirror(&mut self) {
        let pixels = self.data.as_chunks_mut::<3>().0;
        pixels.chunks_exact_mut(self.width.max(1) as usize).for_each(<[_]>::reverse);
    }

    /// The bytes of a PNG file.
    ///
    /// # Panics
    /// If the picture has no pixels, or `data` has the wrong length.
    pub fn to_png(&self) -> Vec<u8> {
        let mut file = Vec::new();
        self.encode(PngEncoder::new(&mut file));
        file
    }

    /// The bytes of a JPEG file, at a `quality` from 1 to 100.
    ///
    /// # Panics
    /// If a side is 0 or over 65,535, or `data` has the wrong length.
    pub fn to_jpeg(&self, quality: u8) -> Vec<u8> {
        let mut file = Vec::new();
        self.encode(JpegEncoder::new_with_quality(&mut file, quality));
        file
    }

    fn encode(&self, encoder: impl ImageEncoder) {
        encoder
            .write_image(&self.data, self.width, self.height, ExtendedColorType::Rgb8)
            .expect("the format can hold a picture of this size");
    }
}
