//! What the columns of a table hold, and which of them is the text.

use std::collections::HashSet;

use super::CorpusOptions;
use crate::{
    Error, Result,
    table::{Format, Shape, Table, number},
};

/// Names that make a column the text, whatever else the table holds.
const TEXT: [&str; 8] = ["text", "sentence", "texts", "sentences", "content", "texto", "frase", "sentença"];
pub(super) const PAIRS: [[&str; 2]; 5] = [
    ["sentence1", "sentence2"],
    ["sentence_a", "sentence_b"],
    ["text1", "text2"],
    ["question1", "question2"],
    ["premise", "hypothesis"],
];
pub(super) const SCORE: [&str; 6] =
    ["score", "similarity", "similarity_score", "relatedness_score", "label", "is_duplicate"];
pub(super) const LABEL: [&str; 9] =
    ["label", "category", "class", "intent", "topic", "target", "categoria", "classe", "rótulo"];
const ID: [&str; 3] = ["id", "idx", "index"];
/// Other names that mark a row as the header.
const OTHER: [&str; 10] =
    ["anchor", "question", "answer", "title", "body", "review", "comment", "message", "query", "description"];

/// The names that mark a row as the header, with those that the user asked for.
pub(super) fn known_names(options: &CorpusOptions) -> Vec<&str> {
    let asked = [&options.column, &options.score_column, &options.label_column].into_iter().flatten();
    let mut names = [&TEXT[..], PAIRS.as_flattened(), &SCORE, &LABEL, &ID, &OTHER].concat();
    names.extend(asked.map(String::as_str));
    names
}

/// The column of text that the user asked for, or else the obvious one.
pub(super) fn text(table: &Table, options: &CorpusOptions) -> Result<usize> {
    if let Some(asked) = &options.column {
        return match inside(table, asked)[..] {
            [] => table.find(asked),
            ref inner => one_of(table, &inner.iter().copied().filter(|&at| is_prose(table, at)).collect::<Vec<_>>()),
        };
    }
    if let Some(named) = named_text(table) {
        return Ok(named);
    }
    let (plain, nested) = (candidates(table), nested_prose(table));
    match plain[..] {
        [only] if is_prose(table, only) && !repeats(table, only) => Ok(only),
        // Words that recur, beside sentences, say where those came from.
        _ if !nested.is_empty() && plain.iter().all(|&at| !is_prose(table, at) && repeats(table, at)) => {
            one_of(table, &nested)
        }
        _ => one_of(table, &[plain, nested].concat()),
    }
}

/// Whether a table that was found among other files is no corpus, as one of figures or a list of classes.
pub(super) fn lacks_text(table: &Table, options: &CorpusOptions) -> bool {
    // Notes on a data set often come in these two formats, so in them it takes sentences.
    let needs_sentences = matches!(table.format(), Format::Json | Format::Workbook);
    let plain = if needs_sentences { prose(table) } else { candidates(table) };
    let is_asked =
        |asked: &String| table.has_header() && table.column(&[asked]).is_some_and(|at| !is_numeric(table, at));
    plain.is_empty()
        && nested_prose(table).is_empty()
        && named_text(table).is_none()
        && !options.column.iter().any(is_asked)
}

fn one_of(table: &Table, candidates: &[usize]) -> Result<usize> {
    only(candidates).ok_or_else(|| {
        let cause = match candidates {
            [] => format!("has no column of text; its columns are {}", table.listing(0..table.columns().len())),
            _ => format!("has several columns of text: {}", table.listing(candidates.iter().copied())),
        };
        Error::invalid(table.path(), cause, "pick one with --column")
    })
}

/// The nested columns under the key `name`, unless that key has values of its own.
fn inside(table: &Table, name: &str) -> Vec<usize> {
    if table.find(name).is_ok_and(|at| is_filled(table, at)) {
        return Vec::new();
    }
    let prefix = format!("{name}.");
    nested(table).filter(|&at| table.columns()[at].starts_with(&prefix)).collect()
}

fn candidates(table: &Table) -> Vec<usize> {
    let has_words = |&at: &usize| is_filled(table, at) && !is_numeric(table, at) && !is_tag(table, at);
    Some(prose(table)).filter(|columns| !columns.is_empty()).unwrap_or_else(|| plain(table).filter(has_words).collect())
}

pub(super) fn named_text(table: &Table) -> Option<usize> {
    let named: Vec<_> = named(table, &TEXT).filter(|&at| !is_numeric(table, at)).collect();
    // An object may be called `content`, and hold the text one level down.
    only(&named).filter(|&at| inside(table, &table.columns()[at]).is_empty())
}

/// The columns at the top that have one of `names`, in the order of those.
pub(super) fn named(table: &Table, names: &[&str]) -> impl Iterator<Item = usize> {
    names.iter().filter_map(|name| table.column(&[name])).filter(|&at| !table.is_nested(at))
}

/// The columns that are not nested.
pub(super) fn plain(table: &Table) -> impl Iterator<Item = usize> {
    (0..table.columns().len()).filter(|&at| !table.is_nested(at))
}

fn nested(table: &Table) -> impl Iterator<Item = usize> {
    (0..table.columns().len()).filter(|&at| table.is_nested(at))
}

pub(super) fn only(columns: &[usize]) -> Option<usize> {
    (columns.len() == 1).then(|| columns[0])
}

pub(super) fn prose(table: &Table) -> Vec<usize> {
    plain(table).filter(|&at| is_prose(table, at) && !is_tag(table, at)).collect()
}

pub(super) fn nested_prose(table: &Table) -> Vec<usize> {
    nested(table).filter(|&at| is_prose(table, at)).collect()
}

pub(super) fn is_prose(table: &Table, column: usize) -> bool {
    let pieces = if table.is_nested(column) { usize::MAX } else { 1 };
    Shape::Sentence.share(table.sample(column).flat_map(|cell| cell.splitn(pieces, '\n'))) >= 0.3
}

pub(super) fn is_numeric(table: &Table, column: usize) -> bool {
    Shape::Number.share(table.sample(column)) > 0.5
}

pub(super) fn is_filled(table: &Table, column: usize) -> bool {
    table.sample(column).next().is_some()
}

pub(super) fn distinct(table: &Table, column: usize) -> usize {
    table.sample(column).collect::<HashSet<_>>().len()
}

/// Whether a value comes twice or more on average.
fn repeats(table: &Table, column: usize) -> bool {
    distinct(table, column) * 2 <= table.sample(column).count()
}

fn is_tag(table: &Table, column: usize) -> bool {
    [&LABEL[..], &ID].iter().any(|names| table.column(names) == Some(column))
}

/// Whether a column is named as an id, or counts upwards in whole numbers.
pub(super) fn is_id(table: &Table, column: usize) -> bool {
    let values = || table.sample(column).map(|cell| number(cell).filter(|value| value.fract() == 0.0));
    let counts = values().count() > 6 && values().is_sorted_by(|one, next| one.is_some() && one < next);
    counts || table.column(&ID) == Some(column) || (table.has_header() && table.columns()[column].is_empty())
}
