//! Which columns of a label file are read, and what their cells mean.

use lowburn_data::image::ImageSet;

use crate::scene::{Scene, assert_skipped, assert_stops, assert_tells, contents, parts};

/// The shade of each is its name.
const NUMBERED: [&str; 5] = ["images/0.png", "images/1.png", "images/2.png", "images/3.png", "images/4.png"];

fn read(table: &str) -> lowburn_data::Result<ImageSet> {
    let scene = Scene::with(&NUMBERED);
    scene.write("labels.csv", table);
    scene.open("labels.csv")
}

/// The classes that pictures get from these labels, with `-` for one that is skipped.
fn classes_of(labels: &[&str], exact: bool) -> Vec<String> {
    let scene = Scene::with(&NUMBERED);
    let rows: String = labels.iter().enumerate().map(|(at, label)| format!("{at}.png\t{label}\n")).collect();
    scene.write("labels.tsv", format!("file\tlabel\n{rows}"));
    let found = contents(&scene.open_with("labels.tsv", |options| options.exact_labels = exact).unwrap()) + " ";
    let class = |at: usize| Some(found.split(&format!("{at}:")).nth(1)?.split(&format!("{}:", at + 1)).next()?.trim());
    (0..labels.len()).map(|at| class(at).unwrap_or("-").to_owned()).collect()
}

#[test]
fn a_column_that_numbers_the_rows_is_not_taken_for_the_names() {
    let scene = Scene::with(&NUMBERED);
    for heading in ["", "\"\"", "Unnamed: 0", "index", "level_0"] {
        scene.write("labels.csv", format!("{heading},id,label\n0,1,oak\n1,2,elm\n2,3,oak\n"));
        let set = scene.open("labels.csv").unwrap();
        assert_eq!(contents(&set), "1:oak 2:elm 3:oak", "{heading}");
        assert_tells(&set, &["files from `id`", "labels from `label`", "UTF-8"]);
    }
    scene.write("labels.csv", ",label\n2,oak\n0,elm\n");
    assert_eq!(contents(&scene.open("labels.csv").unwrap()), "2:oak 0:elm");
}

#[test]
fn two_columns_that_both_name_pictures_stop_the_reading_until_one_is_picked() {
    let scene = Scene::with(&NUMBERED);
    scene.write("labels.csv", "no,photo,label\n1,4,oak\n2,3,elm\n");
    assert_stops(scene.open("labels.csv"), &["`no`", "`photo`", "--file-column"]);
    let pick = |column: &str| scene.open_with("labels.csv", |options| options.file_column = Some(column.into()));
    assert_eq!(contents(&pick("photo").unwrap()), "4:oak 3:elm");
    assert_eq!(contents(&pick("1").unwrap()), "1:oak 2:elm");
    assert_stops(pick("picture"), &["no column `picture`", "`photo`"]);
}

#[test]
fn the_pictures_tell_a_header_from_a_row() {
    let scene = Scene::with(&["images/ab.png", "images/cd.png", "images/e1.png", "images/f2.png"]);
    for (table, expected) in [
        ("id_code,diagnosis\nab,oak\ncd,elm\n", "0:oak 1:elm"),
        ("ab,ash\ne1,oak\nf2,elm\n", "0:ash 2:oak 3:elm"),
        ("ab,oak\ncd,elm\n", "0:oak 1:elm"),
    ] {
        scene.write("train.csv", table);
        let set = scene.open("train.csv").unwrap();
        assert_eq!(contents(&set), expected);
        assert_skipped(&set, &[]);
    }
    scene.write("train.csv", "gone,oak\nab,oak\ncd,elm\n");
    assert_skipped(&scene.open("train.csv").unwrap(), &[("gone", "missing")]);
}

#[test]
fn the_label_column_is_found_or_asked_for() {
    let scene = Scene::with(&NUMBERED);
    scene
        .write("export.csv", "annotator,choice,id,image,lead_time\n1,oak,3,images/0.png,2.5\n1,elm,4,images/1.png,3\n");
    let set = scene.open("export.csv").unwrap();
    assert_eq!(contents(&set), "0:oak 1:elm");
    assert_tells(&set, &["labels from `choice`", "not used: `annotator`, `id`, `lead_time`"]);
    scene.write("export.csv", "image,dx,site\n0.png,nv,arm\n1.png,mel,leg\n");
    assert_stops(scene.open("export.csv"), &["`dx`, `site`", "--label-column"]);
    let set = scene.open_with("export.csv", |options| options.label_column = Some("Site".into())).unwrap();
    assert_eq!(contents(&set), "0:arm 1:leg");
}

