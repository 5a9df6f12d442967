//! What the index keeps of the tables. Links are row numbers.

use super::columns::{Batch, Columns, FRAME, Record};
use crate::nuscenes::geometry::{Pose, Transform, space};

/// A key frame. They are sorted by scene, then by time.
pub(in crate::nuscenes) struct Sample {
    pub token: Box<str>,
    /// Empty if the scene table lacks it.
    pub scene: Box<str>,
}

impl Record for Sample {
    fn to_columns(columns: Columns<Self>) -> Columns<Self> {
        columns.texts("token", |row| &row.token).texts("scene", |row| &row.scene)
    }

    fn from_columns(batch: &Batch) -> Option<impl Iterator<Item = Self>> {
        let (token, scene) = (batch.texts("token")?, batch.texts("scene")?);
        Some(batch.rows().map(|row| Self { token: token.value(row).into(), scene: scene.value(row).into() }))
    }
}

/// How a camera or a LiDAR is mounted.
pub(in crate::nuscenes) struct Mount {
    pub channel: Box<str>,
    pub is_camera: bool,
    pub sensor_to_ego: Pose,
    /// The camera matrix by rows; zeros if the table has none.
    pub intrinsic: [f64; 9],
}

impl Record for Mount {
    fn to_columns(columns: Columns<Self>) -> Columns<Self> {
        columns
            .texts("channel", |row| &row.channel)
            .counts("is_camera", |row| row.is_camera.into())
            .reals("sensor_to_ego", |row| &row.sensor_to_ego.0)
            .reals("intrinsic", |row| &row.intrinsic)
    }

    fn from_columns(batch: &Batch) -> Option<impl Iterator<Item = Self>> {
        let (channel, is_camera) = (batch.texts("channel")?, batch.counts("is_camera")?);
        let (pose, intrinsic) = (batch.reals("sensor_to_ego")?, batch.reals("intrinsic")?);
        Some(batch.rows().map(move |row| Self {
            channel: channel.value(row).into(),
            is_camera: is_camera[row] != 0,
            sensor_to_ego: Pose(pose(row)),
            intrinsic: intrinsic(row),
        }))
    }
}

/// One image or scan of a key frame. They are sorted by frame, then by channel.
pub(in crate::nuscenes) struct Reading {
    pub frame: u32,
    /// Past the last mount if the calibration table lacks it.
    pub mount: u32,
    /// Relative to a root, with forward slashes.
    pub file: Box<str>,
    /// The file of this scan's point classes, or empty.
    pub lidarseg: Box<str>,
    /// Width and height; zeros where the table gives none.
    pub size: [u32; 2],
    /// At this sensor's own instant. Not valid if the pose table lacks it.
    pub ego_to_global: Pose,
}

impl Record for Reading {
    fn to_columns(columns: Columns<Self>) -> Columns<Self> {
        columns
            .counts(FRAME, |row| row.frame)
            .counts("mount", |row| row.mount)
            .texts("file", |row| &row.file)
            .texts("lidarseg", |row| &row.lidarseg)
            .counts("width", |row| row.size[0])
            .counts("height", |row| row.size[1])
            .reals("ego_to_global", |row| &row.ego_to_global.0)
    }

    fn from_columns(batch: &Batch) -> Option<impl Iterator<Item = Self>> {
        let (frame, mount) = (batch.counts(FRAME)?, batch.counts("mount")?);
        let (file, lidarseg) = (batch.texts("file")?, batch.texts("lidarseg")?);
        let (width, height, pose) = (batch.counts("width")?, batch.counts("height")?, batch.reals("ego_to_global")?);
        Some(batch.rows().map(move |row| Self {
            frame: frame[row],
            mount: mount[row],
            file: file.value(row).into(),
            lidarseg: lidarseg.value(row).into(),
            size: [width[row], height[row]],
            ego_to_global: Pose(pose(row)),
        }))
    }
}

/// The box around one object in one key frame. They keep the table's order.
pub(in crate::nuscenes) struct Annotation {
    pub frame: u32,
    /// The same for one object in all frames; [`Annotation::UNTRACKED`] if the instance table lacks it.
    pub instance: u32,
    pub class: u8,
    pub body_to_global: Pose,
    /// Length, width and height: along the box's own x, y and z.
    pub size: [f64; 3],
}

impl Annotation {
    pub const UNTRACKED: u32 = u32::MAX;

    pub fn transform(&self) -> Transform<space::Body, space::Global> {
        self.body_to_global.transform()
    }
}

impl Record for Annotation {
    fn to_columns(columns: Columns<Self>) -> Columns<Self> {
        columns
            .counts(FRAME, |row| row.frame)
            .counts("instance", |row| row.instance)
            .counts("class", |row| row.class.into())
            .reals("body_to_global", |row| &row.body_to_global.0)
            .reals("size", |row| &row.size)
    }

    fn from_columns(batch: &Batch) -> Option<impl Iterator<Item = Self>> {
        let (frame, instance, class) = (batch.counts(FRAME)?, batch.counts("instance")?, batch.counts("class")?);
        let (pose, size) = (batch.reals("body_to_global")?, batch.reals("size")?);
        Some(batch.rows().map(move |row| Self {
            frame: frame[row],
            instance: instance[row],
            class: class[row] as u8,
            body_to_global: Pose(pose(row)),
            size: size(row),
        }))
    }
}
