//! The `text` task: TSDAE fine-tuning of a sentence encoder on plain sentences.

mod fit;
mod inputs;
mod labelled;
mod passes;
mod predict;
mod roster;
mod scores;

use std::{path::Path, sync::Arc};

use burn::tensor::Device;
use inputs::Inputs;
use lowburn_data::{
    Allowance, Bytes, Key, Skipped,
    text::{self, Benchmark, Corpus, CorpusOptions, SENTENCE_LIMIT, Split, delete_words},
};
use lowburn_models::{
    Cost, Kernels, Params, Stage,
    bert::{Config, Encoder, Example, Pooling, Tsdae},
    weights::Source,
};
use serde::Serialize;

use super::{Census, Defaults, Job, Purpose, Recipe, Saving, Sheet, Wanted, note, reading::ReadingFlags};
use crate::{
    Batch, Error, Inference, Outline, Result, Samples, Scores, Task,
    cli::flags::{fraction, one_of},
    report::Exhibit,
};

/// Longer than nearly every sentence, and a quarter of what BERT allows.
const TRAINING_TOKENS: usize = 128;
/// The rate of the TSDAE paper.
const NOISE: f64 = 0.6;
/// A refusal suggests no lower limit than this.
const LEAST_USEFUL_TOKENS: u32 = 16;
const EXAMPLE_SENTENCES: usize = 2000;

#[derive(clap::Args, Serialize)]
pub(crate) struct Options {
    /// Cut sentences to this many tokens [default: 128 in training, else the model's own limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(3..))]
    max_tokens: Option<u32>,
    /// The share of a sentence's words that is deleted before the encoder reads it [default: 0.6]
    #[arg(long, value_name = "P", value_parser = fraction, allow_negative_numbers = true)]
    noise: Option<f64>,
    /// The dropout of hidden states and of attention [default: the model's]
    #[arg(long, value_name = "P", value_parser = fraction, allow_negative_numbers = true)]
    dropout: Option<f64>,
    /// Replace the model's pooling and any module after it [default: the model's own, else cls]
    #[arg(long, value_parser = one_of::<Pooling>(&["cls", "mean"]), ignore_case = true)]
    pooling: Option<Pooling>,
    /// Turn text to lower case; the saved model does so too
    #[arg(long)]
    lowercase: bool,
    /// Skip sentences with fewer characters
    #[arg(long, value_name = "N")]
    min_chars: Option<u32>,
    /// Whether a sentence is a line, or ends at punctuation; auto decides for each file. predict takes lines
    #[arg(long, value_parser = one_of::<Split>(&["auto", "lines", "prose"]), ignore_case = true)]
    split: Option<Split>,
    /// The column of a table that holds the text, by name, by keys as messages.content, or by number from 1 [default: the obvious one]
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// The column that holds the scores, in a table of pairs to evaluate on [default: the obvious one]
    #[arg(long, value_name = "NAME", conflicts_with = "label_column")]
    score_column: Option<String>,
    /// The column that holds the labels, in a table of sentences to evaluate on [default: the obvious one]
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// Keep the numbers and times of subtitles, and the `<doc>` lines of extracted Wikipedia
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    keep_markup: bool,
    #[command(flatten)]
    #[serde(flatten)]
    reading: ReadingFlags,
}

impl Options {
    /// Lower-casing is left to the tokenizer, so that it holds for every command and for the saved model.
    fn corpus(&self) -> CorpusOptions {
        let mut options = CorpusOptions::default();
        options.split = self.split.unwrap_or_default();
        options.min_chars = self.min_chars.map_or(options.min_chars, |count| count as usize);
        options.column.clone_from(&self.column);
        options.reading = self.reading.reading();
        options.keep_markup = self.keep_markup;
        options
    }

    fn benchmark(&self) -> CorpusOptions {
        let mut options = self.corpus();
        options.score_column.clone_from(&self.score_column);
        options.label_column.clone_from(&self.label_column);
        options
    }
}

/// One sentence as token ids.
pub(crate) struct Sample {
    id: u64,
    noisy: Vec<u32>,
    clean: Vec<u32>,
    cut: bool,
}

impl Sample {
    fn size(&self) -> usize {
        self.clean.len().max(self.noisy.len())
    }

    fn targets(&self) -> u64 {
        self.clean.len() as u64 - 1
    }

    fn example(&self, key: Key) -> Example<'_> {
        Example { noisy: &self.noisy, clean: &self.clean, key: key.at(self.id).bits() }
    }
}

pub(crate) struct TextTask {
    source: Source,
    encoder: Arc<Encoder>,
    /// Only where there is a loss to compute.
    tsdae: Option<Tsdae>,
    inputs: Inputs,
    max_tokens: usize,
    noise: f64,
    told_of_cut: std::sync::Once,
}

