//! The folder that the names in a label file are relative to, as they are written.

use std::path::{Path, PathBuf};

use super::search::Search;
use crate::image::{
    Split,
    names::{USUAL_EXTENSIONS, has_picture_extension},
    store::Store,
    tree::holds_pictures,
};

/// Folders that hold label files apart from their pictures.
const ASIDE: &[&str] = &["meta", "labels", "annotations", "splits"];
/// The most folders that are tried.
const TRIAL_FOLDERS: usize = 32;

/// Where the pictures of one label file may be.
pub(super) struct Surroundings {
    /// The folder under which they are searched for.
    pub(super) top: PathBuf,
    /// The folders that names may be relative to, the likeliest first. Those of one rank are equally likely.
    folders: Vec<(Rank, PathBuf)>,
    /// The folder above, for names that no other folder has.
    last_resort: Option<PathBuf>,
}

/// The nearness to the label file, then what the folder's name says against it.
type Rank = (usize, [bool; 4]);

impl Surroundings {
    /// For the label file at `path`, whose rows are of `split` unless they name another.
    pub(super) fn of(search: &Search, path: &Path, split: Split) -> Self {
        let (store, root) = (search.store, search.options.root.as_deref());
        let beside = root.or(path.parent()).unwrap_or(Path::new(""));
        let is_aside = ASIDE.contains(&store.name(beside).to_lowercase().as_str())
            || store.is_mounted(beside) && !holds_pictures(store, beside);
        let parent = root.is_none().then(|| parent_of(beside));
        let near: Vec<_> = [beside.to_owned()].into_iter().chain(parent.clone().filter(|_| is_aside)).collect();
        let rank = |folder: PathBuf| {
            let name = store.name(&folder).to_lowercase();
            let mentioned = Split::mentioned(name.as_ref());
            let against = [mentioned != Some(split), mentioned.is_some(), !name.contains("im"), name != "images"];
            ((near.len(), against), folder)
        };
        let mut below: Vec<_> = near.iter().flat_map(|folder| folders_in(store, folder)).map(rank).collect();
        below.sort_by_key(|(rank, _)| *rank);
        below.truncate(TRIAL_FOLDERS);
        let folders = near.iter().enumerate().map(|(at, folder)| ((at, [false; 4]), folder.clone())).chain(below);
        Self { top: near[near.len() - 1].clone(), folders: folders.collect(), last_resort: parent }
    }

    /// The folder in which most of `names` are. None where another folder that is as likely has as many.
    pub(super) fn home(&self, store: &Store, names: &[&str]) -> Option<PathBuf> {
        let hits = |folder: &Path| names.iter().filter(|name| find(store, folder, name).is_some()).count();
        let scored: Vec<_> = self.folders.iter().map(|(rank, folder)| (hits(folder), rank, folder)).collect();
        let most = scored.iter().map(|&(hits, ..)| hits).max().unwrap_or(0);
        if most == 0 {
            return self.last_resort.clone().filter(|folder| hits(folder) > 0);
        }
        let mut best = scored.iter().filter(|&&(hits, ..)| hits == most);
        let (_, rank, folder) = best.next()?;
        // `train` is plainer than `train_masks`.
        let is_less_likely =
            |other_rank, other: &Path| other_rank != rank || store.name(other).starts_with(&store.name(folder));
        best.all(|(_, other_rank, other)| is_less_likely(other_rank, other)).then(|| (*folder).clone())
    }
}

/// The path under `folder` of the file that `name` means, which may have backslashes and may lack its extension.
pub(super) fn find(store: &Store, folder: &Path, name: &str) -> Option<String> {
    let name = name.replace('\\', "/");
    let extensions = if has_picture_extension(name.as_ref()) { &[] } else { USUAL_EXTENSIONS };
    let completed = extensions.iter().map(|extension| format!("{name}.{extension}"));
    [name.clone()].into_iter().chain(completed).find(|name| store.is_file(&folder.join(name)))
}

/// If `home` is one split's folder, the folders of all splits.
pub(super) fn split_folders(store: &Store, home: &Path) -> Vec<(Split, PathBuf)> {
    let parent = home.parent().filter(|_| Split::of_folder(home).is_some());
    let siblings = parent.into_iter().flat_map(|parent| folders_in(store, parent));
    siblings.filter_map(|folder| Some((Split::of_folder(&folder)?, folder))).collect()
}

fn folders_in(store: &Store, folder: &Path) -> Vec<PathBuf> {
    store.list(folder).map(|listing| listing.folders).unwrap_or_default()
}

fn parent_of(folder: &Path) -> PathBuf {
    folder.parent().filter(|_| folder.file_name().is_some()).map_or_else(|| folder.join(".."), Path::to_owned)
}
