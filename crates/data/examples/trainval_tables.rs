//! Writes generated tables of the size of nuScenes' trainval, and times opening them.
//!
//!     trainval_tables write FOLDER [SCALE]   2.5 GB of JSON at scale 1, and an empty file for each key-frame reading
//!     trainval_tables open FOLDER            opens them once, and prints the time as JSON
//!
//! The first `open` with an empty `LOWBURN_CACHE` indexes; the next reopens. The rows have all of nuScenes' fields and
//! its layout, so `scripts/peers/nuscenes_tables.py` can time nuscenes-devkit on the same folder.

use std::{
    env,
    error::Error,
    fmt::{self, Display},
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use lowburn_data::{
    Key, Rng,
    nuscenes::{Dataset, Options},
};

const VERSION: &str = "v1.0-trainval";
// Trainval has 850 scenes, 34,149 key frames, 2,631,083 readings and poses, 64,386 objects and 1,166,187 boxes.
const SCENES: usize = 850;
const FRAMES: usize = 34_149;
const OBJECTS: usize = 76;
const BOXES: usize = 1_166_187;
/// Each channel, its modality and its readings for each key frame: 77 in all.
#[rustfmt::skip]
const SENSORS: [(&str, &str, usize); 12] = [
    ("RADAR_FRONT", "radar", 7), ("RADAR_FRONT_LEFT", "radar", 6), ("RADAR_FRONT_RIGHT", "radar", 6),
    ("RADAR_BACK_LEFT", "radar", 6), ("RADAR_BACK_RIGHT", "radar", 6), ("LIDAR_TOP", "lidar", 10),
    ("CAM_FRONT", "camera", 6), ("CAM_FRONT_RIGHT", "camera", 6), ("CAM_BACK_RIGHT", "camera", 6),
    ("CAM_BACK", "camera", 6), ("CAM_BACK_LEFT", "camera", 6), ("CAM_FRONT_LEFT", "camera", 6),
];
const CATEGORIES: [&str; 3] = ["vehicle.car", "human.pedestrian.adult", "movable_object.barrier"];

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write", folder] => write(Path::new(folder), SCENES)?,
        ["write", folder, scale] => write(Path::new(folder), (SCENES as f64 * scale.parse::<f64>()?).ceil() as usize)?,
        ["open", folder] => {
            let start = Instant::now();
            let dataset = Dataset::open(&[folder.into()], &Options::default()).map_err(|error| error.to_string())?;
            let (seconds, frames, bound) = (start.elapsed().as_secs_f64(), dataset.len(), dataset.index_bytes().0);
            println!(r#"{{"seconds": {seconds:.3}, "frames": {frames}, "index_bytes": {bound}}}"#);
        }
        _ => return Err("usage: trainval_tables write FOLDER [SCALE] | open FOLDER".into()),
    }
    Ok(())
}

/// A JSON array laid out as nuScenes' are: a value a line, without indentation.
struct Table(BufWriter<File>, &'static str);

impl Table {
    fn create(folder: &Path, name: &str) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 20, File::create(folder.join(format!("{VERSION}/{name}.json")))?);
        file.write_all(b"[")?;
        Ok(Self(file, ""))
    }

    fn row(&mut self, fields: &[(&str, &dyn Display)]) -> io::Result<()> {
        write!(self.0, "{}\n{{", std::mem::replace(&mut self.1, ","))?;
        for (number, (name, value)) in fields.iter().enumerate() {
            write!(self.0, "{}\n\"{name}\": {value}", if number == 0 { "" } else { "," })?;
        }
        self.0.write_all(b"\n}")
    }

    fn finish(mut self) -> io::Result<()> {
        self.0.write_all(b"\n]")?;
        self.0.flush()
    }
}

fn text(value: impl Display) -> impl Display {
    fmt::from_fn(move |f| write!(f, "\"{value}\""))
}

fn list<const N: usize>(values: [impl Display; N]) -> impl Display {
    fmt::from_fn(move |f| {
        let mut values = values.iter().enumerate();
        f.write_str("[")?;
        values.try_for_each(|(number, value)| write!(f, "{}\n{value}", if number == 0 { "" } else { "," }))?;
        f.write_str("\n]")
    })
}

