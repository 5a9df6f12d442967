//! TrivialAugment, with the fourteen changes and the ranges of torchvision's `TrivialAugmentWide`.
//!
//! Müller and Hutter, "TrivialAugment: Tuning-free Yet State-of-the-Art Data Augmentation" (2021).

use super::Rgb;
use crate::Rng;

const CHANGES: usize = 14;
const STRENGTHS: usize = 31;
/// The furthest shift, as a share of the side: 32 pixels of 224.
const SHIFT: f32 = 1.0 / 7.0;

pub(super) fn apply(picture: &mut Rgb, rng: &mut Rng) {
    let (change, strength) = (rng.below(CHANGES), rng.below(STRENGTHS) as f32 / (STRENGTHS - 1) as f32);
    change_by(picture, change, if rng.unit() < 0.5 { -strength } else { strength });
}

/// `signed` is from -1 to 1.
fn change_by(picture: &mut Rgb, change: usize, signed: f32) {
    let (most, shift) = (0.99 * signed, (SHIFT * picture.width as f32 * signed).trunc());
    let ((sine, cosine), centre) = ((135.0 * signed).to_radians().sin_cos(), picture.width as f32 / 2.0);
    match change {
        0 => {}
        1 => warp(picture, |x, y| [x + most * y, y]),
        2 => warp(picture, |x, y| [x, y + most * x]),
        3 => warp(picture, |x, y| [x - shift, y]),
        4 => warp(picture, |x, y| [x, y - shift]),
        5 => warp(picture, |x, y| {
            let (x, y) = (x - centre, y - centre);
            [centre + cosine * x - sine * y, centre + sine * x + cosine * y]
        }),
        6 => push_from(picture, most, |_, _, _| [0.0; 3]),
        7 => push_from(picture, most, |picture, x, y| [grey(picture.pixel(x, y)); 3]),
        8 => {
            let pixels = picture.data.as_chunks().0;
            let mean = pixels.iter().map(|&pixel| f64::from(grey(pixel))).sum::<f64>() / pixels.len() as f64;
            push_from(picture, most, |_, _, _| [mean as f32; 3]);
        }
        9 => push_from(picture, most, blurred),
        10 => {
            by_table(picture, |_| std::array::from_fn(|level| level as u8 & 0xff << (6.0 * signed.abs()).round() as u8))
        }
        11 => by_table(picture, |_| {
            std::array::from_fn(
                |level| if level as f32 >= 255.0 * (1.0 - signed.abs()) { !(level as u8) } else { level as u8 },
            )
        }),
        12 => by_table(picture, stretched),
        _ => by_table(picture, equalised),
    }
}

/// Gives each pixel the colour at the `source` of its centre, or black where that is outside.
fn warp(picture: &mut Rgb, source: impl Fn(f32, f32) -> [f32; 2]) {
    *picture = Rgb::from_fn(picture.width, picture.height, |x, y| {
        let [x, y] = source(x as f32 + 0.5, y as f32 + 0.5);
        let is_inside = (0.0..picture.width as f32).contains(&x) && (0.0..picture.height as f32).contains(&y);
        if is_inside { picture.pixel(x as u32, y as u32) } else { [0; 3] }
    });
}

/// Moves each pixel away from its `dull` form by this `share` of the distance, or towards it.
fn push_from(picture: &mut Rgb, share: f32, dull: impl Fn(&Rgb, u32, u32) -> [f32; 3]) {
    *picture = Rgb::from_fn(picture.width, picture.height, |x, y| {
        let (own, dull) = (picture.pixel(x, y).map(f32::from), dull(picture, x, y));
        [0, 1, 2].map(|c| (own[c] + share * (own[c] - dull[c]) + 0.5) as u8)
    });
}

fn grey([red, green, blue]: [u8; 3]) -> f32 {
    0.299 * f32::from(red) + 0.587 * f32::from(green) + 0.114 * f32::from(blue)
}

/// The mean of the nine pixels around, with the middle one counting five times. The border stays as it is.
fn blurred(picture: &Rgb, x: u32, y: u32) -> [f32; 3] {
    let own = picture.pixel(x, y).map(f32::from);
    if x == 0 || y == 0 || x + 1 == picture.width || y + 1 == picture.height {
        return own;
    }
    let around = (0..9).map(|place| picture.pixel(x + place % 3 - 1, y + place / 3 - 1));
    let add = |sums: [f32; 3], pixel: [u8; 3]| [0, 1, 2].map(|c| sums[c] + f32::from(pixel[c]));
    around.fold(own.map(|level| 4.0 * level), add).map(|sum| sum / 13.0)
}

/// Replaces each colour's levels by the `table` for its histogram.
fn by_table(picture: &mut Rgb, table: impl Fn(&[u64; 256]) -> [u8; 256]) {
    for colour in 0..3 {
        let mut counts = [0; 256];
        picture.data.iter().skip(colour).step_by(3).for_each(|&level| counts[usize::from(level)] += 1);
        let table = table(&counts);
        picture.data.iter_mut().skip(colour).step_by(3).for_each(|level| *level = table[usize::from(*level)]);
    }
}

/// From the darkest level that occurs to the brightest, as 0 to 255.
fn stretched(counts: &[u64; 256]) -> [u8; 256] {
    let darkest = counts.iter().position(|&count| count > 0).unwrap_or(0);
    let span = counts.iter().rposition(|&count| count > 0).unwrap_or(0) - darkest;
    std::array::from_fn(|level| (level.saturating_sub(darkest) * 255).checked_div(span).unwrap_or(level).min(255) as u8)
}

/// Levels that all occur about equally often.
fn equalised(counts: &[u64; 256]) -> [u8; 256] {
    let brightest = counts.iter().rfind(|&&count| count > 0).unwrap_or(&0);
    let (step, mut below) = ((counts.iter().sum::<u64>() - brightest) / 255, 0);
    std::array::from_fn(|level| {
        below += counts[level];
        (below - counts[level] + step / 2).checked_div(step).unwrap_or(level as u64).min(255) as u8
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(change: usize, signed: f32) -> Rgb {
        let mut picture =
            Rgb::from_fn(28, 28, |x, y| [60 + 4 * x as u8, 200 - 5 * y as u8, 90 + (x * y % 7) as u8 * 9]);
        change_by(&mut picture, change, signed);
        picture
    }

    #[test]
    fn each_change_is_its_own_and_those_with_a_strength_vanish_with_it() {
        let all: Vec<_> = (0..CHANGES).map(|change| changed(change, 0.7)).collect();
        assert!(all.iter().enumerate().all(|(change, picture)| !all[..change].contains(picture)));
        assert!((1..12).all(|change| changed(change, 0.0) == all[0]));
    }

    #[test]
    fn the_strongest_changes_are_those_of_torchvision() {
        let plain = changed(0, 0.0);
        assert_eq!([changed(3, 1.0).pixel(3, 5), changed(3, 1.0).pixel(4, 5)], [[0; 3], plain.pixel(0, 5)]);
        assert_eq!(changed(5, 2.0 / 3.0).pixel(2, 5), plain.pixel(22, 2));
        assert_eq!(changed(6, 1.0).pixel(0, 0), [119, 255, 179]);
        assert_eq!(changed(10, -1.0).pixel(2, 0), [64, 192, 64]);
        assert_eq!(changed(11, 1.0).pixel(0, 0), [195, 55, 165]);
        assert_eq!([changed(12, 0.0).pixel(0, 27)[0], changed(12, 0.0).pixel(27, 0)[0]], [0, 255]);
    }
}
