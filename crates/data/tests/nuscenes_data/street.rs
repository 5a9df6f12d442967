//! A generated street in a temporary folder, and ways to alter and read it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Once,
    thread,
};

use lowburn_data::{
    Allowance, Bytes, Result, Skipped,
    nuscenes::{self, CLASS_NAMES, Dataset, Frame, Options},
};
use serde_json::Value;
use tempfile::TempDir;

pub const VERSION: &str = "v1.0-generated";
pub const SIZE: [u32; 2] = [128, 48];
/// Set in a process that runs one test by itself.
const ALONE: &str = "LOWBURN_TEST_ALONE";

pub struct Street(TempDir);

impl Street {
    pub fn new(scenes: usize, frames: usize) -> Self {
        let folder = TempDir::new().unwrap();
        nuscenes::generate(folder.path(), scenes, frames, 1).unwrap();
        Self(folder)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn table(&self, name: &str) -> PathBuf {
        self.path(&format!("{VERSION}/{name}.json"))
    }

    /// A sensor file of the first scene.
    pub fn file(&self, channel: &str, frame: usize) -> PathBuf {
        let extension = if channel == "LIDAR_TOP" { "pcd.bin" } else { "jpg" };
        self.path(&format!("samples/{channel}/street-0001__{channel}__{frame:04}.{extension}"))
    }

    pub fn rows(&self, table: &str) -> Vec<Value> {
        read_rows(&self.table(table))
    }

    pub fn edit(&self, table: &str, change: impl FnOnce(&mut Vec<Value>)) {
        let mut rows = self.rows(table);
        change(&mut rows);
        fs::write(self.table(table), Value::from(rows).to_string()).unwrap();
    }

    pub fn remove(&self, tables: &[&str]) {
        tables.iter().for_each(|table| fs::remove_file(self.table(table)).unwrap());
    }

    pub fn open(&self) -> Dataset {
        self.open_with(|_| {}).unwrap()
    }

    pub fn open_with(&self, change: impl FnOnce(&mut Options)) -> Result<Dataset> {
        open(&[self.path("")], change)
    }
}

pub fn read_rows(path: &Path) -> Vec<Value> {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Opens with a cache of the tests' own, which starts empty.
pub fn open(paths: &[PathBuf], change: impl FnOnce(&mut Options)) -> Result<Dataset> {
    static CACHE: Once = Once::new();
    CACHE.call_once(|| {
        if env::var_os(ALONE).is_none() {
            let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nuscenes-cache");
            let _ = fs::remove_dir_all(&cache);
            // SAFETY: this process reads the environment only through `std::env`, which locks it.
            unsafe { env::set_var("LOWBURN_CACHE", cache) };
        }
    });
    let mut options = Options::default();
    change(&mut options);
    Dataset::open(paths, &options)
}

/// Runs the calling test again in a process by itself, where `test` is given that process's empty cache folder.
pub fn alone(test: impl FnOnce(&Path)) {
    if let Some(cache) = env::var_os(ALONE) {
        return test(Path::new(&cache));
    }
    let (cache, mut command) = (TempDir::new().unwrap(), Command::new(env::current_exe().unwrap()));
    command.args(["--exact", thread::current().name().unwrap()]).env(ALONE, cache.path());
    let output = command.env("LOWBURN_CACHE", cache.path()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

pub fn allowance() -> Allowance {
    Allowance::new(2, 2, Bytes::mib(128))
}

pub fn results(dataset: &Dataset) -> Vec<Result<Frame, Skipped>> {
    dataset.stream(None, 0, SIZE, true, allowance()).collect()
}

pub fn frames(dataset: &Dataset) -> Vec<Frame> {
    results(dataset).into_iter().map(Result::unwrap).collect()
}

pub fn class(name: &str) -> u8 {
    CLASS_NAMES.iter().position(|known| *known == name).unwrap() as u8
}

pub fn relocate(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::rename(from, to).unwrap();
}

pub fn cut(path: &Path, length: u64) {
    fs::OpenOptions::new().write(true).open(path).unwrap().set_len(length).unwrap();
}

#[track_caller]
pub fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "`{message}` lacks one of {parts:?}");
}