/// The token of row `number` of a chain of `length` rows; the empty one outside it.
fn link(chain: Key, number: usize, length: usize) -> impl Display {
    let key = chain.at(number as u64);
    let digits = u128::from(key.bits()) << 64 | u128::from(key.at(0).bits());
    text(fmt::from_fn(move |f| if number < length { write!(f, "{digits:032x}") } else { Ok(()) }))
}

fn token(key: Key) -> impl Display {
    link(key, 0, 1)
}

fn rotation(rng: &mut Rng, tilt: f64) -> impl Display + use<> {
    let (sin, cos) = rng.between(0.0, 3.0).sin_cos();
    list([cos, tilt * rng.unit(), tilt * rng.unit(), sin])
}

fn write(folder: &Path, scenes: usize) -> io::Result<()> {
    fs::create_dir_all(folder.join(VERSION))?;
    write_small_tables(folder)?;
    let names = ["scene", "sample", "calibrated_sensor", "sample_data", "ego_pose", "instance", "sample_annotation"];
    let mut tables = names.iter().map(|name| Table::create(folder, name)).collect::<io::Result<Vec<_>>>()?;
    let [scene_table, samples, calibrations, readings, poses, objects, boxes] = &mut tables[..] else { unreachable!() };
    for number in 0..scenes {
        let share = |total: usize| total * (number + 1) / SCENES - total * number / SCENES;
        let scene =
            Scene { folder: folder.to_owned(), number, key: Key::new(1).at(number as u64), frames: share(FRAMES) };
        scene.write_frames(scene_table, samples)?;
        scene.write_readings(calibrations, readings, poses)?;
        scene.write_boxes(objects, boxes, share(BOXES))?;
    }
    tables.into_iter().try_for_each(Table::finish)
}

fn shared(name: &str) -> impl Display {
    token(Key::new(0).named(name))
}

fn write_small_tables(folder: &Path) -> io::Result<()> {
    let single = |name: &str, fields: &[(&str, &dyn Display)]| {
        let mut table = Table::create(folder, name)?;
        table.row(fields)?;
        table.finish()
    };
    single("attribute", &[("token", &shared("attribute")), ("name", &text("vehicle.moving"))])?;
    single("visibility", &[("token", &text(4)), ("level", &text("v80-100"))])?;
    single("log", &[("token", &shared("log")), ("location", &text("generated"))])?;
    single(
        "map",
        &[("token", &shared("map")), ("log_tokens", &list([shared("log")])), ("filename", &text("map.png"))],
    )?;
    File::create(folder.join("map.png"))?;

    let (mut categories, mut sensors) = (Table::create(folder, "category")?, Table::create(folder, "sensor")?);
    for name in CATEGORIES {
        categories.row(&[("token", &shared(name)), ("name", &text(name))])?;
    }
    for (channel, modality, _) in SENSORS {
        fs::create_dir_all(folder.join("samples").join(channel))?;
        sensors.row(&[("token", &shared(channel)), ("channel", &text(channel)), ("modality", &text(modality))])?;
    }
    categories.finish().and(sensors.finish())
}

struct Scene {
    folder: PathBuf,
    number: usize,
    key: Key,
    frames: usize,
}

impl Scene {
    fn sample(&self, frame: usize) -> impl Display {
        link(self.key.named("sample"), frame, self.frames)
    }

    fn timestamp(&self, frames: f64) -> u64 {
        1_531_000_000_000_000 + self.number as u64 * 60_000_000 + (frames * 500_000.0) as u64
    }

    fn write_frames(&self, scenes: &mut Table, samples: &mut Table) -> io::Result<()> {
        scenes.row(&[
            ("token", &token(self.key)),
            ("log_token", &shared("log")),
            ("nbr_samples", &self.frames),
            ("first_sample_token", &self.sample(0)),
            ("last_sample_token", &self.sample(self.frames - 1)),
            ("name", &text(format!("scene-{:04}", self.number + 1))),
            ("description", &text("Generated")),
        ])?;
        (0..self.frames).try_for_each(|frame| {
            samples.row(&[
                ("token", &self.sample(frame)),
                ("timestamp", &self.timestamp(frame as f64)),
                ("prev", &self.sample(frame.wrapping_sub(1))),
                ("next", &self.sample(frame + 1)),
                ("scene_token", &token(self.key)),
            ])
        })
    }

