//! Class folders: `root/class/…`, or `root/split/class/…`.

use std::path::{Path, PathBuf};

use super::{
    Split,
    index::{Builder, Label},
    names::{last_name, quote},
    tree::{Listing, Tree, holds_pictures, is_picture},
};
use crate::{Error, Result};

const NO_CLASS: &str = "it is in no class folder, so it has no label";
const NO_SPLIT: &str = "it is outside the split folders";

/// What each folder of a data set stands for.
pub(super) struct Layout {
    root: PathBuf,
    /// The folders that hold splits or classes. A picture that lies in one has no label.
    frame: Vec<PathBuf>,
    classes: Vec<(Split, PathBuf)>,
    /// Folders of pictures beside a training folder.
    strays: Vec<PathBuf>,
    empty: Vec<String>,
    pub(super) splits: Vec<PathBuf>,
}

impl Layout {
    /// `alone` says that no other path adds classes, so that a single folder here cannot be the only class.
    pub(super) fn of(root: &Path, alone: bool) -> Result<Self> {
        let mut layout = Self {
            root: root.to_owned(),
            frame: Vec::new(),
            classes: Vec::new(),
            strays: Vec::new(),
            empty: Vec::new(),
            splits: Vec::new(),
        };
        let mut folders = layout.open(root)?;
        // Unpacking an archive often leaves the data set one folder further down.
        while let [only] = &folders[..]
            && Split::of_folder(only).is_none()
            && layout.frame.len() < 4
            && is_wrapper(only, alone)?
        {
            folders = layout.open(&only.clone())?;
        }
        let (named, others): (Vec<_>, Vec<_>) =
            folders.iter().cloned().partition(|folder| Split::of_folder(folder).is_some());
        if !are_splits(&named, &others)? {
            layout.classes.extend(folders.into_iter().map(|folder| (Split::Train, folder)));
            return Ok(layout);
        }
        if named.iter().any(|folder| Split::of_folder(folder) == Some(Split::Train)) {
            layout.strays = others;
        } else {
            layout.classes.extend(others.into_iter().map(|folder| (Split::Train, folder)));
        }
        for (split, folder) in named.iter().filter_map(|folder| Some((Split::of_folder(folder)?, folder))) {
            let mut classes = layout.open(folder)?;
            if let [only] = &classes[..]
                && only.file_name() == folder.file_name()
                && !subfolders(only)?.is_empty()
            {
                classes = layout.open(&only.clone())?;
            }
            layout.classes.extend(classes.into_iter().map(|class| (split, class)));
        }
        layout.splits = named;
        Ok(layout)
    }

    /// Takes `folder` into the frame, and gives the folders in it that hold pictures.
    fn open(&mut self, folder: &Path) -> Result<Vec<PathBuf>> {
        let folders = Listing::of(folder).map_err(Error::io(folder))?.folders;
        let (full, empty): (Vec<_>, Vec<_>) = folders.into_iter().partition(|folder| holds_pictures(folder));
        self.empty.extend(empty.iter().map(|folder| relative(folder, &self.root)));
        self.frame.push(folder.to_owned());
        Ok(full)
    }

    /// Whether the folders tell at least two classes apart.
    pub(super) fn has_classes(&self) -> bool {
        self.classes.windows(2).any(|pair| pair[0].1.file_name() != pair[1].1.file_name())
    }

    /// Whether there is a validation folder, with no class folders in it.
    pub(super) fn has_flat_validation(&self) -> bool {
        self.splits.iter().any(|folder| Split::of_folder(folder) == Some(Split::Validation))
            && self.classes.iter().all(|(split, _)| *split != Split::Validation)
    }

    pub(super) fn read(&self, index: &mut Builder) -> Result<()> {
        if !self.empty.is_empty() {
            index.note(format!("{}: no pictures in {}", self.root.display(), quote(&self.empty)));
        }
        let mut tree = Tree::default();
        self.classes.iter().for_each(|(_, folder)| tree.claim(folder));
        for (split, class) in &self.classes {
            let name = last_name(class);
            tree.enter(class);
            for (folder, listing) in tree.by_ref() {
                let label = Label { class: Some(&name), split: *split };
                index.add_folder(&folder, &relative(&folder, &self.root), listing, label)?;
            }
        }
        let frame = self.frame.iter().map(|folder| (NO_CLASS, (folder.clone(), Listing::of(folder))));
        let strays = self.strays.iter().flat_map(|folder| Tree::under(folder)).map(|found| (NO_SPLIT, found));
        for (reason, (folder, listing)) in frame.chain(strays) {
            let files = listing.into_iter().flat_map(|listing| listing.files).map(|name| folder.join(name));
            files.filter(|file| is_picture(file)).for_each(|file| index.leave_out(file.display(), reason));
        }
        Ok(())
    }
}

/// The way from `root` to `path`, spelled alike on every system.
pub(super) fn relative(path: &Path, root: &Path) -> String {
    let parts: Vec<_> = path.strip_prefix(root).unwrap_or(path).iter().map(|part| part.to_string_lossy()).collect();
    parts.join("/")
}

fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut folders = Listing::of(folder).map_err(Error::io(folder))?.folders;
    folders.retain(|folder| holds_pictures(folder));
    Ok(folders)
}

/// Whether the only folder at its level holds the data set, and is not a class with folders in it.
fn is_wrapper(folder: &Path, alone: bool) -> Result<bool> {
    let inner = subfolders(folder)?;
    let repeats_name = folder.parent().is_some_and(|parent| parent.file_name() == folder.file_name());
    Ok(inner.len() > usize::from(!alone && !repeats_name)
        || inner.iter().any(|folder| Split::of_folder(folder).is_some()))
}

/// Whether the folders `named` like splits are splits. Beside `bus` and `car`, `train` is a class.
fn are_splits(named: &[PathBuf], others: &[PathBuf]) -> Result<bool> {
    let inner = named.iter().map(|folder| subfolders(folder)).collect::<Result<Vec<_>>>()?.concat();
    let repeats_class = inner.iter().any(|class| others.iter().any(|other| other.file_name() == class.file_name()));
    let has = |wanted: fn(Split) -> bool| named.iter().filter_map(|folder| Split::of_folder(folder)).any(wanted);
    let has_two = has(|split| split == Split::Train) && has(|split| split != Split::Train);
    // `test1` and `test2`, with pictures directly in them, are classes too.
    let is_lone = others.is_empty() && (named.len() == 1 || !inner.is_empty());
    Ok(has_two || is_lone || repeats_class || !inner.is_empty() && (named.len() > 1 || others.len() == 1))
}
