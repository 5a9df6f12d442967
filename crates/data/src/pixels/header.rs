//! What a picture file tells without being decoded: its size, that it is whole, and the memory it will take.

use std::{
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use image::{
    ImageDecoder, ImageError, Limits,
    codecs::{
        bmp::BmpDecoder, gif::GifDecoder, jpeg::JpegDecoder, png::PngDecoder, tiff::TiffDecoder, webp::WebPDecoder,
    },
    metadata::Orientation,
};

use super::{DecodeError, MAX_FILE_BYTES, MAX_PIXELS, MAX_SIDE, eighth, jpeg, resize, truncation};
use crate::{Bytes, unwind::caught};

/// Only a JPEG with more pixels than this is ever decoded at an eighth of its size.
const REDUCE_ABOVE_PIXELS: u64 = 16_000_000;
/// Covers the tables, windows and read buffers of any one decoder.
const DECODER_STATE: u64 = 512 << 10;

pub(super) trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// Files and slices are read through this one type, so that each decoder is compiled once.
pub(super) type Reader<'a> = BufReader<&'a mut dyn Source>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Jpeg,
    Png,
    WebP,
    Bmp,
    Tiff,
    Gif,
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
            Self::Tiff => {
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
        let (stored, orientation, decoding, reducible) = if format == Format::Jpeg {
            // The JPEG decoder reads the whole file even for its header.
            file.rewind()?;
            let frame = jpeg::Frame::read(file)?;
            check_size(frame.width, frame.height)?;
            ([frame.width, frame.height], frame.orientation, frame.decoding_bytes(length), eighth::supports(&frame))
        } else {
            match format {
                Format::WebP => truncation::check_webp_claims(file, length)?,
                Format::Tiff => truncation::check_tiff_claims(file, length)?,
                _ => {}
            }
            let (mut decoder, working) = format.open(file, length)?;
            let (width, height) = decoder.dimensions();
            check_size(width, height)?;
            let pixels = u64::from(width) * u64::from(height);
            let decoding = decoder.total_bytes().max(3 * pixels) + working;
            ([width, height], orientation(&mut *decoder), decoding, false)
        };
        truncation::check(format, file, length)?;
        let decoding_kib = (decoding + DECODER_STATE).div_ceil(1024) as u32;
        Ok(Self { stored, orientation, file_bytes: length as u32, decoding_kib, reducible })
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
        [width, height, self.orientation.to_exif().into(), self.file_bytes, self.decoding_kib, self.reducible.into()]
    }

    pub(crate) fn from_words([width, height, exif, file_bytes, decoding_kib, reducible]: [u32; 6]) -> Option<Self> {
        check_size(width, height).ok()?;
        let orientation = Orientation::from_exif(exif.try_into().ok()?)?;
        Some(Self { stored: [width, height], orientation, file_bytes, decoding_kib, reducible: reducible == 1 })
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

fn check_size(width: u32, height: u32) -> Result<(), DecodeError> {
    match u64::from(width) * u64::from(height) {
        0 => Err(DecodeError::undecodable("it has no pixels")),
        1..=MAX_PIXELS if width.max(height) <= MAX_SIDE => Ok(()),
        _ => Err(DecodeError::TooManyPixels { width, height }),
    }
}

pub(super) fn read_array<const N: usize>(file: &mut impl Read) -> Result<[u8; N], DecodeError> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes)?;
    Ok(bytes)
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
