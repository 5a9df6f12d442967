//! Writes generated streets in nuScenes' format. Images and scans are traced from the same geometry.

mod sensors;
mod world;

use std::{collections::BTreeMap, f64::consts::TAU, fs, path::Path};

use glam::{DQuat, DVec3};
use rayon::prelude::*;
use sensors::{IMAGE_SIZE, SENSORS, Sensor};
use serde_json::{Value, json};
use world::Street;

use super::classes::CATEGORIES;
use crate::{Error, Key, Result};

const VERSION: &str = "v1.0-generated";
/// Seconds between key frames.
const PERIOD: f64 = 0.5;
/// How much larger than its object a box is, in metres, so that the points on its faces lie inside.
const BOX_SLACK: f64 = 0.001;

/// Rows by table.
type Tables = BTreeMap<&'static str, Vec<Value>>;

/// Writes `scenes` different streets of `frames_per_scene` key frames into `folder`, which is made if need be.
///
/// A frame has six 256 x 144 JPEG images, a LiDAR scan, boxes and lidarseg classes, and takes about 350 KB. The same
/// arguments give the same files.
pub fn generate(folder: &Path, scenes: usize, frames_per_scene: usize, seed: u64) -> Result<()> {
    let folders = SENSORS.iter().map(|sensor| format!("samples/{}", sensor.channel));
    for path in folders.chain([VERSION.to_owned(), format!("lidarseg/{VERSION}")]).map(|name| folder.join(name)) {
        fs::create_dir_all(&path).map_err(Error::io(&path))?;
    }
    let record = |number| Drive::new(number, frames_per_scene, Key::new(seed).named("street")).record(folder);
    let drives = (0..scenes).into_par_iter().map(record).collect::<Result<Vec<_>>>()?;

    let mut tables = fixed_tables();
    for (name, rows) in drives.into_iter().flatten() {
        tables.entry(name).or_default().extend(rows);
    }
    tables.into_iter().try_for_each(|(name, rows)| {
        write(folder, &format!("{VERSION}/{name}.json"), format!("{:#}\n", Value::from(rows)).as_bytes())
    })
}

fn write(folder: &Path, file: &str, content: &[u8]) -> Result<()> {
    let path = folder.join(file);
    fs::write(&path, content).map_err(Error::io(&path))
}

fn token(key: Key) -> String {
    format!("{:016x}{:016x}", key.bits(), key.at(0).bits())
}

/// The token of a row that all scenes share.
fn shared_token(table: &str, name: &str) -> String {
    token(Key::new(0).named(table).named(name))
}

fn wxyz(rotation: DQuat) -> [f64; 4] {
    [rotation.w, rotation.x, rotation.y, rotation.z]
}

fn fixed_tables() -> Tables {
    let category = |(index, (name, _)): (usize, &(&str, _))| json!({"token": shared_token("category", name), "name": name, "description": "", "index": index});
    let sensor = |sensor: &Sensor| {
        let modality = sensor.intrinsic().map_or("lidar", |_| "camera");
        json!({"token": shared_token("sensor", sensor.channel), "channel": sensor.channel, "modality": modality})
    };
    let calibration = |sensor: &Sensor| {
        json!({
            "token": shared_token("calibrated_sensor", sensor.channel),
            "sensor_token": shared_token("sensor", sensor.channel),
            "translation": sensor.position,
            "rotation": wxyz(sensor.rotation()),
            "camera_intrinsic": sensor.intrinsic().map_or(Vec::new(), Vec::from),
        })
    };
    let growing = ["scene", "sample", "sample_data", "ego_pose", "instance", "sample_annotation", "lidarseg"];
    let mut tables = Tables::from(growing.map(|name| (name, Vec::new())));
    tables.insert("category", CATEGORIES.iter().enumerate().map(category).collect());
    tables.insert("sensor", SENSORS.iter().map(sensor).collect());
    tables.insert("calibrated_sensor", SENSORS.iter().map(calibration).collect());
    tables
}

/// One scene, as it is recorded.
struct Drive {
    number: usize,
    frames: usize,
    key: Key,
    street: Street,
    /// Where the street lies on the map, and which way it runs.
    place: (DVec3, f64),
    tables: Tables,
}

impl Drive {
    fn new(number: usize, frames: usize, key: Key) -> Self {
        let (key, tables) = (key.at(number as u64), Tables::new());
        let mut rng = key.rng();
        let place = (DVec3::new(rng.between(200.0, 2000.0), rng.between(200.0, 2000.0), 0.0), rng.between(0.0, TAU));
        Self { number, frames, key, street: Street::new(&mut rng, frames as f64 * PERIOD), place, tables }
    }

