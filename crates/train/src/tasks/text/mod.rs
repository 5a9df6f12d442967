//! The `text` task: fine-tuning of a sentence encoder, on plain sentences with TSDAE or on pairs.

mod denoising;
mod fit;
mod inputs;
mod labelled;
mod options;
mod pairs;
mod partners;
mod passes;
mod predict;
mod retrieval;
mod roster;
mod scores;
mod set;

use std::{path::Path, sync::Arc};

use burn::tensor::Device;
use denoising::Denoising;
use inputs::Inputs;
use lowburn_data::{Allowance, Bytes, Key, Skipped, text};
use lowburn_models::{
    Cost, Kernels, Params, Stage,
    bert::{Config, Encoder, Tsdae},
    onnx,
    weights::Source,
};
use options::Options;
use pairs::{Objective, Pairing};
use set::{Form, Set};

use super::{Census, Defaults, Job, Purpose, Recipe, Saving, Sheet, Wanted, note};
use crate::{Batch, Error, Inference, Outline, Result, Samples, Scores, Task, plan, report::Exhibit};

/// Longer than nearly every sentence, and a quarter of what BERT allows.
const TRAINING_TOKENS: usize = 128;
/// The rate of the TSDAE paper.
const NOISE: f64 = 0.6;
/// A refusal suggests no lower limit than this.
const LEAST_USEFUL_TOKENS: u32 = 16;
const EXAMPLE_SENTENCES: usize = 2000;

/// One sample as token ids. A task has only one kind.
pub(crate) enum Sample {
    Denoising(Denoising),
    Pairing(Pairing),
}

pub(crate) struct TextTask {
    source: Source,
    encoder: Arc<Encoder>,
    /// Only where its loss is computed.
    tsdae: Option<Tsdae>,
    /// Only in training on pairs.
    objective: Option<Objective>,
    inputs: Inputs,
    max_tokens: usize,
    noise: f64,
    told_of_cut: std::sync::Once,
}

impl Recipe for TextTask {
    const NAME: &'static str = "text";
    const ABOUT: &'static str = "A sentence encoder, tuned on pairs, or with TSDAE on plain text";
    const EXAMPLES: &'static str = "  lowburn train text --data books --batch-size 16 --memory 3GiB
  lowburn train text --data pairs.csv --loss contrastive --model sentence-transformers/all-MiniLM-L6-v2 --batch-size 512";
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

    fn defaults_for(_: Option<&str>, trains_little: bool) -> Result<Defaults> {
        Ok(if trains_little { &[("lr", "3e-4")] } else { &[] })
    }

    fn to_onnx(source: &Source) -> Result<onnx::Model> {
        Ok(onnx::Model::of_encoder(source)?)
    }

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
        let is_tuned = config.has_pooling();
        options.pairs.set_prompts(&mut config);
        if let Some(pooling) = options.pooling {
            config.set_pooling(pooling);
        }
        if !config.has_pooling() && source.scratch().is_none() {
            note(
                "The model names no pooling, so this takes the CLS token; sentence-transformers would take --pooling mean",
            );
        }
        config.lowercase |= options.lowercase;
        let contrast = options.pairs.contrast(options.loss.unwrap_or_default(), config.full_dimension())?;
        let noise_is_given = options.noise.is_some();
        let (noise, mut encoder) = (*options.noise.get_or_insert(NOISE), Encoder::open(&source, config)?);
        job.tune(|tuning| encoder.tune(tuning, &job.model).map(|()| encoder.params().clone()))?;
        let encoder = Arc::new(encoder);

