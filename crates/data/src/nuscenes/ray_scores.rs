//! RayIoU: labels and predictions compared by what a LiDAR's beams would meet first in each.
//!
//! Tang et al., "Fully Sparse 3D Occupancy Prediction" (2024). A surface that is thick gains nothing here, and one that
//! is a voxel off loses little. The paper casts from eight places along the vehicle's path, and this from one.

use std::f64::consts::{FRAC_PI_2, TAU};

use glam::{DVec2, DVec3, Vec3};
use serde::{Deserialize, Serialize};

use super::{FREE, Grid, Labels, Origin, made_labels::rays};

const CLASSES: usize = FREE as usize;
/// How far the predicted range may be from the true one, in metres. The score is the mean over these.
const TOLERANCES: [f32; 3] = [1.0, 2.0, 4.0];
const BEARINGS: usize = 360;
/// In radians.
const HIGHEST_BEAM: f64 = 0.21;
/// Where nuScenes' LiDAR is on its vehicle.
const LIDAR: DVec3 = DVec3::new(0.9858, 0.0, 1.8402);

/// Counts the beams that meet something in the labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RayScores {
    /// For each class: the beams that end in it by the labels, plus those that do by the predictions.
    ends: [u64; CLASSES],
    /// And those that do by both, within each tolerance.
    right: [[u64; TOLERANCES.len()]; CLASSES],
}

impl RayScores {
    /// Counts one frame. `prediction` has a class id for each voxel of `grid`.
    pub fn add(&mut self, grid: &Grid, labels: &Labels, prediction: &[u8]) {
        let sensor = if grid.origin == Origin::Ego { LIDAR } else { DVec3::ZERO };
        let (from, reach) = (grid.in_voxels(sensor), 2.0 * grid.extent().length());
        let range = |voxel: usize| Vec3::from(grid.centre(voxel)).distance(sensor.as_vec3());
        for direction in beams() {
            let mut first = [None; 2];
            rays::walk(grid, from, from + reach * direction, |voxel| {
                for (first, classes) in first.iter_mut().zip([&labels.classes[..], prediction]) {
                    *first = first.or((classes[voxel] != FREE).then_some((usize::from(classes[voxel]), voxel)));
                }
            });
            let [Some((class, voxel)), predicted] = first else { continue };
            self.ends[class] += 1;
            let Some((predicted, other)) = predicted else { continue };
            self.ends[predicted] += 1;
            for (right, tolerance) in self.right[class].iter_mut().zip(TOLERANCES) {
                *right += u64::from(predicted == class && (range(other) - range(voxel)).abs() < tolerance);
            }
        }
    }

    /// Counts the frames that `other` has counted.
    pub fn merge(&mut self, other: &Self) {
        let counts = self.ends.iter_mut().chain(self.right.as_flattened_mut());
        counts.zip(other.ends.iter().chain(other.right.as_flattened())).for_each(|(count, more)| *count += more);
    }

    /// The mean over the tolerances and over the classes that a beam ended in. `None` if none did.
    pub fn iou(&self) -> Option<f64> {
        let classes = self.ends.iter().zip(&self.right).filter(|(ends, _)| **ends > 0);
        let all: Vec<f64> =
            classes.flat_map(|(ends, right)| right.map(|right| right as f64 / (ends - right) as f64)).collect();
        (!all.is_empty()).then(|| all.iter().sum::<f64>() / all.len() as f64)
    }
}

/// The ten lowest meet flat ground at even distances, and the others rise by the step between the last two of those.
fn beams() -> impl Iterator<Item = DVec3> {
    let low = |beam: u32| f64::from(beam).atan() - FRAC_PI_2;
    let step = low(10) - low(9);
    let higher = (1..).map(move |beam| low(10) + f64::from(beam) * step);
    let pitches = (1..=10).map(low).chain(higher.take_while(move |pitch| pitch - step < HIGHEST_BEAM));
    pitches.flat_map(|pitch| {
        let bearings = (0..BEARINGS).map(|bearing| DVec2::from_angle(TAU * bearing as f64 / BEARINGS as f64));
        bearings.map(move |bearing| (bearing * pitch.cos()).extend(pitch.sin()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRID: Grid = Grid::new([-20.0, -20.0, -1.0], 0.5, [80, 80, 16]);

    /// A round wall of `class` that starts at `radius`, and goes on for `thickness`.
    fn wall(class: u8, radius: f32, thickness: f32) -> Vec<u8> {
        let is_wall = |[x, y, _]: [f32; 3]| (radius..radius + thickness).contains(&(x - 1.0).hypot(y));
        (0..GRID.voxels()).map(|voxel| if is_wall(GRID.centre(voxel)) { class } else { FREE }).collect()
    }

    #[test]
    fn only_the_class_and_the_range_of_the_first_surface_count() {
        let labels = Labels::new(wall(15, 12.0, 1.0), vec![true; GRID.voxels()]);
        let score = |prediction: Vec<u8>| {
            let mut scores = RayScores::default();
            scores.add(&GRID, &labels, &prediction);
            scores.iou().unwrap()
        };
        assert_eq!(beams().count(), 39 * 360);
        assert_eq!(
            [score(wall(15, 12.0, 6.0)), score(wall(16, 12.0, 1.0)), score(wall(15, 6.0, 1.0))],
            [1.0, 0.0, 0.0]
        );
        assert!((score(wall(15, 9.0, 1.0)) - 1.0 / 3.0).abs() < 0.01, "3 m off is within one of the three tolerances");
    }
}