    fn record(mut self, folder: &Path) -> Result<Tables> {
        let scene = json!({
            "token": token(self.key),
            "name": self.name(),
            "description": "A generated street",
            "nbr_samples": self.frames,
            "first_sample_token": self.link("sample", Some(0)),
            "last_sample_token": self.link("sample", self.frames.checked_sub(1)),
        });
        self.add("scene", scene);
        for number in 0..self.street.blocks.len() {
            let block = &self.street.blocks[number];
            if block.is_annotated() {
                let category = shared_token("category", block.category);
                self.add("instance", json!({"token": self.instance(number), "category_token": category}));
            }
        }
        for frame in 0..self.frames {
            let mut sample = self.chained("sample", frame, frame as f64 * PERIOD);
            sample["scene_token"] = token(self.key).into();
            self.add("sample", sample);
            SENSORS.iter().try_for_each(|sensor| self.record_sensor(folder, frame, sensor))?;
        }
        Ok(self.tables)
    }

    fn record_sensor(&mut self, folder: &Path, frame: usize, sensor: &Sensor) -> Result<()> {
        let (time, channel) = (frame as f64 * PERIOD + sensor.delay, sensor.channel);
        let (own, stem) = (self.link(channel, Some(frame)), format!("{}__{channel}__{frame:04}", self.name()));
        let (extension, format, [width, height], content) = match sensor.photograph(&self.street, time) {
            Some(image) => ("jpg", "jpg", IMAGE_SIZE, image.to_jpeg(85)),
            None => {
                let (scan, file) = (sensor.scan(&self.street, time), format!("lidarseg/{VERSION}/{own}_lidarseg.bin"));
                write(folder, &file, &scan.categories)?;
                self.add("lidarseg", json!({"token": own, "sample_data_token": own, "filename": file}));
                self.annotate(frame, &scan.returns);
                ("pcd.bin", "pcd", [0, 0], scan.points)
            }
        };
        let file = format!("samples/{channel}/{stem}.{extension}");
        write(folder, &file, &content)?;

        let mut row = self.chained(channel, frame, time);
        let (translation, rotation) = self.on_map(self.street.vehicle(time));
        let pose =
            json!({"token": own, "timestamp": row["timestamp"], "translation": translation, "rotation": rotation});
        row["sample_token"] = self.link("sample", Some(frame)).into();
        row["ego_pose_token"] = own.into();
        row["calibrated_sensor_token"] = shared_token("calibrated_sensor", channel).into();
        (row["filename"], row["fileformat"], row["is_key_frame"]) = (file.into(), format.into(), true.into());
        (row["width"], row["height"]) = (width.into(), height.into());
        self.add("ego_pose", pose);
        self.add("sample_data", row);
        Ok(())
    }

    fn annotate(&mut self, frame: usize, returns: &[usize]) {
        for (number, &returns) in returns.iter().enumerate() {
            let block = &self.street.blocks[number];
            if block.is_annotated() {
                let (translation, rotation) = self.on_map((block.centre(frame as f64 * PERIOD), block.yaw));
                let [length, width, height] = (block.size + BOX_SLACK).to_array();
                let row = json!({
                    "token": self.link(&self.instance(number), Some(frame)),
                    "sample_token": self.link("sample", Some(frame)),
                    "instance_token": self.instance(number),
                    "translation": translation,
                    "rotation": rotation,
                    "size": [width, length, height],
                    "num_lidar_pts": returns,
                });
                self.add("sample_annotation", row);
            }
        }
    }

    fn add(&mut self, table: &'static str, row: Value) {
        self.tables.entry(table).or_default().push(row);
    }

    fn name(&self) -> String {
        format!("street-{:04}", self.number + 1)
    }

    fn instance(&self, block: usize) -> String {
        token(self.key.named("instance").at(block as u64))
    }

    /// The token of a chain's row in one frame; empty before the first frame and after the last.
    fn link(&self, chain: &str, frame: Option<usize>) -> String {
        let frame = frame.filter(|&frame| frame < self.frames);
        frame.map_or_else(String::new, |frame| token(self.key.named(chain).at(frame as u64)))
    }

    /// The start of a row that has a time and neighbours.
    fn chained(&self, chain: &str, frame: usize, time: f64) -> Value {
        let seconds = 1.6e9 + self.number as f64 * 86_400.0 + time;
        json!({
            "token": self.link(chain, Some(frame)),
            "prev": self.link(chain, frame.checked_sub(1)),
            "next": self.link(chain, Some(frame + 1)),
            "timestamp": (seconds * 1e6).round() as u64,
        })
    }

    /// A position and a yaw in the street as a translation and a rotation on the map.
    fn on_map(&self, (position, yaw): (DVec3, f64)) -> ([f64; 3], [f64; 4]) {
        let (origin, heading) = self.place;
        ((origin + DQuat::from_rotation_z(heading) * position).to_array(), wxyz(DQuat::from_rotation_z(heading + yaw)))
    }
}
