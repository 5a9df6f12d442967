//! Tells the formats apart, and opens the decoder of each within a bound.

use std::io::{Read, Seek};

use image::{
    ImageDecoder, Limits,
    codecs::{
        bmp::BmpDecoder, gif::GifDecoder, jpeg::JpegDecoder, png::PngDecoder, pnm::PnmDecoder, tiff::TiffDecoder,
        webp::WebPDecoder,
    },
};

use super::{
    error::{DecodeError, check_size, explain},
    source::{Reader, read_array},
    tiff,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Jpeg,
    Png,
    WebP,
    Bmp,
    Tiff,
    Gif,
    Pnm,
}

impl Format {
    /// The format that a file's first bytes announce.
    pub(crate) fn of(file: impl Read) -> Result<Self, DecodeError> {
        let mut start = Vec::new();
        file.take(18).read_to_end(&mut start)?;
        match start[..] {
            [] => Err(DecodeError::Empty),
            [0xff, 0xd8, 0xff, ..] => Ok(Self::Jpeg),
            [0x89, b'P', b'N', b'G', ..] => Ok(Self::Png),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Ok(Self::WebP),
            // Text may start with "BM" too, but has no zero bytes where the header's length is.
            [b'B', b'M', .., 0, 0, 0] => Ok(Self::Bmp),
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Ok(Self::Tiff),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Ok(Self::Gif),
            [b'P', b'1'..=b'6', gap, ref rest @ ..] if gap.is_ascii_whitespace() && starts_as_pnm(rest) => {
                Ok(Self::Pnm)
            }
            [_, _, _, _, b'f', b't', b'y', b'p', ref brand @ ..] => Err(match brand {
                [b'a', b'v', b'i', ..] => DecodeError::NeedsConversion("AVIF"),
                [b'h', b'e', ..] | [b'm', b'i' | b's', b'f', b'1', ..] => DecodeError::NeedsConversion("HEIC"),
                _ => DecodeError::UnknownFormat,
            }),
            _ => Err(DecodeError::UnknownFormat),
        }
    }

    /// A decoder that has read the header, and a bound on what it allocates besides its output.
    pub(super) fn open<'a>(
        self,
        file: &'a mut Reader<'_>,
        length: u64,
    ) -> Result<(Box<dyn ImageDecoder + 'a>, u64), DecodeError> {
        let limit = |bytes| {
            let mut limits = Limits::no_limits();
            limits.max_alloc = Some(bytes);
            limits
        };
        let size = |decoder: &dyn ImageDecoder| {
            let (width, height) = decoder.dimensions();
            check_size(width, height).map(|()| (u64::from(width), u64::from(height)))
        };
        file.rewind()?;
        Ok(match self {
            Self::Jpeg => (Box::new(JpegDecoder::new(file).map_err(explain)?), length),
            Self::Png => {
                let start: [u8; 24] = read_array(file)?;
                let [width, height] = [4, 5].map(|word| u32::from_be_bytes(start.as_chunks().0[word]));
                check_size(width, height)?;
                file.rewind()?;
                let row = 8 * u64::from(width);
                // Text and colour profiles are held whole, in buffers that grow by doubling.
                let metadata = (1 << 20) + row + (2 * length).min(16 << 20);
                (Box::new(PngDecoder::with_limits(file, limit(metadata)).map_err(explain)?), 2 * metadata + 16 * row)
            }
            Self::WebP => {
                let decoder = WebPDecoder::new(file).map_err(explain)?;
                let (width, height) = size(&decoder)?;
                // An RGBA frame or YUV planes; alpha is a second lossless picture, and an animation adds a canvas.
                let layered = decoder.has_animation() || decoder.color_type().has_alpha();
                let planes = (width + 16) * (height + 16) * if layered { 17 } else { 5 };
                // A damaged file can claim a partition of 16 MiB, which is allocated before it is found missing.
                (Box::new(decoder), planes + 2 * length + (16 << 20))
            }
            Self::Bmp => (Box::new(BmpDecoder::new(file).map_err(explain)?), 0),
            Self::Pnm => (Box::new(PnmDecoder::new(file).map_err(explain)?), 3 * length),
            Self::Tiff => {
                if tiff::is_rare(file)? {
                    let decoder = tiff::RareDecoder::open(file, length)?;
                    let working = decoder.working_bytes();
                    return Ok((Box::new(decoder), working));
                }
                let mut decoder = TiffDecoder::new(file).map_err(explain)?;
                let (_, height) = size(&decoder)?;
                // A copy of the output (a third larger for CMYK), a strip that may be all of it, and the strip tables.
                let bytes = decoder.total_bytes() * 8 / 3 + length + 128 * height + (1 << 20);
                decoder.set_limits(limit(bytes)).map_err(explain)?;
                (Box::new(decoder), bytes)
            }
            Self::Gif => {
                let mut decoder = GifDecoder::new(file).map_err(explain)?;
                let (width, height) = size(&decoder)?;
                // The first frame in RGBA and as palette indices, and the comments before it.
                decoder.set_limits(limit(4 * width * height)).map_err(explain)?;
                (Box::new(decoder), 5 * width * height + 2 * length)
            }
        })
    }
}

/// Text may start with "P1 " too, but goes on with neither a width nor a comment.
fn starts_as_pnm(after_magic: &[u8]) -> bool {
    matches!(after_magic.trim_ascii_start(), [b'0'..=b'9' | b'#', ..])
}
