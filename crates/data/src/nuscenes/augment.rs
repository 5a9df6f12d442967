//! Random changes to a frame that keep its images, its calibration and its labels in agreement.
//!
//! After Huang et al., "BEVDet" (2021), who found that changing the images helps only if the scene is changed too.

use glam::{Mat2, Vec2};

use super::{Camera, FREE, Frame, Grid, Labels};
use crate::{Key, Rng, pixels::Rgb};

/// The most that brightness, contrast and saturation change either way, as a share.
const MOST_TINT: f64 = 0.15;

impl Frame {
    /// The scene mirrored about the grid's origin and turned by up to `most_turn` radians either way, and each image
    /// mirrored and tinted, by draws from `key`.
    ///
    /// Voxels that come from outside the grid are not scored. [`Dataset::objects`](super::Dataset::objects) still gives
    /// the boxes of the frame as it was.
    #[must_use]
    pub fn augmented(mut self, key: Key, most_turn: f64) -> Self {
        let mut rng = key.rng();
        let mirror = Vec2::from([(); 2].map(|()| if rng.below(2) == 0 { 1.0 } else { -1.0 }));
        let turn = most_turn * rng.between(-1.0, 1.0);
        self.move_scene(Mat2::from_angle(turn as f32) * Mat2::from_diagonal(mirror));
        for camera in &mut self.cameras {
            if rng.below(2) == 0 {
                camera.mirror();
            }
            tint(&mut camera.pixels, &mut rng);
        }
        self
    }

    /// Takes each point of the ground to `change` times it. That must keep lengths, so that its transpose undoes it.
    fn move_scene(&mut self, change: Mat2) {
        let moved = |x: f32, y: f32| (change * Vec2::new(x, y)).to_array();
        for [x, y, _] in self.points.iter_mut().chain([&mut self.forward]) {
            [*x, *y] = moved(*x, *y);
        }
        for camera in &mut self.cameras {
            for [x, y, ..] in &mut camera.grid_to_image {
                [*x, *y] = moved(*x, *y);
            }
            let [xs, ys, _] = &mut camera.camera_to_grid;
            for (x, y) in xs.iter_mut().zip(ys) {
                [*x, *y] = (change.as_dmat2() * glam::DVec2::new(*x, *y)).to_array();
            }
        }
        self.labels = self.labels.take().map(|labels| moved_labels(&labels, &self.grid, change.transpose()));
    }
}

/// Each column of voxels takes the labels of the one that `undo` takes its centre to.
fn moved_labels(labels: &Labels, grid: &Grid, undo: Mat2) -> Labels {
    let (mut moved, layers) = (Labels::new(vec![FREE; grid.voxels()], vec![false; grid.voxels()]), grid.shape[2]);
    for to in (0..grid.voxels()).step_by(layers) {
        let [x, y, z] = grid.centre(to);
        if let Some(from) = grid.locate((undo * Vec2::new(x, y)).extend(z).into()) {
            moved.classes[to..to + layers].copy_from_slice(&labels.classes[from..from + layers]);
            moved.mask[to..to + layers].copy_from_slice(&labels.mask[from..from + layers]);
        }
    }
    moved
}

impl Camera {
    /// Swaps left and right. Its x axis then points the other way.
    fn mirror(&mut self) {
        let width = self.pixels.width as usize;
        self.pixels.data.as_chunks_mut::<3>().0.chunks_mut(width).for_each(<[_]>::reverse);
        let [across, _, depth] = &mut self.grid_to_image;
        across.iter_mut().zip(depth).for_each(|(across, depth)| *across = width as f32 * *depth - *across);
        self.camera_to_grid.iter_mut().for_each(|row| row[0] = -row[0]);
    }
}

fn tint(image: &mut Rgb, rng: &mut Rng) {
    let [brightness, contrast, saturation] = [(); 3].map(|()| 1.0 + rng.between(-MOST_TINT, MOST_TINT) as f32);
    for pixel in image.data.as_chunks_mut::<3>().0 {
        let [red, green, blue] = pixel.map(f32::from);
        let grey = 0.299 * red + 0.587 * green + 0.114 * blue;
        let change = |level: f32| brightness * (128.0 + contrast * (grey + saturation * (level - grey) - 128.0));
        *pixel = [red, green, blue].map(|level| (change(level) + 0.5) as u8);
    }
}
