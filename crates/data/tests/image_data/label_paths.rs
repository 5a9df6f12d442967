//! How the names in a label file lead to pictures, and when they must not.

use crate::scene::{Scene, assert_skipped, assert_stops, assert_tells, contents, parts, shade};

fn labelled(scene: &Scene, table: &str, rows: &[(&str, &str)]) -> lowburn_data::Result<lowburn_data::image::ImageSet> {
    let rows: String = rows.iter().map(|(name, label)| format!("{name},{label}\n")).collect();
    scene.write(table, format!("image,label\n{rows}"));
    scene.open(table)
}

#[test]
fn paths_from_another_machine_are_matched_by_their_ends() {
    let scene = Scene::with(&["trees/upload/1/a.png", "trees/upload/2/a.png", "trees/upload/2/b b.png"]);
    let starts =
        ["/data/", "/kaggle/input/x/", "D:\\work\\", "trees/", "../../", "/data/local-files/?d=", "s3://bucket/"];
    for start in starts {
        let names = ["upload/1/a.png", "upload/2/a.png", "upload/2/b%20b.png"].map(|end| format!("{start}{end}"));
        let set = labelled(&scene, "trees/export.csv", &[(&names[0], "oak"), (&names[1], "elm"), (&names[2], "elm")]);
        assert_eq!(contents(&set.unwrap()), "0:oak 1:elm 2:elm", "{start}");
    }
}

#[test]
fn a_missing_picture_is_not_replaced_by_a_namesake() {
    let scene = Scene::with(&["oak/1.png", "elm/1.png", "elm/2.png"]);
    for start in ["", "/content/"] {
        let names = ["oak/1.png", "elm/1.png", "oak/2.png"].map(|end| format!("{start}{end}"));
        let set =
            labelled(&scene, "labels.csv", &[(&names[0], "oak"), (&names[1], "elm"), (&names[2], "oak")]).unwrap();
        assert_eq!(contents(&set), "0:oak 1:elm");
        assert_skipped(&set, &[("2.png", "missing")]);
    }
    for (other, table) in [("masks", "labels.csv"), ("test", "labels.csv"), ("test", "train.csv")] {
        let scene =
            Scene::with(&["images/1.png", "images/2.png", &format!("{other}/1.png"), &format!("{other}/3.png")]);
        let set = labelled(&scene, table, &[("1", "oak"), ("2", "elm"), ("3", "oak")]).unwrap();
        assert_eq!(contents(&set), "0:oak 1:elm", "{other}");
    }
    let scene = Scene::with(&["1.jpg", "2.jpg", "3.png"]);
    let set = labelled(&scene, "labels.csv", &[("1.jpg", "oak"), ("2.jpg", "elm"), ("3.jpg", "oak")]).unwrap();
    assert_skipped(&set, &[("3.jpg", "missing")]);
}

#[test]
fn names_that_a_spreadsheet_or_another_system_respelled_are_found() {
    let scene = Scene::with(&["x/0098.png", "x/1002.png", "x/IMG_1.JPG", "x/cafe\u{301}.png", "x/7.webp", "x/p.jpeg"]);
    let names = ["98", "1002", "img_1.jpg", "café.png", "7.0", "p.jpg"];
    let set = labelled(&scene, "labels.csv", &names.map(|name| (name, "a"))).unwrap();
    assert_eq!(contents(&set), "0:a 1:a 2:a 3:a 4:a 5:a");
    assert_tells(&set, &["`98` is taken for", "0098.png"]);
    scene.write("x/098.png", shade(9));
    let set = scene.open("labels.csv").unwrap();
    assert_skipped(&set, &[("line 2", "fits both")]);
}

#[test]
fn pictures_may_be_spread_over_folders() {
    let rows = [("a", "oak"), ("b", "elm"), ("c", "oak")];
    for pictures in [
        ["images_part_1/a.png", "images_part_1/b.png", "images_part_2/c.png"],
        ["images_001/images/a.png", "images_002/images/b.png", "images_002/images/c.png"],
        ["oak/a.png", "elm/b.png", "oak/c.png"],
    ] {
        let scene = Scene::with(&pictures);
        assert_eq!(contents(&labelled(&scene, "labels.csv", &rows).unwrap()), "0:oak 1:elm 2:oak");
    }
    let scene = Scene::with(&["train/a.png", "train/b.png", "val/c.png"]);
    assert_eq!(parts(&labelled(&scene, "labels.csv", &rows).unwrap()), ["0:oak 1:elm", "2:oak", ""]);
}

#[test]
fn names_that_repeat_in_each_class_folder_follow_the_label() {
    let scene = Scene::with(&["elm/1.png", "elm/2.png", "oak/1.png"]);
    let set = labelled(&scene, "labels.csv", &[("1.png", "oak"), ("1.png", "elm"), ("2.png", "elm")]).unwrap();
    assert_eq!(contents(&set), "2:oak 0:elm 1:elm");
}

#[test]
fn two_folders_that_fit_alike_are_named_unless_they_are_copies() {
    let scene = Scene::with(&["colour/a.png", "colour/b.png", "depth/a.png", "depth/b.png"]);
    assert_stops(labelled(&scene, "labels.csv", &[("a.png", "oak"), ("b.png", "elm")]), &["colour", "depth", "--root"]);
    let set = scene.open_with("labels.csv", |options| options.root = Some(scene.path("depth"))).unwrap();
    assert_eq!(contents(&set), "2:oak 3:elm");
    scene.write("depth/a.png", shade(0));
    scene.write("depth/b.png", shade(1));
    assert_eq!(contents(&scene.open("labels.csv").unwrap()), "0:oak 1:elm");
}

#[test]
fn the_root_may_lie_anywhere() {
    let scene = Scene::with(&["disk/far/away/a.png", "disk/far/away/b.png"]);
    assert_stops(labelled(&scene, "work/lists/all.csv", &[("old/a.png", "oak"), ("old/b.png", "elm")]), &["--root"]);
    let open = |root: &str| scene.open_with("work/lists/all.csv", |options| options.root = Some(scene.path(root)));
    assert_eq!(contents(&open("disk").unwrap()), "0:oak 1:elm");
    assert_stops(open("nowhere"), &["nowhere", "check the path"]);
}

#[test]
fn a_list_may_have_commas_in_its_paths() {
    let scene = Scene::with(&["images/a,1.jpg", "images/b, 2.jpg", "images/c.jpg", "images/1.jpg"]);
    scene.write("list.txt", "images/a,1.jpg 7\nimages/b, 2.jpg 12\nimages/c.jpg 7\n");
    let set = scene.open("list.txt").unwrap();
    assert_eq!(contents(&set), "0:7 1:12 2:7");
    assert_skipped(&set, &[]);
    scene.write("list.txt", "images/a,1.jpg\nimages/b, 2.jpg\n");
    assert_eq!(contents(&scene.open_with("list.txt", |options| options.unlabelled = true).unwrap()), "0: 1:");
}
