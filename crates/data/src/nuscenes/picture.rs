//! Draws a frame and a prediction for it, with no display or font.

use glam::DVec2;

use super::{Camera, FREE, Frame, classes};
use crate::pixels::{Crop, Filter, Rgb};

/// The width of a panel and the gap between panels, in pixels.
const PANEL: u32 = 400;
const GAP: u32 = 4;
const COLUMNS: usize = 3;
const BACKGROUND: [u8; 3] = [24, 26, 30];
const EMPTY: [u8; 3] = [255; 3];
const UNKNOWN: [u8; 3] = [228, 230, 234];

/// The cameras, front ones first and from left to right, above views from overhead with the vehicle facing up.
///
/// The first view is the prediction. If the frame has labels, the second is the prediction in the voxels that are
/// scored and the third is the label. The picture is 1,208 pixels wide.
///
/// # Panics
/// If `prediction` does not have one class for each voxel.
pub fn picture(frame: &Frame, prediction: &[u8]) -> Rgb {
    assert_eq!(prediction.len(), frame.grid.voxels(), "one class for each voxel");
    let forward = DVec2::new(frame.forward[0].into(), frame.forward[1].into());
    let mut cameras: Vec<_> = frame.cameras.iter().filter(|camera| !camera.pixels.data.is_empty()).collect();
    cameras.sort_by_key(|camera| {
        let axis = DVec2::new(camera.camera_to_grid[0][2], camera.camera_to_grid[1][2]);
        (axis.dot(forward) < 0.0, (axis.perp_dot(forward) * 1000.0) as i32)
    });
    let mut rows: Vec<Vec<Rgb>> =
        cameras.chunks(COLUMNS).map(|row| row.iter().copied().map(thumbnail).collect()).collect();

    let mut views = vec![overhead(frame, forward, |voxel| Some(prediction[voxel]))];
    if let Some(labels) = &frame.labels {
        for classes in [prediction, &labels.classes] {
            views.push(overhead(frame, forward, |voxel| labels.mask[voxel].then(|| classes[voxel])));
        }
    }
    rows.push(views);

    // For each line of the picture, the row of panels that it runs through and its height in them.
    let height = |row: &[Rgb]| row.iter().map(|panel| panel.height).max().unwrap_or(0);
    let lines: Vec<_> = rows.iter().flat_map(|row| (0..height(row) + GAP).map(move |y| (row, y))).collect();
    Rgb::from_fn((PANEL + GAP) * COLUMNS as u32 - GAP, lines.len() as u32 - GAP, |x, y| {
        let ((row, y), column, x) = (lines[y as usize], x / (PANEL + GAP), x % (PANEL + GAP));
        let panel = row.get(column as usize).filter(|panel| x < panel.width && y < panel.height);
        panel.map_or(BACKGROUND, |panel| panel.pixel(x, y))
    })
}

fn thumbnail(Camera { pixels, .. }: &Camera) -> Rgb {
    let longer = u64::from(pixels.width.max(pixels.height));
    let fit = |side: u32| (u64::from(side) * u64::from(PANEL) / longer).max(1) as u32;
    pixels.resize(Crop::WHOLE, fit(pixels.width), fit(pixels.height), Filter::Bilinear)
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
