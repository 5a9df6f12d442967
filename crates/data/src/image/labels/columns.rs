//! Which columns of a label file give the class and the split, and what their cells say.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use super::file_column::{name_and_rest, numbers_rows};
use crate::{
    Result,
    image::{
        Split,
        names::{LABEL_COLUMNS, quote},
        options::Options,
    },
    table::{self, Table, same_name},
};

pub(super) const SPLIT_COLUMNS: &[&str] = &["split", "set", "subset"];
/// Columns of true and false, as fastai's `is_valid`.
pub(super) const SPLIT_FLAGS: &[&str] =
    &["is_valid", "is_val", "is_validation", "is_train", "is_training", "is_training_image", "is_test"];
/// Roboflow's column for the pictures that have no class.
const UNLABELLED: &str = "Unlabeled";

/// Where a row's class is.
pub(super) enum Labels {
    Column(usize),
    /// A column for each class, with a 1 in one of them.
    OneHot(Vec<(usize, String)>),
    /// In a table of one column, the label follows the name in the same cell.
    AfterName,
    Unclear,
}

/// Where a row's split is.
#[derive(Clone, Copy)]
pub(super) enum Splits {
    Named(usize),
    /// The row is of this split if the cell is true.
    Flagged(usize, Split),
}

pub(super) struct Columns {
    pub(super) file: usize,
    pub(super) labels: Labels,
    pub(super) splits: Option<Splits>,
    /// Whether a picture may have several classes.
    takes_several: bool,
}

impl Columns {
    pub(super) fn choose(table: &Table, file: usize, options: &Options) -> Result<Self> {
        let width = table.columns().len();
        let asked = options.label_column.as_deref().map(|asked| asked_columns(table, asked)).transpose()?;
        let named_label =
            asked.as_ref().map(|asked| asked[0]).or(table.column(LABEL_COLUMNS)).filter(|&column| column != file);
        let is_spare =
            |&column: &usize| column != file && Some(column) != named_label && table.sample(column).next().is_some();
        let mut spare: Vec<_> = (0..width).filter(is_spare).collect();
        let splits = match options.split_column.as_deref() {
            Some(asked) if same_name(asked, "none") => None,
            Some(asked) => Some(Splits::in_column(table, table.find(asked)?)),
            None => Splits::among(table, &spare, spare.len() > 1 || named_label.is_some()),
        };
        let is_id = |column: usize| numbers_rows(table, column) || same_name("id", &table.columns()[column]);
        spare.retain(|&column| splits.map(Splits::column) != Some(column) && !is_id(column));
        let has_rest = table.sample(file).any(|cell| !name_and_rest(cell, width).1.is_empty());
        let labels = match (asked.as_deref(), named_label) {
            (Some(several @ [_, _, ..]), _) => Labels::OneHot(class_names(table, several)),
            (_, Some(column)) => Labels::Column(column),
            _ if has_rest => Labels::AfterName,
            _ => Labels::among(table, &spare, options.multi_label),
        };
        Ok(Self { file, labels, splits, takes_several: options.multi_label })
    }

