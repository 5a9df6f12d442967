//! Downloads as users have them, and Gaussians as large as they may grow. The reader's own tests cover the rest.

use std::fs;

use serde_json::Value;

use super::{TINY, sensor_file, with_streets};
use crate::{
    harness::{Sandbox, quoted, real_data, relative_error},
    promises::{AMPLE, number},
};

fn seen(here: &Sandbox, run: &str) -> [u64; 3] {
    let summary = here.json(&format!("{run}/summary.json"));
    [&summary["samples_seen"], &summary["samples_skipped"], &summary["eval"]["samples"]]
        .map(|n| n.as_u64().unwrap_or(0))
}

#[test]
fn a_partial_download_in_two_folders_with_no_boxes_trains_on_its_whole_frames() {
    let here = with_streets(2, 3);
    for table in ["sample_annotation", "instance", "lidarseg"] {
        fs::remove_file(here.path(&format!("streets/v1.0-generated/{table}.json"))).unwrap();
    }
    fs::remove_file(here.path(&sensor_file("CAM_BACK", 0))).unwrap();
    // An image that is cut short is found only when its turn comes.
    here.write(&sensor_file("CAM_FRONT", 1), &fs::read(here.path(&sensor_file("CAM_FRONT", 1))).unwrap()[..900]);
    fs::create_dir_all(here.path("blob/samples")).unwrap();
    fs::rename(here.path("streets/samples/CAM_FRONT"), here.path("blob/samples/CAM_FRONT")).unwrap();

    let train = format!("train occupancy {TINY} --epochs 1 --val-scenes street-0002 --out run");
    here.run(&format!("{train} --data streets")).exits(1).says("none of its key frames can be used").says("CAM_");
    here.run(&format!("{train} --data streets/v1.0-generated blob"))
        .ok()
        .says("1 of the 6 key frames")
        .says("without classes");
    assert_eq!(seen(&here, "run"), [1, 2, 3]);
    let classes = here.json("run/summary.json")["eval"]["class_iou"].clone();
    assert!(
        classes["others"].is_f64() && classes.as_object().unwrap().len() < 17,
        "absent classes are left out: {classes}"
    );
}

#[test]
fn scenes_and_frames_are_chosen_by_the_flags() {
    let here = with_streets(3, 2);
    let train = |more: &str| here.run(&format!("train occupancy --data streets {TINY} --epochs 1 {more}"));
    train("--scenes street-0001,street-0002 --val-scenes street-0003 --max-frames 3 --out a").ok();
    assert_eq!(seen(&here, "a"), [3, 0, 2]);
    train("--scenes street-0001 --val streets --val-scenes street-0002,street-0003 --out b").ok();
    assert_eq!(seen(&here, "b"), [2, 0, 4]);
    assert_eq!(here.run("check occupancy --data streets --scenes street-0002 --json").ok().json()["samples"], 2);

    train("--scenes street-9").exits(1).says("street-0001");
    train("--scenes street-0001 --val-scenes street-0001").exits(2).says("no scene to train on");
    for (flag, words) in [
        ("--image-size 704", "704x256"),
        ("--image-size 0x256", "from 16 to 4096"),
        ("--gaussians 0", "--gaussians"),
        ("--width 20", "multiple of 8"),
        ("--scales 2,1", "the least first"),
        ("--scales nan,1", "scales must be"),
        ("--voxel-size 0", "--voxel-size"),
    ] {
        train(flag).exits(2).says(words);
    }
}

#[test]
fn frames_with_fewer_cameras_learn_the_same_alone_and_beside_others() {
    let here = with_streets(3, 1);
    let table = "streets/v1.0-generated/sample_data.json";
    let mut rows: Vec<Value> = serde_json::from_str(&here.text(table)).unwrap();
    rows.retain(|row| !row["filename"].as_str().unwrap().contains("street-0002__CAM_BACK"));
    here.write(table, Value::from(rows).to_string());

    let flags = format!(
        "occupancy --data streets {TINY} --image-size 96x48 --optimizer sgd --weight-decay 0 --clip 0 --max-steps 1 --no-eval"
    );
    let minimum = number(&here.run(&format!("plan {flags} {AMPLE} --json")).ok().json()["minimum_bytes"]);
    here.run(&format!("train {flags} --memory {minimum}B --out alone")).ok();
    here.run(&format!("train {flags} {AMPLE} --out together")).ok();
    let [alone, together] = ["alone", "together"].map(|run| here.json(&format!("{run}/summary.json"))["plan"].clone());
    assert!(number(&alone["micro_batch"]) == 1 && number(&together["micro_batch"]) > 1, "{alone} and {together}");
    assert!(
        relative_error(&here.checkpoint("alone", 1, "optimizer"), &here.checkpoint("together", 1, "optimizer")) < 1e-4
    );
}

/// 25,600 Gaussians at 1.8 m reach 200 million pairs of a voxel and a Gaussian.
#[test]
fn the_largest_gaussians_on_the_full_grid_take_no_more_memory_than_planned() {
    let here = with_streets(2, 1);
    let flags = format!("occupancy --data streets {TINY} --voxel-size 0.4 --gaussians 25600 --width 64 --max-steps 1");
    let minimum = |scales: &str| {
        number(&here.run(&format!("plan {flags} --scales {scales} {AMPLE} --json")).ok().json()["minimum_bytes"])
    };
    let budget = minimum("0.08,0.08");
    assert_eq!(minimum("1.8,1.8"), budget);
    let peak = here.peak(&format!("train {flags} --scales 1.8,1.8 --memory {budget}B"), "run");
    assert!(peak <= budget, "a peak of {peak} in {budget}");
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn real_frames_are_split_by_scene_and_stay_inside_the_minimum() {
    let here = Sandbox::new();
    let flags = format!("occupancy --data {} {TINY} --max-frames 2 --max-steps 1", quoted(&real_data("nuscenes")));
    let plan =
        here.run(&format!("plan {flags} {AMPLE} --json")).ok().says("split by scene").says("57 of the 81").json();
    let budget = number(&plan["minimum_bytes"]);
    let peak = here.peak(&format!("train {flags} --memory {budget}B"), "run");
    assert!(peak <= budget, "a peak of {peak} in {budget}");
    assert_eq!(seen(&here, "run"), [2, 57, 2]);
}

#[test]
fn check_counts_the_frames_that_max_frames_leaves() {
    let here = with_streets(2, 2);
    let counted = |flags: &str| {
        number(&here.run(&format!("check occupancy --data streets {flags} --json")).ok().json()["samples"])
    };
    assert_eq!(["", "--max-frames 1", "--max-frames 1 --no-eval"].map(counted), [4, 2, 1]);
}
