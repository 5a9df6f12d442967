//! Walks folders in a fixed order, through symbolic links but never round in a loop.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use super::store::{Listing, Store};

/// Visits each folder once, however many links lead to it.
pub(super) struct Tree<'a> {
    store: &'a Store,
    /// The real paths of the folders that are spoken for, each with all that is below it.
    claimed: HashSet<PathBuf>,
    pending: Vec<PathBuf>,
}

impl<'a> Tree<'a> {
    /// A walk that has nowhere to go yet.
    pub(super) fn new(store: &'a Store) -> Self {
        Self { store, claimed: HashSet::new(), pending: Vec::new() }
    }

    /// A walk over `folder` and all that is below it.
    pub(super) fn under(store: &'a Store, folder: &Path) -> Self {
        let mut tree = Self::new(store);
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

    /// Leaves out the folders that lie in the one that was visited last.
    pub(super) fn turn_back(&mut self, visited: &Path) {
        while self.pending.pop_if(|folder| folder.parent() == Some(visited)).is_some() {}
    }

    /// The paths of all files on the walk.
    pub(super) fn files(self) -> impl Iterator<Item = PathBuf> {
        self.flat_map(|(folder, listing)| {
            listing.into_iter().flat_map(|listing| listing.files).map(move |name| folder.join(name))
        })
    }

    fn is_new(&mut self, folder: &Path) -> bool {
        let Ok(real) = fs::canonicalize(folder) else { return true };
        if !folder.is_symlink() {
            return !self.claimed.contains(&real);
        }
        !real.ancestors().any(|above| self.claimed.contains(above)) && self.claimed.insert(real)
    }
}

impl Iterator for Tree<'_> {
    type Item = (PathBuf, io::Result<Listing>);

    fn next(&mut self) -> Option<Self::Item> {
        let folder = self.pending.pop()?;
        let listing = self.store.list(&folder);
        for below in listing.iter().flat_map(|listing| listing.folders.iter().rev()) {
            if self.is_new(below) {
                self.pending.push(below.clone());
            }
        }
        Some((folder, listing))
    }
}

/// Whether there is a picture anywhere below `folder`. One that cannot be listed may well hold some.
pub(super) fn holds_pictures(store: &Store, folder: &Path) -> bool {
    Tree::under(store, folder).any(|(folder, listing)| match listing {
        Ok(listing) => listing.files.iter().any(|name| store.is_picture(&folder.join(name))),
        Err(_) => true,
    })
}

/// The folders in `folder` that hold pictures.
pub(super) fn picture_folders(store: &Store, folder: &Path) -> Vec<PathBuf> {
    let folders = store.list(folder).into_iter().flat_map(|listing| listing.folders);
    folders.filter(|folder| holds_pictures(store, folder)).collect()
}

/// The way from `root` to `path`, spelled alike on every system.
pub(super) fn relative(path: &Path, root: &Path) -> String {
    let parts: Vec<_> = path.strip_prefix(root).unwrap_or(path).iter().map(|part| part.to_string_lossy()).collect();
    parts.join("/")
}
