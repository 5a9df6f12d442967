//! What is known of an opened data set, from which its frames are loaded.

use super::{
    files::Files,
    geometry::{Transform, space},
    grid::{Grid, Origin},
    index::Index,
    labels::{Benchmark, LabelSource},
    layout::Layout,
    point_format::PointFormat,
};
use crate::Skipped;

/// All that is known of a data set before a sensor file is read. Frames are numbered as in the index.
pub(super) struct Catalog {
    pub layout: Layout,
    pub index: Index,
    /// The images and scans, and the scans' classes.
    pub files: Files,
    pub lidarseg: Files,
    pub grid: Grid,
    pub source: LabelSource,
    pub benchmark: Option<Benchmark>,
    /// The class of each value in a lidarseg file.
    pub point_classes: [Option<u8>; 256],
    pub point_format: PointFormat,
    /// For each frame, the number of points in its scan, if that can be used.
    pub points: Vec<Option<u32>>,
    /// The frames that can be used. A position in this list is a frame's id.
    pub accepted: Vec<Accepted>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Accepted {
    pub frame: u32,
    pub labelled: bool,
}

impl Catalog {
    /// The reading whose instant a frame stands for: the scan, or the first image on a vehicle without LiDAR.
    pub fn reference(&self, frame: u32) -> usize {
        self.index.lidar_of(frame).unwrap_or_else(|| self.index.readings_of(frame).start)
    }

    pub fn ego_to_grid(&self, frame: u32) -> Transform<space::Ego, space::Grid> {
        match self.grid.origin {
            Origin::Ego => Transform::IDENTITY,
            Origin::Lidar => self.index.sensor_to_ego(self.reference(frame)).inverse().then(Transform::IDENTITY),
        }
    }

    pub fn global_to_grid(&self, frame: u32) -> Transform<space::Global, space::Grid> {
        self.index.ego_to_global(self.reference(frame)).inverse().then(self.ego_to_grid(frame))
    }

    /// A frame that is left out for something that no single file is to blame for.
    pub fn skip(&self, frame: u32, reason: impl ToString) -> Skipped {
        let token = &self.index.samples[frame as usize].token;
        Skipped::new(format!("{}, token {token}", self.layout.table("sample").display()), reason)
    }

    /// How the data was understood, a line for each part.
    pub fn readings(&self) -> Vec<String> {
        let (index, tables) = (&self.index, self.layout.tables.display());
        let mut lines = vec![format!("{tables}: the tables list {} key frames", index.samples.len())];
        if let Some(&Accepted { frame, .. }) = self.accepted.first() {
            let channel = |reading: usize| &*index.mount(reading).channel;
            let cameras: Vec<_> = index.cameras_of(frame).map(channel).collect();
            lines.push(format!("Cameras: {}", cameras.join(", ")));
            let floats = self.point_format.floats();
            let lidar = index.lidar_of(frame).map(channel);
            lines.extend(lidar.map(|lidar| format!("LiDAR: {lidar}, with {floats} floats a point (--lidar-fields)")));
        }
        let folder = self.benchmark.as_ref().map(|benchmark| benchmark.folder.display());
        lines.extend(folder.map(|folder| format!("{folder}: {} (--labels)", self.source)));
        lines
    }
}
