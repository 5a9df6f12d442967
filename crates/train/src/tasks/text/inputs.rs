//! Which sentences are trained on, and which are scored or embedded.

use std::path::{Path, PathBuf};

use lowburn_data::{
    Bytes, Key, Skipped,
    text::{Corpus, CorpusOptions, EmbeddingWriter, Lines, Split, delete_words},
};

use super::{
    NOISE, Options, TextTask, passes, roster,
    set::{Form, Loss, Set},
};
use crate::{
    Error, Result,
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
    pub(super) training: Option<Set>,
    pub(super) validation: Option<Set>,
    /// Whether `validation` comes from files of its own.
    apart: bool,
    /// The files to train on, and all their sentences, held out or not.
    origin: Option<(roster::Origin, Corpus)>,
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
                let all = match job.options.loss {
                    Some(Loss::Crops) => sound(|| Form::Prose.open(&job.data, &job.options.corpus()))?,
                    _ => benchmark(&job.data, &job.options.benchmark())?,
                };
                Ok(Self { bytes: all.corpus().memory(), validation: Some(all), apart: true, ..Self::default() })
            }
            Purpose::Predict => Self::for_prediction(job),
        }
    }

    fn for_prediction(job: &Job<Options>) -> Result<Self> {
        let (options, writing) = (job.options.corpus(), EmbeddingWriter::MEMORY + passes::TEXTS);
        if options.split != Split::Lines || options.min_chars > 1 {
            let all = corpus(job, Form::Text)?;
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
        let cut = |set: Set| set.form().of(set.corpus().at_most(most, job.trial_key()));
        (self.training, self.validation) = (self.training.map(cut), self.validation.map(cut));
        self.embedded = self.embedded.min(most);
        note_trial(self.samples(), all, "sentences");
        self
    }

    fn for_training(job: &mut Job<Options>) -> Result<Self> {
        let (origin, form) = (roster::Origin::new(&job.data), training_form(job)?);
        let (all, left_out) = match &job.resumed {
            Some(run) => roster::resume(run, &job.data, || corpus(job, form))?,
            None => (corpus(job, form)?, Vec::new()),
        };
        let (origin, apart) = (Some((origin, all.clone())), !job.val.is_empty());
        let (training, validation) = if job.no_eval {
            (all, None)
        } else if apart {
            (all, Some(validation(job, form)?))
        } else {
            let (training, held_out) = hold_out(&all, job)?;
            (training, (!held_out.is_empty()).then(|| form.of(held_out)))
        };
        let scored = match &validation {
            Some(set) if set.form().unit() != form.unit() => format!("{} {}", set.corpus().len(), set.form().unit()),
            _ => validation.as_ref().map_or(0, rows).to_string(),
        };
        note(format!("{} {} to train on and {scored} to validate on", training.len(), form.unit()));
        let bytes = training.memory() + validation.iter().filter(|_| apart).map(|set| set.corpus().memory()).sum();
        Ok(Self { training: Some(form.of(training)), validation, apart, origin, left_out, bytes, ..Self::default() })
    }

    /// Writes the roster and `held-out.csv` of the run in `folder`.
    pub(super) fn record(&self, folder: &Path) -> Result<()> {
        let rows = self.validation.iter().filter(|_| !self.apart).flat_map(|set| set.corpus().located());
        list_held_out(folder, ["source", "text"], rows.map(|row| Ok(row.map(<[String; 2]>::from)?)))?;
        self.origin.iter().try_for_each(|(origin, whole)| origin.record(folder, whole))
    }

    /// The sentences to train on, else the rows to score or to embed.
    pub(super) fn samples(&self) -> u64 {
        self.training.as_ref().or(self.validation.as_ref()).map_or(self.embedded, rows)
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
        let sets = self.training.iter().chain(self.validation.iter().filter(|_| self.apart));
        sets.map(Set::corpus).chain(&self.sentences).flat_map(Corpus::skipped)
    }

    pub(super) fn fingerprint(&self) -> String {
        let parts = self.training.iter().chain(&self.validation).map(|set| set.corpus().fingerprint());
        parts.collect::<Vec<_>>().join("-")
    }
}

pub(super) fn census(job: &Job<Options>) -> Result<Census> {
    let form = training_form(job)?;
    let (all, more) = (corpus(job, form)?, (!job.val.is_empty()).then(|| validation(job, form)).transpose()?);
    let samples = all.len() + more.as_ref().map_or(0, rows);
    let skipped = all.skipped().chain(more.into_iter().flat_map(|set| set.corpus().skipped()));
    let lines = if form == Form::Text { specimens(&all, &job.options)? } else { some_rows(&all)? };
    Ok(Census { samples, classes: Vec::new(), lines, skipped: Box::new(skipped) })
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

/// A few rows from all over the corpus, with the fields of each on lines of their own.
fn some_rows(corpus: &Corpus) -> Result<Vec<String>> {
    let mut lines = vec!["Some of them:".to_owned()];
    for row in corpus.stream(Some(Key::new(0)), 0).take(SHOWN) {
        let line = |(place, field)| format!("{}{}", if place == 0 { "  " } else { "      " }, clip(field));
        lines
            .extend(row?.text.split('\t').enumerate().map(line).map(|line| line.replace(char::is_control, "\u{fffd}")));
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

/// What `open` gives, made again if its entry in the cache turns out to be damaged. Its notes are printed.
fn sound(open: impl Fn() -> Result<Set>) -> Result<Set> {
    let set = Some(open()?).filter(|set| set.corpus().verify()).map_or_else(&open, Ok)?;
    set.corpus().notes().iter().for_each(note);
    Ok(set)
}

fn training_form(job: &Job<Options>) -> Result<Form> {
    Form::for_training(job.options.loss.unwrap_or_default(), &job.data, &job.options.benchmark())
}

fn corpus(job: &Job<Options>, form: Form) -> Result<Corpus> {
    let options = if matches!(form, Form::Text | Form::Prose) { job.options.corpus() } else { job.options.benchmark() };
    Ok(sound(|| form.open(&job.data, &options))?.corpus().clone())
}

/// `--column` and `--min-chars` are about the training data. So pairs are read without them, and so are files that
/// lack that column.
fn validation(job: &Job<Options>, training: Form) -> Result<Set> {
    let options = job.options.benchmark();
    let mut plain = options.clone();
    (plain.column, plain.min_chars) = (None, CorpusOptions::default().min_chars);
    let set = match Set::open(&job.val, &plain) {
        Ok(Set::Pairs(_)) => benchmark(&job.val, &plain),
        Ok(_) => benchmark(&job.val, &options).or_else(|_| benchmark(&job.val, &plain)),
        Err(_) => benchmark(&job.val, &options),
    }?;
    if set.form() == Form::Text && training == Form::Prose {
        return sound(|| training.open(&job.val, &job.options.corpus()));
    }
    if set.form() == Form::Text && training != Form::Text {
        let remedy = "give --val pairs or sentences with labels";
        return Err(Error::Usage(format!(
            "{} holds single sentences, on which only TSDAE can be scored; {remedy}",
            job.val[0].display()
        )));
    }
    Ok(set)
}

fn benchmark(paths: &[PathBuf], options: &CorpusOptions) -> Result<Set> {
    sound(|| Ok(Set::open(paths, options)?))
}

fn rows(set: &Set) -> u64 {
    set.corpus().len()
}
