//! Runs any command for any task, and holds `train` itself.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    Verb, advice::advise, check, eval, interrupt, layer::Layer, plan, predict, print, request::Request, together,
};
use crate::{
    Error, Inference, Result, Summary, Trainer,
    console::clock,
    progress::Progress,
    report,
    run::{Folder, REPORT},
    system,
    tasks::{Purpose, Recipe, note},
    team::Team,
};

pub(super) fn run<T: Recipe>(verb: Verb, flags: Layer) -> Result<()> {
    let out = flags.first("out").map(PathBuf::from);
    let mut request = Team::current().first_on_each_machine(|| Request::<T>::new(verb, flags))?;
    let mut outcome = match verb {
        Verb::Train => train(&mut request),
        Verb::Plan { json, time } => return plan::run(&mut request, json, time),
        Verb::Check { json } => check::run(T::check(&mut request.job)?, json, request.settings.strict),
        Verb::Eval { json } => eval::run(&mut request, out, json),
        Verb::Predict { top_k } => predict::run(&mut request, out, top_k),
    };
    if let Err(Error::DoesNotFit(plan)) = &mut outcome {
        advise(&request, verb, plan);
    }
    outcome
}

/// Finds the device, then indexes the data on the trainer's threads.
pub(super) fn open<T: Recipe>(request: &mut Request<T>, purpose: Purpose) -> Result<(Trainer, T)> {
    Team::current().compare_cards(request.settings.device)?;
    let trainer = Trainer::new(request.settings.clone())?;
    together::connect_cards(&trainer)?;
    request.job.host_budget = trainer.settings.memory.filter(|_| trainer.hardware.limits().is_none());
    let task = trainer.team.first_on_each_machine(|| trainer.within(|| T::open(&mut request.job, purpose)))?;
    Ok((trainer.interrupted_by(interrupt::flag()), task))
}

/// Like [`Trainer::infer`], but it tells beforehand how many samples there are, and shows when the last is done.
pub(super) fn infer<T: Recipe, R: Send>(
    trainer: &Trainer,
    task: &T,
    run: impl FnOnce(&Inference) -> Result<R> + Send,
) -> Result<R> {
    trainer.infer(task, |inference| {
        let outline = task.outline();
        note(format!("Running the model on {} {}", outline.samples, outline.unit));
        let show = |progress: Progress| {
            trainer.console.progress(progress.total == Some(progress.done), || progress.to_string());
            Ok(())
        };
        run(&Inference { watch: Some(&show), ..*inference })
    })
}

fn train<T: Recipe>(request: &mut Request<T>) -> Result<()> {
    let leads = Team::current().leads();
    request.is_unnamed &= leads;
    if leads && !request.is_unnamed {
        Folder::check(&request.out, request.opening)?;
    }
    let (mut trainer, task) = open(request, Purpose::Train)?;
    trainer.task_settings = request.task_settings()?;
    if request.is_unnamed {
        request.reserve_folder()?;
    }
    let out = &request.out;
    let summary = trainer.run(&task, out, request.opening).inspect_err(|_| {
        if request.is_unnamed {
            // A job that was refused has left its folder empty. No other folder can be removed like this.
            _ = fs::remove_dir(out).and_then(|()| fs::remove_dir(out.with_file_name("")));
        }
    })?;
    if !leads {
        return summary.completed().map(drop);
    }
    // The model is saved by now, so a page that cannot be written does not fail the run.
    let reported = trainer.within(|| write_report(&task, &summary, out));
    let reported = reported.inspect_err(|cause| note(format!("warning: there is no report: {cause}"))).is_ok();
    if !summary.finished {
        note(format!("Saved. To go on: lowburn train {} --resume --out \"{}\"", T::NAME, out.display()));
    }
    let remarks = remarks(&summary, out);
    let Summary { samples_seen, steps, seconds, memory, eval, eval_before, warnings, .. } = summary.completed()?;
    print(format!("Trained on {samples_seen} {} in {steps} steps and {}", task.outline().unit, clock(seconds)))?;
    print(format!(
        "Memory: a peak of {}, planned {}, budget {}",
        memory.peak_bytes, memory.planned_bytes, memory.budget_bytes
    ))?;
    for (label, scores) in [("Before training", eval_before), ("Validation", eval)] {
        scores.map_or(Ok(()), |scores| print(format!("{label}: {scores}")))?;
    }
    warnings.iter().try_for_each(|warning| print(format!("Warning: {warning}")))?;
    remarks.iter().try_for_each(print)?;
    if reported {
        print(format!("Report: {}", out.join(REPORT).display()))?;
    }
    print(format!("Model: {}", out.join("model").display()))
}

/// Why the run ended early, and where the last weights are if `model/` holds others.
fn remarks(summary: &Summary, out: &Path) -> Vec<String> {
    let lines = [
        (summary.stopped_early, "Stopped early: the score had stopped improving (--patience)".into()),
        (summary.kept_start, "Kept the starting model: no trained one scored better".into()),
        (summary.model_step < summary.steps, format!("Last weights: {}", out.join(&summary.last_model).display())),
    ];
    lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
}

fn write_report<T: Recipe>(task: &T, summary: &Summary, folder: &Path) -> Result<()> {
    // Gives back what the optimizer and the last step held.
    system::settle();
    let exhibits = summary.eval.as_ref().map_or(Ok(Vec::new()), |scores| task.exhibits(scores));
    let exhibits = exhibits.inspect_err(|cause| note(format!("warning: the report lacks its examples: {cause}")));
    report::write(folder, summary, &task.outline().unit, exhibits.unwrap_or_default())
}
