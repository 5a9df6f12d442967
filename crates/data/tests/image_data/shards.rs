use std::{fs, sync::Arc};

use arrow_array::{
    ArrayRef, BinaryArray, Float32Array, Int64Array, LargeBinaryArray, RecordBatch, StringArray, StructArray,
};
use lowburn_data::{
    Bytes, Key,
    image::{ImageSet, Rgb, Split},
};
use parquet::{
    arrow::ArrowWriter,
    file::{metadata::KeyValue, properties::WriterProperties},
};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::{
    heap::peak_of,
    scene::{CACHE, Scene, allowance, assert_skipped, assert_stops, assert_tells, centred, contents, shade},
};

const FEATURES: &str =
    r#"{"info": {"features": {"label": {"names": ["dog", "cat", "unused"], "_type": "ClassLabel"}}}}"#;

fn parquet(columns: Vec<(&str, ArrayRef)>, features: Option<&str>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let description = features.map(|features| vec![KeyValue::new("huggingface".into(), features.to_owned())]);
    let properties = WriterProperties::builder().set_key_value_metadata(description).set_write_batch_size(8).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// A shard as `datasets` writes it, from each row's bytes and label.
fn hugging_face(rows: &[(Option<Vec<u8>>, i64)]) -> Vec<u8> {
    let bytes: ArrayRef = Arc::new(rows.iter().map(|(bytes, _)| bytes.as_ref()).collect::<BinaryArray>());
    let paths: ArrayRef = Arc::new(StringArray::from_iter_values((0..rows.len()).map(|row| format!("{row}.png"))));
    let image = StructArray::try_from(vec![("bytes", bytes), ("path", paths)]).unwrap();
    let labels = Int64Array::from_iter_values(rows.iter().map(|&(_, label)| label));
    parquet(vec![("image", Arc::new(image)), ("label", Arc::new(labels))], Some(FEATURES))
}

fn shades(rows: &[(u8, i64)]) -> Vec<u8> {
    hugging_face(&rows.iter().map(|&(level, label)| (Some(shade(level)), label)).collect::<Vec<_>>())
}

#[test]
fn a_damaged_copy_in_the_cache_is_made_again() {
    let scene = Scene::with(&[]);
    scene.write("data/train-0.parquet", shades(&[(201, 0), (202, 1)]));
    let expected = contents(&scene.open("").unwrap());
    let pictures = [shade(201), shade(202)].concat();
    let mut entries = fs::read_dir(CACHE.join("images")).unwrap().flatten().map(|entry| entry.path());
    let spool = entries.find(|path| fs::read(path).is_ok_and(|bytes| bytes == pictures)).unwrap();

    fs::write(&spool, [shade(202), shade(201)].concat()).unwrap();
    assert_eq!(contents(&scene.open("").unwrap()), expected);
    for emptied in [spool.with_extension("rows"), spool] {
        fs::write(emptied, "").unwrap();
    }
    assert_eq!(contents(&scene.open("").unwrap()), expected);
}

#[test]
fn shards_give_named_classes_and_splits() {
    let scene = Scene::with(&[]);
    scene.write("data/train-00000-of-00002.parquet", shades(&[(0, 0), (1, -1), (2, 1)]));
    scene.write("data/train-00001-of-00002.parquet", shades(&[(3, 1)]));
    scene.write("data/validation-00000-of-00001.parquet", shades(&[(4, 0)]));
    scene.write("data/test-00000-of-00001.parquet", shades(&[(5, -1)]));
    let unlabelled = Arc::new(BinaryArray::from_iter_values([shade(6)]));
    scene.write("data/test-hidden.parquet", parquet(vec![("image", unlabelled)], None));
    for _from_the_cache in [false, true] {
        let set = scene.open("").unwrap();
        assert_eq!(set.classes(), ["cat", "dog"]);
        assert_eq!(contents(&set.part(Split::Train)), "0:dog 2:cat 3:cat");
        assert_eq!(contents(&set.part(Split::Validation)), "4:dog");
        assert_skipped(&set, &["row 1 (0.png)", "hidden.parquet, row 1", "row 2 (1.png)"].map(|row| (row, "no label")));
    }
    assert_eq!(contents(&ImageSet::open_unlabelled(&[scene.path("")]).unwrap()), "5: 6: 0: 1: 2: 3: 4:");
}

#[test]
fn plain_bytes_and_text_labels_are_read() {
    let scene = Scene::with(&[]);
    let pictures = LargeBinaryArray::from_iter([Some(shade(0)), Some(shade(1)), None, Some(shade(3))]);
    let labels = StringArray::from(vec![Some("b"), Some("a"), Some("a"), None]);
    scene.write("pets", parquet(vec![("kind", Arc::new(labels)), ("jpg", Arc::new(pictures))], None));
    let set = scene.open("pets").unwrap();
    assert_eq!(contents(&set), "0:b 1:a");
    assert_skipped(&set, &[("row 3", "empty"), ("row 4", "no label")]);
}

#[test]
fn a_row_without_bytes_refers_to_a_file() {
    let scene = Scene::with(&["0.png"]);
    scene.write("all.parquet", hugging_face(&[(None, 0), (None, 0), (Some(shade(2)), 1)]));
    let set = scene.open("all.parquet").unwrap();
    assert_eq!(contents(&set), "0:dog 2:cat");
    assert_skipped(&set, &[("row 2 (1.png)", "not found")]);
}

#[test]
fn a_shard_that_is_written_again_is_read_again() {
    let scene = Scene::with(&[]);
    scene.write("all.parquet", shades(&[(0, 0)]));
    assert_eq!(contents(&scene.open("").unwrap()), "0:dog");
    scene.write("all.parquet", shades(&[(5, 1), (6, 0)]));
    assert_eq!(contents(&scene.open("").unwrap()), "5:cat 6:dog");
}

#[test]
fn shards_sorted_by_class_give_mixed_batches() {
    let scene = Scene::with(&[]);
    scene.write("train-0.parquet", shades(&[(0, 0); 80]));
    scene.write("train-1.parquet", shades(&[(1, 1); 80]));
    let stream = scene.open("").unwrap().stream(Some(Key::new(1)), 0, centred(2), allowance());
    let labels: Vec<_> = stream.map(|image| image.unwrap().label.unwrap()).collect();
    assert!(labels.chunks(32).all(|batch| (8..=24).contains(&batch.iter().sum::<u32>())), "{labels:?}");
}

#[test]
fn a_large_row_group_is_never_held_whole() {
    let (scene, mut rng) = (Scene::with(&[]), Key::new(1).rng());
    let noise = |row: i64| (Some(Rgb::from_fn(200, 200, |_, _| [(); 3].map(|()| rng.bits() as u8)).to_png()), row % 2);
    scene.write("all.parquet", hugging_face(&(0..300).map(noise).collect::<Vec<_>>()));
    let (set, peak) = peak_of(|| scene.open("").unwrap());
    let shard = Bytes(fs::metadata(scene.path("all.parquet")).unwrap().len());
    assert!(peak <= set.index_bytes() && peak * 3 < shard, "{peak} of {}, for {shard}", set.index_bytes());
    assert_eq!(scene.open("").unwrap().index_bytes(), set.index_bytes());
}

#[test]
fn a_shard_that_cannot_be_used_says_why() {
    let scene = Scene::with(&[]);
    let (whole, text) = (shades(&[(0, 0)]), || Arc::new(StringArray::from(vec!["x"])) as ArrayRef);
    let picture = Arc::new(BinaryArray::from_iter_values([shade(0)]));
    let shards = [
        (whole[..whole.len() / 2].to_vec(), "download it again"),
        (shades(&[(0, 3)]), "has the label 3, and its schema names only 3 classes"),
        (parquet(vec![("text", text())], None), "such as `x`, are not found"),
        (parquet(vec![("image", picture), ("a", text()), ("b", text())], None), "is clearly the label"),
    ];
    for (number, (shard, cause)) in shards.iter().enumerate() {
        let name = format!("{number}.parquet");
        scene.write(&name, shard);
        assert!(scene.error(&name).contains(cause), "{}", scene.error(&name));
    }
}

fn pictures(levels: &[u8]) -> ArrayRef {
    Arc::new(BinaryArray::from_iter_values(levels.iter().map(|&level| shade(level))))
}

fn texts(cells: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(cells.to_vec()))
}

