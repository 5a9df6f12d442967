//! Picture files to upright 8-bit RGB, as Pillow reads them, in memory that the header tells beforehand.
//!
//! JPEG, PNG, WebP, BMP, TIFF and GIF are told apart by content. Alpha is dropped, 16 bits are cut to the upper 8, an
//! animation gives its first frame, and the EXIF orientation is applied.

mod decode;
mod eighth;
mod header;
mod jpeg;
mod resize;
mod truncation;

use std::io;

use image::{
    ExtendedColorType, ImageEncoder,
    codecs::{jpeg::JpegEncoder, png::PngEncoder},
};

pub use decode::{decode, decode_resized};
#[cfg(feature = "image")]
pub(crate) use header::Format;
pub use header::Header;
pub use resize::{Crop, Filter};

/// The most pixels that a picture may have.
pub const MAX_PIXELS: u64 = 200_000_000;
/// The longest side that a picture may have.
pub const MAX_SIDE: u32 = 250_000;
/// The largest picture file.
pub const MAX_FILE_BYTES: u64 = 2 << 30;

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

/// Why a file gives no picture. The message is the reason to list beside the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The file has no bytes.
    #[error("the file is empty")]
    Empty,
    /// The file ends before the picture does.
    #[error("the file is truncated; copy or download it again")]
    Truncated,
    /// The content is none of the known formats.
    #[error("not a JPEG, PNG, WebP, BMP, TIFF or GIF picture; convert it to one of these")]
    UnknownFormat,
    /// The header claims more than [`MAX_PIXELS`] or [`MAX_SIDE`].
    #[error("{width} x {height} is over the limit of {MAX_PIXELS} pixels, or {MAX_SIDE} a side; scale it down")]
    TooManyPixels {
        /// The claimed width.
        width: u32,
        /// The claimed height.
        height: u32,
    },
    /// The file is larger than [`MAX_FILE_BYTES`].
    #[error("the file is over the limit of {}; scale it down", crate::Bytes(MAX_FILE_BYTES))]
    TooManyBytes,
    /// The format is known, but the file is damaged or uses a rare part of it.
    #[error("cannot be decoded ({0}); save it again as JPEG or PNG")]
    Undecodable(String),
    /// The system refused to read the file.
    #[error("cannot be read ({0})")]
    Io(io::Error),
}

impl DecodeError {
    fn undecodable(cause: impl ToString) -> Self {
        Self::Undecodable(cause.to_string().trim().to_owned())
    }
}

impl From<io::Error> for DecodeError {
    fn from(cause: io::Error) -> Self {
        if cause.kind() == io::ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Io(cause) }
    }
}
