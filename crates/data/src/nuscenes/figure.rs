//! The picture of a frame with what it takes to read it: titles, a scale and a legend.

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

use super::{
    CLASS_NAMES, FREE, Frame, classes,
    picture::{BACKGROUND, EMPTY, GAP, PANEL, Panel, UNKNOWN, WIDTH, panels, row_height},
};
use crate::pixels::Rgb;

/// The height of a line of text, and the width of a letter, in pixels.
const LINE: u32 = 22;
const LETTER: u32 = get_raster_width(FontWeight::Regular, RasterHeight::Size16) as u32;
const LIGHT: [u8; 3] = [232, 235, 240];
const LEGEND_COLUMNS: u32 = 6;

/// What [`picture`](super::picture) draws, with a title over each panel, the vehicle and a scale in metres on each
/// view from overhead, and a legend of the classes that occur. It is 1,208 pixels wide.
///
/// # Panics
/// If `prediction` does not have one class for each voxel.
pub fn figure(frame: &Frame, prediction: &[u8]) -> Rgb {
    let mut rows = panels(frame, prediction);
    rows.last_mut().into_iter().flatten().for_each(|view| mark(&mut view.pixels, frame));
    let legend = legend(frame, prediction);
    let panels_height: u32 = rows.iter().map(|row| LINE + row_height(row) + GAP).sum();
    let legend_height = (legend.len() as u32).div_ceil(LEGEND_COLUMNS) * LINE;
    let mut figure = Rgb::from_fn(WIDTH, LINE + panels_height + legend_height + GAP, |_, _| BACKGROUND);

    write(&mut figure, [GAP, 0], &format!("{}, frame {}", frame.scene, frame.number), WIDTH, LIGHT);
    let mut top = LINE;
    for row in &rows {
        for (Panel { title, pixels }, column) in row.iter().zip(0..) {
            let left = column * (PANEL + GAP);
            write(&mut figure, [left + GAP, top], title, PANEL - GAP, LIGHT);
            paint(&mut figure, [left, top + LINE], [pixels.width, pixels.height], |x, y, _| pixels.pixel(x, y));
        }
        top += LINE + row_height(row) + GAP;
    }
    for (&(name, colour), place) in legend.iter().zip(0..) {
        let [x, y] = [GAP + place % LEGEND_COLUMNS * (WIDTH / LEGEND_COLUMNS), top + place / LEGEND_COLUMNS * LINE];
        paint(&mut figure, [x, y + 4], [14, 14], |_, _, _| colour);
        write(&mut figure, [x + LINE, y], &name.replace('_', " "), WIDTH / LEGEND_COLUMNS - LINE, LIGHT);
    }
    figure
}

/// The name and the colour of all that the views show.
fn legend(frame: &Frame, prediction: &[u8]) -> Vec<(&'static str, [u8; 3])> {
    let mut occurs = [false; 256];
    let labelled = frame.labels.iter().flat_map(|labels| &labels.classes);
    prediction.iter().chain(labelled).for_each(|&class| occurs[usize::from(class)] = true);
    let classes = (0..FREE).filter(|&class| occurs[usize::from(class)]);
    let mut legend: Vec<_> = classes.map(|class| (CLASS_NAMES[usize::from(class)], classes::colour(class))).collect();
    legend.push(("free", EMPTY));
    legend.extend(frame.labels.is_some().then_some(("not observed", UNKNOWN)));
    legend
}

/// Draws a scale on a view from overhead, and an arrow for the vehicle if the grid is centred on it.
fn mark(view: &mut Rgb, frame: &Frame) {
    let grid = &frame.grid;
    let [length, width] = [0, 1].map(|axis| grid.shape[axis] as f32 * grid.voxel);
    let across = length.max(width);
    let metres = round_down(across / 4.0);
    let bar = (metres / across * PANEL as f32).round() as u32;
    let label = format!("{metres} m");
    let top = PANEL - LINE - GAP;
    paint(view, [GAP, top], [bar + label.len() as u32 * LETTER + 4 * GAP, LINE], |_, _, _| BACKGROUND);
    paint(view, [2 * GAP, top + LINE / 2 - 1], [bar, 3], |_, _, _| LIGHT);
    write(view, [bar + 4 * GAP, top], &label, PANEL, LIGHT);

    if (grid.min[0] + length / 2.0).hypot(grid.min[1] + width / 2.0) < grid.voxel {
        let arrow = |x: u32, y: u32, behind| if 3 * x.abs_diff(5) <= y { BACKGROUND } else { behind };
        paint(view, [PANEL / 2 - 5, PANEL / 2 - 8], [11, 16], arrow);
    }
}

/// The greatest 1, 2 or 5 times a power of ten that is no more than `value`.
fn round_down(value: f32) -> f32 {
    let power = 10f32.powf(value.log10().floor());
    [5.0, 2.0].into_iter().find(|factor| factor * power <= value).unwrap_or(1.0) * power
}

/// Writes as much of a line of `text` as fits in `room` pixels. Letters outside ASCII show as question marks.
fn write(canvas: &mut Rgb, [left, top]: [u32; 2], text: &str, room: u32, colour: [u8; 3]) {
    let raster = |letter| get_raster(letter, FontWeight::Regular, RasterHeight::Size16);
    let glyphs = text.chars().filter_map(|letter| raster(letter).or(raster('?')));
    for (glyph, place) in glyphs.zip(0..room / LETTER) {
        let size = [glyph.width() as u32, glyph.height() as u32];
        paint(canvas, [left + place * LETTER, top + (LINE - size[1]) / 2], size, |x, y, behind| {
            let ink = u32::from(glyph.pixel(x as usize, y as usize).unwrap_or(0));
            [0, 1, 2].map(|at| ((u32::from(colour[at]) * ink + u32::from(behind[at]) * (255 - ink)) / 255) as u8)
        });
    }
}

/// Recolours a rectangle. `colour` gets a place in the rectangle and what was there.
fn paint(canvas: &mut Rgb, [left, top]: [u32; 2], size: [u32; 2], colour: impl Fn(u32, u32, [u8; 3]) -> [u8; 3]) {
    let pixels = canvas.data.as_chunks_mut::<3>().0;
    for y in 0..size[1].min(canvas.height.saturating_sub(top)) {
        for x in 0..size[0].min(canvas.width.saturating_sub(left)) {
            let pixel = &mut pixels[((top + y) * canvas.width + left + x) as usize];
            *pixel = colour(x, y, *pixel);
        }
    }
}
