//! The JSON tables in their dialects, whole and damaged, and the cached index.

use std::{fs, path::Path, time::SystemTime};

use lowburn_data::nuscenes::Grid;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::street::*;

#[rustfmt::skip]
const TABLES: [&str; 10] = [
    "scene", "sample", "sensor", "calibrated_sensor", "sample_data", "ego_pose", "category", "instance",
    "sample_annotation", "lidarseg",
];

#[test]
fn lyfts_dialect_is_read() {
    let street = Street::new(1, 2);
    street.remove(&["lidarseg"]);
    let expected = frames(&street.open());

    let zoomed = json!({"token": "zoomed", "channel": "CAM_FRONT_ZOOMED", "modality": "camera"});
    street.edit("sensor", |rows| rows.push(zoomed));
    street.edit("calibrated_sensor", |rows| {
        rows.push(rows[2].clone());
        (rows[7]["token"], rows[7]["sensor_token"]) = ("zoomed".into(), "zoomed".into());
    });
    street.edit("sample_data", |rows| {
        // The seventh camera shares the front one's poses, and only the first frame has it.
        rows.push(rows[2].clone());
        rows[14]["calibrated_sensor_token"] = "zoomed".into();
        for row in rows {
            row.as_object_mut().unwrap().retain(|field, _| field != "width" && field != "height");
        }
    });
    street.edit("category", |rows| {
        for row in rows {
            row["name"] = row["name"].as_str().unwrap().split('.').nth(1).unwrap_or("animal").into();
        }
    });
    for table in &TABLES[..9] {
        street.edit(table, |rows| {
            for (field, value) in rows.iter_mut().flat_map(|row| row.as_object_mut().unwrap()) {
                if field.ends_with("token") {
                    *value = value.as_str().unwrap().repeat(2).into();
                } else if field == "timestamp" {
                    *value = (value.as_f64().unwrap() + 0.25).into();
                }
            }
        });
    }
    relocate(&street.path(VERSION), &street.path("train_data"));
    relocate(&street.path("samples"), &street.path("train_samples"));

    let dataset = street.open();
    let found = frames(&dataset);
    assert_eq!((dataset.cameras(), found[0].cameras.len(), found[0].token.len()), (7, 7, 64));
    assert_eq!(found[0].cameras[6].grid_to_image, found[0].cameras[3].grid_to_image);
    assert!(found[1].cameras == expected[1].cameras && found[1].labels == expected[1].labels);
}

#[test]
fn order_spacing_and_extra_rows_change_nothing() {
    let street = Street::new(1, 2);
    let expected = frames(&street.open());
    street.edit("sample_data", |rows| {
        let mut sweep = rows[0].clone();
        // Enough text to need several reads, some of which end inside a character.
        (sweep["is_key_frame"], sweep["filename"]) = (false.into(), format!("sweeps/{}", "点".repeat(700)).into());
        for row in rows.iter_mut() {
            row["filename"] = row["filename"].as_str().unwrap().replace('/', "\\").into();
        }
        rows.extend(vec![sweep.clone(); 800]);
        // Rows that look like sweeps, or seem to end early, to a reader that does not follow strings and nesting.
        rows[1]["a"] = json!({"is_key_frame": false});
        rows[2]["a"] = r#""is_key_frame": false}"#.into();
        rows[3]["a"] = "is_key_frame".into();
        sweep["z"] = "}".into();
        rows.push(sweep);
    });
    for table in TABLES {
        let rows: Vec<_> = street.rows(table).iter().rev().map(|row| format!("{row:#}")).collect();
        fs::write(street.table(table), format!("\u{feff} [\r\n{}\r\n]\r\n", rows.join(" ,\t"))).unwrap();
    }
    assert!(frames(&street.open()) == expected);
}

#[test]
fn a_damaged_table_is_named_with_its_row() {
    let street = Street::new(1, 2);
    let text = fs::read_to_string(street.table("sample_data")).unwrap();
    let long = text.replacen("\"jpg\"", &format!("\"{}\"", "x".repeat(400_000)), 1);
    for (content, parts) in [
        (&text.as_bytes()[..text.len() / 2 + 50], &["row 8", "cut short"][..]),
        (text.trim_end().trim_end_matches(']').as_bytes(), &["row 14", "cut short"]),
        (text.replacen("is_key_frame", "key", 1).as_bytes(), &["row 1", "missing field `is_key_frame`;"]),
        (text.replacen("},", "}", 1).as_bytes(), &["row 1", "comma"]),
        (text.repeat(2).as_bytes(), &["more text"]),
        (long.as_bytes(), &["row 2", "limit"]),
        (b"\xff\xfe[\0]\0", &["UTF-8"]),
        (b"", &["not a JSON array"]),
    ] {
        fs::write(street.table("sample_data"), content).unwrap();
        assert_says(street.open_with(|_| {}).unwrap_err(), &[parts, &["sample_data.json"]].concat());
    }
}

