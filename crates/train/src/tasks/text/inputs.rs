//! Which sentences are trained on, and which are scored or embedded.

use std::path::{Path, PathBuf};

use lowburn_data::{
    Bytes, Key, Skipped,
    text::{Benchmark, Corpus, CorpusOptions, EmbeddingWriter, Lines, Split, delete_words},
};

use super::{NOISE, Options, TextTask, passes, roster};
use crate::{
    Result,
    report::clip,
    tasks::{Census, Job, Purpose, Recipe, ValBy, note, note_trial, split::list_held_out},
};

/// Without `--val` or `--val-fraction`, this share is held out, up to a number that gives a steady loss.
const USUAL_VAL_FRACTION: f64 = 0.05;
const ENOUGH_HELD_OUT: f64 = 1000.0;
/// The sentences that `check` shows.
const SHOWN: usize = 5;

#[derive(Default)]
pub(super) struct Inputs {
    pub(super) training: Option<Corpus>,
    pub(super) validation: Option<Benchmark>,
    /// Whether `validation` comes from files of its own.
    apart: bool,
    /// The files to train on, and all their sentences, held out or not.
    origin: Option<(Vec<PathBuf>, Corpus)>,
    /// The files that came after a resumed run began.
    pub(super) left_out: Vec<Skipped>,
    /// The files to embed.
    unlabelled: Option<Lines>,
    /// What is embedded in place of the files' lines, where the flags ask for their sentences.
    sentences: Option<Corpus>,
    /// How many lines or sentences are embedded.
    embedded: u64,
    /// For the indices, and for reading and writing.
    pub(super) bytes: Bytes,
}

impl Inputs {
    pub(super) fn open(job: &mut Job<Options>, purpose: Purpose) -> Result<Self> {
        match purpose {
            Purpose::Train => Self::for_training(job),
            Purpose::Evaluate => {
                let all = benchmark(&job.data, &job.options.benchmark())?;
                Ok(Self { bytes: all.memory(), validation: Some(all), apart: true, ..Self::default() })
            }
            Purpose::Predict => Self::for_prediction(job),
        }
    }

    fn for_prediction(job: &Job<Options>) -> Result<Self> {
        let (options, writing) = (job.options.corpus(), EmbeddingWriter::MEMORY + passes::TEXTS);
        if options.split != Split::Lines || options.min_chars > 1 {
            let all = corpus(job)?;
            let (bytes, embedded) = (all.memory() + writing, all.len());
            return Ok(Self { bytes, embedded, sentences: Some(all), ..Self::default() });
        }
        let lines = Lines::open(&job.data, &options)?;
        lines.notes().iter().for_each(note);
        let mut inputs = Self { bytes: lines.memory() + writing, unlabelled: Some(lines), ..Self::default() };
        // Reading is far quicker than embedding, and a bad row is better found before the work than after it.
        let most = job.max_samples.map_or(usize::MAX, |most| most as usize);
        inputs.embedded = inputs.lines()?.take(most).try_fold(0, |count, line| line.map(|_| count + 1))?;
        Ok(inputs)
    }

    /// Cuts each set down to `--max-samples`. Of what is embedded, it keeps the first rows.
    pub(super) fn for_trial(mut self, job: &Job<Options>) -> Self {
        let Some(most) = job.max_samples.map(u64::from) else { return self };
        let all = self.samples();
        self.training = self.training.map(|corpus| corpus.at_most(most, job.trial_key()));
        self.validation = self.validation.map(|benchmark| benchmark.at_most(most, job.trial_key()));
        self.embedded = self.embedded.min(most);
        note_trial(self.samples(), all, "sentences");
        self
    }

    fn for_training(job: &mut Job<Options>) -> Result<Self> {
        let (all, left_out) = match &job.resumed {
            Some(run) => roster::resume(run, &job.data, || corpus(job))?,
            None => (corpus(job)?, Vec::new()),
        };
        let (origin, apart) = (Some((job.data.clone(), all.clone())), !job.val.is_empty());
        let (training, validation) = if job.no_eval {
            (all, None)
        } else if apart {
            (all, Some(validation(job)?))
        } else {
            let (training, held_out) = hold_out(&all, job)?;
            (training, (!held_out.is_empty()).then_some(Benchmark::Text(held_out)))
        };
        let scored = match &validation {
            Some(Benchmark::Pairs(rows)) => format!("{} scored pairs", rows.len()),
            Some(Benchmark::Labelled(rows)) => format!("{} labelled sentences", rows.len()),
            _ => validation.as_ref().map_or(0, rows).to_string(),
        };
        note(format!("{} sentences to train on and {scored} to validate on", training.len()));
        let bytes = training.memory() + validation.iter().filter(|_| apart).map(Benchmark::memory).sum();
        Ok(Self { training: Some(training), validation, apart, origin, left_out, bytes, ..Self::default() })
    }

    /// Writes the roster and `held-out.csv` of the run in `folder`.
    pub(super) fn record(&self, folder: &Path) -> Result<()> {
        let held_out = match &self.validation {
            Some(Benchmark::Text(corpus)) if !self.apart => Some(corpus),
            _ => None,
        };
        let rows = held_out.into_iter().flat_map(Corpus::located);
        list_held_out(folder, ["source", "text"], rows.map(|row| Ok(row.map(<[String; 2]>::from)?)))?;
        self.origin.iter().try_for_each(|(paths, whole)| roster::record(folder, paths, whole))
    }

