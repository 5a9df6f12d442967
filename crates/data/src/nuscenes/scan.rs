//! Reads the returns in a LiDAR scan.

use std::{fs::File, io::Read, ops::Range, path::Path};

use glam::DVec3;

use super::{catalog::Catalog, files::Files, labels::LabelSource};
use crate::{Bytes, Skipped};

/// Returns from farther than this, in metres, are faults of the file.
const MAX_RANGE: f64 = 1000.0;
/// A beam that found nothing is stored as a point this close to the sensor, in metres.
const MIN_RANGE: f64 = 1.0;
/// The vehicle's outline in its own frame, with room for the mirrors: along x, and to either side.
const VEHICLE: (Range<f64>, f64) = (-1.2..4.0, 1.1);

/// One return.
pub(super) struct Point {
    /// In the sensor's frame.
    pub position: DVec3,
    /// From lidarseg, where that is the source of labels.
    pub class: Option<u8>,
}

/// The median of `counts`, if most of them are within a twentieth of it, as those of a spinning sensor are.
pub(super) fn usual_count(mut counts: Vec<u32>) -> Option<u32> {
    counts.sort_unstable();
    let median = *counts.get(counts.len() / 2)?;
    (counts.iter().filter(|count| count.abs_diff(median) <= median / 20).count() * 2 > counts.len()).then_some(median)
}

/// The memory that [`read`] takes for so many points, its result included.
pub(super) fn scratch(catalog: &Catalog, points: usize) -> Bytes {
    Bytes((catalog.point_format.bytes() + 1 + size_of::<Point>()) as u64) * points
}

/// The returns of a frame's scan, without those from the vehicle itself. None if the frame has no usable scan.
pub(super) fn read(catalog: &Catalog, frame: u32) -> Result<Vec<Point>, Skipped> {
    let (Some(count), Some(lidar)) = (catalog.points[frame as usize], catalog.index.lidar_of(frame)) else {
        return Ok(Vec::new());
    };
    let read = |files: &Files, width: usize| read_exactly(&files.path(&catalog.index, lidar)?, count as usize * width);
    let bytes = read(&catalog.files, catalog.point_format.bytes())?;
    let categories = (catalog.source == LabelSource::Lidarseg).then(|| read(&catalog.lidarseg, 1)).transpose()?;

    let sensor_to_ego = catalog.index.sensor_to_ego(lidar);
    let mut points = Vec::with_capacity(count as usize);
    for (number, record) in bytes.chunks_exact(catalog.point_format.bytes()).enumerate() {
        let value = |axis: usize| f64::from(f32::from_le_bytes(record.as_chunks().0[axis]));
        let position = DVec3::new(value(0), value(1), value(2));
        let on_ego = sensor_to_ego.point(position);
        let is_own = VEHICLE.0.contains(&on_ego.x) && on_ego.y.abs() < VEHICLE.1;
        let class = categories.as_ref().map(|categories| catalog.point_classes[usize::from(categories[number])]);
        if (MIN_RANGE..MAX_RANGE).contains(&position.length()) && !is_own && class != Some(None) {
            points.push(Point { position, class: class.flatten() });
        }
    }
    Ok(points)
}

fn read_exactly(path: &Path, length: usize) -> Result<Vec<u8>, Skipped> {
    let mut bytes = Vec::with_capacity(length + 1);
    match File::open(path).and_then(|file| file.take(length as u64 + 1).read_to_end(&mut bytes)) {
        Ok(read) if read == length => Ok(bytes),
        Ok(_) => Err(Skipped::new(path.display(), "the file has changed since the data was opened")),
        Err(cause) => Err(Skipped::new(path.display(), cause)),
    }
}
