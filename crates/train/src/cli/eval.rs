//! `lowburn eval`.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
};

use lowburn_data::{Draft, Error as FileError, Skipped};
use serde_json::Value;

use super::{
    commands::{infer, open},
    print,
    request::Request,
};
use crate::{
    Error, Inference, Result, Scores,
    report::{self, Evaluation, Exhibit},
    run::{CONFIG, REPORT, SKIPPED},
    tasks::{Destination, Job, Output, Purpose, Recipe, Sheet, note},
};

const SAMPLES: &str = "samples.csv";
const CLASSES: &str = "classes.csv";
const SCORES: &str = "scores.json";

pub(super) fn run<T: Recipe>(request: &mut Request<T>, out: Option<PathBuf>, json: bool) -> Result<()> {
    out.iter().try_for_each(|folder| check_folder(folder))?;
    let (trainer, task) = open(request, Purpose::Evaluate)?;
    let scores = match &out {
        Some(folder) => trainer.within(|| explain(&trainer, &task, &request.job, folder)),
        None => infer(&trainer, &task, |inference| task.evaluate(inference)),
    };
    let scores =
        scores?.ok_or_else(|| FileError::invalid(&request.job.data[0], "there is nothing to score", "check --data"))?;
    task.warnings(Some(&scores)).iter().for_each(|warning| note(format!("warning: {warning}")));
    if json {
        return print(format!("{:#}", Value::from(scores.values)));
    }
    print(scores)?;
    let Some(folder) = out else { return Ok(()) };
    print(format!("Each sample: {}\nReport: {}", folder.join(SAMPLES).display(), folder.join(REPORT).display()))
}

/// The files of an earlier evaluation are replaced, but a run's are not.
fn check_folder(folder: &Path) -> Result<()> {
    let fault = if folder == Path::new("-") || (folder.exists() && !folder.is_dir()) {
        "is not a folder; name one, or use --json for standard output".into()
    } else if folder.join(CONFIG).is_file() {
        format!("holds a run, whose report would be lost; try --out {}", folder.join("eval").display())
    } else if !folder.join(SCORES).exists()
        && let Some(name) = [SAMPLES, CLASSES, SKIPPED, REPORT].iter().find(|name| folder.join(name).exists())
    {
        format!("has a {name} that is not from an evaluation; choose another folder")
    } else {
        return Ok(());
    };
    Err(Error::Usage(format!("--out {} {fault}", folder.display())))
}

/// Scores the model, and fills `folder`.
fn explain<T: Recipe>(
    trainer: &crate::Trainer,
    task: &T,
    job: &Job<T::Options>,
    folder: &Path,
) -> Result<Option<Scores>> {
    let create = |name: &str| Destination::Path(folder.join(name)).open();
    let scored = infer(trainer, task, |inference| {
        let (mut sheet, mut skips) = (Sheet::new(create(SAMPLES)?), create(SKIPPED)?);
        let scores = listing_skips(task, inference, &mut skips, |inference| task.explain(inference, &mut sheet))?;
        Ok(scores.map(|scores| (scores, sheet, skips)))
    })?;
    let Some((scores, sheet, skips)) = scored else { return Ok(None) };

    Draft::save(&folder.join(SCORES), format!("{:#}\n", Value::from(scores.values.clone())).as_bytes())?;
    skips.finish()?;
    let worst = sheet.finish()?;
    let mut exhibits = task.exhibits(&scores)?;
    write_classes(create(CLASSES)?, &exhibits)?;
    exhibits.push(worst);
    let warnings = task.warnings(Some(&scores));
    let unit = task.outline().unit;
    let evaluation =
        Evaluation { model: &job.model, data: &job.data, unit: &unit, scores: &scores, warnings, exhibits };
    report::write_evaluation(folder, evaluation)?;
    Ok(Some(scores))
}

/// Writes to `file` what indexing left out, and then what fails during `run`.
fn listing_skips<R>(
    task: &impl Recipe,
    inference: &Inference,
    file: &mut Output,
    run: impl FnOnce(&Inference) -> Result<R>,
) -> Result<R> {
    file.row(["source", "reason"])?;
    task.skipped().try_for_each(|skipped| file.row([skipped.source, skipped.reason]))?;
    let file = RefCell::new(file);
    let skip = |skipped: Skipped| {
        file.borrow_mut().row([&skipped.source, &skipped.reason])?;
        (inference.skip)(skipped)
    };
    run(&Inference { skip: &skip, ..*inference })
}

/// Where the data has no classes the file has only its header, so that none is left of an earlier evaluation.
fn write_classes(mut file: Output, exhibits: &[Exhibit]) -> Result<()> {
    let table = exhibits.iter().find_map(|exhibit| match exhibit {
        Exhibit::Classes { header, rows } => Some((header, rows)),
        _ => None,
    });
    match table {
        Some((header, rows)) => {
            file.row(header.iter().map(|name| name.to_lowercase()))?;
            rows.iter().try_for_each(|row| file.row(row))?;
        }
        None => file.row(["class"])?,
    }
    file.finish()
}
