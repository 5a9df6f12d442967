//! All pictures under one folder, for the names of a label file that are not found as they are written.

use std::{
    collections::HashMap,
    ffi::OsStr,
    ops::Range,
    path::{self, Path, PathBuf},
};

use unicode_normalization::UnicodeNormalization;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Bytes,
    image::{Split, names::has_picture_extension, store::Store, tree::Tree},
};

/// A label file may lie in a home folder, so the search has limits: in depth, in folders and in pictures.
const DEPTH: usize = 6;
const FOLDERS: usize = 50_000;
const PICTURES: usize = 5_000_000;

pub(super) struct Inventory {
    pub(super) top: PathBuf,
    pub(super) folders: Vec<Folder>,
    by_path: HashMap<PathBuf, usize>,
    /// Folder by folder.
    pictures: Vec<Picture>,
    /// Places in `pictures`, in the order of their keys.
    by_key: Vec<u32>,
    pub(super) bytes: Bytes,
}

pub(super) struct Folder {
    pub(super) path: PathBuf,
    /// The [`key`] of its own name, then those of the folders above it.
    pub(super) keys: Vec<u64>,
    pub(super) split: Option<Split>,
    pictures: Range<usize>,
}

pub(super) struct Picture {
    /// The [`key`] of its name without the extension.
    key: u64,
    pub(super) folder: usize,
    pub(super) name: Box<OsStr>,
}

impl Inventory {
    pub(super) fn of(store: &Store, top: &Path) -> Self {
        let (mut folders, mut pictures, mut listing_bytes) = (Vec::new(), Vec::new(), Bytes(0));
        let above = path::absolute(Path::new(".").join(top)).unwrap_or_default();
        let mut tree = Tree::under(store, top);
        for _ in 0..FOLDERS {
            let Some((path, listing)) = tree.next().filter(|_| pictures.len() < PICTURES) else { break };
            let way = path.strip_prefix(top).unwrap_or(&path);
            if way.components().count() >= DEPTH {
                tree.turn_back(&path);
            }
            let Ok(listing) = listing else { continue };
            listing_bytes = listing_bytes.max(listing.bytes());
            let first = pictures.len();
            for name in listing.files.into_iter().filter(|name| has_picture_extension(name.as_ref())) {
                let key = key(without_extension(&store.name(name.as_ref())));
                pictures.push(Picture { key, folder: folders.len(), name: name.into() });
            }
            if pictures.len() > first {
                let inside = path.ancestors().take(way.components().count());
                let keys = inside.chain(above.ancestors()).map(|folder| key(&store.name(folder))).collect();
                folders.push(Folder { keys, split: Split::mentioned(way), pictures: first..pictures.len(), path });
            }
        }
        let mut by_key: Vec<_> = (0..pictures.len() as u32).collect();
        by_key.sort_unstable_by_key(|&at| (pictures[at as usize].key, at));
        let by_path = folders.iter().enumerate().map(|(at, folder)| (folder.path.clone(), at)).collect();
        // The lists grew by doubling, and each name is an allocation of its own.
        let picture_bytes = pictures.iter().map(|picture| 3 * size_of::<Picture>() + picture.name.len() + 24);
        let folder_bytes =
            folders.iter().map(|folder| 512 + 2 * folder.path.as_os_str().len() + 16 * folder.keys.len());
        let bytes = listing_bytes + Bytes(picture_bytes.chain(folder_bytes).sum::<usize>() as u64);
        Self { top: top.to_owned(), folders, by_path, pictures, by_key, bytes }
    }

    /// The pictures whose name, without its extension, has this [`key`].
    pub(super) fn named(&self, key: u64) -> impl Iterator<Item = &Picture> {
        let first = self.by_key.partition_point(|&at| self.pictures[at as usize].key < key);
        self.by_key[first..].iter().map(|&at| &self.pictures[at as usize]).take_while(move |picture| picture.key == key)
    }

    pub(super) fn folder_at(&self, path: &Path) -> Option<usize> {
        self.by_path.get(path).copied()
    }

    pub(super) fn path(&self, picture: &Picture) -> PathBuf {
        self.folders[picture.folder].path.join(&*picture.name)
    }

    /// Whether some name is in both folders, as with masks or thumbnails beside the pictures.
    pub(super) fn share_a_name(&self, one: usize, other: usize) -> bool {
        let pictures = &self.pictures[self.folders[one].pictures.clone()];
        pictures.iter().any(|picture| self.named(picture.key).any(|twin| twin.folder == other))
    }
}

/// The same for names that differ only in letter case or in how accents are composed, and for a number with and
/// without the zeros before it and the `.0` after it that spreadsheets and pandas drop or add.
pub(super) fn key(name: &str) -> u64 {
    let name: String = name.to_lowercase().nfc().collect();
    let whole = name.strip_suffix(".0").unwrap_or(&name);
    let is_number = !whole.is_empty() && whole.bytes().all(|letter| letter.is_ascii_digit());
    let zeros = whole.len() - whole.trim_start_matches('0').len();
    xxh3_64(if is_number { &whole[zeros.min(whole.len() - 1)..] } else { &name }.as_bytes())
}

/// `name` without its extension, if that is a picture's.
pub(super) fn without_extension(name: &str) -> &str {
    name.rsplit_once('.').filter(|_| has_picture_extension(name.as_ref())).map_or(name, |(stem, _)| stem)
}
