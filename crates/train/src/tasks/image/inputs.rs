//! Which pictures are trained on and which are scored, and which classes the model gets.

use std::{collections::HashSet, path::PathBuf};

use lowburn_data::{
    Error as FileError, Skipped,
    image::{ImageSet, Split},
};
use lowburn_models::vision::Config;

use super::{ImageTask, Options};
use crate::{
    Result,
    tasks::{Census, Job, Purpose, Recipe, ValBy, note, note_trial, roster::Views},
};

const DEFAULT_VAL_FRACTION: f64 = 0.1;
/// The most class names in one message.
const NAMED: usize = 10;

/// Labels are places in the model's classes.
pub(super) struct Inputs {
    /// What is trained on; outside training, what the model is run on.
    pub(super) main: ImageSet,
    pub(super) validation: Option<ImageSet>,
    /// Whether `validation` has an index of its own.
    apart: bool,
    /// The fingerprint that a resumed run began with, where the data has changed a little since.
    first_fingerprint: Option<String>,
    pub(super) left_out: Vec<Skipped>,
}

impl Inputs {
    fn new(main: ImageSet, validation: Option<ImageSet>, apart: bool) -> Self {
        Self {
            main,
            validation: validation.filter(|set| !set.is_empty()),
            apart,
            first_fingerprint: None,
            left_out: Vec::new(),
        }
    }

    /// Cuts both sets down to `--max-samples`.
    pub(super) fn for_trial(mut self, job: &Job<Options>) -> Self {
        let Some(most) = job.max_samples else { return self };
        let all = self.main.len() as u64;
        for set in std::iter::once(&mut self.main).chain(&mut self.validation) {
            *set = set.at_most(most as usize, job.trial_key());
        }
        note_trial(self.main.len() as u64, all, "images");
        self
    }

    /// One view of each index.
    pub(super) fn indexes(&self) -> impl Iterator<Item = &ImageSet> {
        std::iter::once(&self.main).chain(self.validation.iter().filter(|_| self.apart))
    }

    pub(super) fn skipped(&self) -> impl Iterator<Item = Skipped> {
        self.indexes().flat_map(ImageSet::skipped).cloned()
    }

    pub(super) fn fingerprint(&self) -> String {
        let both = |main: String, validation: &ImageSet| main + "-" + &validation.fingerprint();
        self.first_fingerprint.clone().unwrap_or_else(|| self.validation.iter().fold(self.main.fingerprint(), both))
    }

    pub(super) fn views(&self) -> Views<'_, ImageSet> {
        let (train, validation, labels) = (&self.main, self.validation.as_ref(), format!("{:?}", self.main.classes()));
        Views { train, validation, apart: self.apart, fingerprint: self.fingerprint(), labels }
    }

    /// These inputs as the job's run began with them.
    pub(super) fn lined_up(self, job: &Job<Options>) -> Result<Self> {
        let Some(run) = &job.resumed else { return Ok(self) };
        let Some(then) = self.views().line_up(run, "images")? else { return Ok(self) };
        let inputs = Self::new(then.train, then.validation, self.apart);
        Ok(Self { first_fingerprint: Some(then.fingerprint), left_out: then.left_out, ..inputs })
    }
}

/// Indexes the job's pictures. For training, also gives `config` the classes.
pub(super) fn open(job: &mut Job<Options>, purpose: Purpose, config: &mut Config) -> Result<Inputs> {
    match purpose {
        Purpose::Train => training(job, config),
        Purpose::Predict => Ok(Inputs::new(job.options.data.open(&job.data, None, job.host_budget)?, None, false)),
        Purpose::Evaluate if config.classes.is_empty() => {
            let remedy = "train it on your classes first, and evaluate that run";
            Err(FileError::invalid(&job.model, "this model does not name its classes", remedy).into())
        }
        Purpose::Evaluate => {
            let set = to_score(job, &job.data, &config.classes)?.with_classes(&config.classes)?;
            Ok(Inputs::new(set.clone(), Some(set), false))
        }
    }
}

