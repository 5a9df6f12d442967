//! Class folders: `root/class/…`, or `root/split/class/…`.

mod doubts;
mod splits;

use std::path::{Path, PathBuf};

use super::{
    Split,
    builder::{Builder, Label},
    names::quote,
    store::Store,
    tree::{Tree, holds_pictures, picture_folders, relative},
};
use crate::{Error, Result};

const NO_CLASS: &str = "it is in no class folder, so it has no label";
const NO_SPLIT: &str = "it is outside the split folders";
const NO_TWIN: &str = "its folder repeats the classes; move that out of the data set, and give --data both";
/// The most folders that are looked through on the way to the data set, with the first.
const WRAPPERS: usize = 6;

struct Class {
    split: Split,
    name: String,
    folder: PathBuf,
}

/// What each folder of a data set stands for.
pub(super) struct Layout<'a> {
    store: &'a Store,
    root: PathBuf,
    /// The folders that hold splits or classes. A picture that lies in one has no label.
    frame: Vec<PathBuf>,
    classes: Vec<Class>,
    /// Folders of pictures beside a training folder.
    strays: Vec<PathBuf>,
    /// Folders among the classes that hold those classes again.
    repeats: Vec<PathBuf>,
    empty: Vec<String>,
    pub(super) splits: Vec<(Split, PathBuf)>,
    /// Whether the user has said where the classes are.
    is_chosen: bool,
    /// Whether no other path adds classes, so that a single folder here cannot be the only class.
    pub(super) is_alone: bool,
}

impl<'a> Layout<'a> {
    fn new(store: &'a Store, root: &Path, is_chosen: bool) -> Self {
        let (frame, classes, strays, repeats, empty, splits) = Default::default();
        Self { store, root: root.to_owned(), frame, classes, strays, repeats, empty, splits, is_chosen, is_alone: true }
    }

    pub(super) fn of(store: &'a Store, root: &Path, alone: bool) -> Result<Self> {
        let mut layout = Self { is_alone: alone, ..Self::new(store, root, false) };
        let mut folders = layout.open(root)?;
        // Unpacking an archive often leaves the data set one folder further down.
        while let [only] = &folders[..]
            && Split::of_folder(only).is_none()
            && layout.frame.len() < WRAPPERS
            && is_wrapper(store, only, alone)
        {
            folders = layout.open(&only.clone())?;
        }
        let (named, others) = splits::among(store, folders);
        if named.iter().any(|&(split, _)| split == Split::Train) {
            layout.strays = others;
        } else {
            layout.add_classes(Split::Train, others);
        }
        for (split, folder) in &named {
            let mut classes = layout.open(folder)?;
            if let [only] = &classes[..]
                && (store.name(only) == store.name(folder) || store.is_mounted(folder))
                && !picture_folders(store, only).is_empty()
            {
                classes = layout.open(&only.clone())?;
            }
            layout.add_classes(*split, classes);
        }
        layout.splits = named;
        layout.split_inside_classes();
        Ok(layout)
    }

    /// Takes for classes the folders that are `level` below `root`. A folder on the way may name their split.
    pub(super) fn at_level(store: &'a Store, root: &Path, level: usize) -> Result<Self> {
        let (mut layout, mut folders) = (Self::new(store, root, true), vec![root.to_owned()]);
        for _ in 0..level {
            folders = folders.iter().map(|folder| layout.open(folder)).collect::<Result<Vec<_>>>()?.concat();
            if folders.is_empty() {
                let cause = format!("has no folders of pictures {level} levels down");
                return Err(Error::invalid(root, cause, "give a lower --class-level"));
            }
        }
        for folder in folders {
            let way = relative(folder.parent().unwrap_or(root), root);
            let split = Split::mentioned(way.as_ref()).unwrap_or(Split::Train);
            layout.classes.push(Class { split, name: store.name(&folder), folder });
        }
        Ok(layout)
    }

    /// Takes `folder` into the frame, and gives the folders in it that hold pictures.
    fn open(&mut self, folder: &Path) -> Result<Vec<PathBuf>> {
        let folders = self.store.list(folder).map_err(Error::io(folder))?.folders;
        let (full, empty): (Vec<_>, Vec<_>) =
            folders.into_iter().partition(|folder| holds_pictures(self.store, folder));
        self.empty.extend(empty.iter().map(|folder| relative(folder, &self.root)));
        self.frame.push(folder.to_owned());
        Ok(full)
    }

    fn add_classes(&mut self, split: Split, mut folders: Vec<PathBuf>) {
        self.repeats.extend(doubts::take_repeats(self.store, &mut folders));
        self.classes.extend(folders.into_iter().map(|folder| Class { split, name: self.store.name(&folder), folder }));
    }

    /// Reads `root/class/split/…`, where every class has nothing but splits in it.
    fn split_inside_classes(&mut self) {
        let of_class = |class: &Class| {
            let inner = splits::inside_class(self.store, &class.folder)?.into_iter();
            Some(inner.map(|(split, folder)| Class { split, name: class.name.clone(), folder }).collect::<Vec<_>>())
        };
        if let Some(classes) = self.classes.iter().map(of_class).collect::<Option<Vec<_>>>()
            && self.splits.is_empty()
            && self.has_classes()
        {
            self.classes = classes.into_iter().flatten().collect();
        }
    }