    /// The text that names a row's class, which is empty where none does; or why the row cannot be used. A list of
    /// classes has a line for each.
    pub(super) fn label<'a>(&'a self, table: &Table, cells: &'a [String]) -> Result<Cow<'a, str>, String> {
        let listed = |classes: Vec<&'a str>| match classes[..] {
            _ if self.takes_several => Ok((classes.join("\n") + "\n").into()),
            [] => Ok("".into()),
            [only] => Ok(only.into()),
            _ => Err(format!(
                "it has several labels ({}), and a picture takes one without --multi-label",
                quote(&classes)
            )),
        };
        match &self.labels {
            &Labels::Column(column) if table.is_nested(column) => listed(cells[column].lines().collect()),
            &Labels::Column(column) => Ok(cells[column].as_str().into()),
            Labels::AfterName => Ok(name_and_rest(&cells[self.file], cells.len()).1.into()),
            Labels::Unclear => Ok("".into()),
            Labels::OneHot(classes) => {
                if let Some((at, class)) =
                    classes.iter().find(|(at, _)| !cells[*at].is_empty() && truth(&cells[*at]).is_none())
                {
                    return Err(format!("its cell for `{class}` is `{}`, and neither 0 nor 1", cells[*at]));
                }
                let marked =
                    classes.iter().filter(|(at, class)| truth(&cells[*at]) == Some(true) && class != UNLABELLED);
                listed(marked.map(|(_, class)| class.as_str()).collect())
            }
        }
    }

    /// The split that a row names, if any; or why it cannot be used.
    pub(super) fn split(&self, cells: &[String]) -> Result<Option<Split>, String> {
        let Some(splits) = self.splits.filter(|splits| !cells[splits.column()].is_empty()) else { return Ok(None) };
        let cell = &cells[splits.column()];
        match splits {
            Splits::Named(_) => Split::named(&String::from_iter(cell.nfkc()))
                .or_else(|| Split::of_folder(cell.as_ref()))
                .ok_or_else(|| format!("the split `{cell}` is none of train, validation and test")),
            Splits::Flagged(_, split) => truth(cell)
                .map(|is_so| if is_so { split } else { opposite(split) })
                .ok_or_else(|| format!("the split `{cell}` is neither true nor false")),
        }
        .map(Some)
    }

    /// Says which columns are used for what, with the flag that changes each, and which are not used.
    pub(super) fn describe(&self, table: &Table, are_labels_used: bool) -> String {
        let name = |column: usize| match &table.columns()[column] {
            name if table.has_header() && !name.is_empty() => format!("`{name}`"),
            _ => format!("column {}", column + 1),
        };
        let (mut used, mut parts) = (vec![self.file], vec![format!("files from {} (--file-column)", name(self.file))]);
        match &self.labels {
            _ if !are_labels_used => return parts.concat(),
            &Labels::Column(column) => {
                used.push(column);
                parts.push(format!("labels from {} (--label-column)", name(column)));
            }
            Labels::OneHot(classes) => {
                used.extend(classes.iter().map(|(column, _)| column));
                parts.push(format!("labels from {} columns of 0 and 1, one a class (--label-column)", classes.len()));
            }
            Labels::AfterName => parts = vec!["a file and then its label on each line".to_owned()],
            Labels::Unclear => {}
        }
        if let Some(column) = self.splits.map(Splits::column) {
            used.push(column);
            parts.push(format!("splits from {} (--split-column)", name(column)));
        }
        let unused: Vec<_> = table.columns().iter().enumerate().filter(|(at, _)| !used.contains(at)).collect();
        let unused: Vec<_> =
            unused.into_iter().map(|(_, name)| if name.is_empty() { "(no name)" } else { name }).collect();
        parts.extend((!unused.is_empty()).then(|| format!("columns not used: {}", quote(&unused))));
        parts.join("; ")
    }
}

impl Labels {
    /// Where no column is headed as the label, and these are left.
    fn among(table: &Table, spare: &[usize], takes_several: bool) -> Self {
        let is_text = |&column: &usize| table.sample(column).any(|cell| table::number(cell).is_none());
        let (texts, numbers): (Vec<usize>, Vec<usize>) = spare.iter().partition(|column| is_text(column));
        // The numbers may count the rows, or be the corners of a box as in Tiny ImageNet's list.
        let are_no_labels = numbers.len() == 4 || numbers.iter().all(|&column| counts_up(table, column));
        match (spare, &texts[..]) {
            (&[only], _) => Self::Column(only),
            (_, &[only]) if !table.has_header() && are_no_labels => Self::Column(only),
            _ if table.has_header() && are_binary(table, spare) && (takes_several || are_one_hot(table, spare)) => {
                Self::OneHot(class_names(table, &with_unmarked(table, spare)))
            }
            _ => Self::Unclear,
        }
    }
}

impl Splits {
    /// `has_label_besides` says that a column of split names cannot be the classes `train` and `test`.
    fn among(table: &Table, spare: &[usize], has_label_besides: bool) -> Option<Self> {
        let is_name = |cell: &str| Split::of_folder(cell.as_ref()).is_some();
        let has_names = |column| {
            table.sample(column).next().is_none() || spare.contains(&column) && table.sample(column).any(is_name)
        };
        let named = table.column(SPLIT_COLUMNS).filter(|&column| has_names(column));
        let all_names = |&column: &usize| table.sample(column).all(|cell| Split::named(cell).is_some());
        let unnamed = spare.iter().copied().find(all_names);
        let flags = table.column(SPLIT_FLAGS).filter(|&column| spare.contains(&column) && are_truths(table, column));
        named.or(unnamed.or(flags).filter(|_| has_label_besides)).map(|column| Self::in_column(table, column))
    }

