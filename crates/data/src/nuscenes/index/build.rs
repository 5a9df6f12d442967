//! One pass over each table. Only key frames of cameras and LiDARs are kept, a tenth of the rows.

use std::{borrow::Cow, collections::HashMap, path::Path};

use serde::Deserialize;

use super::{
    Annotation, Mount, Reading, Sample, columns,
    json::{Field, Table, Token},
};
use crate::{
    Result,
    nuscenes::{classes, geometry::Pose, layout::Layout},
};

/// The most rows kept of any one table. Trainval has 239,043 key-frame readings.
const MAX_KEPT_ROWS: usize = 1 << 24;

/// Reads the tables. The boxes go straight to the file `boxes`; the rest is returned.
pub(super) fn build(layout: &Layout, boxes: &Path) -> Result<(Vec<Sample>, Vec<Mount>, Vec<Reading>)> {
    let samples = samples(layout)?;
    let frames: HashMap<Token, u32> = samples.iter().map(|sample| Token::of(&sample.token)).zip(0..).collect();
    let (mounts, mount_numbers) = mounts(layout)?;
    let (readings, written) =
        rayon::join(|| readings(layout, &frames, &mount_numbers), || write_boxes(layout, &frames, boxes));
    let mut readings = readings?;
    written?;
    let channel = |reading: &Reading| mounts.get(reading.mount as usize).map(|mount| &mount.channel);
    readings.sort_unstable_by(|a, b| a.frame.cmp(&b.frame).then_with(|| channel(a).cmp(&channel(b))));
    readings.shrink_to_fit();
    Ok((samples, mounts, readings))
}

fn check_room(table: &Table, kept: usize) -> Result<()> {
    if kept < MAX_KEPT_ROWS { Ok(()) } else { Err(table.fault(format!("the limit is {MAX_KEPT_ROWS} rows"))) }
}

/// All rows of a small table.
fn rows<Row: for<'a> Deserialize<'a>>(path: &Path) -> Result<Vec<Row>> {
    let (mut table, mut rows) = (Table::open(path)?, Vec::new());
    while let Some(row) = table.next_row()? {
        check_room(&table, rows.len())?;
        rows.push(row);
    }
    Ok(rows)
}

fn optional_rows<Row: for<'a> Deserialize<'a>>(path: &Path) -> Result<Vec<Row>> {
    if path.exists() { rows(path) } else { Ok(Vec::new()) }
}

fn samples(layout: &Layout) -> Result<Vec<Sample>> {
    #[derive(Deserialize)]
    struct SceneRow {
        token: Token,
        name: Box<str>,
    }
    #[derive(Deserialize)]
    struct SampleRow {
        token: Box<str>,
        scene_token: Token,
        // Lyft's are fractional. Microseconds since 1970 are exact in an f64.
        timestamp: f64,
    }

    let scenes = rows::<SceneRow>(&layout.table("scene"))?;
    let names: HashMap<_, _> = scenes.iter().map(|scene| (scene.token, &*scene.name)).collect();
    let rows = rows::<SampleRow>(&layout.table("sample"))?.into_iter();
    let mut rows: Vec<_> = rows.map(|row| (names.get(&row.scene_token).copied().unwrap_or_default(), row)).collect();
    rows.sort_by(|(a, first), (b, second)| a.cmp(b).then(first.timestamp.total_cmp(&second.timestamp)));
    Ok(rows.into_iter().map(|(scene, row)| Sample { token: row.token, scene: scene.into() }).collect())
}

/// The number of each calibration among the mounts. A radar's has none.
type MountNumbers = HashMap<Token, Option<u32>>;

fn mounts(layout: &Layout) -> Result<(Vec<Mount>, MountNumbers)> {
    #[derive(Deserialize)]
    struct SensorRow {
        token: Token,
        channel: Box<str>,
        modality: Box<str>,
    }
    #[derive(Deserialize)]
    struct CalibrationRow {
        token: Token,
        sensor_token: Token,
        translation: [f64; 3],
        rotation: [f64; 4],
        camera_intrinsic: Option<Vec<[f64; 3]>>,
    }

    let sensors = rows::<SensorRow>(&layout.table("sensor"))?;
    let sensors: HashMap<_, _> = sensors.iter().map(|sensor| (sensor.token, sensor)).collect();
    let (mut mounts, mut numbers) = (Vec::new(), HashMap::new());
    for row in rows::<CalibrationRow>(&layout.table("calibrated_sensor"))? {
        let Some(sensor) = sensors.get(&row.sensor_token) else { continue };
        let is_camera = sensor.modality.eq_ignore_ascii_case("camera");
        let is_used = is_camera || sensor.modality.eq_ignore_ascii_case("lidar");
        numbers.insert(row.token, is_used.then_some(mounts.len() as u32));
        if is_used {
            let intrinsic = row.camera_intrinsic.unwrap_or_default().as_flattened().try_into().unwrap_or_default();
            let sensor_to_ego = Pose::new(row.translation, row.rotation);
            mounts.push(Mount { channel: sensor.channel.clone(), is_camera, sensor_to_ego, intrinsic });
        }
    }
    Ok((mounts, numbers))
}

