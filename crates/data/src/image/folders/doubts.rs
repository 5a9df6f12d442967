//! Signs that some folders are not the classes that they seem to be.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use crate::{
    Error, Result,
    image::{
        names::quote,
        store::Store,
        tree::{Tree, picture_folders},
    },
};

/// With a number, these words name a part of a download.
const PART_WORDS: &[&str] = &[
    "part", "batch", "shard", "chunk", "fold", "folder", "archive", "set", "data", "dataset", "images", "imgs", "img",
    "photos", "pictures",
];

/// Takes from `folders` those that mostly hold folders named as the others, as when an archive unpacks into itself.
pub(super) fn take_repeats(store: &Store, folders: &mut Vec<PathBuf>) -> Vec<PathBuf> {
    let names: HashSet<_> = folders.iter().map(|folder| store.name(folder)).collect();
    let repeats = |folder: &mut PathBuf| {
        let (own, inner) = (store.name(folder), inner_names(store, folder));
        let repeated = inner.iter().filter(|&name| *name != own && names.contains(name)).count();
        repeated > 1 && 2 * repeated > inner.len().max(names.len() - 1)
    };
    let found: Vec<_> = folders.extract_if(.., repeats).collect();
    // Where every folder holds all the names, as in true class and predicted class, none is the copy.
    if folders.len() < 2 {
        folders.extend(found);
        folders.sort_unstable();
        return Vec::new();
    }
    found
}

/// The files in a repeating `folder` that are not also beside it, under the same name and with the same length.
pub(super) fn without_twins(store: &Store, folder: &Path) -> impl Iterator<Item = PathBuf> {
    Tree::under(store, folder).files().filter(move |file| {
        let twin = file.strip_prefix(folder).ok().map(|way| folder.with_file_name("").join(way));
        twin.is_none_or(|twin| store.length(&twin) != store.length(file))
    })
}

/// Whether the names differ only in a number, and say that they are parts.
pub(super) fn are_parts(names: &[&str]) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(|letter: char| letter.is_ascii_digit(), "");
    let Some((first, others @ [_, ..])) = names.split_first() else { return false };
    let common = letters(first);
    let says_part = common.split(|letter: char| !letter.is_alphabetic()).any(|word| PART_WORDS.contains(&word));
    says_part && others.iter().all(|other| letters(other) == common)
}

/// A warning if something other than these `classes`, which lie at `level`, may be meant; an error if it is as likely.
pub(super) fn other_reading(store: &Store, root: &Path, classes: &[&Path], level: usize) -> Result<Option<String>> {
    let names: Vec<_> = classes.iter().map(|folder| store.name(folder)).collect();
    let are_parts = are_parts(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let (outer, inner) = (quote(&names), common_inner_names(store, classes));
    let choice = format!("give --class-level {level} for the first or --class-level {} for the second", level + 1);
    let both = format!("the classes may be {outer}, or the folders {} that each of those holds", quote(&inner));
    match (inner.len() > 1, are_parts) {
        (true, true) => Err(Error::invalid(root, both, choice)),
        (true, false) => Ok(Some(format!("warning: {both}. The first are used; {choice}"))),
        (false, true) => Ok(Some(format!(
            "warning: the classes {outer} are named like parts of a download; if they are, give --data a table of labels"
        ))),
        (false, false) => Ok(None),
    }
}

/// The names of the folders that lie in every one of two or more `folders`.
fn common_inner_names(store: &Store, folders: &[&Path]) -> Vec<String> {
    let Some((first, others @ [_, ..])) = folders.split_first() else { return Vec::new() };
    let mut common = inner_names(store, first);
    for other in others {
        if common.len() > 1 {
            let inner = inner_names(store, other);
            common.retain(|name| inner.contains(name));
        }
    }
    common
}

fn inner_names(store: &Store, folder: &Path) -> Vec<String> {
    picture_folders(store, folder).iter().map(|inner| store.name(inner)).collect()
}