fn training(job: &mut Job<Options>, config: &mut Config) -> Result<Inputs> {
    let all = labelled(job, &job.data, &[])?;
    let train = all.part(Split::Train);
    if train.is_empty() {
        let remedy = "name the folder that also holds the training split, or a folder of class folders";
        return Err(FileError::invalid(&job.data[0], "it has only validation or test pictures", remedy).into());
    }
    let shared = config.classes.iter().filter(|class| train.classes().contains(class)).count();
    if config.has_stock_classes() && 2 * shared < config.classes.len() {
        note(format!("The model's own {} classes are replaced by those of the data", config.classes.len()));
        config.classes.clear();
    }
    config.classes = classes(&train, job, &config.classes)?;
    config.class_count = config.classes.len();

    let (train, validation) = if job.no_eval {
        (train, None)
    } else if !job.val.is_empty() {
        (train, Some(to_score(job, &job.val, &config.classes)?))
    } else if !all.part(Split::Validation).is_empty() {
        if job.val_fraction.is_some() {
            note("The data has a validation split of its own, so --val-fraction is not used");
        }
        (train, Some(all.part(Split::Validation)))
    } else {
        let key = job.settle_split(ImageTask::NAME, Some(DEFAULT_VAL_FRACTION));
        let fraction = job.val_fraction.unwrap_or(DEFAULT_VAL_FRACTION);
        let (train, held_out) = match job.val_by {
            ValBy::Content => train.hold_out_by_content(fraction, key)?,
            ValBy::Position => train.hold_out(fraction, key),
        };
        (train, Some(held_out))
    };
    let scored = validation.as_ref().map_or(0, ImageSet::len);
    note(format!("{} classes; {} images to train on and {scored} to validate on", config.class_count, train.len()));
    let validation = validation.map(|set| set.with_classes(&config.classes)).transpose()?;
    Ok(Inputs::new(train.with_classes(&config.classes)?, validation, !job.val.is_empty()))
}

/// The classes that the model already has, then the new ones.
fn classes(train: &ImageSet, job: &Job<Options>, known: &[String]) -> Result<Vec<String>> {
    let present: Vec<&String> =
        train.classes().iter().zip(train.counts()).filter(|(_, n)| *n > 0).map(|(name, _)| name).collect();
    let (in_data, in_model): (HashSet<_>, HashSet<_>) = (present.iter().copied().collect(), known.iter().collect());
    let absent: Vec<&str> = known.iter().filter(|name| !in_data.contains(name)).map(String::as_str).collect();
    if !absent.is_empty() {
        note(format!(
            "warning: the model's classes {} are absent from this data and will fade; to keep them, give --data their \
             pictures too",
            some_of(&absent),
        ));
    }
    let all: Vec<String> =
        known.iter().chain(present.into_iter().filter(|name| !in_model.contains(name))).cloned().collect();
    if let ([only], false) = (&all[..], job.options.data.multi_label) {
        let remedy = "a classifier needs two or more: name the folder that holds one folder for each class";
        return Err(FileError::invalid(&job.data[0], format!("its only class is `{only}`"), remedy).into());
    }
    Ok(all)
}

/// The first few of `names`, and a count of the rest.
pub(super) fn some_of(names: &[&str]) -> String {
    let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
    names[..names.len().min(NAMED)].join(", ") + &more
}

/// The validation split of `paths`, else their test split, else all of them.
fn to_score(job: &Job<Options>, paths: &[PathBuf], classes: &[String]) -> Result<ImageSet> {
    let all = labelled(job, paths, classes)?;
    let parts = [(Split::Validation, "validation"), (Split::Test, "test")].map(|(split, name)| (all.part(split), name));
    let Some((part, name)) = parts.into_iter().find(|(part, _)| !part.is_empty()) else { return Ok(all) };
    if part.len() < all.len() {
        note(format!("Scoring the {name} split: {} of {} images", part.len(), all.len()));
    }
    Ok(part)
}

pub(super) fn census(job: &Job<Options>) -> Result<Census> {
    let all = labelled(job, &job.data, &[])?;
    let (mut counts, mut skipped) = (all.counts(), all.skipped().to_vec());
    let mut samples = all.len() as u64;
    if !job.val.is_empty() {
        let validation = to_score(job, &job.val, all.classes())?.with_classes(all.classes())?;
        counts.iter_mut().zip(validation.counts()).for_each(|(count, more)| *count += more);
        samples += validation.len() as u64;
        skipped.extend_from_slice(validation.skipped());
    }
    let classes = all.classes().iter().cloned().zip(counts).collect();
    Ok(Census { samples, classes, lines: Vec::new(), skipped: Box::new(skipped.into_iter()) })
}

fn labelled(job: &Job<Options>, paths: &[PathBuf], classes: &[String]) -> Result<ImageSet> {
    job.options.data.open(paths, Some(classes), job.host_budget)
}
