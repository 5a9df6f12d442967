//! Data sets inside zip and tar files, and WebDataset shards.

use std::io::{Cursor, Write};

use flate2::{Compression, write::GzEncoder};
use lowburn_data::{
    Key,
    image::{ImageSet, Rgb},
};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{
    heap::peak_of,
    scene::{Scene, allowance, assert_skipped, assert_stops, assert_tells, centred, contents, parts, shade},
};

type Files = Vec<(String, Vec<u8>)>;

/// As [`Scene::with`], and then some text files.
fn files(pictures: &[&str], texts: &[(&str, &str)]) -> Files {
    let pictures = (0..).zip(pictures).map(|(level, name)| (name.to_string(), shade(level)));
    pictures.chain(texts.iter().map(|(name, text)| (name.to_string(), text.as_bytes().to_vec()))).collect()
}

fn zip_by(method: CompressionMethod, files: &Files) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files.iter().rev() {
        archive.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn zip(files: &Files) -> Vec<u8> {
    zip_by(CompressionMethod::Deflated, files)
}

fn tar(files: &Files) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, &content[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_archive_gives_what_its_folder_gives() {
    let long_name = format!("trees/train/oak/{}.png", "n".repeat(120));
    let layouts = [
        files(
            &[
                "trees/train/elm/a b.png",
                &long_name,
                "trees/train/oak-2/é.png",
                "trees/val/oak/0",
                "__MACOSX/x/._0.png",
            ],
            &[],
        ),
        files(&["images/1.png", "images/02.png"], &[("labels.csv", "id,label\n2,oak\n1,elm\n3,oak\n")]),
        files(
            &["set/train/1.png", "set/train/2.png", "set/test/1.png"],
            &[("set/train.csv", "id,label\n2,oak\n1,elm\n")],
        ),
    ];
    for files in layouts {
        let scene = Scene::with(&[]);
        files.iter().for_each(|(name, content)| scene.write(&format!("unpacked/{name}"), content));
        let expected = scene.open("unpacked").unwrap();
        assert!(expected.classes().len() > 1);
        let stored = zip_by(CompressionMethod::Stored, &files);
        for (name, archive) in [
            ("a.zip", zip(&files)),
            ("b.ZIP", stored),
            ("c.tar", tar(&files)),
            ("d.tar.gz", gzip(&tar(&files))),
            ("download", zip(&files)),
        ] {
            scene.write(name, archive);
            let set = scene.open(name).unwrap();
            assert_eq!((parts(&set), set.skipped().len()), (parts(&expected), expected.skipped().len()), "{name}");
            assert_eq!(set.fingerprint(), expected.fingerprint(), "{name}");
            assert!(set.source(0).contains(name));
        }
    }
}

#[test]
fn archives_in_a_folder_or_in_an_archive_are_its_folders() {
    let scene = Scene::with(&[]);
    let classes = vec![
        ("elm.tar".into(), tar(&files(&["0.png"], &[]))),
        ("oak.zip".into(), zip(&files(&["0.png", "1.png"], &[]))),
    ];
    scene.write("nested/trees_train.tar", tar(&classes));
    scene.write("nested/trees_val.zip", zip(&classes[..1].to_vec()));
    assert_eq!(parts(&scene.open("nested").unwrap()), ["0:elm 0:oak 1:oak", "0:elm", ""]);
    assert_eq!(ImageSet::open_unlabelled(&[scene.path("nested")]).unwrap().len(), 4);

    scene.write("kaggle/train.zip", zip(&files(&["train/a.png", "train/b.png"], &[])));
    scene.write("kaggle/labels.csv", "id,breed\nb,pug\na,chow\n");
    for path in ["kaggle", "kaggle/labels.csv"] {
        assert_eq!(contents(&scene.open(path).unwrap()), "1:pug 0:chow");
    }
}

#[test]
fn an_archive_beside_its_unpacked_pictures_is_only_mentioned() {
    let scene = Scene::with(&["elm/0.png", "oak/0.png"]);
    scene.write("trees.zip", zip(&files(&["elm/0.png", "oak/0.png"], &[])));
    let set = scene.open("").unwrap();
    assert_eq!(contents(&set), "0:elm 1:oak");
    assert_tells(&set, &["not used", "trees.zip"]);
}

#[test]
fn an_archive_that_is_written_again_is_read_again() {
    let scene = Scene::with(&[]);
    for (pictures, expected) in [(&["a/0.png"][..], "0:a"), (&["b/0.png", "c/0.png"], "0:b 1:c")] {
        scene.write("set.tgz", gzip(&tar(&files(pictures, &[]))));
        assert_eq!(contents(&scene.open("set.tgz").unwrap()), expected);
    }
}

#[test]
fn webdataset_shards_give_labels_and_splits() {
    let scene = Scene::with(&[]);
    let shard = |extension: &str, labels: [&str; 2]| {
        let names = ["a", "b"].map(|key| format!("{key}.{extension}"));
        tar(&files(&["a.png", "b.png", "b.mask.png", "c.png"], &[(&names[0], labels[0]), (&names[1], labels[1])]))
    };
    scene.write("cls/trees-train-000.tar", shard("cls", ["0", "1\n"]));
    scene.write("cls/trees-train-001.tar.gz", gzip(&shard("cls", ["1", "-1"])));
    scene.write("cls/val/000.tar", shard("cls", ["1", "0"]));
    let set = scene.open("cls").unwrap();
    assert_eq!(parts(&set), ["0:0 1:1 0:1", "0:1 1:0", ""]);
    assert_eq!(set.skipped().len(), 4);

    scene.write("0.tar", shard("json", [r#"{"label": "oak", "site": 1}"#, r#"{"label": "elm", "site": 2}"#]));
    assert_eq!(contents(&scene.open("0.tar").unwrap()), "0:oak 1:elm");
    let by_site = scene.open_with("0.tar", |options| {
        (options.label_column, options.file_column) = (Some("site".into()), Some("mask.png".into()));
    });
    assert_eq!(contents(&by_site.unwrap()), "2:2");

    (0..2).for_each(|number| scene.write(&format!("captions/{number}.tar"), shard("txt", ["An oak.", "An elm."])));
    assert_stops(scene.open("captions"), &["none of its 6 pictures has a label"]);
}

#[test]
fn a_damaged_archive_says_so() {
    let (scene, files) = (Scene::with(&[]), files(&["elm/0.png", "oak/0.png", "oak/1.png"], &[]));
    for (name, whole, kept) in
        [("a.zip", zip(&files), 300), ("b.tar", tar(&files), 1560), ("c.tgz", gzip(&tar(&files)), 200)]
    {
        scene.write(name, &whole[..kept]);
        assert_stops(scene.open(name), &[name, "download it again"]);
    }
    let mut flipped = zip(&files);
    let directory = flipped.windows(4).position(|mark| mark == b"PK\x01\x02").unwrap();
    flipped[directory + 16] ^= 1;
    scene.write("d.zip", flipped);
    assert_skipped(&scene.open("d.zip").unwrap(), &[("1.png", "checksum")]);
}

#[test]
fn indexing_an_archive_stays_inside_its_stated_memory() {
    let (scene, mut rng) = (Scene::with(&[]), Key::new(1).rng());
    let mut many: Files = (0..3000).map(|number| (format!("{}/{number}.png", number % 3), shade(0))).collect();
    let small = Rgb::from_fn(40, 40, |_, _| [rng.bits() as u8; 3]).to_png();
    many.push(("0/large.png".into(), [small, vec![0; 24 << 20]].concat()));
    scene.write("set.zip", zip(&many));
    let (set, peak) = peak_of(|| scene.open("set.zip").unwrap());
    assert!(peak <= set.index_bytes() && set.index_bytes().0 < 24 << 20, "{peak} of {}", set.index_bytes());
    assert_eq!(set.len(), 3001);
}

#[test]
fn damaged_archives_cause_no_panic() {
    let (scene, files) = (Scene::with(&[]), files(&["elm/0.png", "oak/0.png"], &[("labels.csv", "elm/0.png,a\n")]));
    let archives = [("a.zip", zip(&files)), ("a.tar", tar(&files))];
    let config =
        ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    proptest!(config, |(which in 0..2usize, at in any::<Index>(), byte in any::<u8>())| {
        let (name, mut archive) = archives[which].clone();
        *at.get_mut(&mut archive) = byte;
        scene.write(name, archive);
        if let Ok(set) = scene.open(name) {
            prop_assert_eq!(set.stream(None, 0, centred(2), allowance()).count(), set.len());
        }
    });
}
