use lowburn_data::image::{ImageSet, Split};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::scene::{Scene, assert_skipped, contents};

const PICTURES: [&str; 3] = ["images/a.jpg", "images/b b.jpg", "images/c.png"];

#[test]
fn every_way_of_saving_labels_reads_as_the_clean_file() {
    let scene = Scene::with(&PICTURES);
    let files = [
        "file_name,label\nimages/a.jpg,7\nimages/b b.jpg,12\nimages/c.png,7\n",
        "\u{feff}File Name;Label\r\nimages\\a.jpg;7\r\n\r\nimages\\b b.jpg;12\r\n;\r\nimages\\c.png;7",
        "My pictures,\n\nfile,class\nimages/a.jpg,7\n\"images/b b.jpg\",12\nimages/c.png,7\n",
        "My pictures\na.jpg,7\nb b.jpg,12\nc.png,7\n",
        "file,label,2024\na.jpg,7,1\nb b.jpg,12,1\nc.png,7,1\n",
        "7\ta.jpg\n12\tb b.jpg\n7\tc.png\n",
        ",id,breed\n0,a,7\n1,b b,12\n2,c,7\n",
        "path,width,label\n./images/a.jpg,6,7\n./images/b b.jpg,6,12\n./images/c.png,6,7\n",
        "{\"file_name\": \"a.jpg\", \"label\": 7}\n{\"label\": 12, \"file_name\": \"b b.jpg\"}\n{\"file_name\": \"c.png\", \"label\": 7}",
        "images/a.jpg 7\nimages/b b.jpg 12\nimages/c.png 7\n",
        "\u{feff}My list of pictures\r\npath label\r\n\r\nimages\\a.jpg 7\r\nimages\\b b.jpg  12\r\n\r\nimages\\c.png 7\r\n",
    ];
    for file in files {
        scene.write("list", file);
        let set = scene.open("list").unwrap_or_else(|cause| panic!("{file}: {cause}"));
        assert_eq!(contents(&set), "0:7 1:12 2:7", "{file}");
        assert_eq!(set.classes(), ["7", "12"]);
        assert_skipped(&set, &[]);
    }
}

#[test]
fn bad_rows_are_listed() {
    let scene = Scene::with(&PICTURES);
    scene.write("labels.csv", "file,label\na.jpg,x\ngone.jpg,x\nb b.jpg,\nc.png,-1\n,x\nc.png,\"y, z\"\n");
    let set = scene.open("labels.csv").unwrap();
    assert_eq!(contents(&set), "0:x 2:y, z");
    let expected =
        [("gone.jpg", "line 3"), ("b b.jpg", "no label"), ("c.png", "no label"), ("line 6", "names no file")];
    assert_skipped(&set, &expected);
}

#[test]
fn a_file_that_is_unclear_says_why() {
    let scene = Scene::with(&PICTURES);
    let files = [
        ("file,colour,shape\na.jpg,red,round\n", "`file`, `colour`, `shape`"),
        ("file,label\nelsewhere/a.jpg,x\n", "`elsewhere/a.jpg`, are not found"),
        ("a.jpg\nc.png\n", "without labels"),
        ("file,label\n", "lists no pictures"),
    ];
    for (file, cause) in files {
        scene.write("labels.csv", file);
        assert!(scene.error("labels.csv").contains(cause), "{}", scene.error("labels.csv"));
    }
    scene.write("labels.csv", "c.png\na.jpg\n");
    assert_eq!(contents(&ImageSet::open_unlabelled(&[scene.path("labels.csv")]).unwrap()), "2: 0:");
}

#[test]
fn label_files_are_found_in_a_folder_with_their_splits() {
    let layouts: [&[(&str, &str)]; 4] = [
        &[("meta/train.txt", "1.jpg a\n2.jpg b\n"), ("meta/val.txt", "1.jpg b\n")],
        &[("train.csv", "id,label\n1,a\n2,b\n"), ("val.csv", "id,label\n1,b\n"), ("test.csv", "id\n1\n")],
        &[("labels.csv", "file,split,label\n1.jpg,train,a\n2.jpg,train,b\n1.jpg,Validation,b\n")],
        &[
            ("train/metadata.csv", "file_name,label\n1.jpg,a\n2.jpg,b\n"),
            ("val/metadata.jsonl", "{\"file_name\": \"1.jpg\", \"label\": \"b\"}\n"),
        ],
    ];
    for files in layouts {
        let scene = Scene::with(&["train/1.jpg", "train/2.jpg", "val/1.jpg", "test/1.jpg"]);
        files.iter().for_each(|(name, content)| scene.write(name, content));
        let set = scene.open("").unwrap();
        let parts = [Split::Train, Split::Validation].map(|split| contents(&set.part(split)));
        assert_eq!(parts, ["0:a 1:b", "2:b"], "{files:?}");
    }
}

#[test]
fn lists_that_say_more_than_the_folders_are_used_and_others_are_mentioned() {
    for pictures in [["part1/1.jpg", "part2/2.jpg", "part2/3.jpg"], ["train/x/1.jpg", "train/y/2.jpg", "val/3.jpg"]] {
        let scene = Scene::with(&pictures);
        scene.write("meta/val.txt", format!("{} b\n", pictures[2]));
        assert!(scene.open("").unwrap().notes()[0].contains("val.txt is not used"));
        scene.write("meta/train.txt", format!("{} a\n{} b\n", pictures[0], pictures[1]));
        let set = scene.open("").unwrap();
        assert_eq!([Split::Train, Split::Validation].map(|split| contents(&set.part(split))), ["0:a 1:b", "2:b"]);
    }
}

#[test]
fn the_name_of_a_label_file_gives_its_split() {
    let scene = Scene::with(&PICTURES);
    for (name, split) in [
        ("pets_val.csv", Split::Validation),
        ("valLabels.csv", Split::Validation),
        ("train_val.csv", Split::Train),
        ("latest.csv", Split::Train),
    ] {
        scene.write(name, "a.jpg,x\nc.png,y\n");
        assert_eq!(scene.open(name).unwrap().part(split).len(), 2, "{name}");
    }
}

#[test]
fn labels_that_look_like_ids_get_a_note() {
    let scene = Scene::with(&PICTURES);
    scene.write("labels.csv", (0..30).map(|row| format!("a.jpg,{row}\n")).collect::<String>());
    assert!(scene.open("labels.csv").unwrap().notes()[0].contains("30 pictures have 30 classes"));
}

#[test]
fn captions_beside_class_folders_are_not_labels() {
    let scene = Scene::with(&["a/0.png", "b/1.png"]);
    scene.write("metadata.csv", "file_name,text\na/0.png,one\nb/1.png,two\n");
    assert_eq!(contents(&scene.open("").unwrap()), "0:a 1:b");
}

#[test]
fn damaged_label_files_cause_no_panic() {
    let scene = Scene::with(&PICTURES);
    let files = ["file,label,split\na.jpg,é,train\nb b.jpg,y,val\n", "a.jpg é\nb b.jpg 2\nc 3\n"];
    let byte = prop_oneof![any::<u8>(), prop::sample::select(b",;\t \n\".\\".to_vec())];
    let config =
        ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    proptest!(config, |(which in 0..2usize, damage in prop::collection::vec((any::<Index>(), byte), 1..5))| {
        let mut file = files[which].as_bytes().to_vec();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut file) = *byte);
        scene.write("list", file);
        if let Ok(set) = scene.open("list") {
            prop_assert_eq!(set.counts().iter().sum::<u64>(), set.len() as u64);
        }
    });
}
