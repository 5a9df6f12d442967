//! The text task's own flags.

use lowburn_data::text::{CorpusOptions, Split};
use lowburn_models::bert::Pooling;
use serde::Serialize;

use super::{pairs::PairFlags, set::Loss};
use crate::{
    cli::flags::{fraction, one_of},
    tasks::reading::ReadingFlags,
};

#[derive(clap::Args, Serialize)]
pub(crate) struct Options {
    /// tsdae for plain sentences, crops for prose and a tuned model, contrastive for pairs, triplets or labels, cosent for scored pairs [default: tsdae]
    #[arg(long, value_parser = one_of::<Loss>(&["tsdae", "contrastive", "cosent", "crops"]), ignore_case = true)]
    pub(super) loss: Option<Loss>,
    /// Cut sentences to this many tokens [default: 128 in training, else the model's own limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(3..))]
    pub(super) max_tokens: Option<u32>,
    /// The share of a sentence's words that is deleted before the encoder reads it [default: 0.6]
    #[arg(long, value_name = "P", value_parser = fraction, allow_negative_numbers = true)]
    pub(super) noise: Option<f64>,
    /// The dropout of hidden states and of attention [default: the model's]
    #[arg(long, value_name = "P", value_parser = fraction, allow_negative_numbers = true)]
    pub(super) dropout: Option<f64>,
    /// Replace the model's pooling and any module after it [default: the model's own, else cls]
    #[arg(long, value_parser = one_of::<Pooling>(&["cls", "mean"]), ignore_case = true)]
    pub(super) pooling: Option<Pooling>,
    /// Turn text to lower case; the saved model does so too
    #[arg(long)]
    pub(super) lowercase: bool,
    /// Skip sentences with fewer characters
    #[arg(long, value_name = "N")]
    pub(super) min_chars: Option<u32>,
    /// Whether a sentence is a line, or ends at punctuation; auto decides for each file. predict takes lines
    #[arg(long, value_parser = one_of::<Split>(&["auto", "lines", "prose"]), ignore_case = true)]
    pub(super) split: Option<Split>,
    /// The column of a table that holds the text, by name, by keys as messages.content, or by number from 1 [default: the obvious one]
    #[arg(long, value_name = "NAME")]
    pub(super) column: Option<String>,
    /// The column that holds the scores, in a table of pairs [default: the obvious one]
    #[arg(long, value_name = "NAME", conflicts_with = "label_column")]
    pub(super) score_column: Option<String>,
    /// The column that holds the labels, in a table of sentences [default: the obvious one]
    #[arg(long, value_name = "NAME")]
    pub(super) label_column: Option<String>,
    /// Keep the numbers and times of subtitles, and the `<doc>` lines of extracted Wikipedia
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) keep_markup: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub(super) pairs: PairFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub(super) reading: ReadingFlags,
}

impl Options {
    /// Lower-casing is left to the tokenizer, so that it holds for every command and for the saved model.
    pub(super) fn corpus(&self) -> CorpusOptions {
        let mut options = CorpusOptions::default();
        options.split = self.split.unwrap_or_default();
        options.min_chars = self.min_chars.map_or(options.min_chars, |count| count as usize);
        options.column.clone_from(&self.column);
        options.reading = self.reading.reading();
        options.keep_markup = self.keep_markup;
        options
    }

    pub(super) fn benchmark(&self) -> CorpusOptions {
        let mut options = self.corpus();
        options.score_column.clone_from(&self.score_column);
        options.label_column.clone_from(&self.label_column);
        options
    }
}
