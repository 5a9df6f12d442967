//! Decides, for a folder, whether its labels come from tables in it or from its class folders, and says what is unused.

use std::path::{Path, PathBuf};

use super::{
    Split,
    builder::Builder,
    folders::Layout,
    labels::{self, LabelFile, Search, mentions_pictures},
    names::{has_extension, quote, stem},
    shards,
    tree::relative,
};
use crate::{Error, Result};

/// Files that are tables for sure, and those that may be anything.
const TABLES: &[&str] = &["csv", "tsv", "jsonl", "xlsx", "parquet"];
const PERHAPS_TABLES: &[&str] = &["txt", "json"];
/// These may name every picture, with its author.
const NOTICES: &[&str] = &["license", "licence", "readme", "credits", "attribution", "authors", "notice"];
const COMPRESSED: &[&str] = &["gz", "bz2", "xz", "zst"];
/// The most tables of no usual name that are opened. Where each picture has a text file, there are very many.
const TRIED: usize = 16;

/// The tables that lie in a data set's upper folders.
pub(super) struct Lists<'a> {
    search: &'a Search<'a>,
    root: &'a Path,
    layout: &'a Layout<'a>,
    all: Vec<PathBuf>,
    /// Why the first table that was tried cannot be used.
    pub(super) failure: Option<Error>,
}

impl<'a> Lists<'a> {
    pub(super) fn find(search: &'a Search, root: &'a Path, layout: &'a Layout) -> Self {
        let mut all = Vec::new();
        for folder in layout.table_folders() {
            let mut found: Vec<_> = search.store.files_in(&folder).filter(|path| is_table(path)).collect();
            found.retain(|path| {
                !has_extension(path, &["parquet"]) || is_metadata(path) || shards::lacks_pictures(search.store, path)
            });
            // The same table in two formats is read once, in the plainer.
            found.sort_by_cached_key(|path| (path.with_extension(""), !is_plain(path), path.clone()));
            found.dedup_by(|one, other| one.file_stem() == other.file_stem());
            all.append(&mut found);
        }
        Self { search, root, layout, all, failure: None }
    }

    /// Adds the pictures, if the class folders or the tables give them labels. Says whether they did.
    pub(super) fn read(&mut self, index: &mut Builder) -> Result<bool> {
        let layout = self.layout;
        if self.search.options.class_level.is_some() {
            return self.read_folders(&[], index);
        } else if !layout.has_classes() {
            return self.read_tables(&self.likeliest()?, index);
        }
        let is_near = |path: &&PathBuf| {
            let folder = path.parent().unwrap_or(path);
            folder == self.root || folder == self.root.join("meta") || layout.splits.iter().any(|(_, of)| of == folder)
        };
        let usual = usually_named(self.all.iter().filter(is_near).filter(|path| is_plain(path)));
        let lists = match usual.iter().any(|list| self.outranks(list)) {
            true => usual,
            false if self.search.options.asks_for_table() => self.likeliest()?,
            false if layout.has_parts_for_classes() => {
                let is_for_training =
                    |list: &PathBuf| LabelFile::open(self.search, list).is_ok_and(|file| file.split() == Split::Train);
                Some(self.likeliest()?).filter(|lists| lists.iter().any(is_for_training)).unwrap_or_default()
            }
            false => Vec::new(),
        };
        if self.read_tables(&lists, index)? {
            return Ok(true);
        }
        // A table that lists the pictures is likely meant, even where its labels are not found.
        match self.failure.take() {
            Some(failure) if self.search.options.asks_for_table() => Err(failure),
            Some(Error::Invalid { path, cause, remedy })
                if lists.iter().any(|list| LabelFile::open(self.search, list).is_ok()) =>
            {
                let folders = format!("or give --class-level to take {} for the classes", quote(&layout.trained()));
                Err(Error::invalid(path, cause, format!("{remedy}, {folders}")))
            }
            _ => self.read_folders(&self.flat_splits(), index),
        }
    }

    /// Reads the class folders, and `lists` in place of the folders of their splits.
    pub(super) fn read_folders(&self, lists: &[PathBuf], index: &mut Builder) -> Result<bool> {
        self.mention_unused(lists, "the folders give the labels", index);
        let files = lists.iter().map(|list| LabelFile::open(self.search, list)).collect::<Result<Vec<_>>>()?;
        self.layout.read(&files.iter().map(LabelFile::split).collect::<Vec<_>>(), index)?;
        files.into_iter().try_for_each(|file| labels::read(file, index)).map(|()| true)
    }

    fn read_tables(&mut self, lists: &[PathBuf], index: &mut Builder) -> Result<bool> {
        let mut used = Vec::new();
        for list in lists {
            match LabelFile::open(self.search, list).and_then(LabelFile::with_labels) {
                Ok(file) => {
                    labels::read(file, index)?;
                    used.push(relative(list, self.root));
                }
                Err(cause) => {
                    index.note(format!("not used: {cause}"));
                    self.failure.get_or_insert(cause);
                }
            }
        }
        if !used.is_empty() {
            let instead = if self.layout.has_classes() { ", not from the folders (--class-level)" } else { "" };
            index.note(format!("{}: the labels come from {}{instead}", self.root.display(), quote(&used)));
            self.mention_unused(lists, "another table gives the labels", index);
        }
        Ok(!used.is_empty())
    }

