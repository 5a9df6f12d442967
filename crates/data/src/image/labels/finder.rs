//! Finds the picture that a row of a label file names.
//!
//! A name is first taken as it is written. Only if there is no such file are the pictures around searched for one that
//! is spelled alike, lies in another folder, or ends as a path from another machine does.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::{
    home::{self, Surroundings},
    inventory::{Inventory, Picture, key, without_extension},
    search::Search,
};
use crate::image::{Split, names::unescaped};

/// What a row says about its picture.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) name: &'a str,
    pub(super) class: &'a str,
    /// `None` where the table says nothing of splits.
    pub(super) split: Option<Split>,
}

pub(super) enum Found {
    /// The file is `name` under `folder`, as the row has it.
    AsWritten { folder: PathBuf, name: String },
    /// The only file that fits the row, and the split that its folder names if that is another folder.
    Elsewhere { path: PathBuf, split: Option<Split> },
    /// Two of the different files that fit it equally well.
    Several([PathBuf; 2]),
    /// Where it should have been.
    Missing(PathBuf),
}

pub(super) struct Finder<'a> {
    search: &'a Search<'a>,
    pub(super) top: PathBuf,
    pub(super) home: Option<PathBuf>,
    /// Where a column gives each row's split, and each split has a folder.
    split_folders: Vec<(Split, PathBuf)>,
    /// What the first rows show of their paths: the fewest folders at the start that are not here, and the most at the
    /// end that are. A row that fits worse than both names a file that is missing.
    fewest_foreign: usize,
    most_matched: usize,
    /// Whether two folders share a name, for the pairs that have been asked about.
    parallel: RefCell<HashMap<(usize, usize), bool>>,
}

/// How well a picture fits a row. The fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    matched_folders: usize,
    is_where_expected: bool,
    is_in_its_split: bool,
    is_in_its_class: bool,
    is_spelled_exactly: bool,
}

impl<'a> Finder<'a> {
    /// For a column that starts with `names`, in a table that starts with `cells`.
    pub(super) fn new(search: &'a Search, around: &Surroundings, names: &[&str], cells: &HashSet<&str>) -> Self {
        let store = search.store;
        // A folder that is named as a label has only that class's pictures, whichever names it shares with the others.
        let is_class =
            |home: &Path| home != around.top && Split::of_folder(home).is_none() && cells.contains(&*store.name(home));
        let home = around.home(store, names).filter(|home| !is_class(home));
        let (split_folders, parallel) = Default::default();
        let top = around.top.clone();
        let mut finder = Self { search, top, home, split_folders, fewest_foreign: 0, most_matched: 0, parallel };
        if finder.home.is_none() {
            finder.learn_reach(names);
        }
        finder
    }

    fn learn_reach(&mut self, names: &[&str]) {
        let inventory = self.search.inventory(&self.top);
        let best = |name: &&str| {
            let name = Name::of(name);
            let matched = name.candidates(&inventory).map(|picture| name.matched_folders(&inventory, picture)).max()?;
            // `elsewhere/a.jpg` is not the `a.jpg` here, unless the user says that this is where to look.
            let is_credible =
                matched > 0 || name.folders.is_empty() || name.is_foreign || self.search.options.root.is_some();
            is_credible.then_some((name.folders.len() - matched, matched))
        };
        let reaches: Vec<_> = names.iter().filter_map(best).collect();
        self.fewest_foreign = reaches.iter().map(|&(foreign, _)| foreign).min().unwrap_or(0);
        self.most_matched = reaches.iter().map(|&(_, matched)| matched).max().unwrap_or(0);
    }

    /// Makes each row look in the folder of its own split, where the names were found in one such folder.
    pub(super) fn follow_splits(&mut self) {
        self.split_folders = self.home.iter().flat_map(|home| home::split_folders(self.search.store, home)).collect();
    }

    /// How many different ones of `names` are those of pictures.
    pub(super) fn hits(&self, names: &[&str]) -> usize {
        let is_found = |name: &&&str| !matches!(self.find(Wanted { name, class: "", split: None }), Found::Missing(_));
        names.iter().filter(is_found).collect::<HashSet<_>>().len()
    }

    pub(super) fn find(&self, wanted: Wanted) -> Found {
        let own_folder = self.split_folders.iter().find(|(split, _)| Some(*split) == wanted.split);
        let home = own_folder.map(|(_, folder)| folder).or(self.home.as_ref());
        if let Some(folder) = home
            && let Some(name) = home::find(self.search.store, folder, wanted.name)
        {
            return Found::AsWritten { folder: folder.clone(), name };
        }
        let plain = unescaped(wanted.name);
        let spellings = [wanted.name].into_iter().chain(Some(&*plain).filter(|plain| *plain != wanted.name));
        let mut found = spellings.filter_map(|name| self.search_for(Wanted { name, ..wanted }, home));
        found.next().unwrap_or_else(|| Found::Missing(home.unwrap_or(&self.top).join(wanted.name)))
    }

