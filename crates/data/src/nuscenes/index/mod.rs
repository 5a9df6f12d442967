//! The index: all that is needed of the JSON tables, cached as four Parquet files.
//!
//! Frames, mounts and readings are held in memory. Boxes stay on disk, and are read for a few frames at a time.

mod build;
mod columns;
mod json;
mod records;
mod seal;

use std::{
    fs,
    ops::{Range, RangeInclusive},
    path::{Path, PathBuf},
};

pub(super) use build::point_classes;
use columns::Record;
pub(super) use records::{Annotation, Mount, Reading, Sample};

use super::{
    classes::FREE,
    geometry::{
        Transform,
        space::{Ego, Global, Sensor},
    },
    layout::Layout,
};
use crate::{
    Bytes, Error, Result,
    cache::{self, Stamp},
};

const REQUIRED_TABLES: [&str; 6] = ["scene", "sample", "sensor", "calibrated_sensor", "sample_data", "ego_pose"];
const BOX_TABLES: [&str; 3] = ["category", "instance", "sample_annotation"];

/// The most boxes in one key frame. nuScenes has under 200.
pub(super) const MAX_BOXES: usize = 2048;

pub(super) struct Index {
    pub samples: Vec<Sample>,
    pub mounts: Vec<Mount>,
    pub readings: Vec<Reading>,
    pub box_count: usize,
    /// Changes with any table.
    pub stamp: Stamp,
    boxes: PathBuf,
}

impl Index {
    /// Reads the cached index of these tables, or makes it if there is none that is whole.
    pub fn open(layout: &Layout) -> Result<Self> {
        let mut stamp = Stamp::new("nuscenes index 1");
        for table in REQUIRED_TABLES.map(|name| layout.table(name)) {
            if !table.exists() {
                return Err(Error::invalid(table, "this table is missing", "unpack the metadata archive again"));
            }
            stamp.file(&table)?;
        }
        for table in BOX_TABLES.map(|name| layout.table(name)).iter().chain(&layout.lidarseg) {
            if table.exists() {
                stamp.file(table)?;
            }
        }
        let stem = cache::folder("nuscenes")?.join(stamp.name());
        let [samples, mounts, readings, boxes] =
            ["samples", "mounts", "readings", "boxes"].map(|part| stem.with_extension(format!("{part}.parquet")));

        let cached = || {
            [&samples, &mounts, &readings, &boxes].iter().all(|part| seal::holds(part)).then_some(())?;
            columns::count(&boxes)?;
            let parts = (load(&samples)?, load(&mounts)?, load::<Reading>(&readings)?);
            parts.2.is_sorted_by_key(|reading| reading.frame).then_some(parts)
        };
        let (samples, mounts, readings) = match cached() {
            Some(parts) => parts,
            None => {
                let parts = build::build(layout, &boxes)?;
                columns::write(&samples, |append| append(&parts.0))?;
                columns::write(&mounts, |append| append(&parts.1))?;
                columns::write(&readings, |append| append(&parts.2))?;
                parts
            }
        };
        Ok(Self { samples, mounts, readings, box_count: columns::count(&boxes).unwrap_or(0), stamp, boxes })
    }

    /// The numbers of one frame's readings.
    pub fn readings_of(&self, frame: u32) -> Range<usize> {
        let start = self.readings.partition_point(|reading| reading.frame < frame);
        start..start + self.readings[start..].iter().take_while(|reading| reading.frame == frame).count()
    }

    /// The numbers of one frame's images.
    pub fn cameras_of(&self, frame: u32) -> impl Iterator<Item = usize> {
        self.mounted(frame).filter(|(_, mount)| mount.is_camera).map(|(reading, _)| reading)
    }

    /// The reading of `LIDAR_TOP`, else of the frame's first LiDAR.
    pub fn lidar_of(&self, frame: u32) -> Option<usize> {
        let lidars = self.mounted(frame).filter(|(_, mount)| !mount.is_camera);
        lidars.min_by_key(|(_, mount)| &*mount.channel != "LIDAR_TOP").map(|(reading, _)| reading)
    }

