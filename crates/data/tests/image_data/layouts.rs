//! Folders that are not the classes that they seem to be.

use crate::scene::{Scene, assert_skipped, assert_stops, assert_tells, contents, parts, shade};

#[test]
fn splits_may_carry_the_name_of_the_data_set() {
    let pairs =
        [["trees_train", "trees_val"], ["TrainTrees", "ValTrees"], ["train (big)", "my dev set"], ["train", "x_val"]];
    for [train, val] in pairs {
        let scene =
            Scene::with(&[&format!("{train}/elm/0.png"), &format!("{train}/oak/0.png"), &format!("{val}/oak/0.png")]);
        let set = scene.open("").unwrap();
        assert_eq!(parts(&set), ["0:elm 1:oak", "2:oak", ""], "{train}");
        assert_tells(&set, &[&format!("`{val}` is validation")]);
        assert_tells(&set, &["Splits", "training 2, validation 1"]);
        assert_tells(&set, &["Classes: `elm` 1, `oak` 2"]);
    }
    let set = Scene::with(&["oval/a/0.png", "oval/b/0.png", "strain/a/0.png"]).open("").unwrap();
    assert_eq!(set.classes(), ["oval", "strain"]);
}

#[test]
fn splits_may_lie_inside_the_classes() {
    let scene = Scene::with(&["elm/train/0.png", "elm/val/0.png", "oak/train/0.png"]);
    assert_eq!(parts(&scene.open("").unwrap()), ["0:elm 2:oak", "1:elm", ""]);
}

#[test]
fn an_inner_copy_is_no_class() {
    let scene = Scene::with(&["elm/0.png", "oak/0.png"]);
    scene.write("trees/elm/0.png", shade(0));
    scene.write("trees/oak/0.png", shade(1));
    let set = scene.open("").unwrap();
    assert_eq!(contents(&set), "0:elm 1:oak");
    assert_tells(&set, &["trees is not used", "inner copy"]);
    assert_skipped(&set, &[]);
    scene.write("trees/oak/new.png", shade(2));
    assert_skipped(&scene.open("").unwrap(), &[("new.png", "repeats the classes")]);
}

#[test]
fn two_levels_that_may_be_the_classes_are_both_named() {
    let scene = Scene::with(&["batch_1/elm/0.png", "batch_1/oak/0.png", "batch_2/elm/0.png", "batch_2/oak/0.png"]);
    assert_stops(scene.open(""), &["`batch_1`, `batch_2`", "`elm`, `oak`", "--class-level 1", "--class-level 2"]);
    let at_level = |level| scene.open_with("", |options| options.class_level = Some(level));
    assert_eq!(contents(&at_level(2).unwrap()), "0:elm 1:oak 2:elm 3:oak");
    assert_eq!(at_level(1).unwrap().classes(), ["batch_1", "batch_2"]);
    assert_stops(at_level(3), &["lower --class-level"]);

    let scene = Scene::with(&["elm/may/0.png", "elm/july/0.png", "oak/may/0.png", "oak/july/0.png"]);
    assert_eq!(scene.open("").unwrap().classes(), ["elm", "oak"]);
    assert_tells(&scene.open("").unwrap(), &["warning", "`july`, `may`", "--class-level 2"]);
}

#[test]
fn a_table_of_any_name_is_used_or_named() {
    let scene = Scene::with(&["photos_part_1/a.png", "photos_part_2/b.png"]);
    assert_tells(&scene.open("").unwrap(), &["warning", "named like parts"]);
    scene.write("trees_metadata.csv", "image_id,kind,site\na,oak,x\nb,elm,y\n");
    assert_stops(scene.open(""), &["--label-column", "--class-level", "`photos_part_1`"]);
    let set = scene.open_with("", |options| options.label_column = Some("kind".into())).unwrap();
    assert_eq!(contents(&set), "0:oak 1:elm");
    scene.write("trees_metadata.csv", "image_id,label\na,oak\nb,elm\n");
    assert_eq!(contents(&scene.open("").unwrap()), "0:oak 1:elm");
    scene.write("second_opinion.csv", "image_id,label\na,elm\nb,elm\n");
    assert_stops(scene.open(""), &["`second_opinion.csv`, `trees_metadata.csv`"]);

    let scene = Scene::with(&["north/a.png", "south/b.png"]);
    scene.write("trees.csv", "image_id,label\na,oak\nb,elm\n");
    scene.write("LICENSE.txt", "north/a.png CC-BY\n");
    let set = scene.open("").unwrap();
    assert_eq!((contents(&set).as_str(), set.notes().len()), ("0:north 1:south", 1));
    assert_tells(&set, &["trees.csv is not used"]);
}

#[test]
fn a_flat_validation_folder_takes_its_labels_from_a_list() {
    let scene =
        Scene::with(&["train/elm/images/0.png", "train/oak/images/0.png", "val/images/v0.png", "val/images/v1.png"]);
    assert_stops(scene.open(""), &["validation has pictures of `images`"]);
    scene.write("val/val_annotations.txt", "v0.png\toak\t0\t2\t20\t18\nv1.png\telm\t1\t2\t20\t18\n");
    let set = scene.open("").unwrap();
    assert_eq!(parts(&set), ["0:elm 1:oak", "2:oak 3:elm", ""]);
    assert_skipped(&set, &[]);
    assert_eq!(contents(&scene.open("val/val_annotations.txt").unwrap()), "2:oak 3:elm");

    let scene = Scene::with(&["train/elm/0.png", "train/oak/0.png", "val/v0.png"]);
    scene.write("val_labels.csv", "file,label\nv0.png,oak\n");
    let set = scene.open("").unwrap();
    assert_eq!(parts(&set), ["0:elm 1:oak", "2:oak", ""]);
    assert_skipped(&set, &[]);
}

#[test]
fn folders_that_differ_only_in_how_accents_are_composed_are_one_class() {
    let scene = Scene::with(&["train/épicéa/0.png", "train/oak/0.png", "val/e\u{301}pice\u{301}a/0.png"]);
    assert_eq!(parts(&scene.open("").unwrap()), ["1:oak 0:épicéa", "2:épicéa", ""]);
}

#[cfg(target_os = "linux")]
#[test]
fn class_names_that_are_not_unicode_stay_apart() {
    use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};
    let scene = Scene::with(&[]);
    for (level, name) in (0..).zip([b"\xb9\xb7", b"\xc3\xe8"]) {
        let folder = scene.path("").join(OsStr::from_bytes(name));
        fs::create_dir(&folder).and_then(|()| fs::write(folder.join("0.png"), shade(level))).unwrap();
    }
    let set = scene.open("").unwrap();
    assert_eq!(contents(&set), "0:%B9%B7 1:%C3%E8");
    assert_tells(&set, &["not UTF-8", "--encoding"]);
    let set = scene.open_with("", |options| options.reading.encoding = "gbk".parse().ok()).unwrap();
    assert_eq!(contents(&set), "0:狗 1:描");
}
