//! Awkward data sets, from the files to the trained model. The readers' own tests are in `lowburn-data`.

use std::fs;

use lowburn_data::{
    image::generate,
    pixels::{Rgb, decode},
};

use super::{TINY, with_photos};
use crate::harness::Sandbox;

fn classes(here: &Sandbox, run: &str) -> Vec<String> {
    serde_json::from_value(here.json(&format!("{run}/model/config.json"))["label_names"].clone()).unwrap()
}

#[test]
fn a_last_batch_of_one_value_a_channel_uses_the_running_statistics_and_leaves_them_alone() {
    let here = with_photos(3, 3);
    here.run(&format!(
        "train image --data photos {TINY} --batch-size 8 --epochs 1 --no-eval --checkpoint-every 1 --out run"
    ))
    .ok();
    assert_eq!(here.curve("run", "samples"), [8.0, 9.0]);
    let [before, after] = [1, 2].map(|step| here.checkpoint("run", step, "weights"));
    assert_eq!(before["layer4.0.bn1.running_var"], after["layer4.0.bn1.running_var"]);
    assert_ne!(before["layer1.0.bn1.running_var"], after["layer1.0.bn1.running_var"]);
}

#[test]
fn two_classes_and_fewer_images_than_a_batch_train_without_top_five() {
    let here = with_photos(2, 3);
    here.run(&format!("train image --data photos --val photos {TINY} --batch-size 64 --epochs 1 --out run")).ok();
    let summary = here.json("run/summary.json");
    assert_eq!(summary["samples_seen"], 6);
    assert!(summary["eval"]["accuracy"].is_number() && summary["eval"]["top5"].is_null());
}

#[test]
fn every_image_is_trained_on_or_held_out_even_when_validation_is_a_hundred_times_larger() {
    let here = with_photos(2, 2);
    generate(&here.path("val"), 2, 200, 8, 2).unwrap();
    let job = format!("image --data photos --val val {TINY} --image-size 16 --epochs 1");
    let minimum = here.run(&format!("plan {job} --json")).ok().json()["minimum_bytes"].as_u64().unwrap();
    assert!(here.peak(&format!("train {job} --memory {minimum}B"), "run") <= minimum);
    assert_eq!(here.json("run/summary.json")["eval"]["samples"], 400);

    here.run(&format!("train image --data val {TINY} --image-size 8 --batch-size 100 --epochs 1 --out split")).ok();
    let summary = here.json("split/summary.json");
    let held_out = here.text("split/held-out.csv").lines().count() - 1;
    assert!((25..=55).contains(&held_out), "{held_out}");
    assert_eq!([&summary["samples_seen"], &summary["eval"]["samples"]], [400 - held_out, held_out]);
}

#[test]
fn a_huge_photo_a_single_pixel_and_a_panorama_are_trained_on_inside_the_plan() {
    let here = with_photos(2, 2);
    for (name, width, height) in [("huge.png", 8660, 5774), ("dot.png", 1, 1), ("wide.png", 4000, 200)] {
        here.write(&format!("photos/red-dots/{name}"), Rgb::from_fn(width, height, |_, y| [y as u8, 40, 40]).to_png());
    }
    fs::copy(here.path("photos/red-dots/huge.png"), here.path("photos/green-stripes/huge.png")).unwrap();
    let job = format!("image --data photos {TINY} --epochs 1 --no-eval");
    let minimum = here.run(&format!("plan {job} --json")).ok().json()["minimum_bytes"].as_u64().unwrap();
    assert!(here.peak(&format!("train {job} --memory {minimum}B"), "run") <= minimum);
    assert_eq!(here.json("run/summary.json")["samples_seen"], 8);
}

#[test]
fn mostly_bad_data_and_an_unknown_validation_class_are_refused_before_training() {
    let here = with_photos(2, 2);
    generate(&here.path("val"), 3, 1, 8, 2).unwrap();
    here.run(&format!("train image --data photos --val val {TINY} --out run")).exits(1).says("blue-crosses");
    here.run("check image --data photos --val val").exits(1).says("blue-crosses");
    (0..9).for_each(|number| here.write(&format!("photos/red-dots/bad{number}.jpg"), ""));
    here.run(&format!("train image --data photos {TINY} --out run")).exits(1).says("photos");
    assert!(!here.path("run").exists());
}

#[test]
fn names_stay_as_they_are_and_stay_text_in_a_spreadsheet() {
    let here = with_photos(2, 2);
    let names = ["=1+1", "café, crème"];
    for (from, to) in ["red-dots", "green-stripes"].into_iter().zip(names) {
        fs::rename(here.path("photos").join(from), here.path("photos").join(to)).unwrap();
    }
    here.run(&format!("train image --data photos {TINY} --max-steps 1 --no-eval --out run")).ok();
    assert_eq!(classes(&here, "run"), names);
    here.run("predict run --data photos --out labels.csv").ok();
    let rows: Vec<_> =
        csv::Reader::from_path(here.path("labels.csv")).unwrap().into_records().map(Result::unwrap).collect();
    assert_eq!(rows.iter().filter(|row| row[0].contains(names[1])).count(), 2);
    assert!(rows.iter().all(|row| ["'=1+1", names[1]].contains(&&row[1])), "{rows:?}");
}

#[test]
fn a_photo_turned_by_its_exif_tag_gets_the_upright_prediction() {
    let here = with_photos(2, 2);
    here.run(&format!("train image --data photos {TINY} --max-steps 1 --no-eval --out run")).ok();
    let jpeg = Rgb::from_fn(64, 40, |x, y| [x as u8 * 4, y as u8 * 6, 0]).to_jpeg(95);
    let stored = decode(&jpeg).unwrap();
    // One tag, orientation 6: the picture is shown a quarter turn clockwise.
    let exif = b"\xFF\xE1\0\x22Exif\0\0MM\0\x2A\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    here.write("new/a.jpg", [&jpeg[..2], exif, &jpeg[2..]].concat());
    here.write("new/b.png", Rgb::from_fn(40, 64, |x, y| stored.pixel(y, 39 - x)).to_png());
    here.run("predict run --data new --out labels.csv").ok();
    let table = here.text("labels.csv");
    let verdicts: Vec<_> = table.lines().skip(1).map(|row| row.split_once(',').unwrap().1).collect();
    assert_eq!(verdicts, [verdicts[0]; 2]);
}

#[test]
fn data_sets_are_joined_by_class_name_and_a_trained_model_keeps_its_classes() {
    let here = with_photos(2, 2);
    generate(&here.path("more"), 3, 2, 40, 2).unwrap();
    fs::remove_dir_all(here.path("more/red-dots")).unwrap();
    let joined = here.run("check image --data photos more --json").ok().json();
    assert_eq!(joined["classes"], serde_json::json!({ "blue-crosses": 2, "green-stripes": 4, "red-dots": 2 }));

    here.run(&format!("train image --data photos {TINY} --max-steps 1 --no-eval --out first")).ok();
    let second = here.run("train image --data more --model first --max-steps 1 --lr 0 --no-eval --out second").ok();
    second.says("red-dots are absent from this data and will fade");
    assert_eq!(classes(&here, "second"), ["green-stripes", "red-dots", "blue-crosses"]);
    let [first, second] = ["first", "second"].map(|run| here.tensors(&format!("{run}/model/model.safetensors")));
    assert_eq!(first["fc.weight"], second["fc.weight"][..2 * 512]);
    assert_eq!(first["conv1.weight"], second["conv1.weight"]);
}