#[test]
fn spellings_of_one_label_are_one_class() {
    assert_eq!(classes_of(&["0.0", "0", "1", "1.00", "１"], false), ["0", "0", "1", "1", "1"]);
    assert_eq!(classes_of(&["Red Oak", "red oak", "red\u{a0}oak", "red oak"], false), ["red oak"; 4]);
    assert_eq!(classes_of(&["e\u{301}pice\u{301}a", "épicéa"], false), ["épicéa"; 2]);
    assert_tells(
        &read("file,label\n0.png,Oak\n1.png,oak\n").unwrap(),
        &["`Oak`, `oak`", "one class", "--exact-labels"],
    );
}

#[test]
fn labels_that_only_look_alike_stay_apart() {
    for labels in [&["a", "A"][..], &["1.1", "1.10"], &["0.0", "1.0"], &["EU", "NA"], &["None", "crack"], &["1", "01"]]
    {
        assert_eq!(classes_of(labels, false), labels);
    }
    assert_eq!(classes_of(&["Aa", "AA", "-1", "NaN"], true), ["Aa", "AA", "-1", "NaN"]);
    assert_tells(&read("file,label\n0.png,a\n1.png,A\n").unwrap(), &["warning", "`a`, `A`"]);
    assert_tells(&read("file,label\n0.png,oak\n1.png,None\n").unwrap(), &["warning", "`None` is a class"]);
}

#[test]
fn marks_for_no_value_are_no_class() {
    for mark in ["NaN", "nan", "#N/A", "N/A", "NA", "<NA>", "null", "#VALUE!", "-1.0"] {
        assert_eq!(classes_of(&[mark, "oak"], false), ["-", "oak"], "{mark}");
    }
    assert_eq!(classes_of(&["None", "?", "3"], false), ["-", "-", "3"]);
}

#[test]
fn another_spelling_finds_the_class_of_a_model() {
    let scene = Scene::with(&NUMBERED);
    scene.write("labels.csv", "file,label\n0.png,1.0\n1.png,Oak\n");
    let set = scene.open("labels.csv").unwrap();
    assert_eq!(contents(&set.with_classes(&["oak".into(), "1".into()]).unwrap()), "0:1 1:oak");
    assert!(set.with_classes(&["oak".into(), "OAK".into(), "1".into()]).is_err());
}

#[test]
fn a_column_for_each_class_gives_the_label() {
    let scene = Scene::with(&["train/0.png", "train/1.png", "train/2.png", "train/3.png", "valid/0.png"]);
    scene.write("train/_classes.csv", "filename, oak, elm\n0.png, 1, 0\n1.png, 0, 1\n2.png, 1, 1\n3.png, 1.0, 0.0\n");
    scene.write("valid/_classes.csv", "filename,label_elm,label_oak\n0.png,True,False\n");
    let set = scene.open("").unwrap();
    assert_eq!(parts(&set), ["0:oak 1:elm 3:oak", "4:elm", ""]);
    assert_skipped(&set, &[("2.png", "several labels (`oak`, `elm`)")]);
    scene.write("train/all.csv", "filename,oak,elm,remarks\n0.png,1,0,tall\n1.png,0,1,\n");
    let listed = scene.open_with("train/all.csv", |options| options.label_column = Some("oak, elm".into()));
    assert_eq!(contents(&listed.unwrap()), "0:oak 1:elm");
    assert_stops(read("file,smiling,young\n0.png,1,1\n1.png,0,1\n2.png,0,0\n"), &["--label-column"]);
}

#[test]
fn a_column_of_true_and_false_gives_the_split() {
    let scene = Scene::with(&NUMBERED);
    let table = |heading: &str, [first, second]: [&str; 2]| {
        scene.write("labels.csv", format!("path,label,{heading}\n0.png,oak,{first}\n1.png,oak,{second}\n"));
    };
    for (heading, cells) in [("is_valid", ["False", "True"]), ("is_train", ["1", "0"]), ("Usage", ["Training", "Val"])]
    {
        table(heading, cells);
        assert_eq!(parts(&scene.open("labels.csv").unwrap()), ["0:oak", "1:oak", ""], "{heading}");
    }
    let split_by = |column: &str| scene.open_with("labels.csv", |options| options.split_column = Some(column.into()));
    assert_eq!(parts(&split_by("none").unwrap()), ["0:oak 1:oak", "", ""]);
    table("held", ["no", "yes"]);
    assert_tells(&scene.open("labels.csv").unwrap(), &["not used: `held`"]);
    assert_eq!(parts(&split_by("held").unwrap()), ["0:oak", "1:oak", ""]);
}

#[test]
fn a_label_file_in_a_legacy_encoding_is_read_as_told() {
    let scene = Scene::with(&NUMBERED);
    scene.write("labels.csv", b"file,label\n0.png,d\xb9b\n1.png,wi\xb9z\n");
    let set = scene.open_with("labels.csv", |options| options.reading.encoding = "windows-1250".parse().ok()).unwrap();
    assert_eq!(contents(&set), "0:dąb 1:wiąz");
}
