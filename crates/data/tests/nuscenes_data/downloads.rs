//! Downloads as people have them: in parts, in several folders, with files missing or cut.

use std::fs;

use lowburn_data::{nuscenes::LabelSource, pixels::Rgb};
use tempfile::TempDir;

use crate::street::*;

#[test]
fn a_partial_download_is_counted_in_one_line() {
    let street = Street::new(2, 2);
    let whole = street.open();
    for frame in 0..2 {
        fs::remove_file(street.file("CAM_BACK", frame)).unwrap();
    }
    let part = street.open();
    assert_eq!((whole.len(), part.len(), part.scenes()), (4, 2, vec!["street-0002"]));
    assert_eq!((whole.notes().len(), part.notes().len(), part.skipped().len()), (0, 1, 2));
    assert_says(&part.notes()[0], &["2 of the 4 key frames", "partial download"]);
    assert_says(&part.skipped()[1].source, &["CAM_BACK__0001.jpg"]);
    assert_eq!(frames(&part).iter().map(|frame| frame.id).collect::<Vec<_>>(), [0, 1]);
    assert_ne!(part.fingerprint(), whole.fingerprint());
}

#[test]
fn blobs_in_separate_folders_are_one_data_set() {
    let (street, blob) = (Street::new(1, 2), TempDir::new().unwrap());
    let (fingerprint, expected) = (street.open().fingerprint(), frames(&street.open()));
    for file in [street.file("CAM_FRONT", 0), street.file("LIDAR_TOP", 1)] {
        relocate(&file, &blob.path().join(file.strip_prefix(street.path("")).unwrap()));
    }
    assert!(street.open().is_empty());
    let joined = open(&[blob.path().into(), street.path("")], |_| {}).unwrap();
    assert!(frames(&joined) == expected && joined.fingerprint() == fingerprint);
}

#[test]
fn the_version_folder_is_found_or_asked_for() {
    let (street, other) = (Street::new(1, 1), Street::new(1, 2));
    assert_eq!(open(&[street.path(VERSION)], |_| {}).unwrap().len(), 1);
    assert_eq!(open(&[street.path(VERSION), street.path("")], |_| {}).unwrap().len(), 1);

    relocate(&other.path(VERSION), &street.path("v1.0-other"));
    assert_says(street.open_with(|_| {}).unwrap_err(), &[VERSION, "v1.0-other", "--tables"]);
    let pick = |name: &str| street.open_with(|options| options.version = Some(name.into()));
    assert_eq!(pick("v1.0-other").unwrap().skipped().len(), 1);
    assert_eq!(pick(street.path(VERSION).to_str().unwrap()).unwrap().skipped().len(), 0);
    assert_says(pick("v1.0-mini").unwrap_err(), &["`v1.0-mini`", VERSION]);
}

#[test]
fn a_wrong_path_is_explained() {
    let street = Street::new(1, 1);
    let error = |path| open(&[path], |_| {}).unwrap_err();
    assert_says(error(street.path("samples")), &["no nuScenes tables", "--data"]);
    assert_says(error(street.path("absent")), &["absent", "check the path"]);
    assert_says(error(street.table("scene")), &["this is a file"]);
    let labels = street.open_with(|options| options.labels = Some(street.path("samples")));
    assert_says(labels.unwrap_err(), &["no labels here", "--labels"]);
    street.remove(&["ego_pose"]);
    assert_says(error(street.path("")), &["ego_pose.json", "missing"]);
}

#[test]
fn lidarseg_may_lie_under_another_root() {
    let (street, root) = (Street::new(1, 1), TempDir::new().unwrap());
    let expected = frames(&street.open());
    relocate(&street.path("lidarseg"), &root.path().join("lidarseg"));
    assert_says(&street.open().notes()[0], &["lidarseg.json"]);
    relocate(&street.table("lidarseg"), &root.path().join(VERSION).join("lidarseg.json"));
    assert_eq!(street.open().label_source(), LabelSource::Boxes);

    let as_data = open(&[street.path(""), root.path().into()], |_| {});
    let as_labels = ["", "lidarseg", VERSION].map(|part| street.open_with(|o| o.labels = Some(root.path().join(part))));
    for dataset in as_labels.into_iter().chain([as_data]).map(Result::unwrap) {
        assert!(dataset.label_source() == LabelSource::Lidarseg && frames(&dataset) == expected);
    }
}

#[test]
fn a_damaged_scan_costs_its_frame_alone() {
    let street = Street::new(1, 4);
    cut(&street.file("LIDAR_TOP", 0), 1010);
    cut(&street.file("LIDAR_TOP", 1), 1000);
    cut(&street.file("LIDAR_TOP", 2), 0);
    let dataset = street.open();
    let reasons: Vec<_> = dataset.skipped().iter().map(|skipped| &skipped.reason).collect();
    assert_says(reasons[0], &["cut short"]);
    assert_says(reasons[1], &["labels, but the scan has 50 points"]);
    assert_says(reasons[2], &["empty"]);
    assert_eq!(frames(&dataset).iter().map(|frame| frame.number).collect::<Vec<_>>(), [3]);
}

#[test]
fn a_scan_that_is_cut_between_points_shows_beside_its_neighbours() {
    let street = Street::new(1, 4);
    fs::remove_file(street.table("lidarseg")).unwrap();
    assert_eq!(street.open().len(), 4);
    cut(&street.file("LIDAR_TOP", 1), 20 * 4000);
    let dataset = street.open();
    assert_eq!(dataset.len(), 3);
    assert_says(&dataset.skipped()[0].reason, &["cut short", "4000 points"]);
}

#[test]
fn a_bad_image_keeps_its_place_in_the_stream() {
    let street = Street::new(1, 4);
    cut(&street.file("CAM_FRONT", 0), 900);
    fs::write(street.file("CAM_BACK", 1), Rgb::from_fn(64, 36, |_, _| [9; 3]).to_jpeg(80)).unwrap();
    let dataset = street.open();
    assert_eq!(dataset.check_images().len(), 2);
    fs::remove_file(street.file("CAM_BACK", 3)).unwrap();
    let results = results(&dataset);
    assert_says(&results[0].as_ref().unwrap_err().reason, &["truncated"]);
    assert_says(&results[1].as_ref().unwrap_err().reason, &["64 x 36", "256 x 144"]);
    assert_eq!(results[2].as_ref().unwrap().id, 2);
    assert_says(&results[3].as_ref().unwrap_err().source, &["CAM_BACK__0003.jpg"]);
}

#[test]
fn frames_without_lidar_serve_for_prediction() {
    let street = Street::new(1, 2);
    let expected = frames(&street.open());
    fs::remove_file(street.file("LIDAR_TOP", 0)).unwrap();
    assert_eq!(street.open().len(), 1);
    let found = frames(&street.open_with(|options| options.unlabelled = true).unwrap());
    assert!(found[0].labels.is_none() && found[0].points.is_empty() && found[0].cameras == expected[0].cameras);
    assert!(found[1].labels.is_some());

    street.edit("sample_data", |rows| rows.retain(|row| row["fileformat"] == "jpg"));
    assert_says(&street.open().skipped()[0].reason, &["no LiDAR"]);
    assert_eq!(frames(&street.open_with(|options| options.unlabelled = true).unwrap()).len(), 2);
}