    fn search_for(&self, wanted: Wanted, home: Option<&PathBuf>) -> Option<Found> {
        let (inventory, name) = (self.search.inventory(&self.top), Name::of(wanted.name));
        let expected = home.and_then(|home| inventory.folder_at(&home.join(&name.way)));
        let class = key(wanted.class);
        let fit = |picture: &Picture| {
            let folder = &inventory.folders[picture.folder];
            Fit {
                matched_folders: name.matched_folders(&inventory, picture),
                is_where_expected: expected == Some(picture.folder),
                is_in_its_split: folder.split == wanted.split.or(Some(Split::Train)),
                is_in_its_class: !wanted.class.is_empty() && folder.keys.first() == Some(&class),
                is_spelled_exactly: without_extension(&picture.name.to_string_lossy()) == name.stem(),
            }
        };
        let is_allowed = |&(fit, picture): &(Fit, &Picture)| {
            let is_in_reach = name.folders.len() - fit.matched_folders <= self.fewest_foreign
                || fit.matched_folders >= self.most_matched.max(1) && home.is_none();
            is_in_reach && expected.is_none_or(|expected| self.continues(&inventory, expected, picture.folder, wanted))
        };
        let fitting: Vec<_> =
            name.candidates(&inventory).map(|picture| (fit(picture), picture)).filter(is_allowed).collect();
        let best = fitting.iter().map(|&(fit, _)| fit).max()?;
        let mut equals = fitting.iter().filter(|&&(fit, _)| fit == best).map(|&(_, picture)| picture);
        let first = equals.next()?;
        let path = inventory.path(first);
        let rival = equals.map(|other| inventory.path(other)).find(|other| !self.search.store.are_copies(&path, other));
        let split = inventory.folders[first.folder]
            .split
            .filter(|_| name.folders.is_empty() && !best.is_where_expected && !best.is_in_its_class);
        Some(match rival {
            Some(rival) => Found::Several([path, rival]),
            None => Found::Elsewhere { path, split },
        })
    }

    /// Whether `other` goes on where the `expected` folder ends, and is neither another split nor its masks.
    fn continues(&self, inventory: &Inventory, expected: usize, other: usize, wanted: Wanted) -> bool {
        let [usual, own] = [expected, other].map(|folder| inventory.folders[folder].split);
        let is_other_split = own.is_some() && wanted.split.is_some() && own != wanted.split && own != usual;
        let mut parallel = self.parallel.borrow_mut();
        expected == other
            || !is_other_split
                && !*parallel.entry((expected, other)).or_insert_with(|| inventory.share_a_name(other, expected))
    }
}

/// A cell, taken apart as a path.
struct Name {
    /// The folders as they are written, and their keys from the last to the first.
    way: String,
    folders: Vec<u64>,
    file: String,
    /// Whether it starts at a root, a drive, an address or the folder above, and so may start anywhere.
    is_foreign: bool,
}

impl Name {
    fn of(cell: &str) -> Self {
        // Label Studio writes `/data/local-files/?d=` before the path.
        let path = cell.replace('\\', "/").replace("/?d=", "/");
        let (way, file) = path.rsplit_once('/').unwrap_or(("", &path));
        let folders = way.rsplit('/').filter(|part| !matches!(*part, "" | ".")).map(key).collect();
        let first = path.split('/').next().unwrap_or_default();
        let is_foreign = path.contains('/') && (matches!(first, "" | ".." | "~") || first.ends_with(':'));
        Self { way: way.trim_start_matches("./").to_owned(), folders, file: file.to_owned(), is_foreign }
    }

    fn stem(&self) -> &str {
        without_extension(&self.file)
    }

    /// The pictures with this name, wherever they lie. One of another format is another picture, such as a mask.
    fn candidates<'a>(&self, inventory: &'a Inventory) -> impl Iterator<Item = &'a Picture> {
        let format = (self.stem() != self.file).then(|| format_of(self.file.as_ref()));
        let named = inventory.named(key(self.stem()));
        named.filter(move |picture| format.as_ref().is_none_or(|format| *format == format_of(Path::new(&picture.name))))
    }

    /// How many of its last folders are those that `picture` lies in.
    fn matched_folders(&self, inventory: &Inventory, picture: &Picture) -> usize {
        self.folders.iter().zip(&inventory.folders[picture.folder].keys).take_while(|(one, other)| one == other).count()
    }
}

/// A file's extension in its shortest spelling.
fn format_of(file: &Path) -> String {
    file.extension().unwrap_or_default().to_string_lossy().to_lowercase().replace("jpeg", "jpg").replace("tiff", "tif")
}
