//! The forms that the text task's data comes in, and which of them each loss trains on.

use std::path::PathBuf;

use lowburn_data::{
    Error as FileError,
    text::{Benchmark, Corpus, CorpusOptions, Labelled, Match, Pair, Rows},
};
use serde::{Deserialize, Serialize};

use crate::Result;

/// What `--loss` names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Loss {
    #[default]
    Tsdae,
    Contrastive,
    Cosent,
    Crops,
}

/// What the rows of a corpus are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Text,
    Labelled,
    Scored,
    Matches,
    /// Prose, which becomes [`Form::Matches`] as it is read.
    Prose,
}

/// Rows to train on or to score.
#[derive(Clone, Debug)]
pub(super) enum Set {
    Text(Corpus),
    Labelled(Rows<Labelled>),
    Pairs(Rows<Pair>),
    Matches(Rows<Match>),
}

impl Form {
    /// The form in which `loss` reads `paths`.
    pub(super) fn for_training(loss: Loss, paths: &[PathBuf], options: &CorpusOptions) -> Result<Self> {
        Ok(match loss {
            Loss::Tsdae => Self::Text,
            Loss::Cosent => Self::Scored,
            Loss::Crops => Self::Prose,
            Loss::Contrastive if Rows::peek(paths, options)?.is_some() => Self::Matches,
            Loss::Contrastive => Self::Labelled,
        })
    }

    /// Reads `paths` to train on. If they have another form, the error names the flag for that one.
    pub(super) fn open(self, paths: &[PathBuf], options: &CorpusOptions) -> Result<Set> {
        if self == Self::Text {
            return Ok(Set::Text(
                Corpus::open(paths, options).map_err(|failure| offer_pairs(failure, paths, options))?,
            ));
        }
        if self == Self::Prose {
            return Ok(Set::Matches(
                Rows::of_prose(paths, options).map_err(|failure| offer_pairs(failure, paths, options))?,
            ));
        }
        let matches = if self == Self::Matches { Rows::open(paths, options)? } else { None };
        let found = matches.map_or_else(|| Set::open(paths, options), |rows| Ok(Set::Matches(rows)))?;
        let (holds, flag) = match found.form() {
            form if form == self => return Ok(found),
            Self::Text | Self::Prose => ("single sentences", "--loss tsdae, or --loss crops if they are prose"),
            Self::Labelled => ("sentences with labels", "--loss contrastive"),
            Self::Scored => ("scored pairs", "--loss cosent"),
            Self::Matches => ("pairs without a score", "--loss contrastive"),
        };
        let cause = format!("holds {holds}, which this --loss cannot use");
        Err(FileError::invalid(&paths[0], cause, format!("train with {flag}")).into())
    }

    /// `corpus` must have been read in this form.
    pub(super) fn of(self, corpus: Corpus) -> Set {
        match self {
            Self::Text => Set::Text(corpus),
            Self::Labelled => Set::Labelled(corpus.into()),
            Self::Scored => Set::Pairs(corpus.into()),
            Self::Matches | Self::Prose => Set::Matches(corpus.into()),
        }
    }

    /// What its rows are counted in.
    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Text => "sentences",
            Self::Labelled => "labelled sentences",
            Self::Scored => "scored pairs",
            Self::Matches | Self::Prose => "pairs",
        }
    }
}

impl Set {
    /// Reads `paths` to score on, in the form that their columns suggest.
    pub(super) fn open(paths: &[PathBuf], options: &CorpusOptions) -> lowburn_data::Result<Self> {
        let is_asked = options.column.is_some() || options.label_column.is_some() || options.score_column.is_some();
        if !is_asked
            && Rows::peek(paths, options)? == Some(false)
            && let Some(rows) = Rows::open(paths, options)?
        {
            return Ok(Self::Matches(rows));
        }
        Ok(match Benchmark::open(paths, options)? {
            Benchmark::Text(corpus) => Self::Text(corpus),
            Benchmark::Labelled(rows) => Self::Labelled(rows),
            Benchmark::Pairs(rows) => Self::Pairs(rows),
        })
    }

    pub(super) fn form(&self) -> Form {
        match self {
            Self::Text(_) => Form::Text,
            Self::Labelled(_) => Form::Labelled,
            Self::Pairs(_) => Form::Scored,
            Self::Matches(_) => Form::Matches,
        }
    }

    pub(super) fn corpus(&self) -> &Corpus {
        match self {
            Self::Text(corpus) => corpus,
            Self::Labelled(rows) => rows.corpus(),
            Self::Pairs(rows) => rows.corpus(),
            Self::Matches(rows) => rows.corpus(),
        }
    }
}

/// Adds the loss that could use them to a `failure` to read pairs as single sentences.
fn offer_pairs(mut failure: FileError, paths: &[PathBuf], options: &CorpusOptions) -> FileError {
    if let (FileError::Invalid { remedy, .. }, Ok(Some(is_scored))) = (&mut failure, Rows::peek(paths, options)) {
        let loss = if is_scored { "cosent" } else { "contrastive" };
        *remedy = format!("{remedy}, or train on the pairs with --loss {loss}");
    }
    failure
}
