//! Where indexes and other derived files are kept, so that data folders may be read-only.

mod drafts;
#[cfg(any(feature = "image", feature = "nuscenes"))]
mod seal;

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

#[cfg(feature = "nuscenes")]
pub(crate) use seal::checksum;
#[cfg(feature = "image")]
pub(crate) use seal::{is_sealed, seal};
use xxhash_rust::xxh3::Xxh3;

use crate::{Error, Result};

/// The cache folder for one kind of file, made if need be: under `LOWBURN_CACHE`, else the user's cache folder.
///
/// The drafts that dead processes left in it are removed.
pub fn folder(kind: &str) -> Result<PathBuf> {
    let root = match env::var_os("LOWBURN_CACHE") {
        Some(root) if !root.is_empty() => PathBuf::from(root),
        _ => dirs::cache_dir().unwrap_or_else(env::temp_dir).join("lowburn"),
    };
    let folder = root.join(kind);
    fs::create_dir_all(&folder).map_err(|cause| {
        let cause = format!("cannot make the cache folder ({cause})");
        Error::invalid(&folder, cause, "set LOWBURN_CACHE to a folder that you can write to")
    })?;
    drafts::clear_once(&folder);
    Ok(folder)
}

/// Builds the name of a cache entry from all that its content depends on.
#[derive(Clone)]
pub(crate) struct Stamp(Xxh3);

impl Stamp {
    /// `recipe` holds the entry's format version and every setting that shapes it.
    pub(crate) fn new(recipe: &str) -> Self {
        let mut hash = Xxh3::new();
        hash.update(recipe.as_bytes());
        Self(hash)
    }

    /// Makes the name change when `path` is moved, resized or written to.
    pub(crate) fn file(&mut self, path: &Path) -> Result<()> {
        let meta = fs::metadata(path).map_err(Error::io(path))?;
        let written = meta.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        self.0.update(fs::canonicalize(path).map_err(Error::io(path))?.as_os_str().as_encoded_bytes());
        self.0.update(&meta.len().to_le_bytes());
        self.0.update(&written.as_nanos().to_le_bytes());
        Ok(())
    }

    pub(crate) fn name(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }
}

/// Writes `path` so that other processes see all of it or none of it.
pub(crate) fn publish<T>(path: &Path, write: impl FnOnce(&mut fs::File) -> Result<T>) -> Result<T> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut draft = drafts::begin(folder).map_err(Error::io(folder))?;
    let value = write(draft.as_file_mut())?;
    crate::durable::persist(draft, path).map_err(Error::io(path))?;
    Ok(value)
}
