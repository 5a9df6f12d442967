//! From decoded values of any depth, with or without alpha, to 8-bit RGB.

use image::ColorType;
use serde::{Deserialize, Serialize};

/// The values that are white in data of 8, 12 and 16 bits. Scanners and cameras keep all three in 16-bit files.
const WHITES: [f32; 3] = [255.0, 4095.0, 65535.0];
/// Filters leave floats a little outside their range. Up to this share of it, they are clipped.
const OVERSHOOT: f32 = 0.25;
/// Ink that is no more levels than this from its ground cannot be seen on it.
const FAINT: u8 = 24;

/// What becomes of alpha, and of values with more than 8 bits. The default decides for each picture by its content.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rendering {
    /// What shows through transparent pixels.
    pub alpha: Alpha,
    /// The values that become black and white in a picture of more than 8 bits.
    ///
    /// With `None`, black is 0 and white is the first of 255, 4,095 and 65,535 that holds the picture's values; for
    /// floats 1 comes first. A picture that none of these holds is spread from its least to its greatest value.
    pub range: Option<[f32; 2]>,
}

/// What becomes of an alpha channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Alpha {
    /// It is dropped, unless that would erase the drawing. Then dark ink is laid on white, and light ink on black.
    #[default]
    Auto,
    /// It is dropped, as Pillow does.
    Drop,
    /// The picture is laid on white.
    White,
    /// The picture is laid on black.
    Black,
}

impl Rendering {
    /// Converts in place: from the front where pixels shrink, and from the back where they grow.
    pub(super) fn convert(self, data: &mut Vec<u8>, pixels: usize, colour: ColorType) {
        if colour == ColorType::Rgb8 {
            return;
        }
        let stride = usize::from(colour.bytes_per_pixel());
        let reader = PixelReader::new(&data[..pixels * stride], colour, self.range);
        let ground = match self.alpha {
            _ if !colour.has_alpha() => None,
            Alpha::Auto => ground_for_ink(data[..pixels * stride].chunks_exact(stride).map(|pixel| reader.read(pixel))),
            Alpha::Drop => None,
            Alpha::White => Some(u8::MAX),
            Alpha::Black => Some(0),
        };
        let convert = |pixel: usize| {
            let (rgb, alpha) = reader.read(&data[pixel * stride..][..stride]);
            let rgb = ground.map_or(rgb, |ground| rgb.map(|level| blend(level, ground, alpha)));
            data[3 * pixel..][..3].copy_from_slice(&rgb);
        };
        if stride < 3 {
            (0..pixels).rev().for_each(convert)
        } else {
            (0..pixels).for_each(convert)
        }
        data.truncate(3 * pixels);
    }
}

/// Reads one stored pixel as 8-bit colour and alpha.
struct PixelReader {
    /// The bytes of one value: 1, 2, or 4 for a float.
    depth: usize,
    /// Where red, green and blue are in a pixel, and alpha.
    channels: [usize; 3],
    alpha: Option<usize>,
    range: [f32; 2],
}

impl PixelReader {
    fn new(data: &[u8], colour: ColorType, range: Option<[f32; 2]>) -> Self {
        let stride = usize::from(colour.bytes_per_pixel());
        let depth = stride / usize::from(colour.channel_count());
        let channels = if colour.has_color() { [0, depth, 2 * depth] } else { [0; 3] };
        let alpha = colour.has_alpha().then_some(stride - depth);
        let values = data.chunks_exact(stride).flat_map(|pixel| channels.map(|at| deep_value(&pixel[at..][..depth])));
        let range = if depth == 1 { [0.0, 255.0] } else { range.unwrap_or_else(|| range_of(values, depth == 4)) };
        Self { depth, channels, alpha, range }
    }

    fn read(&self, pixel: &[u8]) -> ([u8; 3], u8) {
        let opaque = if self.depth == 4 { 1.0 } else { 65535.0 };
        let alpha = self.alpha.map_or(u8::MAX, |at| self.level(&pixel[at..], [0.0, opaque]));
        (self.channels.map(|at| self.level(&pixel[at..], self.range)), alpha)
    }

    fn level(&self, bytes: &[u8], [black, white]: [f32; 2]) -> u8 {
        match self.depth {
            1 => bytes[0],
            // Each level takes as many whole values, so that the full range gives the upper byte.
            2 => ((deep_value(&bytes[..2]) - black) * 256.0 / (white - black + 1.0)) as u8,
            _ => ((deep_value(&bytes[..4]) - black) / (white - black) * 255.0).round() as u8,
        }
    }
}

fn deep_value(bytes: &[u8]) -> f32 {
    match *bytes {
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => f32::from_ne_bytes([a, b, c, d]),
        _ => bytes[0].into(),
    }
}

fn range_of(values: impl Iterator<Item = f32>, are_floats: bool) -> [f32; 2] {
    // Maps mark missing values with NaN, or with the lowest float.
    let known = values.filter(|value| value.abs() < 1e30);
    let (least, greatest) = known.fold((f32::MAX, f32::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let slack = if are_floats { OVERSHOOT } else { 0.0 };
    let mut whites = are_floats.then_some(1.0).into_iter().chain(WHITES);
    match whites.find(|&white| greatest <= white * (1.0 + slack)) {
        Some(white) if least >= -slack * white.min(greatest) || least >= 0.0 => [0.0, white],
        _ => [least, greatest],
    }
}

/// The ground that shows a drawing whose ink has, for the most part, the one colour that its transparent pixels hide.
fn ground_for_ink(pixels: impl Iterator<Item = ([u8; 3], u8)> + Clone) -> Option<u8> {
    let (least, greatest) =
        pixels.clone().fold((u8::MAX, 0), |(low, high), (_, alpha)| (low.min(alpha), high.max(alpha)));
    if least >= u8::MAX / 2 || least == greatest {
        return None;
    }
    let (hidden, _) = pixels.clone().find(|&(_, alpha)| alpha == least)?;
    let (mut faint, mut visible) = (0u64, 0u64);
    for (rgb, alpha) in pixels {
        let is_faint = rgb.iter().zip(hidden).all(|(level, hidden)| level.abs_diff(hidden) <= FAINT);
        match (alpha == least, is_faint) {
            (true, false) => return None,
            (true, true) => {}
            (false, true) => faint += u64::from(alpha),
            (false, false) => visible += u64::from(alpha),
        }
    }
    let is_dark = hidden.iter().map(|&level| u32::from(level)).sum::<u32>() < 3 * 128;
    (faint > visible).then_some(if is_dark { u8::MAX } else { 0 })
}

fn blend(ink: u8, ground: u8, alpha: u8) -> u8 {
    let [ink, ground, alpha] = [ink, ground, alpha].map(u32::from);
    ((ink * alpha + ground * (255 - alpha) + 127) / 255) as u8
}
