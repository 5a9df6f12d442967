//! The limits on a picture file, and why one gives no picture.

use std::io;

use image::ImageError;

use crate::unwind::caught;

/// The most pixels that a picture may have.
pub const MAX_PIXELS: u64 = 200_000_000;
/// The longest side that a picture may have.
pub const MAX_SIDE: u32 = 250_000;
/// The largest picture file.
pub const MAX_FILE_BYTES: u64 = 2 << 30;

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
    #[error("not a JPEG, PNG, WebP, BMP, TIFF, GIF or PNM picture; convert it to one of these")]
    UnknownFormat,
    /// The content is HEIC or AVIF, which have no decoder here.
    #[error(
        "{0} cannot be read; convert the pictures to JPEG, as ImageMagick's `magick mogrify -format jpg FILES` does, \
         and move the originals away"
    )]
    NeedsConversion(&'static str),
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
    pub(super) fn undecodable(cause: impl ToString) -> Self {
        Self::Undecodable(cause.to_string().trim().to_owned())
    }
}

impl From<io::Error> for DecodeError {
    fn from(cause: io::Error) -> Self {
        if cause.kind() == io::ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Io(cause) }
    }
}

pub(super) fn check_size(width: u32, height: u32) -> Result<(), DecodeError> {
    match u64::from(width) * u64::from(height) {
        0 => Err(DecodeError::undecodable("it has no pixels")),
        1..=MAX_PIXELS if width.max(height) <= MAX_SIDE => Ok(()),
        _ => Err(DecodeError::TooManyPixels { width, height }),
    }
}

pub(super) fn explain(cause: ImageError) -> DecodeError {
    match cause {
        ImageError::IoError(cause) => cause.into(),
        cause => DecodeError::undecodable(cause),
    }
}

/// A decoder that panics on one odd file must cost that file, not the run.
pub(super) fn without_panic<T>(work: impl FnOnce() -> Result<T, DecodeError>) -> Result<T, DecodeError> {
    caught(work).unwrap_or_else(|| Err(DecodeError::undecodable("the decoder failed")))
}
