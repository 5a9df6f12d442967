//! Training a model, and using it afterwards.

use std::fs;

use super::{TINY, with_streets};
use crate::harness::{Sandbox, fixture, quoted};

#[test]
fn the_built_in_example_learns_from_its_cameras() {
    let here = Sandbox::new();
    here.run("train occupancy --out run").ok();
    let (losses, scores) = (here.curve("run", "loss"), here.json("run/summary.json")["eval"].clone());
    assert!(losses[losses.len() - 1] < 0.5 * losses[0], "{losses:?}");
    let [own, swapped] = ["iou", "swapped_iou"].map(|name| scores[name].as_f64().unwrap());
    assert!(own > 0.4 && own > swapped + 0.03, "{scores}");
}

#[test]
fn a_run_is_scored_again_predicts_without_lidar_and_trains_on() {
    let here = with_streets(2, 2);
    here.run(&format!(
        "train occupancy --data streets {TINY} --val-scenes street-0002 --max-steps 6 --lr 0.01 --warmup 0 --out run"
    ))
    .ok();
    let scores = here.run("eval run --data streets --scenes street-0002 --json").ok().json();
    assert_eq!(scores, here.json("run/summary.json")["eval"]);
    assert!(scores["iou"].as_f64().unwrap() > 0.0);

    here.run("train occupancy --data streets --model run --gaussians 100")
        .exits(2)
        .says("the model's weights are for 400");
    here.run("train occupancy --data streets --model run --voxel-size 0.4").exits(2).says("1.6 m");
    here.run("train occupancy --data streets --model run --scenes street-0001 --no-eval --max-steps 1 --out more").ok();
    assert!(here.curve("more", "loss")[0] < 0.9 * here.curve("run", "loss")[0]);

    here.run("predict run --data streets --out with").ok();
    fs::remove_dir_all(here.path("streets/samples/LIDAR_TOP")).unwrap();
    here.run("predict run --data streets --out without").ok();
    let files: Vec<_> = fs::read_dir(here.path("without")).unwrap().map(|entry| entry.unwrap().path()).collect();
    let of_kind = |kind: &'static str| files.iter().filter(move |path| path.extension().unwrap() == kind);
    assert_eq!(["npz", "ply", "png"].map(|kind| of_kind(kind).count()), [4; 3]);
    for path in of_kind("ply") {
        assert!(fs::read(path).unwrap() == fs::read(here.path("with").join(path.file_name().unwrap())).unwrap());
    }
}

#[test]
fn a_classifier_serves_as_the_backbone() {
    let here = with_streets(1, 1);
    lowburn_data::image::generate(&here.path("photos"), 2, 2, 40, 1).unwrap();
    here.run("train image --data photos --model scratch:resnet18 --image-size 32 --max-steps 1 --no-eval --out photo")
        .ok();
    here.run(&format!("train occupancy --data streets {TINY} --model photo --lr 0 --max-steps 1 --out run")).ok();
    let (theirs, ours) = (here.tensors("photo/model/model.safetensors"), here.tensors("run/model/model.safetensors"));
    let shared: Vec<_> =
        ours.iter().filter_map(|(name, values)| Some((name.strip_prefix("backbone.")?, values))).collect();
    assert!(shared.len() == 50 && shared.iter().all(|(name, values)| theirs[*name] == **values), "{}", shared.len());
}

/// The fixture is the `model` folder of the run that `fixtures/occupancy-v1/README.md` gives.
#[test]
fn a_model_of_format_version_1_scores_what_it_did_and_a_damaged_one_is_explained() {
    let here = with_streets(2, 1);
    let scores = here.run(&format!("eval {} --data streets --json", quoted(&fixture("occupancy-v1")))).ok().json();
    for (name, expected) in [("iou", 0.9527), ("miou", 0.8492)] {
        assert!((scores[name].as_f64().unwrap() - expected).abs() < 2e-3, "{scores}");
    }

    here.copy(&fixture("occupancy-v1"), "model");
    let config = here.json("model/config.json");
    for (key, value, words) in [
        ("format_version", 2, "format version 2"),
        ("width", 0, "width is 0"),
        ("gaussians", 1 << 30, "gaussians is"),
        ("gaussians", 16, "has shape"),
        ("grid", 1, "in its config.json"),
    ] {
        let mut damaged = config.clone();
        damaged[key] = value.into();
        here.write("model/config.json", damaged.to_string());
        here.run("eval model --data streets").exits(1).says(words);
    }
}
