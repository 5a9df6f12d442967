//! Which columns of a table make up a sample: the text, the labels and the scores.

use super::{
    CorpusOptions,
    columns::{
        self, LABEL, PAIRS, SCORE, distinct, is_filled, is_id, is_numeric, is_prose, named, named_text, nested_prose,
        only, plain, prose,
    },
};
use crate::{
    Error, Result,
    table::{Table, number},
};

/// The most columns that are named as not used.
const UNUSED_LIMIT: usize = 8;

/// What a sample is. In the spool the fields of one are set apart by tabs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Sentences,
    Labelled,
    Pairs,
    /// So many texts.
    Matches(usize),
    /// Two runs of sentences.
    Crops,
}

/// The columns that make up a sample.
#[derive(Clone, Debug)]
pub(super) enum Roles {
    Text(usize),
    Labelled {
        text: usize,
        label: usize,
    },
    Pair {
        first: usize,
        second: usize,
        score: usize,
    },
    /// An anchor, its match and any negatives. The label says whether the first two do match.
    Matches {
        texts: Vec<usize>,
        label: Option<usize>,
    },
}

impl Roles {
    /// What `table` can measure a model by.
    pub(super) fn of_benchmark(table: &Table, options: &CorpusOptions) -> Result<Self> {
        if let Some(asked) = &options.score_column {
            let score = table.find(asked)?;
            let [first, second] = pair(table).ok_or_else(|| no_pair(table))?;
            return Ok(Self::Pair { first, second, score });
        }
        if options.column.is_none()
            && options.label_column.is_none()
            && let Some([first, second]) = pair(table)
        {
            return Ok(Self::Pair { first, second, score: score(table)? });
        }
        let text = columns::text(table, options)?;
        let asked = options.label_column.as_deref().map(|asked| table.find(asked)).transpose()?;
        Ok(asked.or_else(|| label(table, text)).map_or(Self::Text(text), |label| Self::Labelled { text, label }))
    }

    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Text(_) => Kind::Sentences,
            Self::Labelled { .. } => Kind::Labelled,
            Self::Pair { .. } => Kind::Pairs,
            Self::Matches { texts, .. } => Kind::Matches(texts.len()),
        }
    }

    /// The columns by name, for a note.
    pub(super) fn describe(&self, table: &Table) -> String {
        let name = |at: usize| format!("`{:.80}`", table.columns()[at]);
        match *self {
            Self::Matches { ref texts, label } => {
                let negatives: Vec<_> = texts[2..].iter().map(|&at| name(at)).collect();
                let negatives = (!negatives.is_empty()).then(|| format!(", negatives in {}", negatives.join(" and ")));
                let label = label.map(|label| format!(", rows with a 0 in {} left out", name(label)));
                let more: String = negatives.into_iter().chain(label).collect();
                format!("anchors in column {}, their matches in {}{more}", name(texts[0]), name(texts[1]))
            }
            Self::Text(text) => format!("text in column {} (--column)", name(text)),
            Self::Labelled { text, label } => {
                format!("text in column {} (--column), labels in {} (--label-column)", name(text), name(label))
            }
            Self::Pair { first, second, score } => {
                format!(
                    "pairs in columns {} and {}, scores in {} (--score-column)",
                    name(first),
                    name(second),
                    name(score)
                )
            }
        }
    }

    /// A note on the other columns that hold sentences, if there are any.
    pub(super) fn unused(&self, table: &Table) -> Option<String> {
        let used = match *self {
            Self::Matches { ref texts, .. } => texts.clone(),
            Self::Text(text) => vec![text],
            Self::Labelled { text, label } => vec![text, label],
            Self::Pair { first, second, .. } => vec![first, second],
        };
        let others = prose(table).into_iter().chain(nested_prose(table)).filter(|at| !used.contains(at));
        let names: Vec<_> = others.take(UNUSED_LIMIT).map(|at| format!("`{:.80}`", table.columns()[at])).collect();
        (!names.is_empty()).then(|| format!("text that is not used is in {}", names.join(", ")))
    }
}

fn pair(table: &Table) -> Option<[usize; 2]> {
    let by_name = PAIRS.iter().find_map(|names| named(table, names).collect::<Vec<_>>().try_into().ok());
    let by_shape = || prose(table).try_into().ok().filter(|_| named_text(table).is_none());
    by_name.or_else(|| is_sts(table).then_some([5, 6])).or_else(by_shape)
}

/// The STS benchmark has no header: genre, source, year, id, score, two sentences, and at times their sources.
fn is_sts(table: &Table) -> bool {
    let has_its_columns = !table.has_header() && matches!(table.columns().len(), 7 | 9);
    has_its_columns
        && [3, 4].iter().all(|&at| is_numeric(table, at))
        && prose(table).starts_with(&[5, 6])
        && !is_numeric(table, 0)
        && !has_fractions(table, 3)
}

fn score(table: &Table) -> Result<usize> {
    let numbers: Vec<_> = plain(table).filter(|&at| is_numeric(table, at) && !is_id(table, at)).collect();
    let by_name = named(table, &SCORE).find(|&at| is_numeric(table, at) || !is_filled(table, at));
    by_name.or(only(&numbers)).or_else(|| is_sts(table).then_some(4)).ok_or_else(|| {
        let cause = match numbers[..] {
            [] => format!("no score; its columns are {}", table.listing(0..table.columns().len())),
            _ => format!("several that may be the score: {}", table.listing(numbers)),
        };
        let remedy = "pick the score with --score-column, or one text with --column";
        Error::invalid(table.path(), format!("has two columns of text and {cause}"), remedy)
    })
}

fn label(table: &Table, text: usize) -> Option<usize> {
    let recurs = |at: usize| distinct(table, at) < table.sample(at).count();
    let others: Vec<_> = plain(table).filter(|&at| at != text && !is_id(table, at) && is_filled(table, at)).collect();
    let unnamed = only(&others).filter(|&at| recurs(at) && !is_prose(table, at) && !has_fractions(table, at));
    // The label of a row is not that of each sentence in a list.
    named(table, &LABEL).next().filter(|&label| label != text).or(unnamed.filter(|_| !table.is_nested(text)))
}

fn has_fractions(table: &Table, column: usize) -> bool {
    table.sample(column).filter_map(number).any(|value| value.fract() != 0.0)
}

fn no_pair(table: &Table) -> Error {
    let cause =
        format!("has no obvious pair of sentences; its columns are {}", table.listing(0..table.columns().len()));
    Error::invalid(table.path(), cause, "name them `sentence1` and `sentence2`, or leave out --score-column")
}
