//! Labels made from LiDAR, on scans of a few points whose right answer can be worked out.

use std::{collections::BTreeSet, fs};

use lowburn_data::nuscenes::{FREE, Frame, Grid, LabelSource};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use crate::street::*;

const SENSOR: [f32; 3] = [0.94, 0.0, 1.84];

/// A scene without boxes or classes, in which the vehicle drives along the map's x by `step` metres a frame.
fn bare(frames: usize, step: usize) -> Street {
    let street = Street::new(1, frames);
    street.remove(&["lidarseg", "sample_annotation"]);
    street.edit("calibrated_sensor", |rows| rows[0]["rotation"] = json!([1, 0, 0, 0]));
    street.edit("ego_pose", |rows| {
        for (number, row) in rows.iter_mut().enumerate() {
            (row["translation"], row["rotation"]) = (json!([number / 7 * step, 0, 0]), json!([1, 0, 0, 0]));
        }
    });
    street
}

/// `points` are in that frame's ego frame.
fn write_scan(street: &Street, frame: usize, points: &[[f32; 3]]) {
    let values = points.iter().flat_map(|[x, y, z]| [x - SENSOR[0], y - SENSOR[1], z - SENSOR[2], 0.0, 0.0]);
    fs::write(street.file("LIDAR_TOP", frame), values.flat_map(f32::to_le_bytes).collect::<Vec<_>>()).unwrap();
}

/// The class at a point, or `None` where it is unobserved.
fn at(frame: &Frame, point: [f32; 3]) -> Option<u8> {
    let (labels, voxel) = (frame.labels.as_ref().unwrap(), frame.grid.locate(point).unwrap());
    labels.mask[voxel].then_some(labels.classes[voxel])
}

fn occupied(frame: &Frame) -> Vec<u8> {
    frame.labels.as_ref().unwrap().classes.iter().copied().filter(|&class| class != FREE).collect()
}

#[test]
fn a_beam_frees_its_path_and_says_nothing_of_what_lies_behind() {
    let street = bare(1, 0);
    let (wall, ground, bonnet) = ([10.1, 0.1, 1.9], [-30.1, 0.1, 0.0], [2.9, 0.3, 0.9]);
    write_scan(&street, 0, &[wall, ground, bonnet, [f32::NAN; 3]]);
    let frame = &frames(&street.open())[0];
    assert_eq!([wall, ground, bonnet].map(|point| at(frame, point)), [Some(0), Some(0), None]);
    assert_eq!([[5.0, 0.1, 1.9], [10.5, 0.1, 1.9]].map(|point| at(frame, point)), [Some(FREE), None]);
    // The last 3 m of the low beam run through the voxels of the ground, which are not free.
    assert_eq!([[-25.0, 0.1, 0.3], [-28.5, 0.1, 0.1]].map(|point| at(frame, point)), [Some(FREE), None]);
    assert_eq!((frame.points.len(), occupied(frame).len()), (2, 2));
}

#[test]
fn scans_are_stacked_and_objects_carried_by_their_boxes() {
    // The vehicle drives 4 m a frame, and a car comes from x = 20.1 to x = 14.1 on the map.
    let street = bare(2, 4);
    let car = street.rows("category").into_iter().find(|row| row["name"] == "vehicle.car").unwrap();
    street.edit("instance", |rows| *rows = vec![json!({"token": "car", "category_token": car["token"]})]);
    let boxes = street.rows("sample").into_iter().zip([20.1, 14.1]).map(|(sample, x)| {
        let (place, size) = ([x, 0.0, 1.2], [2.0, 4.0, 2.4]);
        json!({"sample_token": sample["token"], "instance_token": "car", "translation": place, "size": size,
               "rotation": [1, 0, 0, 0]})
    });
    fs::write(street.table("sample_annotation"), json!(boxes.collect::<Vec<_>>()).to_string()).unwrap();
    write_scan(&street, 0, &[[18.2, 0.1, 1.9], [9.0, 9.0, 1.0], [19.0, 0.9, 0.0]]);
    write_scan(&street, 1, &[[-9.0, -9.0, 1.0]]);

    let [first, second] = &frames(&street.open())[..] else { panic!("two frames") };
    assert_eq!([at(first, [18.2, 0.1, 1.9]), at(first, [-5.0, -9.0, 1.0])], [Some(class("car")), Some(0)]);
    assert_eq!([at(second, [8.2, 0.1, 1.9]), at(second, [5.0, 9.0, 1.0])], [Some(class("car")), Some(0)]);
    assert_eq!(at(second, [15.0, 0.9, 0.0]), Some(0), "the road under the car stays");
    assert_eq!(occupied(second).len(), 4, "the car leaves no trail");
    assert_eq!(at(second, [10.1, 0.1, 1.9]), None, "an earlier beam crossed what is now the car");
    assert_eq!(at(second, [13.0, 0.1, 1.9]), Some(FREE));
}

#[test]
fn the_best_classes_at_hand_are_used() {
    let street = Street::new(2, 2);
    let classes = |source| {
        let dataset = street.open();
        assert_eq!(dataset.label_source(), source);
        frames(&dataset).iter().flat_map(occupied).collect::<BTreeSet<_>>()
    };
    let all = classes(LabelSource::Lidarseg);
    assert!(["driveable_surface", "sidewalk", "manmade", "car"].iter().all(|name| all.contains(&class(name))));
    street.edit("category", |rows| rows[28]["name"] = "movable_object.barrier".into());
    assert!(classes(LabelSource::Lidarseg).contains(&class("barrier")) && !all.contains(&class("barrier")));

    street.remove(&["lidarseg"]);
    assert_eq!(classes(LabelSource::Boxes), all.iter().map(|&class| if class < 11 { class } else { 0 }).collect());
    street.remove(&["sample_annotation", "instance", "category"]);
    assert_eq!(classes(LabelSource::Lidar), BTreeSet::from([0]));
}

#[test]
fn an_impossible_grid_is_refused() {
    let street = Street::new(1, 1);
    for grid in
        [(0.0, [8; 3]), (1.0, [8, 0, 8]), (1.0, [1 << 30; 3])].map(|(side, shape)| Grid::new([0.0; 3], side, shape))
    {
        assert_says(street.open_with(|options| options.grid = Some(grid)).unwrap_err(), &["cannot label"]);
    }
}

#[test]
fn the_free_voxels_are_those_on_the_beam() {
    let street = bare(1, 0);
    let config = ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() };
    proptest!(config, |(bearing in 0f32..6.0, height in 1f32..9.0, corner in [-9f32..2.0, -9f32..2.0, 0f32..3.0])| {
        // The sensor may be outside the grid, and the return always is.
        let (hit, grid) = ([40.0 * bearing.cos(), 40.0 * bearing.sin(), height], Grid::new(corner, 0.7, [13, 11, 5]));
        write_scan(&street, 0, &[hit]);
        let labels = frames(&street.open_with(|options| options.grid = Some(grid)).unwrap()).remove(0).labels.unwrap();
        for voxel in 0..grid.voxels() {
            let (mut enter, mut leave) = (0f32, 1f32);
            for axis in 0..3 {
                let wall = |side: f32| (grid.centre(voxel)[axis] + side - SENSOR[axis]) / (hit[axis] - SENSOR[axis]);
                (enter, leave) = (enter.max(wall(-0.35).min(wall(0.35))), leave.min(wall(-0.35).max(wall(0.35))));
            }
            prop_assert!(labels.mask[voxel] == (enter < leave) || (enter - leave).abs() < 1e-5);
        }
    });
}