#[test]
fn folders_that_partition_by_label_give_the_classes() {
    let scene = Scene::with(&[]);
    let folders = ["label=__HIVE_DEFAULT_PARTITION__", "label=red%20oak", "label=test"];
    for (level, folder) in (0..).zip(folders) {
        let shard = parquet(vec![("image", pictures(&[level])), ("name", texts(&["unique"]))], None);
        scene.write(&format!("by-label/{folder}/part-0.parquet"), &shard);
        scene.write(&format!("by-kind/split=val/{}/part-0.parquet", folder.replace("label", "kind")), &shard);
    }
    let set = scene.open("by-label").unwrap();
    assert_eq!(contents(&set.part(Split::Train)), "1:red oak 2:test");
    assert_tells(&set, &["labels from the folders `label=", "not used: `name`"]);
    assert_eq!(contents(&scene.open("by-kind").unwrap().part(Split::Validation)), "1:red oak 2:test");
}

#[test]
fn other_types_of_column_are_read_and_a_flag_picks_among_them() {
    let scene = Scene::with(&["0.png", "1.png"]);
    let without_path = Arc::new(StructArray::try_from(vec![("bytes", pictures(&[0, 1, 2]))]).unwrap());
    let floats = Arc::new(Float32Array::from(vec![1.0, 0.0, f32::NAN]));
    let binary = |cells: &[&str]| Arc::new(BinaryArray::from_iter_values(cells)) as ArrayRef;
    let columns = vec![("image", without_path as ArrayRef), ("score", floats), ("kind", binary(&["a", "b", "b"]))];
    scene.write("all.parquet", parquet(columns, None));
    assert_stops(scene.open("all.parquet"), &["`score`, `kind`", "--label-column"]);
    for (column, expected) in [("score", "0:1 1:0"), ("kind", "0:a 1:b 2:b"), ("2", "0:1 1:0")] {
        let set = scene.open_with("all.parquet", |options| options.label_column = Some(column.into())).unwrap();
        assert_eq!(contents(&set), expected);
    }
    for paths in [texts(&["1.png", "0.png"]), binary(&["1.png", "0.png"])] {
        scene.write("paths.parquet", parquet(vec![("image", paths), ("label", texts(&["b", "a"]))], None));
        assert_eq!(contents(&scene.open("paths.parquet").unwrap()), "1:b 0:a");
    }
}

