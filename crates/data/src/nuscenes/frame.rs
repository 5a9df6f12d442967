//! One key frame, loaded.

use glam::DVec3;

use super::{
    Camera, Grid, Labels, camera,
    catalog::{Accepted, Catalog},
    made_labels, scan,
};
use crate::{Bytes, Result, Skipped};

/// The most LiDAR points in a [`Frame`]. A denser scan is thinned evenly.
pub const MAX_FRAME_POINTS: usize = 40_000;

/// What the vehicle's sensors recorded at one instant.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Frame {
    /// Its ordinal among all the frames that were accepted on opening. A selection does not change it.
    pub id: usize,
    /// The scene's name.
    pub scene: String,
    /// Its place in time among the scene's key frames, from 0.
    pub number: usize,
    /// The token of its row in the `sample` table.
    pub token: String,
    /// In the order of their names.
    pub cameras: Vec<Camera>,
    /// LiDAR returns in the grid's frame, in metres, without the vehicle's own. Some lie beyond the grid. Empty if the
    /// frame has no scan, or labels were not asked for.
    pub points: Vec<[f32; 3]>,
    /// `None` if they were not asked for, or the frame has none.
    pub labels: Option<Labels>,
    /// The grid that its labels, and predictions for it, lie on.
    pub grid: Grid,
    /// The way that the vehicle faces, as a unit vector in the grid's frame.
    pub forward: [f32; 3],
}

impl Frame {
    /// A name for this frame's files that is safe on every system, and sorts by scene and time.
    pub fn file_stem(&self) -> String {
        let safe = |letter: char| if letter.is_alphanumeric() || letter == '-' { letter } else { '_' };
        let part = |text: &str| text.chars().map(safe).take(80).collect::<String>();
        format!("{}_{:04}_{}", part(&self.scene), self.number, part(&self.token))
    }
}

/// An annotated box.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Object {
    /// An id into [`CLASS_NAMES`](super::CLASS_NAMES).
    pub class: u8,
    /// Length, width and height, in metres.
    pub size: [f64; 3],
    /// `[R | t]` from the grid's frame to the box's, which has x along its length and starts at its centre.
    pub grid_to_object: [[f64; 4]; 3],
}

impl Object {
    /// Whether a point in the grid's frame lies in the box.
    pub fn contains(&self, point: [f32; 3]) -> bool {
        let [x, y, z] = point.map(f64::from);
        let local = self.grid_to_object.map(|[a, b, c, d]| a * x + b * y + c * z + d);
        DVec3::from(local).abs().cmple(DVec3::from(self.size) / 2.0).all()
    }
}

pub(super) fn load(catalog: &Catalog, id: usize, image_size: [u32; 2], labels: bool) -> Result<Frame, Skipped> {
    let (Accepted { frame, labelled }, index) = (catalog.accepted[id], &catalog.index);
    let (sample, global_to_grid) = (&index.samples[frame as usize], catalog.global_to_grid(frame));
    let cameras = index.cameras_of(frame).map(|reading| camera::load(catalog, reading, global_to_grid, image_size));
    Ok(Frame {
        id,
        scene: sample.scene.to_string(),
        number: frame as usize - index.samples[..frame as usize].partition_point(|other| other.scene < sample.scene),
        token: sample.token.to_string(),
        cameras: cameras.collect::<Result<_, _>>()?,
        points: if labels { points(catalog, frame)? } else { Vec::new() },
        labels: (labels && labelled).then(|| load_labels(catalog, frame)).transpose()?,
        grid: catalog.grid,
        forward: catalog.ego_to_grid(frame).direction(DVec3::X).as_vec3().to_array(),
    })
}

/// The labels of a frame alone, if it has any.
pub(super) fn labels(catalog: &Catalog, id: usize) -> Option<Result<Labels, Skipped>> {
    let Accepted { frame, labelled } = catalog.accepted[id];
    labelled.then(|| load_labels(catalog, frame))
}

fn load_labels(catalog: &Catalog, frame: u32) -> Result<Labels, Skipped> {
    match &catalog.benchmark {
        Some(benchmark) => benchmark.read(&catalog.index, frame),
        None => made_labels::load(catalog, frame),
    }
}

fn labels_scratch(catalog: &Catalog, frame: u32) -> Bytes {
    catalog.benchmark.as_ref().map_or_else(|| made_labels::scratch(catalog, frame), |benchmark| benchmark.scratch())
}

fn points(catalog: &Catalog, frame: u32) -> Result<Vec<[f32; 3]>, Skipped> {
    let sensor_to_grid = catalog.index.sensor_to_ego(catalog.reference(frame)).then(catalog.ego_to_grid(frame));
    let scan = scan::read(catalog, frame)?;
    let kept = scan.len().min(MAX_FRAME_POINTS);
    let position = |number: usize| scan[(number as u64 * scan.len() as u64 / kept as u64) as usize].position;
    Ok((0..kept).map(|number| sensor_to_grid.point(position(number)).as_vec3().to_array()).collect())
}

pub(super) fn objects(catalog: &Catalog, id: usize) -> Result<Vec<Object>> {
    let frame = catalog.accepted[id].frame;
    let global_to_grid = catalog.global_to_grid(frame);
    let rows = catalog.index.boxes(frame..=frame)?.into_iter().flatten();
    let objects = rows.map(|row| {
        let body_to_grid = row.transform().then(global_to_grid);
        Object { class: row.class, size: row.size, grid_to_object: body_to_grid.inverse().rows() }
    });
    Ok(objects.collect())
}

/// The working memory of [`load`], besides the frame itself. Its parts are loaded one after another.
pub(super) fn scratch(catalog: &Catalog, id: usize, image_size: [u32; 2], labels: bool) -> Bytes {
    let Accepted { frame, labelled } = catalog.accepted[id];
    let images = catalog.index.cameras_of(frame).map(|reading| catalog.index.readings[reading].size);
    let scan = catalog.points[frame as usize].filter(|_| labels).map(|points| scan::scratch(catalog, points as usize));
    let labelling = (labels && labelled).then(|| labels_scratch(catalog, frame));
    images.map(|stored| camera::scratch(stored, image_size)).chain(scan).chain(labelling).max().unwrap_or_default()
}

/// The memory of a loaded frame.
pub(super) fn bytes(grid: &Grid, cameras: usize, [width, height]: [u32; 2]) -> Bytes {
    let camera = Bytes(u64::from(width) * u64::from(height)) * 3 + Bytes::kib(1);
    camera * cameras + Bytes(size_of::<[f32; 3]>() as u64) * MAX_FRAME_POINTS + Bytes(2) * grid.voxels() + Bytes::kib(1)
}
