//! Picture files to upright 8-bit RGB, as Pillow reads them, in memory that the header tells beforehand.
//!
//! JPEG, PNG, WebP, BMP, TIFF, GIF and PNM are told apart by content. An animation gives its first frame, and the EXIF
//! orientation is applied. [`Rendering`] says what becomes of alpha and of values with more than 8 bits.

mod decode;
mod eighth;
mod error;
mod format;
mod header;
mod jpeg;
mod rendering;
mod resize;
mod rgb;
mod source;
mod tiff;
mod truncation;

pub use decode::{decode, decode_resized};
pub use error::{DecodeError, MAX_FILE_BYTES, MAX_PIXELS, MAX_SIDE};
pub use header::Header;
pub use rendering::{Alpha, Rendering};
pub use resize::{Crop, Filter};
pub use rgb::Rgb;
#[cfg(feature = "image")]
pub(crate) use {decode::decode_rendered, format::Format};
