//! The five commands, for any task.

use std::{fs, io, path::Path};

use lowburn_data::Error as FileError;
use serde_json::{Map, Value, json};

use super::{Verb, interrupt, layer::Layer, print, request::Request};
use crate::{
    Error, Result, Summary, Trainer,
    console::clock,
    report,
    run::{Folder, REPORT},
    system,
    tasks::{Census, Purpose, Recipe, note},
};

pub(super) fn run<T: Recipe>(verb: Verb, flags: Layer) -> Result<()> {
    let request = Request::<T>::new(verb, flags)?;
    match verb {
        Verb::Train => train(request),
        Verb::Plan { json } => plan(request, json),
        Verb::Check { json } => check(T::check(&request.job)?, json, request.settings.strict),
        Verb::Eval { json } => eval(request, json),
        Verb::Predict => predict(request),
    }
}

/// Finds the device, then indexes the data on the trainer's threads.
fn open<T: Recipe>(request: &mut Request<T>, purpose: Purpose) -> Result<(Trainer, T)> {
    let trainer = Trainer::new(request.settings.clone())?;
    let task = trainer.within(|| T::open(&mut request.job, purpose))?;
    Ok((trainer.interrupted_by(interrupt::flag()), task))
}

fn train<T: Recipe>(mut request: Request<T>) -> Result<()> {
    Folder::check(&request.out, request.opening)?;
    let (mut trainer, task) = open(&mut request, Purpose::Train)?;
    trainer.task_settings = request.task_settings()?;
    let out = &request.out;
    let summary = trainer.run(&task, out, request.opening)?;
    // The model is saved by now, so a page that cannot be written does not fail the run.
    let reported = trainer.within(|| write_report(&task, &summary, out));
    let reported = reported.inspect_err(|cause| note(format!("warning: there is no report: {cause}"))).is_ok();
    if !summary.finished {
        note(format!("Saved. To go on: lowburn train {} --resume --out \"{}\"", T::NAME, out.display()));
    }
    let Summary { samples_seen, steps, seconds, memory, eval, eval_before, .. } = summary.completed()?;
    print(format!("Trained on {samples_seen} {} in {steps} steps and {}", task.outline().unit, clock(seconds)))?;
    print(format!(
        "Memory: a peak of {}, planned {}, budget {}",
        memory.peak_bytes, memory.planned_bytes, memory.budget_bytes
    ))?;
    for (label, scores) in [("Before training", eval_before), ("Validation", eval)] {
        scores.map_or(Ok(()), |scores| print(format!("{label}: {scores}")))?;
    }
    if reported {
        print(format!("Report: {}", out.join(REPORT).display()))?;
    }
    print(format!("Model: {}", out.join("model").display()))
}

fn write_report<T: Recipe>(task: &T, summary: &Summary, folder: &Path) -> Result<()> {
    // Gives back what the optimizer and the last step held.
    system::settle();
    let exhibits = summary.eval.as_ref().map_or(Ok(Vec::new()), |scores| task.exhibits(scores));
    let exhibits = exhibits.inspect_err(|cause| note(format!("warning: the report lacks its examples: {cause}")));
    report::write(folder, summary, &task.outline().unit, exhibits.unwrap_or_default())
}

fn plan<T: Recipe>(mut request: Request<T>, json: bool) -> Result<()> {
    let (trainer, task) = open(&mut request, Purpose::Train)?;
    let plan = trainer.plan(&task);
    if json {
        print(format!("{:#}", json!(plan)))?;
    } else {
        print(trainer.describe(&task.outline(), &plan))?;
    }
    plan.accepted().map(drop)
}

fn check(census: Census, json: bool, strict: bool) -> Result<()> {
    let Census { samples, classes, skipped } = census;
    // The skipped samples may be millions, so they are printed as they come.
    let mut skipped = skipped.peekable();
    let first = skipped.peek().cloned();
    if json {
        print(format!("{{\n  \"samples\": {samples},"))?;
        if !classes.is_empty() {
            let classes: Map<String, Value> = classes.into_iter().map(|(name, count)| (name, count.into())).collect();
            print(format!("  \"classes\": {},", Value::from(classes)))?;
        }
        print("  \"skipped\": [")?;
        while let Some(sample) = skipped.next() {
            print(format!("    {}{}", json!(sample), if skipped.peek().is_some() { "," } else { "" }))?;
        }
        print("  ]\n}")?;
    } else {
        print(format!("{samples} usable samples"))?;
        classes.iter().try_for_each(|(name, count)| print(format!("{count:>9}  {name}")))?;
        let count = skipped.try_fold(0, |count, sample| {
            print(format!("skipped {}: {}", sample.source, sample.reason)).map(|()| count + 1)
        })?;
        print(format!("{count} skipped"))?;
    }
    first.filter(|_| strict).map_or(Ok(()), |sample| Err(Error::Strict(sample)))
}

fn eval<T: Recipe>(mut request: Request<T>, json: bool) -> Result<()> {
    let (trainer, task) = open(&mut request, Purpose::Evaluate)?;
    let scores = trainer.infer(&task, |inference| task.evaluate(inference))?;
    let scores =
        scores.ok_or_else(|| FileError::invalid(&request.job.data[0], "there is nothing to score", "check --data"))?;
    if json { print(format!("{:#}", Value::from(scores.values))) } else { print(scores) }
}

fn predict<T: Recipe>(mut request: Request<T>) -> Result<()> {
    let out = request.out.clone();
    if let Ok(target) = fs::canonicalize(&out)
        && request.job.data.iter().flat_map(fs::canonicalize).any(|input| input == target)
    {
        return Err(Error::Usage(format!("--out {} is also the input; choose another path", out.display())));
    }
    // Results are renamed into place once they are whole, which would replace the device itself.
    if fs::metadata(&out).is_ok_and(|target| !target.is_file() && !target.is_dir()) {
        return Err(Error::Usage(format!("--out {} is a pipe or a device; name a file", out.display())));
    }
    let (trainer, task) = open(&mut request, Purpose::Predict)?;
    let count = trainer.infer(&task, |inference| {
        out.parent().map_or(io::Result::Ok(()), fs::create_dir_all).map_err(FileError::io(&out))?;
        task.predict(inference, &out)
    })?;
    print(format!("Wrote predictions for {count} {} to {}", task.outline().unit, out.display()))
}
