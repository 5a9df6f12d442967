//! What a picture file tells without being decoded: its size, that it is whole, and the memory it will take.

use std::{
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use image::{ColorType, ImageDecoder, metadata::Orientation};

use super::{
    eighth,
    error::{DecodeError, MAX_FILE_BYTES, check_size, without_panic},
    format::Format,
    jpeg, resize,
    source::{Reader, Source},
    tiff, truncation,
};
use crate::Bytes;

/// Only a JPEG with more pixels than this is ever decoded at an eighth of its size.
const REDUCE_ABOVE_PIXELS: u64 = 16_000_000;
/// Covers the tables, windows and read buffers of any one decoder.
const DECODER_STATE: u64 = 512 << 10;

/// The facts about a picture file that planning needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Width and height as stored, before the orientation is applied.
    pub(super) stored: [u32; 2],
    pub(super) orientation: Orientation,
    file_bytes: u32,
    /// The most that decoding at full size holds at once, its result included and the file not.
    decoding_kib: u32,
    /// Whether [`eighth`] can decode it.
    reducible: bool,
    /// Whether a channel has more than 8 bits, and whether there is an alpha channel.
    pub(crate) is_deep: bool,
    pub(crate) has_alpha: bool,
}

impl Header {
    /// Reads the header of the picture at `path`. See [`Header::read`].
    pub fn of_file(path: impl AsRef<Path>) -> Result<Self, DecodeError> {
        Self::read(File::open(path)?)
    }

    /// Reads the start and the end of a picture file, and refuses one that is empty, truncated or over the limits.
    pub fn read(mut file: impl Read + Seek) -> Result<Self, DecodeError> {
        without_panic(|| Self::probe(&mut BufReader::new(&mut file as &mut dyn Source)))
    }

    fn probe(file: &mut Reader) -> Result<Self, DecodeError> {
        let length = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        let format = Format::of(&mut *file)?;
        if length > MAX_FILE_BYTES {
            return Err(DecodeError::TooManyBytes);
        }
        let mut colour = ColorType::Rgb8;
        let (stored, orientation, decoding, reducible) = if format == Format::Jpeg {
            // The JPEG decoder reads the whole file even for its header.
            file.rewind()?;
            let frame = jpeg::Frame::read(file)?;
            check_size(frame.width, frame.height)?;
            ([frame.width, frame.height], frame.orientation, frame.decoding_bytes(length), eighth::supports(&frame))
        } else {
            match format {
                Format::WebP => truncation::check_webp_claims(file, length)?,
                Format::Tiff => tiff::check_claims(file, length)?,
                _ => {}
            }
            let (mut decoder, working) = format.open(file, length)?;
            let (width, height) = decoder.dimensions();
            check_size(width, height)?;
            let pixels = u64::from(width) * u64::from(height);
            let decoding = decoder.total_bytes().max(3 * pixels) + working;
            colour = decoder.color_type();
            ([width, height], orientation(&mut *decoder), decoding, false)
        };
        truncation::check(format, file, length)?;
        let decoding_kib = (decoding + DECODER_STATE).div_ceil(1024) as u32;
        let (is_deep, has_alpha) = (colour.bytes_per_pixel() > colour.channel_count(), colour.has_alpha());
        Ok(Self { stored, orientation, file_bytes: length as u32, decoding_kib, reducible, is_deep, has_alpha })
    }

    /// The width of the upright picture.
    pub fn width(&self) -> u32 {
        self.stored[usize::from(self.turn().transposed)]
    }

    /// The height of the upright picture.
    pub fn height(&self) -> u32 {
        self.stored[usize::from(!self.turn().transposed)]
    }

    /// The length of the file.
    pub fn file_bytes(&self) -> Bytes {
        Bytes(self.file_bytes.into())
    }

    /// The most memory that [`decode_resized`](super::decode_resized) needs to make a picture of `width` by `height`
    /// from any part of this one. The bytes of the file and the result are included.
    pub fn scratch(&self, width: u32, height: u32) -> Bytes {
        let (decoding, decoded) = if self.is_reduced_for(width, height) {
            (Bytes(eighth::bytes(self.stored) + DECODER_STATE), self.stored.map(|side| side.div_ceil(8)))
        } else {
            (Bytes::kib(self.decoding_kib.into()), self.stored)
        };
        self.file_bytes() + decoding + resize::scratch(decoded, [width, height])
    }

    /// Whether an eighth of the picture still has twice the detail that the result can show.
    pub(super) fn is_reduced_for(&self, width: u32, height: u32) -> bool {
        let [across, down] = self.stored.map(u64::from);
        self.reducible
            && across * down > REDUCE_ABOVE_PIXELS
            && across.min(down) / 8 >= 2 * u64::from(width.max(height))
    }

    pub(super) fn turn(&self) -> Turn {
        let (transposed, mirrored) = match self.orientation {
            Orientation::NoTransforms => (false, [false, false]),
            Orientation::FlipHorizontal => (false, [true, false]),
            Orientation::Rotate180 => (false, [true, true]),
            Orientation::FlipVertical => (false, [false, true]),
            Orientation::Rotate90FlipH => (true, [false, false]),
            Orientation::Rotate90 => (true, [false, true]),
            Orientation::Rotate270FlipH => (true, [true, true]),
            Orientation::Rotate270 => (true, [true, false]),
        };
        Turn { transposed, mirrored }
    }
}

/// The form in which an image index caches a header.
#[cfg(feature = "image")]
impl Header {
    pub(crate) fn to_words(self) -> [u32; 6] {
        let [width, height] = self.stored;
        let flags = u32::from(self.reducible) | u32::from(self.is_deep) << 1 | u32::from(self.has_alpha) << 2;
        [width, height, self.orientation.to_exif().into(), self.file_bytes, self.decoding_kib, flags]
    }

    pub(crate) fn from_words([width, height, exif, file_bytes, decoding_kib, flags]: [u32; 6]) -> Option<Self> {
        check_size(width, height).ok()?;
        let orientation = Orientation::from_exif(exif.try_into().ok()?)?;
        let [reducible, is_deep, has_alpha] = [1, 2, 4].map(|flag| flags & flag != 0);
        Some(Self { stored: [width, height], orientation, file_bytes, decoding_kib, reducible, is_deep, has_alpha })
    }
}

/// Leads from a place in the upright picture to the stored one: swap the axes, then mirror each stored axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Turn {
    pub(super) transposed: bool,
    pub(super) mirrored: [bool; 2],
}

fn orientation(decoder: &mut dyn ImageDecoder) -> Orientation {
    let tagged = match decoder.exif_metadata() {
        // Some writers keep JPEG's prefix in other formats, where the decoders do not expect it.
        Ok(Some(exif)) => Orientation::from_exif_chunk(exif.strip_prefix(jpeg::EXIF_PREFIX).unwrap_or(&exif)),
        _ => decoder.orientation().ok(),
    };
    tagged.unwrap_or(Orientation::NoTransforms)
}