impl Recipe for TextTask {
    const NAME: &'static str = "text";
    const ABOUT: &'static str = "A sentence encoder, tuned with TSDAE on text files, archives or tables";
    const EXAMPLES: &'static str = "  lowburn train text --data books --batch-size 16 --memory 3GiB
  lowburn train text --data tickets.csv --model sentence-transformers/all-MiniLM-L6-v2 --val pairs.csv";
    const DEFAULTS: Defaults = &[
        ("model", "google-bert/bert-base-uncased"),
        ("batch_size", "16"),
        ("lr", "3e-5"),
        ("schedule", "constant"),
        ("weight_decay", "0"),
        ("clip", "1"),
        ("min_chars", "1"),
        ("split", "auto"),
    ];
    const EXAMPLE_DEFAULTS: Defaults = &[("model", "scratch:bert-tiny"), ("lr", "1e-3")];
    const PREDICT_DEFAULTS: Defaults = &[("split", "lines")];
    const SGD_RATE: f64 = 0.01;

    type Options = Options;

    fn generate(folder: &Path) -> Result<()> {
        Ok(text::generate(&folder.join("sentences.txt"), EXAMPLE_SENTENCES, 0)?)
    }

    fn recognises(config: &serde_json::Value) -> bool {
        // The first sentence-transformers kept the transformer in a folder, and only their version at the top.
        Config::supports(config) || config["__version__"].is_string()
    }

    fn open(job: &mut Job<Options>, purpose: Purpose) -> Result<Self> {
        let source = job.source()?;
        let (mut config, options) = (Config::open(&source)?, &mut job.options);
        let usual = if purpose == Purpose::Train { TRAINING_TOKENS.min(config.longest()) } else { config.max_tokens() };
        let max_tokens = *options.max_tokens.get_or_insert(usual as u32) as usize;
        if max_tokens > config.longest() {
            let (model, longest) = (&job.model, config.longest());
            return Err(Error::Usage(format!("--max-tokens is {max_tokens}; {model} reads at most {longest}")));
        }
        match options.dropout {
            Some(rate) => (config.dropout, config.attention_dropout) = (rate, rate),
            None => options.dropout = Some(config.dropout).filter(|&rate| rate == config.attention_dropout),
        }
        if let Some(pooling) = options.pooling {
            config.set_pooling(pooling);
        }
        if !config.has_pooling() && source.scratch().is_none() {
            note(
                "The model names no pooling, so this takes the CLS token; sentence-transformers would take --pooling mean",
            );
        }
        config.lowercase |= options.lowercase;
        let noise_is_given = options.noise.is_some();
        let (noise, encoder) = (*options.noise.get_or_insert(NOISE), Arc::new(Encoder::open(&source, config)?));

        let inputs = Inputs::open(job, purpose)?.for_trial(job);
        let decodes = inputs.training.is_some() || matches!(inputs.validation, Some(Benchmark::Text(_)));
        if noise_is_given && !decodes && purpose == Purpose::Evaluate {
            note("warning: --noise is not used, since pairs and labelled sentences are scored as they are");
        }
        let tsdae = decodes.then(|| Tsdae::new(encoder.clone()));
        if let Some(corpus) = &inputs.training {
            fit::warn_if_poor(encoder.tokenizer(), corpus, &job.model)?;
        } else if let Some(tsdae) = &tsdae
            && !tsdae.is_trained_in(&source)?
        {
            note("warning: the model has no trained decoder, so its loss says little; score it on pairs or labels");
        }
        Ok(Self { source, encoder, tsdae, inputs, max_tokens, noise, told_of_cut: std::sync::Once::new() })
    }

    fn check(job: &Job<Options>) -> Result<Census> {
        inputs::census(job)
    }

    fn savings(job: &Job<Options>, purpose: Purpose) -> Vec<Saving> {
        let most = job.options.max_tokens.unwrap_or_default();
        let limits = [most / 2, most / 4].into_iter().filter(|&limit| limit >= LEAST_USEFUL_TOKENS);
        let mut savings = vec![Saving::new("max_tokens", limits, "longer sentences are cut")];
        if purpose == Purpose::Train {
            let (small, price) = ("sentence-transformers/all-MiniLM-L6-v2", "a smaller model, for English only");
            savings.push(Saving::smaller_model(&job.model, "scratch:bert-tiny", small, price));
        }
        savings
    }

    fn explain(&self, inference: &Inference, sheet: &mut Sheet) -> Result<Option<Scores>> {
        self.inputs.validation.as_ref().map(|rows| scores::score(self, inference, rows, Some(sheet))).transpose()
    }

    fn predict(&self, inference: &Inference, wanted: &Wanted) -> Result<u64> {
        predict::write(self, inference, &wanted.destination)
    }

    fn exhibits(&self, scores: &Scores) -> Result<Vec<Exhibit>> {
        Ok(scores::exhibits(scores))
    }
}

