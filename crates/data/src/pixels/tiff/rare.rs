//! TIFF pages with a palette, in YCbCr, grey with alpha, with signed or floating values, or coded as a fax.

use std::io::{self, Read, Seek, SeekFrom};

use image::{
    ColorType, ImageDecoder, ImageError, ImageFormat, ImageResult, codecs::tiff::TiffDecoder, error::DecodingError,
    metadata::Orientation,
};
use tiff::{
    ColorType as Stored, TiffError,
    decoder::{Decoder, DecodingResult, Limits},
    tags::{SampleFormat, Tag},
};

use super::{directory::Directory, fax::Fax, samples::Samples};
use crate::pixels::{
    error::{DecodeError, check_size},
    source::Reader,
};

/// Values of the tag `Compression`: none, Group 4, LZW, JPEG, Deflate under two numbers, and PackBits.
const USUAL_COMPRESSIONS: [u64; 7] = [1, GROUP_4, 5, 7, 8, 32946, 32773];
const GROUP_3: u64 = 3;
const GROUP_4: u64 = 4;
const GROUP_3_OPTIONS: Tag = Tag::Unknown(292);
/// Values of the tag `PhotometricInterpretation`.
const WHITE_IS_ZERO: u64 = 0;
const BLACK_IS_ZERO: u8 = 1;
const PALETTE: u64 = 3;

/// Whether the first page needs a [`RareDecoder`]. Leaves the file at its start.
pub(in crate::pixels) fn is_rare(file: &mut Reader) -> Result<bool, DecodeError> {
    let is_fax = fax_of(file)?.is_some();
    file.rewind()?;
    let is_rare = is_fax || TiffDecoder::new(&mut *file).is_err();
    file.rewind()?;
    Ok(is_rare)
}

/// The coding of a fax that the `tiff` crate cannot read. A compression that nothing reads is refused here, so that
/// the file does not pass indexing only to fail in training.
fn fax_of(file: &mut Reader) -> Result<Option<Fax>, DecodeError> {
    let page = Directory::read(file)?;
    let compression = page.value(file, Tag::Compression)?.unwrap_or(1);
    let lowest_bit_first = page.value(file, Tag::FillOrder)? == Some(2);
    let white_is_zero = page.value(file, Tag::PhotometricInterpretation)? == Some(WHITE_IS_ZERO);
    match compression {
        GROUP_3 if page.value(file, GROUP_3_OPTIONS)?.is_some_and(|options| options & 3 != 0) => {
            Err(DecodeError::undecodable("it is a TIFF in two-dimensional Group 3 coding"))
        }
        GROUP_3 => Ok(Some(Fax { is_group4: false, lowest_bit_first, white_is_zero })),
        GROUP_4 if lowest_bit_first => Ok(Some(Fax { is_group4: true, lowest_bit_first, white_is_zero })),
        _ if USUAL_COMPRESSIONS.contains(&compression) => Ok(None),
        _ => Err(DecodeError::undecodable(format!("it is a TIFF with the rare compression {compression}"))),
    }
}

/// What the stored values mean.
enum Form {
    Fax(Fax),
    /// All reds, then all greens, then all blues, in 16 bits.
    Palette(Vec<u16>),
    YCbCr,
    /// Grey in 2 or 4 bits.
    Coarse,
    /// Grey and alpha, in 8 or 16 bits.
    GreyAlpha,
    /// One or three channels of signed, floating or very large values.
    Numbers,
}

pub(in crate::pixels) struct RareDecoder<'a, 'b> {
    decoder: Decoder<AsGrey<'a, 'b>>,
    form: Form,
    size: (u32, u32),
    stored: Stored,
    /// The length of the stored values once they are unpacked, and of the file.
    stored_bytes: u64,
    length: u64,
}

