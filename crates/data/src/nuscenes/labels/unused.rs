//! Looks for folders of labels that lie in the data under a name that is not looked for.

use std::{
    collections::{HashSet, VecDeque},
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use super::benchmark::Benchmark;
use crate::nuscenes::{index::Index, layout::Layout};

/// The download's own folders, which are large and hold no voxels.
const SENSOR_FOLDERS: &[&str] = &["samples", "sweeps", "maps", "lidarseg", "panoptic", "can_bus"];
/// How deep below a root the search goes, how many folders it opens, and how many entries of each it reads.
const DEPTH: usize = 3;
const FOLDERS: usize = 64;
const ENTRIES: usize = 2000;

/// The folders under the data's roots that have labels of its frames, except the one that is `used`.
pub(in crate::nuscenes) fn unused_folders(layout: &Layout, index: &Index, used: Option<&Benchmark>) -> Vec<Benchmark> {
    let mut seen: HashSet<_> = used.and_then(|used| fs::canonicalize(&used.folder).ok()).into_iter().collect();
    let mut pending: VecDeque<_> = layout.roots.iter().map(|root| (root.clone(), 0)).collect();
    let mut found = Vec::new();
    for _ in 0..FOLDERS {
        let Some((folder, depth)) = pending.pop_front() else { break };
        if !fs::canonicalize(&folder).is_ok_and(|real| seen.insert(real)) {
            continue;
        }
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten().take(ENTRIES);
        let names: HashSet<_> = entries.map(|entry| entry.file_name()).collect();
        match Benchmark::in_folder(&folder, &names, index) {
            Some(benchmark) => found.push(benchmark),
            None if depth < DEPTH => {
                pending.extend(inner_folders(&folder, names, depth).into_iter().map(|inner| (inner, depth + 1)));
            }
            None => {}
        }
    }
    found
}

fn inner_folders(folder: &Path, names: HashSet<OsString>, depth: usize) -> Vec<PathBuf> {
    let is_sensor_folder = |name: &OsString| depth == 0 && SENSOR_FOLDERS.iter().any(|known| name == known);
    let paths = names.into_iter().filter(|name| !is_sensor_folder(name)).map(|name| folder.join(name));
    let mut folders: Vec<_> = paths.filter(|path| path.is_dir()).collect();
    folders.sort_unstable();
    folders.truncate(FOLDERS);
    folders
}
