//! Holding pictures out by their own bytes, so that neither a name nor the other pictures decide a picture's side.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use bytemuck::{cast_slice, cast_slice_mut};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::ImageSet;
use crate::{Bytes, Error, Key, Result, cache, hold_out::bound};

/// A compressed picture is told from all others by its length and this much of its start.
const COMPRESSED_START: Bytes = Bytes::kib(64);
/// Uncompressed ones share their length, and may share a wide blank border.
const UNCOMPRESSED_START: Bytes = Bytes::mib(4);
/// The hashes of fewer pictures are made anew each time.
const WORTH_KEEPING: usize = 500;

impl ImageSet {
    /// Splits off each picture with the chance `fraction`, drawn from `key` and the picture's own bytes. Returns the
    /// rest, then that part. Copies stay together, and adding, removing or renaming pictures moves no other across.
    ///
    /// Only very few pictures make an exception: each class keeps one, and any fraction above 0 splits off at least one.
    pub fn hold_out_by_content(&self, fraction: f64, key: Key) -> Result<(Self, Self)> {
        let mut draws = self.content_hashes()?;
        draws.iter_mut().for_each(|draw| *draw = key.at(*draw).bits());
        let mut kept = vec![0; self.classes().len().max(1)];
        for (&id, &draw) in self.ids.iter().zip(&draws) {
            for label in self.labels_of(id).chain(self.classes().is_empty().then_some(0)) {
                kept[label as usize] = draw.max(kept[label as usize]);
            }
        }
        kept.sort_unstable();
        let is_free = |draw: &u64| kept.binary_search(draw).is_err();
        let lowest = draws.iter().copied().filter(is_free).min().filter(|_| fraction > 0.0);
        let is_held_out = |draw: &u64| is_free(draw) && (*draw < bound(fraction) || Some(*draw) == lowest);
        let side = |held_out: bool| {
            let samples = self.ids.iter().zip(&draws).filter(|(_, draw)| is_held_out(draw) == held_out);
            self.view(samples.map(|(&id, _)| id).collect())
        };
        Ok((side(false), side(true)))
    }

    /// One for each picture of this view, from the cache if no picture has changed.
    fn content_hashes(&self) -> Result<Vec<u64>> {
        let stamp = self.ids.iter().fold(Key::new(1), |stamp, &id| stamp.at(self.index.stamp(id))).bits();
        let entry = (self.ids.len() >= WORTH_KEEPING).then(|| self.cache_entry()).flatten();
        if let Some(hashes) = entry.as_deref().and_then(|entry| recall(entry, self.ids.len(), stamp).ok()) {
            return Ok(hashes);
        }
        let mut hashes = Vec::with_capacity(self.ids.len());
        for &id in self.ids.iter() {
            hashes.push(self.content_hash(id)?);
        }
        // The cache only saves time.
        let _ = entry.map(|entry| remember(&entry, &hashes, stamp));
        Ok(hashes)
    }

    fn content_hash(&self, id: u32) -> Result<u64> {
        let header = &self.index.sample(id).header;
        let (length, pixels) = (header.file_bytes().0, u64::from(header.width()) * u64::from(header.height()));
        let most = if length < pixels { COMPRESSED_START } else { UNCOMPRESSED_START };
        let gone = |cause| Error::invalid(self.index.source(id), cause, "check that the data is there, and try again");
        Ok(xxh3_64_with_seed(&self.index.start_of(id, most.0).map_err(gone)?, length))
    }

    fn cache_entry(&self) -> Option<PathBuf> {
        let root = xxh3_64(fs::canonicalize(&self.index.root).ok()?.as_os_str().as_encoded_bytes());
        Some(cache::folder("images").ok()?.join(format!("{root:016x}.hashes")))
    }
}

/// The hashes, then a checksum of them and of the pictures' `stamp`.
fn remember(entry: &Path, hashes: &[u64], stamp: u64) -> Result<()> {
    let checksum = xxh3_64_with_seed(cast_slice(hashes), stamp).to_le_bytes();
    let write = |file: &mut File| file.write_all(cast_slice(hashes)).and_then(|()| file.write_all(&checksum));
    cache::publish(entry, |file| write(file).map_err(Error::io(entry)))
}

fn recall(entry: &Path, count: usize, stamp: u64) -> io::Result<Vec<u64>> {
    let (mut file, mut hashes, mut checksum) = (File::open(entry)?, vec![0u64; count], [0; 8]);
    file.read_exact(cast_slice_mut(&mut hashes))?;
    file.read_exact(&mut checksum)?;
    let is_current = xxh3_64_with_seed(cast_slice(&hashes), stamp).to_le_bytes() == checksum;
    if is_current { Ok(hashes) } else { Err(io::ErrorKind::InvalidData.into()) }
}
