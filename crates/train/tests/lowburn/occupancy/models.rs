//! Training a model, and using it afterwards.

use std::fs;

use super::{TINY, with_streets};
use crate::{
    harness::{Sandbox, fixture, quoted},
    image::agreement::{Reference, write_model},
};

#[test]
fn the_built_in_example_learns_from_its_cameras() {
    let here = Sandbox::new();
    here.run("train occupancy --out run").ok();
    let (losses, scores) = (here.curve("run", "loss"), here.json("run/summary.json")["eval"].clone());
    assert!(losses[losses.len() - 1] < 0.5 * losses[0], "{losses:?}");
    let [own, blind, prior, swapped] =
        ["iou", "blind_iou", "prior_iou", "swapped_iou"].map(|name| scores[name].as_f64().unwrap());
    assert!(own > blind && blind > prior && own > swapped + 0.1, "{scores}");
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

#[test]
fn a_transformer_serves_as_the_backbone_at_any_multiple_of_its_patches() {
    let here = with_streets(2, 1);
    let small = "--data streets --model model --voxel-size 1.6 --gaussians 400 --width 16 --blocks 2 --max-steps 2";
    for name in ["transformers-dinov2", "deit"] {
        _ = fs::remove_dir_all(here.path("model"));
        let theirs = write_model(&here, &Reference::of(name));
        here.run(&format!("train occupancy {small} --image-size 50x24")).exits(2).says("multiples of 8, such as 48x24");
        here.run(&format!("train occupancy {small} --image-size 48x24 --freeze backbone --out {name}")).ok();
        let ours = here.tensors(&format!("{name}/model/model.safetensors"));
        let shared: Vec<_> =
            ours.iter().filter_map(|(name, values)| Some((name.strip_prefix("transformer.")?, values))).collect();
        assert!(shared.len() > 25 && shared.iter().all(|(name, values)| theirs[*name] == **values), "{}", shared.len());
        here.run(&format!("eval {name} --data streets --image-size 64x32")).ok();
    }
}

/// Such a run is one of revision 1 whose `config.toml` does not say so.
#[test]
fn a_run_of_release_0_1_repeats_and_resumes_with_its_own_design_and_no_augmentation() {
    let here = with_streets(1, 2);
    let job =
        format!("train occupancy --data streets {TINY} --revision 1 --no-eval --schedule constant --batch-size 1");
    here.run(&format!("{job} --max-steps 3 --no-augment --out whole")).ok();
    here.run(&format!("{job} --turn 10")).exits(2).says("leave out --turn");
    here.run(&format!("{job} --max-steps 1 --out old")).ok();
    let mut config = here.text("old/config.toml").parse::<toml::Table>().unwrap();
    config.remove("revision").unwrap();
    here.write("old/config.toml", config.to_string());
    here.run("train occupancy --config old/config.toml --max-steps 3 --out again").ok();
    assert_eq!(here.curve("again", "loss"), here.curve("whole", "loss"));
    here.run("train occupancy --resume --max-steps 3 --out old").ok();
    assert_eq!(here.curve("old", "loss"), here.curve("whole", "loss"));
    assert!(here.checkpoint("old", 3, "weights").contains_key("gaussians.features"));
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
        ("revision", 3, "revision is 3"),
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
