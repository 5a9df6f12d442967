//! The reader against facts recorded in, or computed by others from, the real data sets.

use std::{env, fs, path::PathBuf};

use lowburn_data::{
    Key,
    nuscenes::{FREE, Grid},
    pixels::Rgb,
};
use serde_json::Value;

use crate::street::*;

fn data(relative: &str) -> PathBuf {
    PathBuf::from(env::var_os("LOWBURN_TEST_DATA").expect("LOWBURN_TEST_DATA names the data")).join(relative)
}

/// The real frames, with the LiDAR's frame as the grid's.
fn in_lidar_frame() -> lowburn_data::nuscenes::Dataset {
    open(&[data("nuscenes")], |options| options.grid = Some(Grid::SURROUND_OCC)).unwrap()
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn each_box_holds_as_many_points_as_its_row_says() {
    let dataset = in_lidar_frame();
    let [readings, boxes] =
        ["sample_data", "sample_annotation"].map(|name| read_rows(&data(&format!("nuscenes/v1.0-mini/{name}.json"))));
    let mut checked = 0;
    for frame in dataset.stream(None, 0, SIZE, false, allowance()).map(Result::unwrap) {
        let is_own = |row: &&Value| row["sample_token"] == frame.token;
        let mut files = readings.iter().filter(is_own).map(|row| row["filename"].as_str().unwrap());
        let scan =
            fs::read(data("nuscenes").join(files.find(|file| file.starts_with("samples/LIDAR")).unwrap())).unwrap();
        let values: Vec<_> = scan.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        let count = |object: &lowburn_data::nuscenes::Object| {
            values.as_chunks().0.iter().filter(|&&[x, y, z, _, _]| object.contains([x, y, z])).count() as u64
        };
        let counted: Vec<_> = dataset.objects(&frame).unwrap().iter().map(count).collect();
        let stated: Vec<_> = boxes.iter().filter(is_own).map(|row| row["num_lidar_pts"].as_u64().unwrap()).collect();
        assert_eq!(counted, stated);
        checked += counted.len();
    }
    println!("{checked} boxes");
    assert!(dataset.len() == 24 && checked > 1000);
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn cameras_lie_where_the_reference_puts_them() {
    let reference = read_rows(&data("nuscenes/reference_sensor2lidar.json"));
    let dataset = in_lidar_frame().with_scenes(&["scene-0916".into()]).unwrap();
    let mut errors = Vec::new();
    for frame in dataset.stream(None, 0, SIZE, false, allowance()).map(Result::unwrap) {
        for camera in &frame.cameras {
            let known = &reference.iter().find(|row| row["token"] == frame.token).unwrap()["cams"][&camera.name];
            for (row, values) in camera.camera_to_grid.iter().enumerate() {
                let rotation = known["sensor2lidar_rotation"][row].as_array().unwrap();
                let expected = rotation.iter().chain([&known["sensor2lidar_translation"][row]]);
                errors
                    .extend(values.iter().zip(expected).map(|(value, known)| (value - known.as_f64().unwrap()).abs()));
            }
        }
    }
    println!("largest error {:e}", errors.iter().copied().fold(0.0, f64::max));
    assert!(errors.len() == 8 * 6 * 12 && errors.iter().all(|&error| error < 1e-9));
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn the_extract_is_a_partial_download_split_by_scene() {
    let dataset = open(&[data("nuscenes")], |_| {}).unwrap();
    assert_says(&dataset.notes()[0], &["57 of the 81"]);
    assert_says(dataset.split(None, Key::new(0)).2, &["nothing to train on", "1 of 2"]);
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn a_real_occ3d_file_is_read_as_numpy_reads_it() {
    let street = Street::new(1, 1);
    let own = street.rows("sample")[0]["token"].as_str().unwrap().to_owned();
    for table in ["sample", "sample_data"].map(|name| street.table(name)) {
        fs::write(&table, fs::read_to_string(&table).unwrap().replace(&own, "29796060110c4163b07f06eff4af0753"))
            .unwrap();
    }
    let labels = frames(&street.open_with(|o| o.labels = Some(data("occ3d"))).unwrap()).remove(0).labels.unwrap();
    let count = |class| labels.classes.iter().filter(|&&other| other == class).count();
    assert_eq!((count(4), count(FREE), labels.mask.iter().filter(|&&seen| seen).count()), (1749, 600_908, 43_355));
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn lyfts_tables_are_read() {
    let files = tempfile::tempdir().unwrap();
    let image = Rgb::from_fn(1920, 1080, |_, _| [90; 3]).to_jpeg(50);
    let point = [10f32, 0.0, 0.0, 100.0, 1.0].map(f32::to_le_bytes);
    for row in read_rows(&data("lyft-tables/v1.01-train/sample_data.json")) {
        let path = files.path().join(row["filename"].as_str().unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, if row["fileformat"] == "jpeg" { &image } else { point.as_flattened() }).unwrap();
    }
    let dataset = open(&[data("lyft-tables"), files.path().into()], |_| {}).unwrap();
    let frame = frames(&dataset).remove(0);
    assert_eq!((frame.cameras.len(), frame.token.len()), (7, 64));
    assert!(frame.points[0][0] < -8.0, "Lyft's top LiDAR faces backwards");
    assert!(dataset.objects(&frame).unwrap().iter().map(|object| object.class).eq([class("car"); 4]));
}
