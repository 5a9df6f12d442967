//! Draws a frame and a prediction for it, with no display or font.

use glam::DVec2;

use super::{Camera, FREE, Frame, classes};
use crate::pixels::{Crop, Filter, Rgb};

/// The width of a panel and the gap between panels, in pixels.
pub(super) const PANEL: u32 = 400;
pub(super) const GAP: u32 = 4;
const COLUMNS: usize = 3;
pub(super) const WIDTH: u32 = (PANEL + GAP) * COLUMNS as u32 - GAP;
pub(super) const BACKGROUND: [u8; 3] = [24, 26, 30];
pub(super) const EMPTY: [u8; 3] = [255; 3];
pub(super) const UNKNOWN: [u8; 3] = [228, 230, 234];

/// One camera, or one view from overhead.
pub(super) struct Panel<'a> {
    pub(super) title: &'a str,
    pub(super) pixels: Rgb,
}

/// The cameras, front ones first and from left to right, above views from overhead with the vehicle facing up.
///
/// The first view is the prediction. If the frame has labels, the second is the prediction in the voxels that are
/// scored and the third is the label. The picture is 1,208 pixels wide.
///
/// # Panics
/// If `prediction` does not have one class for each voxel.
pub fn picture(frame: &Frame, prediction: &[u8]) -> Rgb {
    let rows = panels(frame, prediction);
    // For each line of the picture, the row of panels that it runs through and its height in them.
    let lines: Vec<_> = rows.iter().flat_map(|row| (0..row_height(row) + GAP).map(move |y| (row, y))).collect();
    Rgb::from_fn(WIDTH, lines.len() as u32 - GAP, |x, y| {
        let ((row, y), column, x) = (lines[y as usize], x / (PANEL + GAP), x % (PANEL + GAP));
        let panel = row.get(column as usize).map(|panel| &panel.pixels);
        panel.filter(|panel| x < panel.width && y < panel.height).map_or(BACKGROUND, |panel| panel.pixel(x, y))
    })
}

/// The rows of cameras, and last the row of views.
pub(super) fn panels<'a>(frame: &'a Frame, prediction: &[u8]) -> Vec<Vec<Panel<'a>>> {
    assert_eq!(prediction.len(), frame.grid.voxels(), "one class for each voxel");
    let forward = DVec2::new(frame.forward[0].into(), frame.forward[1].into());
    let mut cameras: Vec<_> = frame.cameras.iter().filter(|camera| !camera.pixels.data.is_empty()).collect();
    cameras.sort_by_key(|camera| {
        let axis = DVec2::new(camera.camera_to_grid[0][2], camera.camera_to_grid[1][2]);
        (axis.dot(forward) < 0.0, (axis.perp_dot(forward) * 1000.0) as i32)
    });
    let mut rows: Vec<Vec<Panel>> =
        cameras.chunks(COLUMNS).map(|row| row.iter().copied().map(thumbnail).collect()).collect();

    let whole = overhead(frame, forward, |voxel| Some(prediction[voxel]));
    let mut views = vec![Panel { title: "Prediction, from above", pixels: whole }];
    if let Some(labels) = &frame.labels {
        for (title, classes) in [("Prediction where it is scored", prediction), ("Label", &labels.classes)] {
            let pixels = overhead(frame, forward, |voxel| labels.mask[voxel].then(|| classes[voxel]));
            views.push(Panel { title, pixels });
        }
    }
    rows.push(views);
    rows
}

pub(super) fn row_height(row: &[Panel]) -> u32 {
    row.iter().map(|panel| panel.pixels.height).max().unwrap_or(0)
}

fn thumbnail(Camera { name, pixels, .. }: &Camera) -> Panel<'_> {
    let longer = u64::from(pixels.width.max(pixels.height));
    let fit = |side: u32| (u64::from(side) * u64::from(PANEL) / longer).max(1) as u32;
    Panel { title: name, pixels: pixels.resize(Crop::WHOLE, fit(pixels.width), fit(pixels.height), Filter::Bilinear) }
}

/// The colour of the highest occupied voxel of each column, lighter with height. `class` is `None` where unknown.
fn overhead(frame: &Frame, forward: DVec2, class: impl Fn(usize) -> Option<u8>) -> Rgb {
    let (grid, layers) = (&frame.grid, frame.grid.shape[2]);
    // The grid is turned by quarters only, which keeps its voxels square.
    let up =
        if forward.x.abs() >= forward.y.abs() { DVec2::X * forward.x.signum() } else { DVec2::Y * forward.y.signum() };
    let extent = grid.extent().truncate();
    Rgb::from_fn(PANEL, PANEL, |x, y| {
        let [left, ahead] = [x, y].map(|at| (0.5 - (f64::from(at) + 0.5) / f64::from(PANEL)) * extent.max_element());
        let Some(floor) = grid.voxel_at((extent / 2.0 + ahead * up + left * up.perp()).extend(0.0)) else {
            return BACKGROUND;
        };
        let mut known = (0..layers).rev().filter_map(|layer| Some((layer, class(floor + layer)?))).peekable();
        let nothing = if known.peek().is_some() { EMPTY } else { UNKNOWN };
        known.find(|&(_, class)| class != FREE).map_or(nothing, |(layer, class)| {
            let light = 0.8 + 0.4 * layer as f32 / layers as f32;
            classes::colour(class).map(|value| (f32::from(value) * light) as u8)
        })
    })
}
