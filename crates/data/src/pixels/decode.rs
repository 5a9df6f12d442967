//! From the bytes of a file to an upright picture.

use std::io::{BufReader, Cursor};

use image::ColorType;

use super::{
    Crop, DecodeError, Filter, Header, Rgb, eighth,
    header::{Format, Source, Turn, explain, without_panic},
};

/// The whole upright picture. This takes up to twice the memory of [`decode_resized`].
pub fn decode(file: &[u8]) -> Result<Rgb, DecodeError> {
    let header = Header::read(Cursor::new(file))?;
    let mut picture = upright(full_size(file, &header)?, header.turn());
    picture.data.shrink_to_fit();
    Ok(picture)
}

/// The part `crop` of the upright picture, resized to `width` by `height`, within [`Header::scratch`].
///
/// The result is that of [`decode`] and [`Rgb::resize`], with one exception. A JPEG of over 16 megapixels whose shorter
/// side is at least 16 times the result's longer one is resized from the means of its 8 x 8 blocks.
pub fn decode_resized(file: &[u8], crop: Crop, width: u32, height: u32, filter: Filter) -> Result<Rgb, DecodeError> {
    let header = Header::read(Cursor::new(file))?;
    let turn = header.turn();
    // Cropping the stored picture and turning the small result saves a copy of the large one.
    let mut spans = crop.inside(header.width(), header.height());
    let mut size = [width, height];
    if turn.transposed {
        spans.reverse();
        size.reverse();
    }
    for ((span, side), mirrored) in spans.iter_mut().zip(header.stored).zip(turn.mirrored) {
        if mirrored {
            span.start = (f64::from(side) - span.start - span.length).max(0.0);
        }
    }
    let stored = if header.is_reduced_for(width, height) {
        spans = spans.map(|span| span.scaled(1.0 / 8.0));
        eighth::decode(file)?
    } else {
        full_size(file, &header)?
    };
    Ok(upright(stored.resample(spans, size, filter, turn.transposed), turn))
}

/// The picture as stored.
fn full_size(file: &[u8], header: &Header) -> Result<Rgb, DecodeError> {
    without_panic(|| {
        let mut cursor = Cursor::new(file);
        let mut reader = BufReader::new(&mut cursor as &mut dyn Source);
        let (decoder, _) = Format::of(file)?.open(&mut reader, file.len() as u64)?;
        let [width, height] = header.stored;
        if decoder.dimensions() != (width, height) {
            return Err(DecodeError::undecodable("its headers disagree about the size"));
        }
        let (colour, length) = (decoder.color_type(), decoder.total_bytes() as usize);
        let pixels = width as usize * height as usize;
        let mut data = vec![0; length.max(3 * pixels)];
        decoder.read_image_boxed(&mut data[..length]).map_err(explain)?;
        convert_to_rgb(&mut data, pixels, colour);
        Ok(Rgb { width, height, data })
    })
}

/// Converts in place: from the front where pixels shrink, and from the back where they grow.
fn convert_to_rgb(data: &mut Vec<u8>, pixels: usize, colour: ColorType) {
    if colour == ColorType::Rgb8 {
        return;
    }
    let stride = usize::from(colour.bytes_per_pixel());
    let depth = stride / usize::from(colour.channel_count());
    let channels = if colour.has_color() { [0, depth, 2 * depth] } else { [0; 3] };
    let convert = |pixel: usize| {
        let rgb = channels.map(|channel| match data[pixel * stride + channel..] {
            [a, b, ..] if depth == 2 => (u16::from_ne_bytes([a, b]) >> 8) as u8,
            [a, b, c, d, ..] if depth == 4 => (f32::from_ne_bytes([a, b, c, d]) * 255.0).round() as u8,
            ref bytes => bytes[0],
        });
        data[3 * pixel..][..3].copy_from_slice(&rgb);
    };
    if stride < 3 {
        (0..pixels).rev().for_each(convert)
    } else {
        (0..pixels).for_each(convert)
    }
    data.truncate(3 * pixels);
}

fn upright(stored: Rgb, turn: Turn) -> Rgb {
    if turn == Turn::default() {
        return stored;
    }
    let swap = |x, y| if turn.transposed { (y, x) } else { (x, y) };
    let (width, height) = swap(stored.width, stored.height);
    Rgb::from_fn(width, height, |x, y| {
        let (x, y) = swap(x, y);
        let x = if turn.mirrored[0] { stored.width - 1 - x } else { x };
        let y = if turn.mirrored[1] { stored.height - 1 - y } else { y };
        stored.pixel(x, y)
    })
}
