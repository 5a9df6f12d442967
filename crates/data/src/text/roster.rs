//! A corpus as it was indexed: its files, and the cache entry that outlives changes to them.

use std::{
    fs,
    path::{Path, PathBuf},
    slice,
};

use super::{
    Corpus, files,
    notes::Roots,
    spool::{List, Spool},
};
use crate::{Key, roster::Member};

impl Corpus {
    /// Shows `visit` the files of `paths` that can be found, each known by its name and its length.
    pub fn each_file(paths: &[PathBuf], visit: &mut dyn FnMut(Member)) {
        let mut id = 0;
        for path in paths {
            // What cannot be listed is passed over, and opening the corpus says why.
            let _ = files::walk(slice::from_ref(path), &mut |file, _| {
                let length = fs::metadata(file).map_or(0, |facts| facts.len());
                let key = Key::new(length).named(&file.file_name().unwrap_or_default().to_string_lossy()).bits();
                visit(Member { id, key, source: file.display().to_string() });
                id += 1;
                Ok(())
            });
        }
    }

    /// The file in the cache that holds the sentences.
    pub fn cache_entry(&self) -> &Path {
        &self.spool.path
    }

    /// The sentences in a [`Self::cache_entry`], whatever has become of `paths`. `None` if it is gone or damaged.
    pub fn from_cache(entry: &Path, paths: &[PathBuf]) -> Option<Self> {
        Some(Self::whole(Spool::open(entry).ok()?, Roots::new(paths))).filter(Self::verify)
    }

    /// Whether the whole cache entry matches its checksums. If not it is deleted, and the next opening makes it again.
    pub fn verify(&self) -> bool {
        let is_sound = |list| (0..self.spool.blocks(list)).all(|block| self.spool.read(list, block).is_ok());
        let is_sound = List::ALL.into_iter().all(is_sound);
        if !is_sound {
            // If it stays, a stream names the file.
            let _ = fs::remove_file(&self.spool.path);
        }
        is_sound
    }
}