fn readings(layout: &Layout, frames: &HashMap<Token, u32>, mounts: &MountNumbers) -> Result<Vec<Reading>> {
    #[derive(Deserialize)]
    struct LidarsegRow {
        sample_data_token: Token,
        filename: Box<str>,
    }
    #[derive(Deserialize)]
    struct DataRow<'a> {
        token: Token,
        sample_token: Token,
        ego_pose_token: Token,
        calibrated_sensor_token: Token,
        is_key_frame: bool,
        #[serde(borrow)]
        filename: Cow<'a, str>,
        width: Option<f64>,
        height: Option<f64>,
    }

    let portable = |file: &str| if file.contains('\\') { file.replace('\\', "/").into() } else { Box::from(file) };
    let lidarseg = layout.lidarseg.as_deref().map_or(Ok(Vec::new()), rows::<LidarsegRow>)?.into_iter();
    let mut lidarseg: HashMap<_, _> = lidarseg.map(|row| (row.sample_data_token, portable(&row.filename))).collect();
    let (mut readings, mut pose_tokens) = (Vec::new(), Vec::new());
    let (mut table, is_key_frame) = (Table::open(&layout.table("sample_data"))?, Field::new("is_key_frame"));
    while let Some(row) = table.next_row_unless::<DataRow>(&is_key_frame, |value| value.starts_with(b"false"))? {
        if !row.is_key_frame {
            continue;
        }
        let mount = mounts.get(&row.calibrated_sensor_token).copied().unwrap_or(Some(u32::MAX));
        let (Some(&frame), Some(mount)) = (frames.get(&row.sample_token), mount) else { continue };
        pose_tokens.push(row.ego_pose_token);
        readings.push(Reading {
            frame,
            mount,
            file: portable(&row.filename),
            lidarseg: lidarseg.remove(&row.token).unwrap_or_default(),
            size: [row.width, row.height].map(|side| side.unwrap_or_default() as u32),
            ego_to_global: Pose::default(),
        });
        check_room(&table, readings.len())?;
    }
    fill_poses(layout, &mut readings, &pose_tokens)?;
    Ok(readings)
}

fn fill_poses(layout: &Layout, readings: &mut [Reading], tokens: &[Token]) -> Result<()> {
    #[derive(Deserialize)]
    struct PoseRow {
        token: Token,
        translation: [f64; 3],
        rotation: [f64; 4],
    }

    // Several readings may share a pose: the last of them receives it, and the others copy it from there.
    let receivers: HashMap<Token, usize> = tokens.iter().copied().zip(0..).collect();
    let is_unused = |value: &[u8]| Token::of_value(value).is_some_and(|token| !receivers.contains_key(&token));
    let (mut table, token) = (Table::open(&layout.table("ego_pose"))?, Field::new("token"));
    while let Some(row) = table.next_row_unless::<PoseRow>(&token, is_unused)? {
        if let Some(&receiver) = receivers.get(&row.token) {
            readings[receiver].ego_to_global = Pose::new(row.translation, row.rotation);
        }
    }
    for (reading, token) in tokens.iter().enumerate() {
        readings[reading].ego_to_global = readings[receivers[token]].ego_to_global;
    }
    Ok(())
}

#[derive(Deserialize)]
struct CategoryRow {
    token: Token,
    name: Box<str>,
    index: Option<u8>,
}

fn write_boxes(layout: &Layout, frames: &HashMap<Token, u32>, path: &Path) -> Result<()> {
    #[derive(Deserialize)]
    struct InstanceRow {
        token: Token,
        category_token: Token,
    }
    #[derive(Deserialize)]
    struct AnnotationRow {
        sample_token: Token,
        instance_token: Token,
        translation: [f64; 3],
        rotation: [f64; 4],
        size: [f64; 3],
    }

    let categories = optional_rows::<CategoryRow>(&layout.table("category"))?.into_iter();
    let categories: HashMap<_, _> = categories.map(|row| (row.token, classes::of_category(&row.name))).collect();
    let class = |category| categories.get(&category).copied().flatten().unwrap_or(classes::OTHERS);
    let instances = optional_rows::<InstanceRow>(&layout.table("instance"))?.into_iter().zip(0..);
    let instances: HashMap<_, _> = instances.map(|(row, id)| (row.token, (id, class(row.category_token)))).collect();

    let source = layout.table("sample_annotation");
    let mut table = source.exists().then(|| Table::open(&source)).transpose()?;
    columns::write_each(path, || {
        let Some(table) = &mut table else { return Ok(None) };
        while let Some(row) = table.next_row::<AnnotationRow>()? {
            let Some(&frame) = frames.get(&row.sample_token) else { continue };
            let unknown = (Annotation::UNTRACKED, classes::OTHERS);
            let (instance, class) = instances.get(&row.instance_token).copied().unwrap_or(unknown);
            let ([width, length, height], body_to_global) = (row.size, Pose::new(row.translation, row.rotation));
            return Ok(Some(Annotation { frame, instance, class, body_to_global, size: [length, width, height] }));
        }
        Ok(None)
    })
}

/// The class of each value in a lidarseg file: nuScenes' own, unless the categories beside the table renumber them.
pub(in crate::nuscenes) fn point_classes(layout: &Layout) -> Result<[Option<u8>; 256]> {
    let mut map = [Some(classes::OTHERS); 256];
    for (slot, (_, class)) in map.iter_mut().zip(classes::CATEGORIES) {
        *slot = class;
    }
    if let Some(table) = &layout.lidarseg {
        for row in optional_rows::<CategoryRow>(&table.with_file_name("category.json"))? {
            if let Some(index) = row.index {
                map[usize::from(index)] = classes::of_category(&row.name);
            }
        }
    }
    Ok(map)
}
