//! Files that pair file names with labels: CSV and its kin, JSON Lines, and mmpretrain's `path label` lists.

use std::path::{Path, PathBuf};

use super::{
    Split,
    index::{Builder, Label},
    names::{LABEL_COLUMNS, USUAL_EXTENSIONS, class_in, has_picture_extension, last_name, quote, stem},
    tree::Listing,
};
use crate::{
    Error, Result,
    table::{Table, same_name},
};

/// Column names that hold a file's name, best first.
const FILE_COLUMNS: &[&str] =
    &["file_name", "file", "path", "file_path", "image", "image_path", "img_path", "image_name", "img", "image_id"];
const SPLIT_COLUMNS: &[&str] = &["split", "set", "subset"];
/// Columns that number the rows. pandas writes its index under an empty name.
const ID_COLUMNS: &[&str] = &["id", "index", "", "Unnamed: 0"];
/// How many of the first names are looked for, to learn which folder they are relative to.
const TRIAL_NAMES: usize = 32;
/// The most columns and the most folders that are tried.
const TRIAL_PLACES: usize = 32;

/// A label file whose columns and pictures have been found.
pub(super) struct LabelFile {
    table: Table,
    file: usize,
    /// In a table of one column, the label follows the name in the same cell.
    label: Option<usize>,
    split: Option<usize>,
    /// The split of rows that name none.
    default_split: Split,
    /// What the names are relative to.
    folder: PathBuf,
}

impl LabelFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let table = Table::open(path, &[FILE_COLUMNS, LABEL_COLUMNS, SPLIT_COLUMNS, &["id"]].concat())?;
        let width = table.columns().len();
        let beside = path.parent().unwrap_or(Path::new(""));
        let own_split = Split::mentioned(stem(path).replace("labels", " ").as_ref());
        let default_split = own_split.or_else(|| Split::of_folder(beside)).unwrap_or(Split::Train);
        let folders = likely_folders(beside, default_split);

        let has_pictures = |&column: &usize| table.sample(column).any(|cell| has_picture_extension(cell.as_ref()));
        let mut columns: Vec<_> = (0..width).collect();
        columns.sort_by_key(|column| (!has_pictures(column), Some(*column) != table.column(FILE_COLUMNS)));
        let names =
            |column: usize| table.sample(column).map(move |cell| name_and_rest(cell, width).0).take(TRIAL_NAMES);
        let found = columns.iter().take(TRIAL_PLACES).find_map(|&column| {
            let hits = |folder: &Path| names(column).filter(|name| find(folder, name).is_some()).count();
            // Of equals `max_by_key` gives the last, so the search runs from the least likely.
            let best = folders.iter().rev().map(|folder| (hits(folder), folder)).max_by_key(|&(hits, _)| hits);
            best.filter(|&(hits, _)| hits > 0).map(|(_, folder)| (column, folder.clone()))
        });
        let Some((file, folder)) = found else {
            return Err(match columns.first().and_then(|&column| names(column).last()) {
                Some(name) => Error::invalid(
                    path,
                    format!("the pictures that it lists, such as `{name}`, are not found"),
                    "give each file's path relative to this file",
                ),
                None => Error::invalid(path, "lists no pictures", "write a file name and a label in each row"),
            });
        };

        let names_splits = |&column: &usize| table.sample(column).all(|cell| Split::named(cell).is_some());
        let named_label = table.column(LABEL_COLUMNS).filter(|&column| column != file);
        let is_filled = |&column: &usize| table.sample(column).next().is_some();
        let mut spare: Vec<_> = (0..width).filter(|&c| c != file && Some(c) != named_label).filter(is_filled).collect();
        let has_label_besides = spare.len() > 1 || named_label.is_some();
        let unnamed_split = spare.iter().copied().find(names_splits).filter(|_| has_label_besides);
        let split = table.column(SPLIT_COLUMNS).or(unnamed_split);
        spare.retain(|&c| Some(c) != split && !ID_COLUMNS.iter().any(|id| same_name(id, &table.columns()[c])));
        let label = named_label.or(if let [only] = spare[..] { Some(only) } else { None });
        Ok(Self { table, file, label, split, default_split, folder })
    }

    /// Whether a column is headed as the one that holds the labels.
    pub(super) fn names_its_labels(&self) -> bool {
        self.table.column(LABEL_COLUMNS).is_some()
    }

    pub(super) fn is_for_training(&self) -> bool {
        self.default_split == Split::Train
    }

    /// Fails unless it is clear where the labels are.
    pub(super) fn with_labels(self) -> Result<Self> {
        let (table, width) = (&self.table, self.table.columns().len());
        if self.label.is_some() || table.sample(self.file).any(|cell| !name_and_rest(cell, width).1.is_empty()) {
            return Ok(self);
        }
        let cause = match width {
            1 => "lists pictures without labels".to_owned(),
            _ if table.has_header() => format!("none of its columns ({}) is clearly the label", quote(table.columns())),
            _ => format!("has {width} columns, and no header to tell which is the label"),
        };
        Err(Error::invalid(table.path(), cause, "put each picture's class in a column headed `label`"))
    }

    pub(super) fn read(mut self, index: &mut Builder) -> Result<()> {
        if index.is_labelled() {
            self = self.with_labels()?;
        }
        if let Some(label) = self.label.filter(|_| self.table.has_header() && !self.names_its_labels()) {
            let (path, column) = (self.table.path().display(), &self.table.columns()[label]);
            index.note(format!("{path}: the column `{column}` is taken as the label"));
        }
        index.needs(self.table.memory());
        let split_folders = self.split_folders();
        let mut is_at_top = true;
        while let Some(row) = self.table.next().transpose()? {
            let at_row = || self.table.locate(row.line);
            let cells = match &row.cells {
                Ok(cells) => cells,
                Err(reason) => {
                    index.reject(at_row(), reason);
                    continue;
                }
            };
            let (name, rest) = name_and_rest(&cells[self.file], cells.len());
            let class = class_in(self.label.map_or(rest, |label| &cells[label]));
            let split_name = self.split.map(|split| cells[split].as_str()).filter(|name| !name.is_empty());
            let Some(split) = split_name.map_or(Some(self.default_split), Split::named) else {
                let name = split_name.unwrap_or_default();
                index.reject(at_row(), format!("the split `{name}` is none of train, validation and test"));
                continue;
            };
            let folder = split_folders.iter().find(|(of, _)| *of == split).map_or(&self.folder, |(_, folder)| folder);
            let found = find(folder, name);
            // Without a header, or in a list, nothing told a title from the rows.
            let may_be_title = cells.len() == 1 || !self.table.has_header() && cells[1..].iter().all(String::is_empty);
            is_at_top &= may_be_title && found.is_none() && !has_picture_extension(name.as_ref());
            match found {
                None if is_at_top => {}
                None if name.is_empty() => index.reject(at_row(), "the row names no file"),
                None => {
                    index.reject(folder.join(name).display(), format!("the file is missing (listed in {})", at_row()))
                }
                Some(name) if class.is_none() && index.is_labelled() => {
                    index.leave_out(folder.join(name).display(), "it has no label");
                }
                Some(name) => index.add_file(folder, "", name.as_ref(), Label { class, split })?,
            }
        }
        self.table.remarks().into_iter().for_each(|remark| index.note(remark));
        Ok(())
    }

    /// Where the names were found in one split's folder and a column gives the split, the folders of all splits.
    fn split_folders(&self) -> Vec<(Split, PathBuf)> {
        let is_split = self.split.is_some() && Split::of_folder(&self.folder).is_some();
        let siblings = self.folder.parent().filter(|_| is_split).into_iter().flat_map(folders_in);
        siblings.filter_map(|folder| Some((Split::of_folder(&folder)?, folder))).collect()
    }
}