#[test]
fn a_broken_link_costs_its_frame_alone() {
    let street = Street::new(1, 6);
    street.edit("ego_pose", |rows| {
        rows[7]["rotation"] = json!([0, 0, 0, 0]);
        rows.remove(1);
    });
    street.edit("sample_data", |rows| {
        rows[15]["calibrated_sensor_token"] = "absent".into();
        rows.push(rows[22].clone());
    });
    street.edit("sample", |rows| rows[4]["scene_token"] = "absent".into());
    let dataset = street.open();
    let expected = ["scene.json", "pose for CAM_FRONT_LEFT", "pose for LIDAR_TOP", "calibrated_sensor", "two key"];
    assert_eq!((frames(&dataset).len(), dataset.skipped().len()), (1, expected.len()));
    dataset.skipped().iter().zip(expected).for_each(|(skipped, part)| assert_says(&skipped.reason, &[part]));
}

/// Each file under `folder` with the time it was written.
fn files(folder: &Path) -> Vec<(std::path::PathBuf, SystemTime)> {
    let list = |path: std::path::PathBuf| match path.is_dir() {
        true => files(&path),
        false => vec![(path.clone(), path.metadata().unwrap().modified().unwrap())],
    };
    let mut all: Vec<_> = fs::read_dir(folder).unwrap().flat_map(|entry| list(entry.unwrap().path())).collect();
    all.sort();
    all
}

#[test]
fn the_cache_is_used_mended_and_kept_out_of_the_data() {
    alone(|cache| {
        let street = Street::new(1, 2);
        let (data, cold) = (files(&street.path("")), street.open());
        let (expected, cached) = (frames(&cold), files(cache));
        assert_eq!(cached.len(), 4 + 2, "the index, and the labels of each frame");
        let warm = street.open();
        assert!(frames(&warm) == expected && warm.index_bytes() == cold.index_bytes());
        assert_eq!((files(cache), files(&street.path(""))), (cached.clone(), data));

        for (file, _) in &cached {
            cut(file, 100);
            assert!(frames(&street.open()) == expected && file.metadata().unwrap().len() > 100);
        }

        street.edit("scene", |rows| rows[0]["name"] = "renamed".into());
        assert_eq!(street.open().scenes(), ["renamed"]);
        let before = frames(&street.open());
        fs::remove_file(street.file("LIDAR_TOP", 1)).unwrap();
        assert!(frames(&street.open())[0].labels != before[0].labels, "a neighbour has gone");
    });
}

#[test]
fn an_index_with_a_changed_byte_is_made_again() {
    alone(|cache| {
        let street = Street::new(1, 1);
        street.open();
        for (file, _) in files(cache) {
            let sound = fs::read(&file).unwrap();
            // Without its mark, a file is taken for one that has no checksum. Its content is then still sound.
            let mark = sound.windows(8).position(|bytes| bytes == b"lowburn1").unwrap();
            for place in (0..sound.len()).step_by(sound.len() / 10).filter(|place| !(mark..mark + 8).contains(place)) {
                let mut damaged = sound.clone();
                damaged[place] ^= 1;
                fs::write(&file, damaged).unwrap();
                street.open();
                assert!(fs::read(&file).unwrap() == sound, "byte {place} of {}", file.display());
            }
        }
    });
}

#[test]
fn no_change_to_a_table_or_a_scan_panics() {
    let street = Street::new(1, 2);
    let scans = [0, 1].map(|frame| street.file("LIDAR_TOP", frame));
    let targets: Vec<_> = TABLES.iter().map(|table| street.table(table)).chain(scans).collect();
    let config = ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() };
    let odd = || prop::sample::select(vec![json!(0), json!(-1e300), json!(1e300), json!(""), json!([]), json!(null)]);
    proptest!(config, |(target: Index, places: [Index; 3], byte: u8, value in odd(), by_value: bool)| {
        let path = target.get(&targets);
        let original = fs::read(path).unwrap();
        let mut changed = original.clone();
        match serde_json::from_slice::<Vec<Value>>(&original) {
            Ok(mut rows) if by_value => {
                let mut fields: Vec<_> = places[0].get_mut(&mut rows).as_object_mut().unwrap().values_mut().collect();
                match places[1].get_mut(&mut fields) {
                    Value::Array(parts) if !parts.is_empty() => *places[2].get_mut(parts) = value,
                    field => **field = value,
                }
                changed = Value::from(rows).to_string().into();
            }
            Ok(_) => *places[0].get_mut(&mut changed) = byte,
            Err(_) => changed.iter_mut().skip(places[0].index(7)).step_by(7).for_each(|old| *old ^= byte),
        }
        fs::write(path, changed).unwrap();
        if let Ok(dataset) = street.open_with(|options| options.grid = Some(Grid::new([-8.0; 3], 2.0, [8; 3]))) {
            prop_assert_eq!(results(&dataset).len(), dataset.len());
        }
        fs::write(path, original).unwrap();
    });
}
