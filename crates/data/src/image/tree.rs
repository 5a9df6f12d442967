//! Walks folders in a fixed order, through symbolic links but never round in a loop.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::names::{has_extension, has_picture_extension, is_litter};
use crate::{Bytes, pixels::Format};

/// What one folder holds, without litter, in the order of the names' bytes.
pub(super) struct Listing {
    pub(super) files: Vec<OsString>,
    pub(super) folders: Vec<PathBuf>,
}

impl Listing {
    pub(super) fn of(folder: &Path) -> io::Result<Self> {
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (name, mut kind) = (entry.file_name(), entry.file_type()?);
            if is_litter(&name.to_string_lossy()) {
                continue;
            }
            // A broken link stays in the list, to be reported as a file that cannot be read.
            if kind.is_symlink()
                && let Ok(target) = fs::metadata(entry.path())
            {
                kind = target.file_type();
                if kind.is_dir() && fs::canonicalize(folder)?.starts_with(fs::canonicalize(entry.path())?) {
                    continue;
                }
            }
            if kind.is_dir() {
                folders.push(entry.path());
            } else if kind.is_file() || kind.is_symlink() {
                files.push(name);
            }
        }
        files.sort_unstable();
        folders.sort_unstable();
        Ok(Self { files, folders })
    }

    /// The most that making this listing held: the names, and lists that grew by doubling.
    pub(super) fn bytes(&self) -> Bytes {
        let names = self.files.iter().map(|name| name.len()).chain(self.folders.iter().map(|f| f.as_os_str().len()));
        names.map(|length| Bytes(length as u64 + 96)).sum()
    }
}

/// Visits each folder once, however many links lead to it.
#[derive(Default)]
pub(super) struct Tree {
    /// The real paths of the folders that are spoken for, each with all that is below it.
    claimed: HashSet<PathBuf>,
    pending: Vec<PathBuf>,
}

impl Tree {
    /// A walk over `folder` and all that is below it.
    pub(super) fn under(folder: &Path) -> Self {
        let mut tree = Self::default();
        tree.claim(folder);
        tree.enter(folder);
        tree
    }

    /// Keeps links from leading into `folder`, which is entered under its own name.
    pub(super) fn claim(&mut self, folder: &Path) {
        self.claimed.extend(fs::canonicalize(folder));
    }

    /// Adds a claimed folder to the walk.
    pub(super) fn enter(&mut self, folder: &Path) {
        self.pending.push(folder.to_owned());
    }

    fn is_new(&mut self, folder: &Path) -> bool {
        let Ok(real) = fs::canonicalize(folder) else { return true };
        if !folder.is_symlink() {
            return !self.claimed.contains(&real);
        }
        !real.ancestors().any(|above| self.claimed.contains(above)) && self.claimed.insert(real)
    }
}

impl Iterator for Tree {
    type Item = (PathBuf, io::Result<Listing>);

    fn next(&mut self) -> Option<Self::Item> {
        let folder = self.pending.pop()?;
        let listing = Listing::of(&folder);
        for below in listing.iter().flat_map(|listing| listing.folders.iter().rev()) {
            if self.is_new(below) {
                self.pending.push(below.clone());
            }
        }
        Some((folder, listing))
    }
}

/// Whether a file is meant as a picture: by its extension, or by its content where the extension says nothing.
pub(super) fn is_picture(path: &Path) -> bool {
    const OTHER_EXTENSIONS: &[&str] = &["txt", "json", "xml", "csv", "md", "npy", "parquet"];
    has_picture_extension(path)
        || !has_extension(path, OTHER_EXTENSIONS) && File::open(path).is_ok_and(|file| Format::of(file).is_ok())
}

/// Whether there is a picture anywhere below `folder`. One that cannot be listed may well hold some.
pub(super) fn holds_pictures(folder: &Path) -> bool {
    Tree::under(folder).any(|(folder, listing)| match listing {
        Ok(listing) => listing.files.iter().any(|name| is_picture(&folder.join(name))),
        Err(_) => true,
    })
}