#[test]
fn pages_over_the_memory_for_them_are_not_read_and_the_stated_memory_would_do() {
    let (scene, mut rng) = (Scene::with(&[]), Key::new(1).rng());
    let noise = |row: i64| (Some(Rgb::from_fn(400, 400, |_, _| [(); 3].map(|()| rng.bits() as u8)).to_png()), row % 2);
    scene.write("all.parquet", hugging_face(&(0..8).map(noise).collect::<Vec<_>>()));
    let allowed = Bytes::kib(512);
    let (unread, peak) = peak_of(|| scene.open_with("", |options| options.page_memory = Some(allowed)).unwrap());
    assert!(peak < allowed && unread.index_bytes() > allowed, "{peak}");
    assert_eq!(unread.counts(), [4, 4]);
    assert!(unread.load(0, &centred(2)).is_err());
    let read = scene.open_with("", |options| options.page_memory = Some(unread.index_bytes())).unwrap();
    assert!(read.index_bytes() + read.largest_scratch(&centred(2)) <= unread.index_bytes());
    assert!(read.load(0, &centred(2)).is_ok());
}

#[test]
fn damaged_shards_cause_no_panic() {
    let whole = shades(&[(0, 0), (1, 1), (2, -1)]);
    let config =
        ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    proptest!(config, |(at in any::<Index>(), byte in any::<u8>())| {
        let (scene, mut shard) = (Scene::with(&[]), whole.clone());
        *at.get_mut(&mut shard) = byte;
        scene.write("all.parquet", shard);
        if let Ok(set) = scene.open("") {
            prop_assert_eq!(set.stream(None, 0, centred(2), allowance()).count(), set.len());
        }
    });
}