    /// The sentences to train on, else the rows to score or to embed.
    pub(super) fn samples(&self) -> u64 {
        self.training.as_ref().map(Corpus::len).or(self.validation.as_ref().map(rows)).unwrap_or(self.embedded)
    }

    /// What `predict` embeds, in order.
    pub(super) fn texts(&self) -> Result<impl Iterator<Item = lowburn_data::Result<String>>> {
        let sentences = self.sentences.iter().flat_map(|all| all.stream(None, 0)).map(|sentence| Ok(sentence?.text));
        let lines = self.sentences.is_none().then(|| self.lines()).transpose()?;
        Ok(sentences.chain(lines.into_iter().flatten()).take(self.embedded as usize))
    }

    fn lines(&self) -> Result<impl Iterator<Item = lowburn_data::Result<String>> + use<>> {
        Ok(self.unlabelled.as_ref().map(Lines::stream).transpose()?.into_iter().flatten())
    }

    pub(super) fn skipped(&self) -> impl Iterator<Item = Skipped> {
        let more = self.validation.iter().filter(|_| self.apart).flat_map(Benchmark::skipped);
        self.training.iter().chain(&self.sentences).flat_map(Corpus::skipped).chain(more)
    }

    pub(super) fn fingerprint(&self) -> String {
        let parts = self.training.iter().map(Corpus::fingerprint);
        parts.chain(self.validation.iter().map(Benchmark::fingerprint)).collect::<Vec<_>>().join("-")
    }
}

pub(super) fn census(job: &Job<Options>) -> Result<Census> {
    let (all, more) = (corpus(job)?, (!job.val.is_empty()).then(|| validation(job)).transpose()?);
    let samples = all.len() + more.as_ref().map_or(0, rows);
    let skipped = all.skipped().chain(more.into_iter().flat_map(|benchmark| benchmark.skipped()));
    Ok(Census { samples, classes: Vec::new(), lines: specimens(&all, &job.options)?, skipped: Box::new(skipped) })
}

/// A few sentences from all over the corpus, each with a noisy copy such as the encoder reads.
fn specimens(corpus: &Corpus, options: &Options) -> Result<Vec<String>> {
    let (key, noise) = (Key::new(0), options.noise.unwrap_or(NOISE));
    let mut lines = vec!["Some of them, each with what is left for the encoder to read:".to_owned()];
    for sentence in corpus.stream(Some(key), 0).take(SHOWN) {
        let sentence = sentence?;
        let text = if options.lowercase { sentence.text.to_lowercase() } else { sentence.text };
        let noisy = delete_words(&text, noise, key.at(sentence.id));
        let shown = [format!("  {}", clip(&text)), format!("      {}", clip(&noisy))];
        lines.extend(shown.map(|line| line.replace(char::is_control, "\u{fffd}")));
    }
    Ok(lines)
}

fn hold_out(all: &Corpus, job: &mut Job<Options>) -> Result<(Corpus, Corpus)> {
    // The share falls in steps, so that a corpus can grow for long before a sentence changes sides.
    let mut usual = USUAL_VAL_FRACTION;
    while usual * all.len() as f64 > ENOUGH_HELD_OUT {
        usual /= 4.0;
    }
    let key = job.settle_split(TextTask::NAME, Some(usual));
    let fraction = job.val_fraction.unwrap_or(usual);
    Ok(match job.val_by {
        ValBy::Content => all.hold_out_by_content(fraction, key)?,
        ValBy::Position => all.hold_out(fraction, u64::MAX, key),
    })
}

/// What `open` gives, made again if its entry in the cache turns out to be damaged.
fn sound<T>(open: impl Fn() -> lowburn_data::Result<T>, verify: fn(&T) -> bool) -> Result<T> {
    Ok(Some(open()?).filter(verify).map_or_else(&open, Ok)?)
}

fn corpus(job: &Job<Options>) -> Result<Corpus> {
    let corpus = sound(|| Corpus::open(&job.data, &job.options.corpus()), Corpus::verify)?;
    corpus.notes().iter().for_each(note);
    Ok(corpus)
}

/// `--column` and `--min-chars` are about the training data. So scored pairs are read without them, and so are files
/// that lack that column.
fn validation(job: &Job<Options>) -> Result<Benchmark> {
    let options = job.options.benchmark();
    let mut plain = options.clone();
    (plain.column, plain.min_chars) = (None, CorpusOptions::default().min_chars);
    match Benchmark::open(&job.val, &plain) {
        Ok(Benchmark::Pairs(_)) => benchmark(&job.val, &plain),
        Ok(_) => benchmark(&job.val, &options).or_else(|_| benchmark(&job.val, &plain)),
        Err(_) => benchmark(&job.val, &options),
    }
}

fn benchmark(paths: &[PathBuf], options: &CorpusOptions) -> Result<Benchmark> {
    let benchmark = sound(|| Benchmark::open(paths, options), Benchmark::verify)?;
    benchmark.notes().iter().for_each(note);
    Ok(benchmark)
}

pub(super) fn rows(benchmark: &Benchmark) -> u64 {
    match benchmark {
        Benchmark::Pairs(rows) => rows.len(),
        Benchmark::Labelled(rows) => rows.len(),
        Benchmark::Text(corpus) => corpus.len(),
    }
}