        let inputs = Inputs::open(job, purpose)?.for_trial(job);
        let has = |form| inputs.training.iter().chain(&inputs.validation).any(|set| set.form() == form);
        let config = encoder.config();
        if has(Form::Matches) && !config.pools_prompts() && config.search_prompts() != [""; 2] {
            let (model, remedy) = (&job.model, "give --pooling mean, or empty prompts");
            return Err(Error::Usage(format!(
                "{model} leaves prompts out of its pooling, which is not supported; {remedy}"
            )));
        }
        let objective = contrast.zip(inputs.training.as_ref()).map(|(contrast, set)| Objective::new(contrast, set));
        let (objective, decodes) = (objective.transpose()?, has(Form::Text));
        if noise_is_given && !decodes && purpose != Purpose::Predict && job.resumed.is_none() {
            note("warning: --noise is not used, since pairs and labelled sentences are read as they are");
        }
        let tsdae = decodes.then(|| Tsdae::new(encoder.clone()));
        if let Some(set) = &inputs.training {
            fit::warn_if_poor(encoder.tokenizer(), set.corpus(), &job.model)?;
            if is_tuned && tsdae.as_ref().is_some_and(|tsdae| matches!(tsdae.is_trained_in(&source), Ok(false))) {
                note(
                    "warning: TSDAE usually makes a model worse that is already tuned; --loss crops suits it on prose, and \
                     --loss contrastive or cosent on pairs",
                );
            }
        } else if let Some(tsdae) = &tsdae
            && !tsdae.is_trained_in(&source)?
        {
            note("warning: the model has no trained decoder, so its loss says little; score it on pairs or labels");
        }
        Ok(Self { source, encoder, tsdae, objective, inputs, max_tokens, noise, told_of_cut: std::sync::Once::new() })
    }

    fn check(job: &mut Job<Options>) -> Result<Census> {
        inputs::census(job)
    }

    fn savings(job: &Job<Options>, purpose: Purpose) -> Vec<Saving> {
        let most = job.options.max_tokens.unwrap_or_default();
        let limits = [most / 2, most / 4].into_iter().filter(|&limit| limit >= LEAST_USEFUL_TOKENS);
        let mut savings = vec![Saving::new("max_tokens", limits, "longer sentences are cut")];
        if purpose == Purpose::Train {
            let (small, price) = ("sentence-transformers/all-MiniLM-L6-v2", "a smaller model, for English only");
            savings.push(Saving::smaller_model(&job.model, "scratch:bert-tiny", small, price));
            savings.extend(Saving::of_tuning(job, "1", "the embeddings of the words stay as they are"));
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
    fn mention_cut(&self, cut: bool) {
        if cut {
            self.told_of_cut.call_once(|| {
                note(format!("Sentences of more than {} tokens are cut (--max-tokens)", self.max_tokens))
            });
        }
    }

    /// The most tokens in a sample.
    fn largest_size(&self) -> usize {
        self.max_tokens * self.objective.as_ref().map_or(1, |objective| objective.texts)
    }

    fn tsdae(&self) -> &Tsdae {
        self.tsdae.as_ref().expect("a task that reads plain text has a decoder")
    }
}

impl Task for TextTask {
    type Sample = Sample;

    fn outline(&self) -> Outline {
        let sample = Bytes(size_of::<Sample>() as u64) + Bytes(2 * size_of::<u32>() as u64) * self.largest_size();
        // A text's list and hash, and what a stage keeps of each.
        let sample = sample + self.objective.iter().map(|objective| Bytes(128) * objective.texts).sum();
        let mut outline = Outline::new(Self::NAME, self.inputs.samples(), sample);
        let dimension = self.encoder.config().dimension();
        let lists = self.inputs.training.is_none();
        outline.unit = self.inputs.training.as_ref().map_or(Form::Text, Set::form).unit().into();
        outline.largest_size = self.largest_size();
        outline.sizes_add_up = true;
        outline.resident_bytes = Bytes(self.encoder.tokenizer().bytes())
            + self.inputs.bytes
            + self.objective.iter().map(Objective::bytes).sum()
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
        match (&self.inputs.training, &self.objective) {
            (Some(set), Some(objective)) => {
                Box::new(self.pairings(objective, set, order, start).map(|sample| sample.map(Sample::Pairing).map(Ok)))
            }
            (Some(set), None) => {
                let sentences = self.tokenized(set.corpus(), Some(order), start, order.named("noise"));
                Box::new(sentences.map(|sample| sample.map(Sample::Denoising).map(Ok)))
            }
            (None, _) => Box::new(std::iter::empty()),
        }
    }

    fn stages<'a>(&'a self, batch: Batch<'a, Sample>) -> Vec<Stage<'a>> {
        let (mut examples, mut groups) = (Vec::new(), Vec::new());
        for sample in batch.samples {
            match sample {
                Sample::Denoising(sentence) => examples.push(sentence.example(batch.key)),
                Sample::Pairing(pairing) => groups.push((&pairing.group, batch.key.at(pairing.place).bits())),
            }
        }
        match &self.objective {
            Some(objective) => {
                objective.contrast.stages(&self.encoder, &groups, groups.len() as f64 / batch.totals[0], batch.device)
            }
            None => self.tsdae().stages(&examples, batch.totals[0], batch.device),
        }
    }

    fn costs(&self, sizes: &[usize], kernels: Kernels) -> Vec<Cost> {
        match (&self.objective, &self.tsdae) {
            (Some(_), _) => plan::trace(self, sizes, self.largest_size(), kernels),
            (None, Some(tsdae)) => tsdae.costs(sizes, kernels),
            (None, None) => self.encoder.costs(sizes, kernels),
        }
    }

    fn blank(&self, size: usize) -> Option<Sample> {
        self.objective.as_ref().map(|objective| Sample::Pairing(objective.blank(size, self.max_tokens)))
    }

    fn size(&self, sample: &Sample) -> usize {
        match sample {
            Sample::Denoising(sentence) => sentence.size(),
            Sample::Pairing(pairing) => pairing.tokens(),
        }
    }

    fn weights(&self, sample: &Sample) -> Vec<f64> {
        match sample {
            Sample::Denoising(sentence) => vec![sentence.targets() as f64],
            Sample::Pairing(_) => vec![1.0],
        }
    }

    fn counts(&self, sample: &Sample) -> Vec<(&'static str, u64)> {
        let (tokens, cut) = match sample {
            Sample::Denoising(sentence) => (sentence.targets(), sentence.cut.into()),
            Sample::Pairing(pairing) => (pairing.tokens() as u64, pairing.cut),
        };
        vec![("tokens", tokens), ("truncated", cut)]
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
        Ok(self.tsdae.as_ref().map_or_else(|| self.encoder.save(folder), |tsdae| tsdae.save(folder))?)
    }
}
