//! Copies in the cache of what cannot be read in any order where it lies.

use std::{
    fs,
    io::{self, Read},
    path::{self, Path, PathBuf},
};

use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result, cache};

/// The copy of what `open` gives for `source` in the state `stamp`. It is made unless the cache has it.
pub(super) fn copy_of(
    source: &Path,
    stamp: u64,
    open: impl FnOnce() -> Result<Box<dyn Read + Send>>,
) -> Result<PathBuf> {
    let absolute = path::absolute(source).map_err(Error::io(source))?;
    let name = format!("{:016x}-{stamp:016x}.unpacked", xxh3_64(absolute.as_os_str().as_encoded_bytes()));
    let copy = cache::folder("images")?.join(name);
    if !copy.is_file() {
        remove_older_entries(&copy);
        let explain = |cause: io::Error| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::io(&copy)(cause),
            _ => Error::invalid(source, format!("cannot be unpacked ({cause})"), "copy or download it again"),
        };
        cache::publish(&copy, |file| io::copy(&mut open()?, file).map_err(explain))?;
    }
    Ok(copy)
}

/// Frees the disk space of the copies of earlier states of the same source, as far as the system lets it. An entry's
/// name starts with a hash of the source's path, and goes on with one of its state.
pub(in crate::image) fn remove_older_entries(current: &Path) {
    let key = |path: &Path| Some(path.file_stem()?.to_str()?.split_once('-')?.0.to_owned());
    for entry in current.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten() {
        if key(&entry.path()) == key(current) && entry.path().file_stem() != current.file_stem() {
            let _ = fs::remove_file(entry.path());
        }
    }
}