impl<'a, 'b> RareDecoder<'a, 'b> {
    pub(in crate::pixels) fn open(file: &'a mut Reader<'b>, length: u64) -> Result<Self, DecodeError> {
        let fax = fax_of(file)?;
        let photometric = Directory::read(file)?.find(file, Tag::PhotometricInterpretation)?;
        let palette_mark = photometric.filter(|&(_, value)| value == PALETTE).map(|(place, _)| place);
        file.rewind()?;
        let mut decoder = Decoder::new(AsGrey { file, palette_mark, position: 0 }).map_err(explain)?;
        let size = decoder.dimensions().map_err(explain)?;
        check_size(size.0, size.1)?;
        let stored = decoder.colortype().map_err(explain)?;
        let layout = decoder.image_buffer_layout().map_err(explain)?;
        let is_unsigned = layout.sample_format == SampleFormat::Uint;
        let form = match (stored, fax) {
            (Stored::Gray(1), Some(fax)) if size.0 <= u16::MAX.into() => Form::Fax(fax),
            (Stored::Gray(bits @ (1 | 2 | 4 | 8)), None) if is_unsigned && palette_mark.is_some() => {
                let colours = decoder.get_tag_u16_vec(Tag::ColorMap).map_err(explain)?;
                if colours.len() != 3 << bits {
                    return Err(DecodeError::undecodable("its palette has the wrong length"));
                }
                Form::Palette(colours)
            }
            _ if palette_mark.is_some() => return Err(DecodeError::undecodable("it is a TIFF with a rare palette")),
            (Stored::YCbCr(8), None) if is_unsigned => Form::YCbCr,
            (Stored::Gray(2 | 4), None) if is_unsigned => Form::Coarse,
            (Stored::Multiband { bit_depth: 8 | 16, num_samples: 2 }, None) if is_unsigned => Form::GreyAlpha,
            (Stored::Gray(8 | 16 | 32 | 64) | Stored::RGB(8 | 16 | 32 | 64), None) => Form::Numbers,
            _ => {
                let (channels, bits) = (stored.num_samples(), stored.bit_depth());
                return Err(DecodeError::undecodable(format!("it is a rare TIFF of {channels} x {bits} bits a pixel")));
            }
        };
        let mut limits = Limits::default();
        // The strip tables are read under this limit too.
        limits.decoding_buffer_size = layout.complete_len.max(64 * size.1 as usize);
        limits.intermediate_buffer_size = length as usize;
        let decoder = decoder.with_limits(limits);
        Ok(Self { decoder, form, size, stored, stored_bytes: layout.complete_len as u64, length })
    }

    /// A bound on what decoding allocates besides its output: the stored values, a strip that may be all of them with
    /// its coded form, and the strip tables.
    pub(in crate::pixels) fn working_bytes(&self) -> u64 {
        let runs = if matches!(self.form, Form::Fax(_)) { 8 * self.length } else { 0 };
        3 * self.stored_bytes + 2 * self.length + runs + 128 * u64::from(self.size.1) + (1 << 20)
    }

    fn decode(&mut self, output: &mut [u8]) -> Result<(), TiffError> {
        if let Form::Fax(fax) = self.form {
            return self.decode_fax(fax, output);
        }
        let mut values = DecodingResult::U8(Vec::new());
        let layout = self.decoder.read_image_to_buffer(&mut values)?;
        let (bits, channels) = (self.stored.bit_depth().into(), self.stored.num_samples().into());
        let samples = Samples { values, layout, bits, channels };
        let (width, stride) = (self.size.0 as usize, self.color_type().bytes_per_pixel().into());
        for (number, pixel) in output.chunks_exact_mut(stride).enumerate() {
            let value = |channel: usize| samples.get(number % width, number / width, channel.min(channels - 1));
            self.form.write(pixel, bits, value);
        }
        Ok(())
    }

    fn decode_fax(&mut self, fax: Fax, output: &mut [u8]) -> Result<(), TiffError> {
        let starts = self.decoder.image_ifd().get_tag_u64_vec(Tag::StripOffsets)?;
        let lengths = self.decoder.image_ifd().get_tag_u64_vec(Tag::StripByteCounts)?;
        let strip_pixels = self.size.0 as usize * self.decoder.chunk_dimensions().1 as usize;
        for ((start, length), rows) in starts.into_iter().zip(lengths).zip(output.chunks_mut(strip_pixels)) {
            let mut strip = vec![0; length.min(self.length) as usize];
            self.decoder.inner().seek(SeekFrom::Start(start))?;
            self.decoder.inner().read_exact(&mut strip)?;
            fax.decode(&strip, self.size.0 as u16, rows).ok_or_else(|| io::Error::other("its fax data is damaged"))?;
        }
        Ok(())
    }
}

