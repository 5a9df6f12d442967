//! Tells from a file's framing whether all of it is there, without decoding it.

use std::io::{Seek, SeekFrom};

use image::{
    ImageDecoder,
    codecs::pnm::{PnmDecoder, PnmSubtype, SampleEncoding},
};

use super::{
    error::{DecodeError, explain},
    format::Format,
    jpeg,
    source::{Reader, at, read_array},
    tiff,
};

type Result<T> = std::result::Result<T, DecodeError>;

/// Fails if the picture needs more than the `length` bytes that the file has.
pub(super) fn check(format: Format, file: &mut Reader, length: u64) -> Result<()> {
    let needed = match format {
        // Most files end in their closing mark. Only the others, cut short or with a trailer, are walked through.
        Format::Jpeg if at(file, length.saturating_sub(2))? == [0xff, jpeg::END_OF_IMAGE] => length,
        Format::Png if at(file, length.saturating_sub(8))? == *b"IEND" => length,
        Format::Jpeg => jpeg_end(file)?,
        Format::Png => png_end(file)?,
        Format::WebP => 8 + u64::from(u32::from_le_bytes(at(file, 4)?) & !1),
        Format::Bmp => bmp_end(file)?,
        Format::Tiff => tiff::end(file)?,
        Format::Gif => gif_end(file)?,
        Format::Pnm => pnm_end(file)?,
    };
    if needed <= length { Ok(()) } else { Err(DecodeError::Truncated) }
}

fn jpeg_end(file: &mut Reader) -> Result<u64> {
    file.rewind()?;
    let mut body = Vec::new();
    while jpeg::next_segment(file, &mut body)? != jpeg::END_OF_IMAGE {}
    Ok(file.stream_position()?)
}

/// A chunk is a length, a name, the data and a checksum.
fn png_end(file: &mut Reader) -> Result<u64> {
    file.seek(SeekFrom::Start(8))?;
    loop {
        let length = u32::from_be_bytes(read_array(file)?);
        if read_array(file)? == *b"IEND" {
            return Ok(file.stream_position()?);
        }
        file.seek_relative(i64::from(length) + 4)?;
    }
}

/// The decoder allocates by what the chunks of an extended WebP file claim, before it finds them false.
pub(super) fn check_webp_claims(file: &mut Reader, length: u64) -> Result<()> {
    if at(file, 12)? != *b"VP8X" {
        return Ok(());
    }
    let start: [u8; 30] = at(file, 0)?;
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
    let canvas = [24, 27].map(|place| number(&start[place..][..3]) + 1);
    // A chunk is a name, a length and the data, padded to an even length.
    let mut check = |place: u64| {
        let head: [u8; 8] = at(file, place)?;
        let end = place + 8 + number(&head[4..]);
        if head.starts_with(b"EXIF") && end > length {
            return Err(DecodeError::Truncated);
        } else if head.starts_with(b"VP8 ") {
            let size: [u8; 4] = at(file, place + 14)?;
            if size.chunks(2).zip(canvas).any(|(side, most)| number(side) & 0x3fff > most) {
                return Err(DecodeError::undecodable("its headers disagree about the size"));
            }
        }
        Ok((head.starts_with(b"ANMF"), end.next_multiple_of(2)))
    };
    // The decoder looks ten bytes past the stated end.
    let (mut place, last) = (12, (number(&start[4..8]) + 18).min(length - 7));
    while place < last {
        let (is_frame, next) = check(place)?;
        // A frame of an animation holds a picture, or alpha and a picture.
        if is_frame
            && let (_, second) = check(place + 24)?
            && second + 8 <= next
        {
            check(second)?;
        }
        place = next;
    }
    Ok(())
}

/// The end of the pixel rows, which are padded to four bytes. Run-length coded files state the length instead.
fn bmp_end(file: &mut Reader) -> Result<u64> {
    const OS2_HEADER: u32 = 12;
    let mut word = |offset| at(file, offset).map(u32::from_le_bytes);
    let start = u64::from(word(10)?);
    if word(14)? == OS2_HEADER {
        return Ok(start);
    }
    if matches!(word(30)?, 1 | 2) {
        return Ok(start + u64::from(word(34)?));
    }
    let row = (u64::from(word(18)?) * u64::from(word(26)? >> 16)).div_ceil(32) * 4;
    Ok(start + row * u64::from(word(22)?.cast_signed().unsigned_abs()))
}

/// The end of the first frame. Extensions and frames both end in blocks that each start with their length.
fn gif_end(file: &mut Reader) -> Result<u64> {
    let palette = |flags: u8| if flags & 0x80 == 0 { 0 } else { 6i64 << (flags & 7) };
    let [flags, _, _] = at(file, 10)?;
    file.seek_relative(palette(flags))?;
    loop {
        let [kind] = read_array(file)?;
        if kind == b',' {
            let [.., flags] = read_array::<9>(file)?;
            file.seek_relative(palette(flags))?;
        }
        file.seek_relative(1)?;
        while let [length @ 1..=255] = read_array(file)? {
            file.seek_relative(length.into())?;
        }
        if kind == b',' {
            return Ok(file.stream_position()?);
        }
    }
}

/// The end of the pixel rows. Where they are written as text, each value takes a byte at least.
fn pnm_end(file: &mut Reader) -> Result<u64> {
    file.rewind()?;
    let decoder = PnmDecoder::new(&mut *file).map_err(explain)?;
    let (width, height) = decoder.dimensions();
    let rows = match decoder.subtype() {
        PnmSubtype::Bitmap(SampleEncoding::Binary) => u64::from(width.div_ceil(8)) * u64::from(height),
        _ => decoder.total_bytes(),
    };
    Ok(file.stream_position()? + rows)
}
