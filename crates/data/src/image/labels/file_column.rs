//! Which column of a label file names the pictures.

use std::collections::HashSet;

use super::{finder::Finder, home::Surroundings, search::Search};
use crate::{
    Error, Result,
    image::names::{FILE_COLUMNS, LABEL_COLUMNS, ROW_NUMBER_COLUMNS, has_picture_extension},
    table::{Table, same_name},
};

/// How many of the first names are looked for.
const TRIAL_NAMES: usize = 32;
/// The most columns that are tried.
const TRIAL_COLUMNS: usize = 32;

/// A column whose cells were looked for as pictures.
pub(super) struct FileColumn<'a> {
    pub(super) column: usize,
    pub(super) finder: Finder<'a>,
    /// How many different names were found, and whether any was missing.
    pub(super) hits: usize,
    pub(super) is_complete: bool,
}

/// The column that the user names; else the first that is plainly of pictures; else the one whose cells fit best.
pub(super) fn choose<'a>(search: &'a Search, table: &Table, around: &Surroundings) -> Result<FileColumn<'a>> {
    let width = table.columns().len();
    let cells: HashSet<_> =
        (0..width).flat_map(|column| table.sample(column)).map(|cell| label_in(cell, width)).collect();
    let try_column = |column: usize| {
        let names = names(table, column);
        let finder = Finder::new(search, around, &names, &cells);
        let (hits, different) = (finder.hits(&names), names.iter().collect::<HashSet<_>>().len());
        Some(FileColumn { column, finder, hits, is_complete: hits == different }).filter(|_| hits > 0)
    };
    if let Some(asked) = &search.options.file_column {
        let column = table.find(asked)?;
        return try_column(column).ok_or_else(|| not_found(table, column));
    }
    let has_pictures = |&column: &usize| names(table, column).iter().any(|name| has_picture_extension(name.as_ref()));
    let named = table.column(FILE_COLUMNS);
    let mut columns: Vec<_> = (0..width).collect();
    columns.sort_by_key(|column| (!has_pictures(column), Some(*column) != named, numbers_rows(table, *column)));
    columns.truncate(TRIAL_COLUMNS);
    let (plain, others): (Vec<_>, Vec<_>) =
        columns.iter().partition(|&column| has_pictures(column) || Some(*column) == named);
    if let Some(found) = plain.iter().find_map(|&column| try_column(column)) {
        return Ok(found);
    }
    // Beside names of pictures that are not found, a number that happens to be a picture's name means nothing.
    let label = table.column(LABEL_COLUMNS);
    let is_candidate = |&column: &usize| Some(column) != label && (plain.is_empty() || !numbers_rows(table, column));
    let tried = others.into_iter().filter(is_candidate).filter_map(try_column).collect();
    best_of(table, tried)?.ok_or_else(|| not_found(table, columns.first().copied().unwrap_or(0)))
}

/// Numbers are the names of pictures by accident too, so a second column that fits as well stops the reading.
fn best_of<'a>(table: &Table, mut tried: Vec<FileColumn<'a>>) -> Result<Option<FileColumn<'a>>> {
    tried.sort_by_key(|tried| (std::cmp::Reverse(tried.hits), numbers_rows(table, tried.column)));
    let mut tried = tried.into_iter();
    let Some(best) = tried.next() else { return Ok(None) };
    let is_rival = |other: &FileColumn| {
        let fits = if numbers_rows(table, best.column) { 2 * other.hits > best.hits } else { other.hits == best.hits };
        fits && !numbers_rows(table, other.column) && !table.sample(other.column).eq(table.sample(best.column))
    };
    match tried.find(is_rival) {
        None => Ok(Some(best)),
        Some(rival) => {
            let cause = format!("two columns name pictures that exist: {}", table.listing([best.column, rival.column]));
            Err(Error::invalid(table.path(), cause, "pick one with --file-column, by its name or its number"))
        }
    }
}

fn not_found(table: &Table, column: usize) -> Error {
    match names(table, column).last() {
        Some(name) => Error::invalid(
            table.path(),
            format!("the pictures that it lists, such as `{name}`, are not found"),
            "name their folder with --root, or their column with --file-column",
        ),
        None => Error::invalid(table.path(), "lists no pictures", "write a file name and a label in each row"),
    }
}

/// Whether the column is headed as one that only numbers the rows.
pub(super) fn numbers_rows(table: &Table, column: usize) -> bool {
    ROW_NUMBER_COLUMNS.iter().any(|name| same_name(name, &table.columns()[column]))
}

/// The first names in a column.
pub(super) fn names(table: &Table, column: usize) -> Vec<&str> {
    table.sample(column).map(|cell| name_and_rest(cell, table.columns().len()).0).take(TRIAL_NAMES).collect()
}

/// A cell, or in a list the label in it.
fn label_in(cell: &str, width: usize) -> &str {
    if width > 1 { cell } else { name_and_rest(cell, width).1 }
}

/// Cuts the only cell of a row into the file's name and the label after it. Both may have spaces.
pub(super) fn name_and_rest(cell: &str, width: usize) -> (&str, &str) {
    if width > 1 || has_picture_extension(cell.as_ref()) {
        return (cell, "");
    }
    let gaps = || cell.rmatch_indices(char::is_whitespace).map(|(at, _)| at);
    let gap = gaps().find(|&at| has_picture_extension(cell[..at].as_ref())).or_else(|| gaps().next());
    let (name, rest) = cell.split_at(gap.unwrap_or(cell.len()));
    (name.trim(), rest.trim())
}