    /// Names the tables other than those `tried`. A text or JSON file counts if it has names of pictures in it.
    fn mention_unused(&self, tried: &[PathBuf], because: &str, index: &mut Builder) {
        for path in self.others().filter(|path| !tried.contains(path)) {
            if !has_extension(path, PERHAPS_TABLES) || mentions_pictures(self.search, path) {
                index.note(format!("{} is not used, as {because}; give it to --data to use it", path.display()));
            }
        }
    }

    /// The first few tables, with the sure ones first.
    fn others(&self) -> impl Iterator<Item = &PathBuf> {
        let (doubtful, sure): (Vec<_>, Vec<_>) = self.all.iter().partition(|path| has_extension(path, PERHAPS_TABLES));
        sure.into_iter().chain(doubtful).take(TRIED)
    }

    /// The tables with the usual names; else, of any name, those that list pictures, if each is for another split.
    fn likeliest(&self) -> Result<Vec<PathBuf>> {
        let lists_pictures = |path: &PathBuf| LabelFile::open(self.search, path).is_ok();
        let by_name = [usually_named(self.all.iter().filter(|path| is_plain(path))), usually_named(self.all.iter())];
        if let Some(usual) = by_name.iter().find(|usual| usual.iter().any(lists_pictures)) {
            return Ok(usual.clone());
        }
        // A competition's sample submission has a made-up label for every test picture.
        let candidates = self.others().filter(|path| !stem(path).contains("submission"));
        let opened = candidates.filter_map(|path| Some((path.clone(), LabelFile::open(self.search, path).ok()?)));
        // Beside other data, a lone folder is as likely to be a class as a table of any name is to hold labels.
        let is_needed =
            self.layout.is_alone || self.layout.trained().is_empty() || self.search.options.asks_for_table();
        let opened = opened.filter(|(_, file)| is_needed || file.names_its_labels());
        let (labelled, unclear): (Vec<_>, Vec<_>) = opened
            .map(|(path, file)| (path, file.split(), file.with_labels().is_ok()))
            .partition(|(.., is_clear)| *is_clear);
        for (at, (path, split, _)) in labelled.iter().enumerate() {
            if let Some((other, ..)) = labelled[..at].iter().find(|(_, other, _)| other == split) {
                let both = [other, path].map(|path| relative(path, self.root));
                let cause = format!("two tables label its pictures: {}", quote(&both));
                return Err(Error::invalid(self.root, cause, "give --data the one to use"));
            }
        }
        let found = if labelled.is_empty() { unclear } else { labelled };
        let [_, named] = by_name;
        Ok(if found.is_empty() { named } else { found.into_iter().map(|(path, ..)| path).collect() })
    }

    /// Whether `list` plainly holds the labels. Next to class folders a table may be anything, such as captions.
    fn outranks(&self, list: &Path) -> bool {
        let adds_splits = self.layout.splits.is_empty() || self.layout.is_flat(Split::Validation);
        if !adds_splits && !is_metadata(list) {
            return false;
        }
        let Ok(file) = LabelFile::open(self.search, list).and_then(LabelFile::with_labels) else { return false };
        match is_metadata(list) {
            true => file.names_its_labels(),
            false => file.split() == Split::Train && (stem(list) != "annotations" || file.names_its_labels()),
        }
    }

    /// For each split without class folders, a table that gives its pictures the classes of training.
    fn flat_splits(&self) -> Vec<PathBuf> {
        let classes = self.layout.trained();
        let labels_split = |path: &PathBuf, split: Split| {
            let file = LabelFile::open(self.search, path).and_then(LabelFile::with_labels);
            file.is_ok_and(|file| file.split() == split && file.first_labels().any(|label| classes.contains(&&*label)))
        };
        let flat = [Split::Validation, Split::Test].into_iter().filter(|&split| self.layout.is_flat(split));
        let candidates = || self.others().filter(|path| !stem(path).contains("submission"));
        flat.filter_map(|split| candidates().find(|path| labels_split(path, split)).cloned()).collect()
    }
}

/// Hugging Face's `metadata` files or Roboflow's `_classes`; else a list for each split, as in mmpretrain's `meta`
/// folder; else `labels`.
fn usually_named<'a>(tables: impl Iterator<Item = &'a PathBuf> + Clone) -> Vec<PathBuf> {
    let kinds: [fn(&Path) -> bool; 3] = [
        |path| is_metadata(path) || stem(path) == "_classes",
        |path| Split::named(stem(path).trim_end_matches("labels").trim_end_matches(['_', '-'])).is_some(),
        |path| matches!(stem(path).as_str(), "labels" | "annotations"),
    ];
    let mut of_kind = kinds.iter().map(|is| tables.clone().filter(|path| is(path)).cloned().collect::<Vec<_>>());
    of_kind.find(|files| !files.is_empty()).unwrap_or_default()
}

fn is_table(path: &Path) -> bool {
    let inner = if has_extension(path, COMPRESSED) { &path.with_extension("") } else { path };
    has_extension(inner, TABLES) || has_extension(inner, PERHAPS_TABLES) && !NOTICES.contains(&stem(inner).as_str())
}

/// Whether it is in a format that tools write labels in. Only these can overrule class folders unasked.
fn is_plain(path: &Path) -> bool {
    is_metadata(path) || has_extension(path, &["csv", "tsv", "jsonl", "txt"])
}

pub(super) fn is_metadata(path: &Path) -> bool {
    has_extension(path, &["csv", "jsonl", "parquet"]) && stem(path) == "metadata"
}
