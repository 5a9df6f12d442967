//! Works out what kind of data set a path is, and hands it to that kind's reader.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    Split,
    folders::{Layout, relative},
    index::{Builder, Index, Label},
    labels::LabelFile,
    names::{has_extension, last_name, quote, stem},
    shards,
    tree::{Listing, Tree, is_picture},
};
use crate::{Error, Result, table};

/// Indexes all of `paths` as one data set.
pub(super) fn index(paths: &[PathBuf], labelled: bool) -> Result<Index> {
    if paths.is_empty() {
        return Err(Error::invalid("the data", "no path is given", "name a folder or a file of pictures"));
    }
    let real = paths.iter().map(|path| fs::canonicalize(path).map_err(Error::io(path))).collect::<Result<Vec<_>>>()?;
    let mut index = Builder::new(&real, labelled);
    for (number, path) in paths.iter().enumerate() {
        if labelled && real[..number].contains(&real[number]) {
            index.note(format!("{} is given twice, and read once", path.display()));
            continue;
        }
        if labelled
            && paths.len() > 1
            && path.is_dir()
            && Split::of_folder(path).is_some_and(|split| split != Split::Train)
        {
            index.note(format!("{} is named beside other data, so it is no split of its own", path.display()));
        }
        match (path.is_dir(), labelled) {
            (true, true) => read_labelled_folder(path, paths.len() == 1, &mut index)?,
            (true, false) => read_any_folder(path, &mut index)?,
            (false, _) => read_file(path, &mut index)?,
        }
        // Among the files that a shell pattern brings to be predicted, a bad one is only skipped.
        if labelled {
            index.check_usable(path)?;
        }
    }
    if !labelled {
        index.check_usable(&paths[0])?;
    }
    index.finish(&paths[0])
}

fn read_file(path: &Path, index: &mut Builder) -> Result<()> {
    if !path.is_file() {
        return Err(Error::invalid(path, "is a pipe or a device", "save the data to a file and name that"));
    }
    if is_picture(path) {
        if index.is_labelled() {
            return Err(Error::invalid(path, "is one picture, with no label", "name the folder of class folders"));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        index.add_file(folder, "", path.file_name().unwrap_or_default(), Label::NONE)
    } else if is_shard(path) || table::is_parquet(path)? && !is_metadata(path) {
        shards::read(path, &last_name(path), index)
    } else {
        LabelFile::open(path)?.read(index)
    }
}

fn read_any_folder(root: &Path, index: &mut Builder) -> Result<()> {
    for (folder, listing) in Tree::under(root) {
        let shards = shards_in(&folder, listing.as_ref().ok());
        index.add_folder(&folder, &relative(&folder, root), listing, Label::NONE)?;
        // An earlier output may lie among the pictures.
        for shard in shards.iter().filter(|shard| !shards::lacks_pictures(shard)) {
            shards::read(shard, &relative(shard, root), index)?;
        }
    }
    Ok(())
}

fn read_labelled_folder(root: &Path, alone: bool, index: &mut Builder) -> Result<()> {
    let layout = Layout::of(root, alone)?;
    let lists = label_files(root, &layout);
    if layout.has_classes() && !lists.iter().any(|list| outranks(list, &layout)) {
        for list in lists.iter().filter(|list| LabelFile::open(list).is_ok()) {
            index.note(format!("{} is not used, as the folders give the labels; name it to use it", list.display()));
        }
        return layout.read(index);
    }
    let (mut used, mut failure) = (Vec::new(), None);
    for list in &lists {
        match LabelFile::open(list).and_then(LabelFile::with_labels) {
            Ok(file) => {
                file.read(index)?;
                used.push(relative(list, root));
            }
            Err(cause) => {
                index.note(format!("not used: {cause}"));
                failure.get_or_insert(cause);
            }
        }
    }
    if !used.is_empty() {
        index.note(format!("{}: the labels come from {}", root.display(), quote(&used)));
        return Ok(());
    }
    let shards: Vec<_> = Tree::under(root).flat_map(|(at, listing)| shards_in(&at, listing.as_ref().ok())).collect();
    if shards.is_empty() {
        return failure.map_or_else(|| layout.read(index), Err);
    }
    shards.iter().try_for_each(|shard| shards::read(shard, &relative(shard, root), index))
}

/// Whether `list` plainly holds the labels. Next to class folders a table may be anything, such as captions.
fn outranks(list: &Path, layout: &Layout) -> bool {
    let Ok(file) = LabelFile::open(list).and_then(LabelFile::with_labels) else { return false };
    let says_more = (layout.splits.is_empty() || layout.has_flat_validation()) && file.is_for_training();
    match is_metadata(list) {
        true => file.names_its_labels(),
        false => says_more && (stem(list) != "annotations" || file.names_its_labels()),
    }
}

/// Hugging Face's `metadata` files; else a list for each split, as in mmpretrain's `meta` folder; else `labels`.
fn label_files(root: &Path, layout: &Layout) -> Vec<PathBuf> {
    let folders = [root.to_owned(), root.join("meta")].into_iter().chain(layout.splits.iter().cloned());
    let mut tables = Vec::new();
    for folder in folders {
        let names = Listing::of(&folder).into_iter().flat_map(|listing| listing.files);
        let is_table = |path: &PathBuf| is_metadata(path) || has_extension(path, &["csv", "tsv", "jsonl", "txt"]);
        let mut found: Vec<_> = names.map(|name| folder.join(name)).filter(is_table).collect();
        // The same table in two formats is read once.
        found.dedup_by(|one, other| one.file_stem() == other.file_stem());
        tables.append(&mut found);
    }
    let kinds: [fn(&Path) -> bool; 3] = [
        is_metadata,
        |path| Split::named(stem(path).trim_end_matches("labels").trim_end_matches(['_', '-'])).is_some(),
        |path| matches!(stem(path).as_str(), "labels" | "annotations"),
    ];
    let mut of_kind = kinds.iter().map(|is| tables.iter().filter(|path| is(path)).cloned().collect::<Vec<_>>());
    of_kind.find(|files| !files.is_empty()).unwrap_or_default()
}

fn shards_in(folder: &Path, listing: Option<&Listing>) -> Vec<PathBuf> {
    let names = listing.into_iter().flat_map(|listing| &listing.files);
    names.filter(|name| is_shard(name.as_ref())).map(|name| folder.join(name)).collect()
}

fn is_shard(path: &Path) -> bool {
    has_extension(path, &["parquet"]) && !is_metadata(path)
}

fn is_metadata(path: &Path) -> bool {
    has_extension(path, &["csv", "jsonl", "parquet"]) && stem(path) == "metadata"
}