    fn in_column(table: &Table, column: usize) -> Self {
        let name = table.columns()[column].to_lowercase();
        let split = Split::mentioned(name.as_ref()).or(Split::affixed(&name).map(|(split, _)| split));
        match are_truths(table, column) {
            true => Self::Flagged(column, split.unwrap_or(Split::Validation)),
            false => Self::Named(column),
        }
    }

    fn column(self) -> usize {
        let (Self::Named(column) | Self::Flagged(column, _)) = self;
        column
    }
}

/// The column that the user names, or the several that they list with commas.
fn asked_columns(table: &Table, asked: &str) -> Result<Vec<usize>> {
    table
        .find(asked)
        .map(|column| vec![column])
        .or_else(|_| asked.split(',').map(|name| table.find(name.trim())).collect())
}

fn opposite(split: Split) -> Split {
    if split == Split::Train { Split::Validation } else { Split::Train }
}

/// Spreadsheets write true and false in the language of their user.
fn truth(cell: &str) -> Option<bool> {
    match (cell.to_lowercase().as_str(), table::number(cell)) {
        ("true" | "yes" | "wahr" | "vrai" | "verdadero" | "verdadeiro" | "vero", _) | (_, Some(1.0)) => Some(true),
        ("false" | "no" | "falsch" | "faux" | "falso", _) | (_, Some(0.0)) => Some(false),
        _ => None,
    }
}

fn counts_up(table: &Table, column: usize) -> bool {
    let numbers: Vec<_> = table.sample(column).filter_map(table::number).collect();
    numbers.len() > 2 && numbers.is_sorted_by(|one, next| one + 1.0 == *next)
}

fn are_truths(table: &Table, column: usize) -> bool {
    table.sample(column).all(|cell| truth(cell).is_some())
}

/// Whether nearly all rows have one 1 in `columns`. Two traits that are independent have that in half of the rows.
fn are_one_hot(table: &Table, columns: &[usize]) -> bool {
    let marks = |cells: &[String]| columns.iter().filter(|&&column| truth(&cells[column]) == Some(true)).count();
    let single = table.sample_rows().filter(|cells| marks(cells) == 1).count();
    4 * single >= 3 * table.sample_rows().count()
}

fn are_binary(table: &Table, columns: &[usize]) -> bool {
    // A stray cell, or a row of totals, costs only its own row.
    let is_binary =
        |&column: &usize| 4 * table.sample(column).filter_map(truth).count() >= 3 * table.sample(column).count();
    columns.len() > 1 && columns.iter().all(is_binary)
}

/// Where the zeros are left out, a class may have no mark in the first rows. Its column is added to the `marked` ones.
fn with_unmarked(table: &Table, marked: &[usize]) -> Vec<usize> {
    let has_zeros = marked.iter().any(|&column| table.sample(column).any(|cell| truth(cell) == Some(false)));
    let is_unmarked =
        |column: usize| !has_zeros && table.sample(column).next().is_none() && !numbers_rows(table, column);
    (0..table.columns().len()).filter(|&column| marked.contains(&column) || is_unmarked(column)).collect()
}

/// The headings, without the `label_` that pandas' `get_dummies` puts before each.
fn class_names(table: &Table, columns: &[usize]) -> Vec<(usize, String)> {
    let headings = || columns.iter().map(|&column| table.columns()[column].as_str());
    let prefix = headings().next().and_then(|first| first.split_inclusive('_').next()).unwrap_or_default();
    let is_label = LABEL_COLUMNS.iter().any(|name| same_name(name, prefix));
    let is_common = |heading: &str| heading.strip_prefix(prefix).is_some_and(|rest| !rest.is_empty());
    let start = if is_label && headings().all(is_common) { prefix.len() } else { 0 };
    columns.iter().copied().zip(headings().map(|heading| heading[start..].to_owned())).collect()
}
