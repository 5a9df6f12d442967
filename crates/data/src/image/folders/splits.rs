//! Tells split folders from class folders.

use std::path::{Path, PathBuf};

use crate::image::{Split, store::Store, tree::picture_folders};

/// Of the `folders` at one level, the splits and the others. Where there are no splits, the others are the classes.
pub(super) fn among(store: &Store, folders: Vec<PathBuf>) -> (Vec<(Split, PathBuf)>, Vec<PathBuf>) {
    let hinted: Vec<_> = folders.iter().filter_map(|folder| Hint::of(store, folder)).collect();
    let is_split = |hint: &&Hint| hint.is_plain || hinted.iter().any(|other| hint.pairs_with(other));
    let named: Vec<_> = hinted.iter().filter(is_split).collect();
    let is_other = |folder: &&PathBuf| named.iter().all(|hint| hint.folder != *folder);
    let others: Vec<_> = folders.iter().filter(is_other).cloned().collect();
    if are_splits(store, &named, &others) {
        (named.iter().map(|hint| (hint.split, hint.folder.to_owned())).collect(), others)
    } else {
        (Vec::new(), folders)
    }
}

/// The folders in a class folder, if they are all splits, training among them, and no picture lies beside them.
pub(super) fn inside_class(store: &Store, class: &Path) -> Option<Vec<(Split, PathBuf)>> {
    let inner = picture_folders(store, class).into_iter().map(|folder| Some((Split::of_folder(&folder)?, folder)));
    let splits = inner.collect::<Option<Vec<_>>>()?;
    let has_training = splits.iter().any(|&(split, _)| split == Split::Train);
    (has_training && !store.files_in(class).any(|file| store.is_picture(&file))).then_some(splits)
}

/// A folder with the name of a split in its own.
struct Hint<'a> {
    folder: &'a Path,
    split: Split,
    /// Whether the name says nothing else, and whether the split is a word of its own in it.
    is_plain: bool,
    is_word: bool,
    /// The letters of the name that remain without the split.
    rest: Option<String>,
    inner: Vec<String>,
}

impl<'a> Hint<'a> {
    fn of(store: &Store, folder: &'a Path) -> Option<Self> {
        let name = store.name(folder);
        let (plain, word, affixed) = (Split::of_folder(folder), Split::mentioned(name.as_ref()), Split::affixed(&name));
        let split = plain.or(word).or(affixed.as_ref().map(|(split, _)| *split))?;
        let inner = picture_folders(store, folder).iter().map(|inner| store.name(inner)).collect();
        let rest = affixed.map(|(_, rest)| rest);
        Some(Self { folder, split, is_plain: plain.is_some(), is_word: plain.or(word).is_some(), rest, inner })
    }

    /// Whether the two are splits of one data set: named alike, as `pets_train` and `pets_val`, or with the same
    /// classes in them. `bullet train` and `test tube` are neither.
    fn pairs_with(&self, other: &Self) -> bool {
        let are_named_alike = self.rest.is_some() && self.rest == other.rest;
        let has_classes = self.inner.len().max(other.inner.len()) > 1;
        let share_classes = has_classes && self.inner.iter().any(|class| other.inner.contains(class));
        self.split != other.split && (are_named_alike || self.is_word && other.is_word && share_classes)
    }
}

/// Whether the folders `named` like splits are splits. Beside `bus` and `car`, `train` is a class.
fn are_splits(store: &Store, named: &[&Hint], others: &[PathBuf]) -> bool {
    let inner: Vec<_> = named.iter().flat_map(|hint| &hint.inner).collect();
    let repeats_class = !inner.is_empty() && others.iter().any(|other| inner.contains(&&store.name(other)));
    let has = |wanted: fn(Split) -> bool| named.iter().any(|hint| wanted(hint.split));
    let has_two = has(|split| split == Split::Train) && has(|split| split != Split::Train);
    // `test1` and `test2`, with pictures directly in them, are classes too.
    let is_lone = others.is_empty() && (named.len() == 1 || !inner.is_empty());
    has_two || is_lone || repeats_class || !inner.is_empty() && (named.len() > 1 || others.len() == 1)
}
