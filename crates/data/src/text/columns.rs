//! Which columns of a table hold the text, the labels and the scores.

use std::collections::HashSet;

use crate::{
    Error, Result,
    table::{Shape, Table, number},
};

/// Names that make a column the text, whatever else the table holds.
const TEXT: [&str; 8] = ["text", "sentence", "texts", "sentences", "content", "texto", "frase", "sentença"];
const PAIRS: [[&str; 2]; 5] = [
    ["sentence1", "sentence2"],
    ["sentence_a", "sentence_b"],
    ["text1", "text2"],
    ["question1", "question2"],
    ["premise", "hypothesis"],
];
const SCORE: [&str; 6] = ["score", "similarity", "similarity_score", "relatedness_score", "label", "is_duplicate"];
const LABEL: [&str; 9] = ["label", "category", "class", "intent", "topic", "target", "categoria", "classe", "rótulo"];
const ID: [&str; 3] = ["id", "idx", "index"];
/// Other names that mark a row as the header.
const OTHER: [&str; 9] =
    ["question", "answer", "title", "body", "review", "comment", "message", "query", "description"];

/// The names that mark a row as the header, with the one that the user `asked` for.
pub(super) fn known_names(asked: Option<&str>) -> Vec<&str> {
    [&TEXT[..], PAIRS.as_flattened(), &SCORE, &LABEL, &ID, &OTHER, asked.as_slice()].concat()
}

/// The columns that make up a sample.
#[derive(Clone, Copy, Debug)]
pub(super) enum Roles {
    Text(usize),
    Labelled { text: usize, label: usize },
    Pair { first: usize, second: usize, score: usize },
}

impl Roles {
    /// What `table` can measure a model by.
    pub(super) fn of_benchmark(table: &Table, asked: Option<&str>) -> Result<Self> {
        if asked.is_none()
            && let Some([first, second]) = pair(table)
        {
            let numbers: Vec<_> = all(table).filter(|&at| is_numeric(table, at) && !is_id(table, at)).collect();
            let named = SCORE
                .iter()
                .filter_map(|name| table.column(&[name]))
                .find(|&at| is_numeric(table, at) || !is_filled(table, at));
            let Some(score) = named.or(only(&numbers)) else {
                let cause = format!("has two columns of text but no obvious score; its columns are {}", listing(table));
                return Err(Error::invalid(table.path(), cause, "name one `score`, or pick the text with --column"));
            };
            return Ok(Self::Pair { first, second, score });
        }
        let text = text(table, asked)?;
        let recurs = |at: usize| table.sample(at).collect::<HashSet<_>>().len() < table.sample(at).count();
        let has_fractions = |at: usize| table.sample(at).filter_map(number).any(|value| value.fract() != 0.0);
        let others: Vec<_> = all(table).filter(|&at| at != text && !is_id(table, at) && is_filled(table, at)).collect();
        let unnamed = only(&others).filter(|&at| recurs(at) && !is_prose(table, at) && !has_fractions(at));
        let label = table.column(&LABEL).filter(|&label| label != text).or(unnamed);
        Ok(label.map_or(Self::Text(text), |label| Self::Labelled { text, label }))
    }

    /// The columns by name, for a note.
    pub(super) fn describe(self, table: &Table) -> String {
        let name = |at: usize| &table.columns()[at];
        match self {
            Self::Text(text) => format!("text in column `{}`", name(text)),
            Self::Labelled { text, label } => format!("text in column `{}`, labels in `{}`", name(text), name(label)),
            Self::Pair { first, second, score } => {
                format!("pairs in columns `{}` and `{}`, scores in `{}`", name(first), name(second), name(score))
            }
        }
    }
}

/// The column that the user `asked` for, or else the obvious one.
pub(super) fn text(table: &Table, asked: Option<&str>) -> Result<usize> {
    let refuse = |cause: &str| {
        let cause = format!("{cause}; its columns are {}", listing(table));
        Error::invalid(table.path(), cause, "pick one with --column")
    };
    if let Some(asked) = asked {
        let by_number = asked.parse().ok().filter(|number| (1..=table.columns().len()).contains(number));
        let by_name = table.columns().iter().position(|name| name == asked).or(table.column(&[asked]));
        return by_name.or(by_number.map(|n| n - 1)).ok_or_else(|| refuse(&format!("has no column `{asked}`")));
    }
    if let Some(named) = named_text(table) {
        return Ok(named);
    }
    match candidates(table)[..] {
        [only] => Ok(only),
        [] => Err(refuse("has no column of text")),
        _ => Err(refuse("has several columns of text")),
    }
}

/// Whether no column could be the text, as in a table of figures.
pub(super) fn lacks_text(table: &Table) -> bool {
    named_text(table).is_none() && candidates(table).is_empty()
}

fn candidates(table: &Table) -> Vec<usize> {
    let has_words = |&at: &usize| is_filled(table, at) && !is_numeric(table, at) && !is_tag(table, at);
    Some(prose(table)).filter(|columns| !columns.is_empty()).unwrap_or_else(|| all(table).filter(has_words).collect())
}

fn named_text(table: &Table) -> Option<usize> {
    let named = TEXT.iter().filter_map(|name| table.column(&[name]));
    only(&named.filter(|&at| !is_numeric(table, at)).collect::<Vec<_>>())
}

fn pair(table: &Table) -> Option<[usize; 2]> {
    let named = PAIRS.iter().find_map(|[first, second]| Some([table.column(&[first])?, table.column(&[second])?]));
    named.or_else(|| prose(table).try_into().ok().filter(|_| named_text(table).is_none()))
}

fn all(table: &Table) -> std::ops::Range<usize> {
    0..table.columns().len()
}

fn only(columns: &[usize]) -> Option<usize> {
    (columns.len() == 1).then(|| columns[0])
}

fn prose(table: &Table) -> Vec<usize> {
    all(table).filter(|&at| is_prose(table, at) && !is_tag(table, at)).collect()
}

fn is_prose(table: &Table, column: usize) -> bool {
    Shape::Sentence.share(table.sample(column)) >= 0.3
}

fn is_numeric(table: &Table, column: usize) -> bool {
    Shape::Number.share(table.sample(column)) > 0.5
}

fn is_filled(table: &Table, column: usize) -> bool {
    table.sample(column).next().is_some()
}

fn is_tag(table: &Table, column: usize) -> bool {
    [&LABEL[..], &ID].iter().any(|names| table.column(names) == Some(column))
}

/// Whether a column is named as an id, or counts upwards in whole numbers.
fn is_id(table: &Table, column: usize) -> bool {
    let values = || table.sample(column).map(|cell| number(cell).filter(|value| value.fract() == 0.0));
    let counts = values().count() > 6 && values().is_sorted_by(|one, next| one.is_some() && one < next);
    counts || table.column(&ID) == Some(column) || (table.has_header() && table.columns()[column].is_empty())
}

/// The first columns by name, each with the start of its first value.
fn listing(table: &Table) -> String {
    let entry = |at: usize| {
        let value: String = table.sample(at).next().unwrap_or_default().chars().take(24).collect();
        format!("`{}` ({value:?})", table.columns()[at].chars().take(40).collect::<String>())
    };
    let more = (table.columns().len() > 30).then(|| "and more".to_owned());
    all(table).take(30).map(entry).chain(more).collect::<Vec<_>>().join(", ")
}
