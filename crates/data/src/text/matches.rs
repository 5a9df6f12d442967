//! Texts that belong together: a query and its answer, and perhaps some that do not answer it.

use std::path::PathBuf;

use super::{
    Corpus, CorpusOptions, Rows,
    benchmark::first_table,
    columns::{is_filled, is_id, is_numeric, named, plain, prose},
    roles::{Kind, Roles},
};
use crate::{
    Error, Result,
    table::{Table, number},
};

/// The most texts in a row.
const MOST_TEXTS: usize = 16;
/// The bytes of all texts in a row, which must fit in a block of the spool. Each gets an equal share.
pub(super) const ROW_LIMIT: usize = 60 << 10;
/// sentence-transformers' names for the column that is not a text.
const TARGET: [&str; 5] = ["label", "labels", "score", "scores", "is_duplicate"];
/// The usual names of the anchor, of its match, and of the start of each text that does not match.
const ROLES: [&[&str]; 3] = [
    &["anchor", "query", "question", "sentence1", "question1", "text1", "premise"],
    &["positive", "answer", "passage", "document", "response", "sentence2", "question2", "text2", "hypothesis"],
    &["negative"],
];

/// An anchor, the text that matches it, and then any that do not.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Match {
    /// At least two, and as many in every row.
    pub texts: Vec<String>,
}

impl Rows<Match> {
    /// Reads files and folders as [`Corpus::open`] does. `None` unless the first is a table with several texts in a row.
    ///
    /// Rows that are labelled 0 are skipped, and a table with graded scores is an error.
    pub fn open(paths: &[PathBuf], options: &CorpusOptions) -> Result<Option<Self>> {
        let Some(roles) = first_table(paths, options, |table| Ok(roles(table)))?.flatten() else { return Ok(None) };
        Ok(Some(Corpus::of(paths, options, roles.kind())?.into()))
    }

    /// Whether the first of `paths` is a table with several texts in a row, and if so whether it has labels or scores.
    pub fn peek(paths: &[PathBuf], options: &CorpusOptions) -> Result<Option<bool>> {
        let has_numbers = |table: &Table| plain(table).any(|at| is_numeric(table, at) && !is_id(table, at));
        Ok(first_table(paths, options, |table| Ok(roles(table).map(|_| has_numbers(table))))?.flatten())
    }
}

impl From<Corpus> for Rows<Match> {
    fn from(corpus: Corpus) -> Self {
        Self::new(corpus, Match::parse)
    }
}

impl Match {
    fn parse(row: &str) -> Option<Self> {
        Some(Self { texts: row.split('\t').map(String::from).collect() }).filter(|found| found.texts.len() > 1)
    }
}

/// The texts by their usual names, or else in the order of their columns.
fn roles(table: &Table) -> Option<Roles> {
    let role = |at: usize| {
        let name = table.columns()[at].to_lowercase();
        ROLES.iter().position(|names| names.contains(&&*name)).or(name.starts_with(ROLES[2][0]).then_some(2))
    };
    let mut texts: Vec<usize> = plain(table).filter(|&at| role(at).is_some() && !is_numeric(table, at)).collect();
    texts.sort_by_key(|&at| role(at));
    if !texts.iter().take(2).map(|&at| role(at)).eq([Some(0), Some(1)]) {
        texts = prose(table);
    }
    let unnamed =
        || plain(table).filter(|_| !table.has_header()).find(|&at| is_numeric(table, at) && !is_id(table, at));
    let label = named(table, &TARGET).find(|&at| is_filled(table, at)).or_else(unnamed);
    (texts.len() > 1).then_some(Roles::Matches { texts, label })
}

/// The columns of `table` as matches, of which every file must have the `kind` of the first.
pub(super) fn checked_roles(table: &Table, kind: Kind) -> Result<Roles> {
    let refusal = |cause: String, remedy| Err(Error::invalid(table.path(), cause, remedy));
    match roles(table) {
        Some(Roles::Matches { texts, .. }) if texts.len() > MOST_TEXTS => refusal(
            format!("has {} texts in a row, and the limit is {MOST_TEXTS}", texts.len()),
            "keep fewer negatives",
        ),
        Some(Roles::Matches { label: Some(label), .. }) if table.sample(label).any(|cell| is_match(cell).is_none()) => {
            refusal(
                format!(
                    "has other values than 0 and 1 in `{:.80}`, so not every row is a match",
                    table.columns()[label]
                ),
                "train on graded pairs with --loss cosent, or remove that column",
            )
        }
        Some(roles) if roles.kind() == kind => Ok(roles),
        _ => {
            refusal("does not have as many texts in a row as the first file".into(), "give all files the same columns")
        }
    }
}

/// What a label says, if it is a yes or a no.
pub(super) fn is_match(label: &str) -> Option<bool> {
    let by_number = number(label).filter(|value| [-1.0, 0.0, 1.0].contains(value)).map(|value| value > 0.0);
    by_number.or_else(|| label.trim().to_lowercase().parse().ok())
}
