//! From the bytes of a file to an upright picture.

use std::io::{BufReader, Cursor};

use super::{
    eighth,
    error::{DecodeError, explain, without_panic},
    format::Format,
    header::{Header, Turn},
    rendering::Rendering,
    resize::{Crop, Filter},
    rgb::Rgb,
    source::Source,
};

/// The whole upright picture. This takes up to twice the memory of [`decode_resized`].
pub fn decode(file: &[u8]) -> Result<Rgb, DecodeError> {
    let header = Header::read(Cursor::new(file))?;
    let mut picture = upright(full_size(file, &header, Rendering::default())?, header.turn());
    picture.data.shrink_to_fit();
    Ok(picture)
}

/// The part `crop` of the upright picture, resized to `width` by `height`, within [`Header::scratch`].
///
/// The result is that of [`decode`] and [`Rgb::resize`], with one exception. A JPEG of over 16 megapixels whose shorter
/// side is at least 16 times the result's longer one is resized from the means of its 8 x 8 blocks.
pub fn decode_resized(file: &[u8], crop: Crop, width: u32, height: u32, filter: Filter) -> Result<Rgb, DecodeError> {
    decode_rendered(file, crop, [width, height], filter, Rendering::default())
}

/// As [`decode_resized`], with a say in what becomes of alpha and of deep values.
pub(crate) fn decode_rendered(
    file: &[u8],
    crop: Crop,
    [width, height]: [u32; 2],
    filter: Filter,
    rendering: Rendering,
) -> Result<Rgb, DecodeError> {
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
        full_size(file, &header, rendering)?
    };
    Ok(upright(stored.resample(spans, size, filter, turn.transposed), turn))
}

/// The picture as stored.
fn full_size(file: &[u8], header: &Header, rendering: Rendering) -> Result<Rgb, DecodeError> {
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
        rendering.convert(&mut data, pixels, colour);
        Ok(Rgb { width, height, data })
    })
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
