//! A small made-up data set, for trying the trainer with no download.

use std::{fs, path::Path};

use super::Rgb;
use crate::{Error, Key, Result, Rng};

/// The largest `size` that [`generate`] takes.
const MAX_SIZE: u32 = 4096;

const COLOURS: [(&str, [f64; 3]); 7] = [
    ("red", [220.0, 40.0, 40.0]),
    ("green", [40.0, 190.0, 60.0]),
    ("blue", [50.0, 80.0, 230.0]),
    ("yellow", [235.0, 215.0, 40.0]),
    ("purple", [170.0, 50.0, 200.0]),
    ("cyan", [50.0, 215.0, 220.0]),
    ("white", [245.0, 245.0, 245.0]),
];

/// Whether a point is inked, given its place in a tile that runs from -1 to 1. Each shape is its own mirror image.
type Shape = fn(f64, f64) -> bool;

const SHAPES: [(&str, Shape); 6] = [
    ("dots", |x, y| x.hypot(y) < 0.7),
    ("stripes", |_, y| y.abs() < 0.45),
    ("crosses", |x, y| x.abs().min(y.abs()) < 0.28 && x.abs().max(y.abs()) < 0.85),
    ("rings", |x, y| (0.5..0.9).contains(&x.hypot(y))),
    ("triangles", |x, y| y < 0.8 && 2.0 * x.abs() < y + 0.9),
    ("checks", |x, y| x * y > 0.0),
];

/// Writes `per_class` PNG and JPEG files into each of `classes` class folders, such as `folder/red-dots`.
///
/// A class is a coloured shape, tiled over a noisy background so that any crop shows it. Sides vary from `size` to one
/// and a half times that. There can be up to 42 classes, and the same arguments give the same files.
pub fn generate(folder: &Path, classes: usize, per_class: usize, size: u32, seed: u64) -> Result<()> {
    // The two lengths have no common factor, so counting through both lists gives every pair.
    let most = COLOURS.len() * SHAPES.len();
    if classes > most || !(1..=MAX_SIZE).contains(&size) {
        let remedy = format!("ask for at most {most} classes, of 1 to {MAX_SIZE} pixels");
        return Err(Error::invalid(folder, format!("cannot draw {classes} classes of {size} pixels"), remedy));
    }
    for class in 0..classes {
        let ((colour_name, colour), (shape_name, shape)) =
            (COLOURS[class % COLOURS.len()], SHAPES[class % SHAPES.len()]);
        let folder = folder.join(format!("{colour_name}-{shape_name}"));
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        for number in 0..per_class {
            let mut rng = Key::new(seed).named("picture").at(class as u64).at(number as u64).rng();
            let picture = draw(colour, shape, size, &mut rng);
            let (kind, bytes) = if number % 4 == 0 { ("png", picture.to_png()) } else { ("jpg", picture.to_jpeg(90)) };
            let path = folder.join(format!("{number:05}.{kind}"));
            fs::write(&path, bytes).map_err(Error::io(&path))?;
        }
    }
    Ok(())
}

fn draw(colour: [f64; 3], shape: Shape, size: u32, rng: &mut Rng) -> Rgb {
    let [width, height] = [(); 2].map(|()| size + rng.below(size as usize / 2 + 1) as u32);
    let tile = f64::from(size) * rng.between(0.2, 0.4);
    let (offset, (sin, cos)) = ([rng.unit(), rng.unit()], rng.between(-0.3, 0.3).sin_cos());
    let ink = colour.map(|level| level + rng.between(-25.0, 25.0));
    let grey = rng.between(50.0, 130.0);
    let paper = [(); 3].map(|()| grey + rng.between(-12.0, 12.0));
    Rgb::from_fn(width, height, |x, y| {
        let (x, y) = (f64::from(x) / tile, f64::from(y) / tile);
        let [x, y] =
            [x * cos - y * sin + offset[0], x * sin + y * cos + offset[1]].map(|t| 2.0 * (t - t.floor()) - 1.0);
        let noise = rng.between(-20.0, 20.0);
        (if shape(x, y) { ink } else { paper }).map(|level| (level + noise) as u8)
    })
}
