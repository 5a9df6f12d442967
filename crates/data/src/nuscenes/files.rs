//! Finds the sensor files across the roots. Listing a few folders is far quicker than asking for 240,000 files.

use std::{collections::HashMap, fs, path::PathBuf};

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    index::{Index, Reading},
    layout::Layout,
};
use crate::Skipped;

/// Where one file of each reading lies on disk.
pub(super) struct Files {
    /// Picks that file's name from a reading. An empty name is no file.
    name: fn(&Reading) -> &str,
    /// What to call it in a message.
    kind: &'static str,
    /// For each folder of the tables, the folders on disk that a download in parts spreads it over.
    places: HashMap<Box<str>, Vec<PathBuf>>,
    /// For each reading, the place whose listing has its file.
    listed: Vec<Option<u16>>,
}

impl Files {
    pub fn find(layout: &Layout, index: &Index, kind: &'static str, name: fn(&Reading) -> &str) -> Self {
        let mut wanted: HashMap<&str, Vec<(u64, usize)>> = HashMap::new();
        for (reading, file) in index.readings.iter().map(name).enumerate().filter(|(_, file)| !file.is_empty()) {
            let (folder, name) = split(file);
            wanted.entry(folder).or_default().push((xxh3_64(name.as_bytes()), reading));
        }
        let search = |(folder, names)| {
            let places: Vec<_> = layout.places(folder).collect();
            (folder, list(&places, names), places)
        };
        let mut files = Self { name, kind, places: HashMap::new(), listed: vec![None; index.readings.len()] };
        for (folder, found, places) in wanted.into_par_iter().map(search).collect::<Vec<_>>() {
            found.into_iter().for_each(|(reading, place)| files.listed[reading] = Some(place));
            files.places.insert(folder.into(), places);
        }
        files
    }

    /// As [`Files::path`], for when only the failure matters.
    pub fn check(&self, index: &Index, reading: usize) -> Result<(), Skipped> {
        if self.listed[reading].is_some() { Ok(()) } else { self.path(index, reading).map(drop) }
    }

    pub fn path(&self, index: &Index, reading: usize) -> Result<PathBuf, Skipped> {
        let file = (self.name)(&index.readings[reading]);
        let (folder, name) = split(file);
        let places = self.places.get(folder).map_or(&[][..], Vec::as_slice);
        let path = match self.listed[reading] {
            Some(place) => Some(places[usize::from(place)].join(name)),
            // A link, or a name that only the file system knows to be the same, such as one in other letter case.
            None => places.iter().map(|place| place.join(name)).find(|path| path.is_file()),
        };
        path.ok_or_else(|| Skipped::new(file, format!("the {} file is missing", self.kind)))
    }
}

/// The readings whose files some place lists, each with the first such place. `wanted` has the hashes of their names.
fn list(places: &[PathBuf], wanted: Vec<(u64, usize)>) -> Vec<(usize, u16)> {
    let mut wanted: HashMap<u64, usize> = wanted.into_iter().collect();
    let mut found = Vec::new();
    for (place, number) in places.iter().zip(0..u16::MAX) {
        for entry in fs::read_dir(place).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_file())
                && let Some(reading) = wanted.remove(&xxh3_64(entry.file_name().as_encoded_bytes()))
            {
                found.push((reading, number));
            }
        }
    }
    found
}

/// The folder and the name of a file of the tables.
pub(super) fn split(file: &str) -> (&str, &str) {
    memchr::memrchr(b'/', file.as_bytes()).map_or(("", file), |slash| (&file[..slash], &file[slash + 1..]))
}