impl Form {
    /// Writes one pixel of the output from the `value` of each stored channel.
    fn write(&self, pixel: &mut [u8], bits: usize, value: impl Fn(usize) -> f32) {
        match self {
            Self::Fax(_) => {}
            Self::Palette(colours) => {
                let level = |channel: usize| (colours[(channel << bits) + value(0) as usize] >> 8) as u8;
                pixel.copy_from_slice(&[0, 1, 2].map(level));
            }
            Self::YCbCr => {
                // ITU-R BT.601 at full range, as in JPEG.
                let (luma, blue, red) = (value(0), value(1) - 128.0, value(2) - 128.0);
                let rgb = [luma + 1.402 * red, luma - 0.344_136 * blue - 0.714_136 * red, luma + 1.772 * blue];
                pixel.copy_from_slice(&rgb.map(|level| level.round() as u8));
            }
            Self::Coarse => pixel[0] = value(0) as u8 * (u8::MAX / ((1 << bits) - 1)),
            Self::GreyAlpha if bits == 8 => pixel.copy_from_slice(&[0, 1].map(|channel| value(channel) as u8)),
            Self::GreyAlpha => {
                pixel.copy_from_slice([0, 1].map(|channel| (value(channel) as u16).to_ne_bytes()).as_flattened());
            }
            Self::Numbers => {
                pixel.copy_from_slice([0, 1, 2].map(|channel| value(channel).to_ne_bytes()).as_flattened())
            }
        }
    }
}

impl ImageDecoder for RareDecoder<'_, '_> {
    fn dimensions(&self) -> (u32, u32) {
        self.size
    }

    fn color_type(&self) -> ColorType {
        match self.form {
            Form::Fax(_) | Form::Coarse => ColorType::L8,
            Form::Palette(_) | Form::YCbCr => ColorType::Rgb8,
            Form::GreyAlpha if self.stored.bit_depth() == 8 => ColorType::La8,
            Form::GreyAlpha => ColorType::La16,
            Form::Numbers => ColorType::Rgb32F,
        }
    }

    fn orientation(&mut self) -> ImageResult<Orientation> {
        let tagged = self.decoder.find_tag_unsigned(Tag::Orientation).ok().flatten();
        Ok(tagged.and_then(Orientation::from_exif).unwrap_or(Orientation::NoTransforms))
    }

    fn read_image(mut self, output: &mut [u8]) -> ImageResult<()> {
        self.decode(output).map_err(|cause| ImageError::Decoding(DecodingError::new(ImageFormat::Tiff.into(), cause)))
    }

    fn read_image_boxed(self: Box<Self>, output: &mut [u8]) -> ImageResult<()> {
        (*self).read_image(output)
    }
}

fn explain(cause: TiffError) -> DecodeError {
    match cause {
        TiffError::IoError(cause) => cause.into(),
        cause => DecodeError::undecodable(cause),
    }
}

/// Shows a page with a palette as a grey one, as the `tiff` crate unpacks only that. The levels are then the indices.
struct AsGrey<'a, 'b> {
    file: &'a mut Reader<'b>,
    /// Where the byte is that says "palette".
    palette_mark: Option<u64>,
    position: u64,
}

impl Read for AsGrey<'_, '_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(bytes)?;
        let mark = self.palette_mark.and_then(|mark| usize::try_from(mark.checked_sub(self.position)?).ok());
        if let Some(mark) = mark.filter(|&mark| mark < count) {
            bytes[mark] = BLACK_IS_ZERO;
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for AsGrey<'_, '_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.file.seek(to)?;
        Ok(self.position)
    }
}