    fn mounted(&self, frame: u32) -> impl Iterator<Item = (usize, &Mount)> {
        let with_mount = |reading: usize| Some((reading, self.mounts.get(self.readings[reading].mount as usize)?));
        self.readings_of(frame).filter_map(with_mount)
    }

    /// The reading must be one that has a mount.
    pub fn mount(&self, reading: usize) -> &Mount {
        &self.mounts[self.readings[reading].mount as usize]
    }

    pub fn sensor_to_ego(&self, reading: usize) -> Transform<Sensor, Ego> {
        self.mount(reading).sensor_to_ego.transform()
    }

    pub fn ego_to_global(&self, reading: usize) -> Transform<Ego, Global> {
        self.readings[reading].ego_to_global.transform()
    }

    pub fn sensor_to_global(&self, reading: usize) -> Transform<Sensor, Global> {
        self.sensor_to_ego(reading).then(self.ego_to_global(reading))
    }

    /// Whether the boxes are still in the cache, and sound.
    pub fn has_its_boxes(&self) -> bool {
        seal::holds(&self.boxes)
    }

    /// The boxes of each of `frames`.
    pub fn boxes(&self, frames: RangeInclusive<u32>) -> Result<Vec<Vec<Annotation>>> {
        let mut lists: Vec<Vec<Annotation>> = frames.clone().map(|_| Vec::new()).collect();
        columns::read(&self.boxes, Some(&frames), |row: Annotation| {
            if frames.contains(&row.frame) && row.class < FREE {
                let list = &mut lists[(row.frame - frames.start()) as usize];
                list.extend((list.len() <= MAX_BOXES).then_some(row));
            }
        })?;
        let fault = |cause: String| Error::invalid("sample_annotation.json", cause, "correct the table");
        for (list, frame) in lists.iter().zip(frames) {
            let token = &self.samples[frame as usize].token;
            if list.len() > MAX_BOXES {
                return Err(fault(format!("sample {token} has more than the limit of {MAX_BOXES} boxes")));
            }
            if !list.iter().all(|row| row.body_to_global.is_valid()) {
                return Err(fault(format!("sample {token} has a box whose rotation is not a unit quaternion")));
            }
        }
        Ok(lists)
    }

    /// The working memory of [`Index::boxes`] for so many frames: a group of rows, the file's footer, and the lists.
    pub fn box_scratch(&self, frames: usize) -> Bytes {
        let lists = Bytes(2 * size_of::<Annotation>() as u64) * self.box_count.min(frames * (MAX_BOXES + 1));
        Bytes::mib(4) + Bytes(2) * self.box_count + lists
    }

    /// A bound on the memory that it takes to build this index, or to hold it with what is known of each file.
    pub fn bytes(&self, layout: &Layout) -> Bytes {
        // A list counts twice, as it is copied when it grows. The rest is the allocator's share and the hash tables.
        let reading = |row: &Reading| 2 * size_of::<Reading>() + row.file.len() + 2 * row.lidarseg.len() + 80;
        // With the reason why it is skipped, should it be.
        let sample = |row: &Sample| 2 * (row.token.len() + row.scene.len()) + 512;
        let rows = self.readings.iter().map(reading).chain(self.samples.iter().map(sample)).sum::<usize>();
        // What is made of a row of these tables is smaller than twice its text.
        let small_tables = ["scene", "calibrated_sensor", "instance"].map(|name| fs::metadata(layout.table(name)));
        let small_tables = small_tables.iter().flatten().map(|table| Bytes(table.len()) * 2).sum();
        Bytes::mib(12) + Bytes(rows as u64) + small_tables + Bytes(2) * self.box_count
    }
}

fn load<R: Record>(path: &Path) -> Option<Vec<R>> {
    let mut rows = Vec::new();
    rows.try_reserve_exact(columns::count(path)?).ok()?;
    columns::read(path, None, |row| rows.push(row)).ok()?;
    Some(rows)
}