impl TextTask {
    /// The sentences of `corpus` from `start` on, each with the noise that `noise` and its id decide.
    fn tokenized(
        &self,
        corpus: &Corpus,
        order: Option<Key>,
        start: u64,
        noise: Key,
    ) -> impl Iterator<Item = Result<Sample>> + use<'_> {
        corpus.stream(order, start).map(move |sentence| {
            let (sentence, tokenizer) = (sentence?, self.encoder.tokenizer());
            let clean = tokenizer.encode(&sentence.text, self.max_tokens);
            let noisy =
                tokenizer.encode(&delete_words(&sentence.text, self.noise, noise.at(sentence.id)), self.max_tokens);
            self.mention_cut(clean.cut);
            // The reader drops the rest of a longer sentence, at the last whole character.
            let cut = clean.cut || sentence.text.len() + 4 > SENTENCE_LIMIT;
            Ok(Sample { id: sentence.id, noisy: noisy.ids, clean: clean.ids, cut })
        })
    }

    fn mention_cut(&self, cut: bool) {
        if cut {
            self.told_of_cut.call_once(|| {
                note(format!("Sentences of more than {} tokens are cut (--max-tokens)", self.max_tokens))
            });
        }
    }

    fn tsdae(&self) -> &Tsdae {
        self.tsdae.as_ref().expect("a task that trains, or scores plain text, has a decoder")
    }
}

impl Task for TextTask {
    type Sample = Sample;

    fn outline(&self) -> Outline {
        let sample = Bytes(size_of::<Sample>() as u64) + Bytes(2 * size_of::<u32>() as u64) * self.max_tokens;
        let mut outline = Outline::new(Self::NAME, self.inputs.samples(), sample);
        let dimension = self.encoder.config().dimension();
        let lists = self.inputs.training.is_none();
        outline.unit = "sentences".into();
        outline.largest_size = self.max_tokens;
        outline.sizes_add_up = true;
        outline.resident_bytes = Bytes(self.encoder.tokenizer().bytes())
            + self.inputs.bytes
            + passes::bytes(dimension)
            + self.inputs.validation.iter().map(|benchmark| scores::bytes(benchmark, dimension, lists)).sum();
        outline.fingerprint = self.inputs.fingerprint();
        outline.left_out.clone_from(&self.inputs.left_out);
        (outline.scores_first, outline.start_competes) = (true, self.source.scratch().is_none());
        outline
    }

    fn params(&self) -> &Params {
        self.tsdae.as_ref().map_or(self.encoder.params(), Tsdae::params)
    }

    /// Tokenizing takes a thousandth of a step, so nothing is done ahead.
    fn samples(&self, order: Key, start: u64, _: Allowance) -> Samples<'_, Sample> {
        let epoch = move |corpus| self.tokenized(corpus, Some(order), start, order.named("noise"));
        Box::new(self.inputs.training.iter().flat_map(epoch).map(|sample| sample.map(Ok)))
    }

    fn stages<'a>(&'a self, batch: Batch<'a, Sample>) -> Vec<Stage<'a>> {
        let examples: Vec<_> = batch.samples.iter().map(|sample| sample.example(batch.key)).collect();
        self.tsdae().stages(&examples, batch.totals[0], batch.device)
    }

    fn costs(&self, sizes: &[usize], kernels: Kernels) -> Vec<Cost> {
        self.tsdae.as_ref().map_or_else(|| self.encoder.costs(sizes, kernels), |tsdae| tsdae.costs(sizes, kernels))
    }

    fn size(&self, sample: &Sample) -> usize {
        sample.size()
    }

    fn weights(&self, sample: &Sample) -> Vec<f64> {
        vec![sample.targets() as f64]
    }

    fn counts(&self, sample: &Sample) -> Vec<(&'static str, u64)> {
        vec![("tokens", sample.targets()), ("truncated", sample.cut.into())]
    }

    fn skipped(&self) -> Box<dyn Iterator<Item = Skipped> + '_> {
        Box::new(self.inputs.skipped())
    }

    fn record(&self, folder: &Path) -> Result<()> {
        self.inputs.record(folder)
    }

    fn load(&self, seed: u64, device: &Device) -> Result<()> {
        Ok(match &self.tsdae {
            Some(tsdae) => tsdae.load(&self.source, seed, device),
            None => self.encoder.load(&self.source, seed, device),
        }?)
    }

    fn evaluate(&self, inference: &Inference) -> Result<Option<Scores>> {
        let Some(benchmark) = &self.inputs.validation else { return Ok(None) };
        let mut scores = scores::score(self, inference, benchmark, None)?;
        if self.inputs.training.is_some() {
            scores.details = scores::neighbours(self, inference, benchmark)?;
        }
        Ok(Some(scores))
    }

    fn export(&self, folder: &Path) -> Result<()> {
        Ok(self.tsdae().save(folder)?)
    }
}
