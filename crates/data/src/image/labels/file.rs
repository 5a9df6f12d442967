//! Opens a label file: finds its header, its columns and its pictures.

use std::{borrow::Cow, path::Path};

use super::{
    columns::{Columns, Labels, SPLIT_COLUMNS, SPLIT_FLAGS},
    file_column::{self, FileColumn, name_and_rest},
    finder::Finder,
    home::Surroundings,
    search::Search,
};
use crate::{
    Error, Header, Reading, Result,
    image::{
        Split,
        names::{FILE_COLUMNS, LABEL_COLUMNS, has_picture_extension, quote, stem},
    },
    table::{Format, Table},
    unpack::{Form, Stream, Unpacked},
};

/// A label file whose columns and pictures have been found.
pub(in crate::image) struct LabelFile<'a> {
    pub(super) search: &'a Search<'a>,
    pub(super) table: Table,
    pub(super) columns: Columns,
    pub(super) finder: Finder<'a>,
    /// The split that its name or its folder's gives to rows that name none.
    pub(super) own_split: Option<Split>,
    /// How many of the first rows' pictures were found, and whether all were.
    hits: usize,
    is_complete: bool,
}

impl<'a> LabelFile<'a> {
    pub(in crate::image) fn open(search: &'a Search, path: &Path) -> Result<Self> {
        let mut reading = search.options.reading;
        let table = open_table(search, path, reading)?;
        let format = table.format();
        let mut file = Self::of(search, table);
        if reading.header == Header::Auto
            && matches!(format, Format::Delimited | Format::Workbook)
            && let Some(header) = file.as_ref().ok().and_then(Self::corrected_header)
        {
            reading.header = header;
            file = Self::of(search, open_table(search, path, reading)?);
        }
        // Commas in the paths of a list look like separators.
        if format == Format::Delimited
            && !file.as_ref().is_ok_and(|file| file.is_complete)
            && let Form::Other(text) = Unpacked::from_stream(path, bytes_of(search, path)?)?.form
            && let Ok(lines) = Table::from_lines(path, text, &known_columns(), search.options.reading)
            && file_column::names(&lines, 0).iter().any(|name| has_picture_extension(name.as_ref()))
            && let Ok(list) = Self::of(search, lines)
            && list.hits > file.as_ref().map_or(0, |file| file.hits)
        {
            return Ok(list);
        }
        file
    }

    fn of(search: &'a Search, table: Table) -> Result<Self> {
        let path = table.path();
        let by_name = Split::mentioned(stem(path).replace("labels", " ").as_ref());
        let own_split = by_name.or_else(|| Split::of_folder(path.parent()?));
        let around = Surroundings::of(search, path, own_split.unwrap_or(Split::Train));
        let FileColumn { column, mut finder, hits, is_complete } = file_column::choose(search, &table, &around)?;
        let columns = Columns::choose(&table, column, search.options)?;
        if columns.splits.is_some() {
            finder.follow_splits();
        }
        Ok(Self { search, table, columns, finder, own_split, hits, is_complete })
    }

    /// Whether the first row is a header after all, or none: the pictures tell better than the text does.
    fn corrected_header(&self) -> Option<Header> {
        let (table, file) = (&self.table, self.columns.file);
        let heading = table.columns()[file].as_str();
        if table.has_header() {
            let is_known = table.column(&known_columns()).is_some() || heading.is_empty();
            return (!is_known && self.finder.hits(&[heading]) > 0).then_some(Header::No);
        }
        let mut rows = table.sample_rows();
        let first = rows.next().filter(|cells| cells.len() > 1 && cells.iter().all(|cell| !cell.is_empty()))?;
        // A row whose picture is missing has a label that other rows have too, or a name like theirs.
        let recurs = rows.any(|cells| cells.iter().zip(first).any(|(cell, above)| cell == above));
        let is_like_a_name = has_picture_extension(first[file].as_ref()) || first[file].contains(char::is_numeric);
        (!recurs && !is_like_a_name && self.finder.hits(&[&first[file]]) == 0).then_some(Header::Yes)
    }

    /// Whether a column is headed as the one that holds the labels.
    pub(in crate::image) fn names_its_labels(&self) -> bool {
        self.table.column(LABEL_COLUMNS).is_some()
    }

    /// The split of rows that name none.
    pub(in crate::image) fn split(&self) -> Split {
        self.own_split.unwrap_or(Split::Train)
    }

    /// The labels of the first rows.
    pub(in crate::image) fn first_labels(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let labels = self.table.sample_rows().filter_map(|cells| self.columns.label(&self.table, cells).ok());
        labels.filter(|label| !label.is_empty())
    }

    /// Fails unless it is clear where the labels are.
    pub(in crate::image) fn with_labels(self) -> Result<Self> {
        let (table, width) = (&self.table, self.table.columns().len());
        let (cause, remedy) = match width {
            _ if !matches!(self.columns.labels, Labels::Unclear) => return Ok(self),
            1 => ("lists pictures without labels".to_owned(), "put each picture's class in a column headed `label`"),
            _ if table.has_header() => (
                format!("none of its columns ({}) is clearly the label", quote(table.columns())),
                "pick one with --label-column, or list there the columns of 0 and 1 that are one class each",
            ),
            _ => (
                format!("has no header to tell which column is the label: {}", table.listing(0..width)),
                "give its number to --label-column",
            ),
        };
        Err(Error::invalid(table.path(), cause, remedy))
    }
}

/// Whether the file at `path` is a table with names of pictures in its first rows.
pub(in crate::image) fn mentions_pictures(search: &Search, path: &Path) -> bool {
    open_table(search, path, search.options.reading).is_ok_and(|table| {
        let mut cells =
            table.sample_rows().flat_map(|cells| cells.iter().map(|cell| name_and_rest(cell, cells.len()).0));
        cells.any(|cell| has_picture_extension(cell.as_ref()))
    })
}

fn known_columns() -> Vec<&'static str> {
    [FILE_COLUMNS, LABEL_COLUMNS, SPLIT_COLUMNS, SPLIT_FLAGS, &["id"]].concat()
}

fn open_table(search: &Search, path: &Path, reading: Reading) -> Result<Table> {
    let options = search.options;
    let asked = [&options.file_column, &options.label_column].into_iter().flatten().map(String::as_str);
    let known: Vec<&str> = known_columns().into_iter().chain(asked).collect();
    match search.store.member(path) {
        Some(_) => Table::from_stream(path, bytes_of(search, path)?, &known, reading),
        None => Table::open_with(path, &known, reading),
    }
}

fn bytes_of(search: &Search, path: &Path) -> Result<Stream> {
    search.store.open(path).map_err(Error::io(path))
}
