//! Sets up files for a test, and reads a data set back in a form that is easy to compare.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use lowburn_data::{
    Allowance, Bytes, Result,
    image::{Filter, Image, ImageSet, Options, Rgb, Split, Transform},
    pixels,
};
use tempfile::TempDir;

/// The cache of this test run, in place of the user's.
pub static CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("image-data-cache");
    let _ = fs::remove_dir_all(&cache);
    // SAFETY: in this process only the standard library reads the environment, and it does so under a lock.
    unsafe { env::set_var("LOWBURN_CACHE", &cache) };
    cache
});

/// A temporary folder of files.
pub struct Scene(TempDir);

impl Scene {
    /// Holds a picture under each of `names`. The shade of each is its place in the list.
    pub fn with(names: &[&str]) -> Self {
        LazyLock::force(&CACHE);
        let scene = Self(tempfile::tempdir().unwrap());
        for (number, name) in (0..).zip(names) {
            scene.write(name, shade(number));
        }
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn open(&self, name: &str) -> Result<ImageSet> {
        ImageSet::open(&[self.path(name)])
    }

    pub fn open_with(&self, name: &str, change: impl FnOnce(&mut Options)) -> Result<ImageSet> {
        let mut options = Options::default();
        change(&mut options);
        ImageSet::open_with(&[self.path(name)], &options)
    }

    pub fn error(&self, name: &str) -> String {
        self.open(name).unwrap_err().to_string()
    }
}

/// A small PNG file of one grey level, by which a test knows it again.
pub fn shade(level: u8) -> Vec<u8> {
    Rgb::from_fn(6, 4, |_, _| [level; 3]).to_png()
}

pub fn centred(size: u32) -> Transform {
    Transform::centred(size, 0.95, Filter::Bicubic)
}

pub fn allowance() -> Allowance {
    Allowance::new(2, 4, Bytes::mib(64))
}

pub fn images(set: &ImageSet, transform: Transform) -> Vec<Image> {
    set.stream(None, 0, transform, allowance()).map(Result::unwrap).collect()
}

/// Each sample as `shade:class`, in the order of the index.
pub fn contents(set: &ImageSet) -> String {
    let class = |image: &Image| image.label.map_or("", |label| &set.classes()[label as usize]);
    let all = images(set, centred(2));
    all.iter().map(|image| format!("{}:{}", image.pixels.data[0], class(image))).collect::<Vec<_>>().join(" ")
}

/// The [`contents`] of training, validation and test.
pub fn parts(set: &ImageSet) -> [String; 3] {
    [Split::Train, Split::Validation, Split::Test].map(|split| contents(&set.part(split)))
}

/// Asserts that one line of what the user is told has all of `words`.
#[track_caller]
pub fn assert_tells(set: &ImageSet, words: &[&str]) {
    let lines = [set.readings(), set.notes().to_vec()].concat();
    assert!(lines.iter().any(|line| words.iter().all(|word| line.contains(word))), "{lines:#?} lack {words:?}");
}

/// Asserts that `result` is an error with all of `words` in it.
#[track_caller]
pub fn assert_stops(result: Result<ImageSet>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "`{message}` lacks one of {words:?}");
}

/// Asserts that the skipped samples are these, each given by the end of its source and a part of its reason.
pub fn assert_skipped(set: &ImageSet, expected: &[(&str, &str)]) {
    assert_eq!(set.skipped().len(), expected.len(), "{:?}", set.skipped());
    for (skipped, (source, reason)) in set.skipped().iter().zip(expected) {
        assert!(skipped.source.ends_with(source) && skipped.reason.contains(reason), "{skipped:?}");
    }
}

/// The name and bytes of each fixture in `folder`, with what Pillow or timm makes of it.
pub fn fixtures(folder: &str) -> Vec<(String, Vec<u8>, Rgb)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/image_data/fixtures").join(folder);
    let names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.ends_with(".expected")).collect();
    names.sort();
    assert!(!names.is_empty());
    let read = |name: &str| fs::read(folder.join(name)).unwrap();
    let expected = |name: &str| pixels::decode(&read(&format!("{name}.expected"))).unwrap();
    names.iter().map(|name| (name.clone(), read(name), expected(name))).collect()
}

/// The mean and the largest difference in levels.
pub fn difference(one: &Rgb, other: &Rgb) -> (f64, u8) {
    assert_eq!((one.width, one.height, one.data.len()), (other.width, other.height, other.data.len()));
    let steps = || one.data.iter().zip(&other.data).map(|(a, b)| a.abs_diff(*b));
    (steps().map(f64::from).sum::<f64>() / one.data.len() as f64, steps().max().unwrap())
}
