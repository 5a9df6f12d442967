use std::{env, fs, path::PathBuf, sync::LazyLock};

use lowburn_data::image::{ImageSet, Split};

use crate::{
    heap::peak_of,
    scene::{CACHE, assert_skipped, centred, images},
};

const FLOWERS: [&str; 5] = ["daisy", "dandelion", "roses", "sunflowers", "tulips"];

fn data(name: &str) -> PathBuf {
    LazyLock::force(&CACHE);
    PathBuf::from(env::var_os("LOWBURN_TEST_DATA").expect("LOWBURN_TEST_DATA is set")).join(name)
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn the_flower_folders_are_read() {
    let set = ImageSet::open(&[data("flowers")]).unwrap();
    assert_eq!(set.classes(), FLOWERS);
    assert_eq!(set.part(Split::Train).len(), 1000);
    assert_eq!(images(&set.part(Split::Validation), centred(224)).len(), 300);
    assert_skipped(&set, &[]);
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn a_shard_written_by_datasets_is_read() {
    let (set, peak) = peak_of(|| ImageSet::open(&[data("flowers-parquet")]).unwrap());
    assert!(peak <= set.index_bytes(), "{peak} against {}", set.index_bytes());
    assert_eq!(set.classes(), FLOWERS);
    assert_eq!(images(&set, centred(224)).len(), 50);
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn other_projects_test_pictures_decode_inside_their_scratch() {
    for folder in fs::read_dir(data("image-formats")).unwrap() {
        let files = fs::read_dir(folder.unwrap().path()).unwrap().map(|file| file.unwrap().path());
        for file in files.filter(|file| file.extension().is_some()) {
            let set = ImageSet::open_unlabelled(std::slice::from_ref(&file)).unwrap();
            let (_, peak) = peak_of(|| set.load(0, &centred(32)).unwrap());
            assert!(peak <= set.largest_scratch(&centred(32)), "{}: {peak}", file.display());
        }
    }
}