    /// Whether the folders tell at least two classes apart.
    pub(super) fn has_classes(&self) -> bool {
        let mut classes = self.classes.iter().filter(|class| !self.is_flat(class.split));
        classes.next().is_some_and(|first| classes.any(|class| class.name != first.name))
    }

    /// The names of the classes of training.
    pub(super) fn trained(&self) -> Vec<&str> {
        self.of_split(Split::Train).map(|class| class.name.as_str()).collect()
    }

    fn of_split(&self, split: Split) -> impl Iterator<Item = &Class> {
        self.classes.iter().filter(move |class| class.split == split)
    }

    /// Whether a split other than training has no class folders, or only one such as `images` that training lacks.
    pub(super) fn is_flat(&self, split: Split) -> bool {
        let mut classes = self.of_split(split);
        match (classes.next(), classes.next()) {
            _ if split == Split::Train || self.splits.iter().all(|(other, _)| *other != split) => false,
            (None, _) => true,
            (Some(only), None) => self.of_split(Split::Train).all(|class| class.name != only.name),
            _ => false,
        }
    }

    /// Whether the class folders are named like numbered parts of one download.
    pub(super) fn has_parts_for_classes(&self) -> bool {
        doubts::are_parts(&self.trained())
    }

    /// The folders in which a table of labels may lie.
    pub(super) fn table_folders(&self) -> Vec<PathBuf> {
        let lone_classes = self.classes.iter().filter(|_| !self.has_classes()).map(|class| class.folder.clone());
        self.frame.iter().flat_map(|folder| [folder.clone(), folder.join("meta")]).chain(lone_classes).collect()
    }

    /// Adds the pictures, except those of the splits that a table has `listed`.
    pub(super) fn read(&self, listed: &[Split], index: &mut Builder) -> Result<()> {
        self.explain(index)?;
        let classes = || self.classes.iter().filter(|class| !listed.contains(&class.split));
        let mut tree = Tree::new(self.store);
        classes().for_each(|class| tree.claim(&class.folder));
        for class in classes() {
            tree.enter(&class.folder);
            for (folder, listing) in tree.by_ref() {
                let label = Label { class: Some(&class.name), split: class.split };
                index.add_folder(self.store, &folder, &relative(&folder, &self.root), listing, label)?;
            }
        }
        let is_listed = |folder: &PathBuf| self.splits.iter().any(|(split, of)| of == folder && listed.contains(split));
        let loose =
            self.frame.iter().filter(|folder| !is_listed(folder)).flat_map(|folder| self.store.files_in(folder));
        let strays = self.strays.iter().flat_map(|folder| Tree::under(self.store, folder).files());
        let repeats = self.repeats.iter().flat_map(|folder| doubts::without_twins(self.store, folder));
        let reasons = loose.map(|file| (file, NO_CLASS)).chain(strays.map(|file| (file, NO_SPLIT)));
        for (file, reason) in reasons.chain(repeats.map(|file| (file, NO_TWIN))) {
            if self.store.is_picture(&file) {
                index.leave_out(file.display(), reason);
            }
        }
        Ok(())
    }

    /// Says how the folders are read, and stops where that is in real doubt.
    fn explain(&self, index: &mut Builder) -> Result<()> {
        let root = self.root.display();
        if let Some(first) = self.classes.first() {
            let folder = first.folder.ancestors().find(|above| self.store.name(above) == first.name);
            let folder = folder.unwrap_or(&first.folder);
            let (example, level) = (relative(folder, &self.root), self.level_of(folder));
            index.understood(format!("{root}: the classes are folders, such as `{example}` (--class-level {level})"));
        }
        let role =
            |(split, folder): &(Split, PathBuf)| format!("`{}` is {}", relative(folder, &self.root), split.word());
        if !self.splits.is_empty() {
            index.understood(format!("{root}: {}", self.splits.iter().map(role).collect::<Vec<_>>().join(", ")));
        }
        if !self.empty.is_empty() {
            index.note(format!("{root}: no pictures in {}", quote(&self.empty)));
        }
        for folder in &self.repeats {
            index.note(format!("{} is not used: it is an inner copy of the classes beside it", folder.display()));
        }
        let trained: Vec<_> = self.of_split(Split::Train).map(|class| class.folder.as_path()).collect();
        if let Some(first) = trained.first().filter(|_| !self.is_chosen) {
            let warning = doubts::other_reading(self.store, &self.root, &trained, self.level_of(first))?;
            warning.into_iter().for_each(|warning| index.note(warning));
        }
        Ok(())
    }

    fn level_of(&self, folder: &Path) -> usize {
        folder.strip_prefix(&self.root).map_or(1, |way| way.components().count())
    }
}

/// Whether the only folder at its level holds the data set, and is not a class with folders in it.
fn is_wrapper(store: &Store, folder: &Path, alone: bool) -> bool {
    let inner = picture_folders(store, folder);
    let repeats_name = folder.parent().is_some_and(|parent| store.name(parent) == store.name(folder));
    inner.len() > usize::from(!alone && !repeats_name) || inner.iter().any(|folder| Split::of_folder(folder).is_some())
}
