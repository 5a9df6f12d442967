//! The caller's say in how a data set is read. Each field overrides a guess.

use std::path::PathBuf;

use crate::{Bytes, Reading, pixels::Rendering};

/// How to open a data set. The default works everything out, and [`readings`](super::ImageSet::readings) tells how.
///
/// A column is given by its name, or by its number from 1.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// Take every picture, with or without a label, as prediction does.
    pub unlabelled: bool,
    /// The column that names or holds the pictures. In WebDataset shards, their extension.
    pub file_column: Option<String>,
    /// The column of the labels, or a list with commas of a column for each class. In
    /// WebDataset shards, an extension or a key of the JSON files.
    pub label_column: Option<String>,
    /// The column of a label file that gives each row's split, or `none`.
    pub split_column: Option<String>,
    /// The folder or archive in which the pictures of a label file are looked for.
    pub root: Option<PathBuf>,
    /// The classes are the folders this many levels down, from 1, whatever else lies there.
    pub class_level: Option<usize>,
    /// Every label that is not empty is a class, spelled as it is.
    pub exact_labels: bool,
    /// A picture may have any number of classes: in one cell, in columns of 0 and 1, or in a row for each.
    pub multi_label: bool,
    /// What stands between the classes in one cell.
    pub label_separator: Option<String>,
    /// Labels that are one class each, such as a model's. No separator is guessed from them.
    pub known_classes: Vec<String>,
    /// How label files are decoded. The encoding also serves for file and folder names that are not Unicode.
    pub reading: Reading,
    /// What becomes of alpha, and of values with more than 8 bits.
    pub rendering: Rendering,
    /// The memory that there is for Parquet pages. A shard with larger ones is only counted: its samples fail to load,
    /// and [`index_bytes`](super::ImageSet::index_bytes) is above this figure and enough to read it.
    pub page_memory: Option<Bytes>,
}

impl Options {
    /// Whether something is set that only a table of labels can obey.
    pub(super) fn asks_for_table(&self) -> bool {
        self.file_column.is_some() || self.label_column.is_some() || self.root.is_some()
    }
}
