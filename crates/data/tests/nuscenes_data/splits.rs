//! Choosing scenes, and holding some out.

use std::fs;

use lowburn_data::{Key, nuscenes::Dataset};

use crate::street::*;

fn named(street: &Street, names: &[&str]) -> Dataset {
    street.edit("scene", |rows| rows.iter_mut().zip(names).for_each(|(row, &name)| row["name"] = name.into()));
    street.open()
}

#[test]
fn the_official_split_is_used_unless_a_side_is_empty() {
    let street = Street::new(3, 1);
    let (train, val, how) = named(&street, &["scene-0001", "scene-0003", "scene-0553"]).split(None, Key::new(0));
    assert_eq!((train.scenes(), val.scenes()), (vec!["scene-0001"], vec!["scene-0003", "scene-0553"]));
    assert_says(how, &["official"]);

    let (train, val, how) = named(&street, &["scene-0523", "scene-0916", "scene-0003"]).split(None, Key::new(0));
    assert_eq!((train.len(), val.len()), (2, 1));
    assert_says(how, &["nothing to train on", "split by scene", val.scenes()[0]]);

    // In the mini set, scene 553 is for training.
    named(&street, &["scene-0061", "scene-0553", "scene-0916"]);
    relocate(&street.path(VERSION), &street.path("v1.0-mini"));
    assert_eq!(street.open().split(None, Key::new(0)).1.scenes(), ["scene-0916"]);
    assert_eq!(street.open().split(Some(0.6), Key::new(0)).1.len(), 2);
}

#[test]
fn scenes_are_held_out_whole_and_by_the_key() {
    let dataset = Street::new(4, 2).open();
    let mut held = Vec::new();
    for seed in 0..8 {
        let (train, val, _) = dataset.split(Some(0.01), Key::new(seed));
        assert_eq!((train.len(), val.len(), train.scenes().len()), (6, 2, 3));
        held.push(val.fingerprint());
    }
    assert_eq!(held[0], dataset.split(Some(0.01), Key::new(0)).1.fingerprint());
    assert!(held.iter().any(|other| *other != held[0]));

    let lengths = |dataset: &Dataset, fraction| {
        let (train, val, _) = dataset.split(fraction, Key::new(0));
        (train.len(), val.len())
    };
    assert_eq!([Some(0.0), Some(1.0)].map(|fraction| lengths(&dataset, fraction)), [(8, 0), (2, 6)]);
    assert_eq!([2, 1, 0].map(|count| lengths(&dataset.take(count), None)), [(1, 1), (1, 0), (0, 0)]);
}

#[test]
fn adding_scenes_moves_none_across_a_split_by_name() {
    let dataset = Street::new(12, 1).open();
    let held_out = |scenes: usize| dataset.take(scenes).split_by_name(Some(0.4), Key::new(1)).1;
    let all = held_out(12);
    assert!((2..=8).contains(&all.len()), "{:?}", all.scenes());
    for count in 6..12 {
        let earlier = all.scenes().into_iter().filter(|scene| dataset.scenes()[..count].contains(scene));
        assert_eq!(held_out(count).scenes(), earlier.collect::<Vec<_>>());
    }
    let sides = [0.0, 1e-9, 1.0].map(|fraction| dataset.split_by_name(Some(fraction), Key::new(1)).1.len());
    assert_eq!(sides, [0, 1, 11]);
}

#[test]
fn scenes_are_chosen_by_name_or_by_split() {
    let street = Street::new(3, 1);
    let dataset = named(&street, &["scene-0001", "scene-0003", "yard"]);
    fs::write(street.table("splits"), r#"{"mine": ["yard", "scene-0001", "elsewhere"]}"#).unwrap();
    let choose = |names: &[&str]| dataset.with_scenes(&names.iter().map(|&name| name.into()).collect::<Vec<_>>());
    assert_eq!(choose(&["yard", "val", "yard"]).unwrap().scenes(), ["scene-0003", "yard"]);
    assert_eq!(choose(&["mine"]).unwrap().scenes(), ["scene-0001", "yard"]);
    assert_eq!(frames(&choose(&["yard"]).unwrap())[0].id, 2);
    assert_says(choose(&["yrad"]).unwrap_err(), &["`yrad`", "yard", "mine", "mini_val"]);
    assert_says(choose(&["mini_val"]).unwrap_err(), &["no frame"]);
    fs::write(street.table("splits"), "[1]").unwrap();
    assert_says(choose(&["mine"]).unwrap_err(), &["splits.json"]);
}