    fn write_readings(&self, calibrations: &mut Table, readings: &mut Table, poses: &mut Table) -> io::Result<()> {
        let mut rng = self.key.rng();
        for (channel, modality, rate) in SENSORS {
            let (chain, count) = (self.key.named(channel), rate * self.frames);
            let calibration = token(chain.named("calibration"));
            let (format, extension, [width, height], intrinsic) = match modality {
                "camera" => {
                    ("jpg", "jpg", [1600, 900], "[[1266.4, 0.0, 816.3], [0.0, 1266.4, 491.5], [0.0, 0.0, 1.0]]")
                }
                "lidar" => ("pcd", "pcd.bin", [0, 0], "[]"),
                _ => ("pcd", "pcd", [0, 0], "[]"),
            };
            calibrations.row(&[
                ("token", &calibration),
                ("sensor_token", &shared(channel)),
                ("translation", &list([rng.unit(), rng.unit(), 1.5])),
                ("rotation", &rotation(&mut rng, 0.001)),
                ("camera_intrinsic", &intrinsic),
            ])?;
            for number in 0..count {
                let (own, timestamp) = (link(chain, number, count), self.timestamp(number as f64 / rate as f64));
                let is_key = number % rate == rate - 1;
                let kind = if is_key { "samples" } else { "sweeps" };
                let file =
                    format!("{kind}/{channel}/n015-2018-07-18-11-07-57+0800__{channel}__{timestamp}.{extension}");
                if is_key && modality != "radar" {
                    // A scan needs a point to count as whole.
                    File::create(self.folder.join(&file))?.set_len(if modality == "lidar" { 20 } else { 0 })?;
                }
                readings.row(&[
                    ("token", &own),
                    ("sample_token", &self.sample(number / rate)),
                    ("ego_pose_token", &own),
                    ("calibrated_sensor_token", &calibration),
                    ("timestamp", &timestamp),
                    ("fileformat", &text(format)),
                    ("is_key_frame", &is_key),
                    ("height", &height),
                    ("width", &width),
                    ("filename", &text(file)),
                    ("prev", &link(chain, number.wrapping_sub(1), count)),
                    ("next", &link(chain, number + 1, count)),
                ])?;
                poses.row(&[
                    ("token", &own),
                    ("timestamp", &timestamp),
                    ("rotation", &rotation(&mut rng, 0.01)),
                    ("translation", &list([rng.between(0.0, 2000.0), rng.between(0.0, 2000.0), 0.0])),
                ])?;
            }
        }
        Ok(())
    }

    fn write_boxes(&self, objects: &mut Table, boxes: &mut Table, total: usize) -> io::Result<()> {
        let mut rng = self.key.named("boxes").rng();
        for object in 0..OBJECTS {
            let chain = self.key.named("object").at(object as u64);
            let (instance, count) = (token(chain.named("instance")), (total + object) / OBJECTS);
            objects.row(&[
                ("token", &instance),
                ("category_token", &shared(CATEGORIES[object % CATEGORIES.len()])),
                ("nbr_annotations", &count),
                ("first_annotation_token", &link(chain, 0, count)),
                ("last_annotation_token", &link(chain, count - 1, count)),
            ])?;
            let first = rng.below(self.frames - count);
            for number in 0..count {
                let mut millimetres = |most: usize| (1 + rng.below(most)) as f64 / 1000.0;
                let (translation, size) =
                    ([2_000_000, 2_000_000, 2000].map(&mut millimetres), [5000; 3].map(millimetres));
                boxes.row(&[
                    ("token", &link(chain, number, count)),
                    ("sample_token", &self.sample(first + number)),
                    ("instance_token", &instance),
                    ("visibility_token", &text(4)),
                    ("attribute_tokens", &list([shared("attribute")])),
                    ("translation", &list(translation)),
                    ("size", &list(size)),
                    ("rotation", &rotation(&mut rng, 0.0)),
                    ("prev", &link(chain, number.wrapping_sub(1), count)),
                    ("next", &link(chain, number + 1, count)),
                    ("num_lidar_pts", &rng.below(200)),
                    ("num_radar_pts", &rng.below(5)),
                ])?;
            }
        }
        Ok(())
    }
}