/// The folders that the names in a label file may be relative to, the likeliest first.
fn likely_folders(beside: &Path, split: Split) -> Vec<PathBuf> {
    let is_aside = matches!(last_name(beside).to_lowercase().as_str(), "meta" | "labels" | "annotations" | "splits");
    let mut folders = vec![beside.to_owned()];
    folders.extend(beside.parent().filter(|_| is_aside).map(Path::to_owned));
    let mut below: Vec<_> = folders.iter().flat_map(|folder| folders_in(folder)).collect();
    below.sort_by_cached_key(|folder| {
        let name = last_name(folder).to_lowercase();
        let mentioned = Split::mentioned(name.as_ref());
        (mentioned != Some(split), mentioned.is_some(), !name.contains("im"))
    });
    folders.extend(below.into_iter().take(TRIAL_PLACES));
    folders
}

/// The folders in `folder`, which may be the empty path of the working folder.
fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let inner = Listing::of(&Path::new(".").join(folder)).map(|listing| listing.folders).unwrap_or_default();
    inner.iter().filter_map(|inner| Some(folder.join(inner.file_name()?))).collect()
}

/// The path under `folder` of the file that `name` means, which may have backslashes and may lack its extension.
fn find(folder: &Path, name: &str) -> Option<String> {
    let name = name.replace('\\', "/");
    let extensions = if has_picture_extension(name.as_ref()) { &[] } else { USUAL_EXTENSIONS };
    let completed = extensions.iter().map(|extension| format!("{name}.{extension}"));
    [name.clone()].into_iter().chain(completed).find(|name| folder.join(name).is_file())
}

/// Cuts the only cell of a row into the file's name and the label after it. Both may have spaces.
fn name_and_rest(cell: &str, width: usize) -> (&str, &str) {
    if width > 1 || has_picture_extension(cell.as_ref()) {
        return (cell, "");
    }
    let gaps = || cell.rmatch_indices(char::is_whitespace).map(|(at, _)| at);
    let gap = gaps().find(|&at| has_picture_extension(cell[..at].as_ref())).or_else(|| gaps().next());
    let (name, rest) = cell.split_at(gap.unwrap_or(cell.len()));
    (name.trim(), rest.trim())
}
