//! Finds the sensor files across the roots. Listing a few folders is far quicker than asking for 240,000 files.

use std::{collections::HashMap, fs, path::PathBuf};

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::layout::Layout;

/// Where the files that the tables name lie on disk.
pub(super) struct Files(HashMap<Box<str>, Folder>);

/// One folder of the tables, which a download in parts spreads over several on disk.
struct Folder {
    places: Vec<PathBuf>,
    /// The hash of each name that was seen, in order, and its place.
    seen: Vec<(u64, usize)>,
}

impl Files {
    pub fn find<'a>(layout: &Layout, files: impl Iterator<Item = &'a str>) -> Self {
        let mut wanted: HashMap<&str, Vec<u64>> = HashMap::new();
        for (folder, name) in files.filter(|file| !file.is_empty()).map(split) {
            wanted.entry(folder).or_default().push(xxh3_64(name.as_bytes()));
        }
        let list = |(folder, names): (&str, _)| (folder.into(), Folder::list(layout.places(folder).collect(), names));
        Self(wanted.into_par_iter().map(list).collect())
    }

    pub fn contains(&self, file: &str) -> bool {
        self.place(file).is_some()
    }

    pub fn path(&self, file: &str) -> Option<PathBuf> {
        Some(self.place(file)?.join(split(file).1))
    }

    fn place(&self, file: &str) -> Option<&PathBuf> {
        let (folder, name) = split(file);
        let Folder { places, seen } = self.0.get(folder).filter(|_| !name.is_empty())?;
        match seen.binary_search_by_key(&xxh3_64(name.as_bytes()), |&(hash, _)| hash) {
            Ok(found) => Some(&places[seen[found].1]),
            // A link, or a name that only the file system knows to be the same, such as one in other letter case.
            Err(_) => places.iter().find(|place| place.join(name).is_file()),
        }
    }
}

impl Folder {
    fn list(places: Vec<PathBuf>, mut wanted: Vec<u64>) -> Self {
        wanted.sort_unstable();
        let mut found = vec![None; wanted.len()];
        for (number, place) in places.iter().enumerate() {
            let entries = fs::read_dir(place).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())) {
                if let Ok(slot) = wanted.binary_search(&xxh3_64(entry.file_name().as_encoded_bytes())) {
                    found[slot].get_or_insert(number);
                }
            }
        }
        let seen = wanted.into_iter().zip(found).filter_map(|(hash, place)| Some((hash, place?))).collect();
        Self { places, seen }
    }
}

/// The folder and the name of a file of the tables.
pub(super) fn split(file: &str) -> (&str, &str) {
    file.rsplit_once('/').unwrap_or(("", file))
}
