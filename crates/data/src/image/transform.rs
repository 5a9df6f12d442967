//! From a picture of any shape to a square of the model's size.

use super::{Filter, Rgb, augment};
use crate::{
    Bytes, Key, Rng,
    pixels::{self, Crop, DecodeError, Header, Rendering},
};

/// The widest that a random crop may be, and the inverse of the tallest.
const MAX_RATIO: f64 = 4.0 / 3.0;
/// How often a random crop is drawn before the centre is taken.
const ATTEMPTS: usize = 10;

/// Which part of a picture is taken, and how it is resized.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transform {
    size: u32,
    filter: Filter,
    framing: Framing,
    is_strong: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Framing {
    Random { min_scale: f64 },
    Centre { crop_pct: f64 },
    Squashed { crop_pct: f64 },
}

impl Transform {
    /// For training: torchvision's random resized crop of 8% to 100% of the area, mirrored half of the time.
    pub fn augmented(size: u32, filter: Filter) -> Self {
        Self { size: size.max(1), filter, framing: Framing::Random { min_scale: 0.08 }, is_strong: false }
    }

    /// For evaluation, as timm: the shorter side is resized to `size / crop_pct`, and the centre is taken.
    ///
    /// `crop_pct` is kept between 0.01 and 1.
    pub fn centred(size: u32, crop_pct: f64, filter: Filter) -> Self {
        Self { size: size.max(1), filter, framing: Framing::Centre { crop_pct: share(crop_pct) }, is_strong: false }
    }

    /// As [`Transform::centred`], but both sides are resized to `size / crop_pct`, whatever the picture's shape.
    pub fn squashed(size: u32, crop_pct: f64, filter: Filter) -> Self {
        Self { framing: Framing::Squashed { crop_pct: share(crop_pct) }, ..Self::centred(size, crop_pct, filter) }
    }

    /// Adds TrivialAugment: one random change of geometry or colour, at a random strength.
    pub fn strong(self) -> Self {
        Self { is_strong: true, ..self }
    }

    /// Sets the smallest share of the area that a random crop takes, from 0.01 to 1. A centred transform is unchanged.
    pub fn with_min_scale(mut self, scale: f64) -> Self {
        if let Framing::Random { min_scale } = &mut self.framing {
            *min_scale = share(scale);
        }
        self
    }

    /// The side of the resulting square.
    pub fn size(&self) -> u32 {
        self.size
    }

    pub(super) fn scratch(&self, header: &Header) -> Bytes {
        header.scratch(self.size, self.size) + self.picture_bytes() * usize::from(self.is_strong)
    }

    pub(super) fn picture_bytes(&self) -> Bytes {
        Bytes(3 * u64::from(self.size).pow(2))
    }

    pub(super) fn apply(
        &self,
        file: &[u8],
        header: &Header,
        rendering: Rendering,
        key: Key,
    ) -> Result<Rgb, DecodeError> {
        let (sides, mut rng) = ([header.width(), header.height()].map(f64::from), key.rng());
        let (mirrored, crop) = match self.framing {
            Framing::Random { min_scale } => (rng.unit() < 0.5, random_crop(sides, min_scale, &mut rng)),
            Framing::Centre { crop_pct } => (false, centre_crop(sides, self.size.into(), crop_pct, false)),
            Framing::Squashed { crop_pct } => (false, centre_crop(sides, self.size.into(), crop_pct, true)),
        };
        let mut picture = pixels::decode_rendered(file, crop, [self.size; 2], self.filter, rendering)?;
        if mirrored {
            picture.mirror();
        }
        if self.is_strong {
            augment::apply(&mut picture, &mut rng);
        }
        Ok(picture)
    }
}

fn share(value: f64) -> f64 {
    if value.is_nan() { 1.0 } else { value.clamp(0.01, 1.0) }
}

fn random_crop([across, down]: [f64; 2], min_scale: f64, rng: &mut Rng) -> Crop {
    for _ in 0..ATTEMPTS {
        let area = across * down * rng.between(min_scale, 1.0);
        let ratio = MAX_RATIO.powf(rng.between(-1.0, 1.0));
        let (width, height) = ((area * ratio).sqrt().round(), (area / ratio).sqrt().round());
        if (1.0..=across).contains(&width) && (1.0..=down).contains(&height) {
            let [left, top] = [across - width, down - height].map(|room| rng.below(room as usize + 1) as f64);
            return Crop { left, top, width, height };
        }
    }
    let (width, height) = (across.min((down * MAX_RATIO).round()), down.min((across * MAX_RATIO).round()));
    Crop { left: ((across - width) / 2.0).floor(), top: ((down - height) / 2.0).floor(), width, height }
}

/// The part of the original that timm's crop covers. Resizing only that gives the same pixels, and spares the 13
/// million rows that a strip of 1 x 60,000 would be resized to first.
fn centre_crop(sides: [f64; 2], size: f64, crop_pct: f64, squashes: bool) -> Crop {
    let (short, resized_short) = (sides[0].min(sides[1]), (size / crop_pct).floor());
    let [(left, width), (top, height)] = sides.map(|side| {
        let resized = if squashes { resized_short } else { (resized_short * side / short).floor() };
        let step = side / resized;
        (((resized - size) / 2.0).round_ties_even() * step, size * step)
    });
    Crop { left, top, width, height }
}
