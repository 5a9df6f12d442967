//! One job on both sides, in turn, and the table of them all.

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::{
    jobs::{Job, Side},
    measure::{Bench, Spread, Trace},
};

/// How far the two sides' losses may differ. Their resizers round differently.
const SAME_LOSS: f64 = 1e-3;

#[derive(Serialize)]
pub(crate) struct Row {
    work: &'static str,
    peer: &'static str,
    ours: Figures,
    theirs: Figures,
    /// Ours over theirs, round by round.
    time_ratio: Spread,
    memory_ratio: Option<f64>,
}

#[derive(Serialize)]
struct Figures {
    samples_per_second: Spread,
    peak_bytes: Option<Spread>,
    /// With the same weights and batch as the other side, and no randomness.
    loss: f64,
}

pub(crate) fn run(bench: &Bench, job: &Job) -> Result<Row> {
    eprintln!("{}: comparing the losses", job.name);
    let losses = job.losses(bench)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let seconds = |trace: &Trace| trace.step_seconds(job.warm_up);
    for round in 0..bench.options.rounds as usize {
        ours.push(job.run(bench, Side::Ours)?);
        theirs.push(job.run(bench, Side::Theirs)?);
        eprintln!("{}: {:.3} s a step against {:.3} s", job.name, seconds(&ours[round]), seconds(&theirs[round]));
    }
    let spread = |values: Vec<f64>| Spread::of(values).expect("there is at least one round");
    let figures = |traces: &[Trace], loss| Figures {
        samples_per_second: spread(traces.iter().map(|trace| job.batch as f64 / seconds(trace)).collect()),
        peak_bytes: Spread::of(traces.iter().filter_map(|trace| Some(trace.peak_bytes? as f64))),
        loss,
    };
    let time_ratio = spread(ours.iter().zip(&theirs).map(|(ours, theirs)| seconds(ours) / seconds(theirs)).collect());
    let (ours, theirs) = (figures(&ours, losses[0]), figures(&theirs, losses[1]));
    let memory_ratio = ours.peak_bytes.zip(theirs.peak_bytes).map(|(ours, theirs)| ours.median / theirs.median);
    Ok(Row { work: job.name, peer: job.peer, ours, theirs, time_ratio, memory_ratio })
}

impl Row {
    /// Fails unless both sides computed the same loss.
    pub(crate) fn check(&self) -> Result<()> {
        let (ours, theirs) = (self.ours.loss, self.theirs.loss);
        ensure!((ours - theirs).abs() <= SAME_LOSS * theirs.abs(), "{}: a loss of {ours} against {theirs}", self.work);
        Ok(())
    }
}

pub(crate) fn print(rows: &[Row]) {
    println!("| Work | Peer | Samples/s | Peer's | Time ratio | Peak MiB | Peer's | Memory ratio | Loss | Peer's |");
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let range = |Spread { median, least, most }| format!("{median:.2} ({least:.2} to {most:.2})");
    let mib = |side: &Figures| side.peak_bytes.map_or("n/a".into(), |peak| format!("{:.0}", peak.median / 1_048_576.0));
    for Row { work, peer, ours, theirs, time_ratio, memory_ratio } in rows {
        let [speed, their_speed, time] = [ours.samples_per_second, theirs.samples_per_second, *time_ratio].map(range);
        let memory = memory_ratio.map_or("n/a".into(), |ratio| format!("{ratio:.2}"));
        println!(
            "| {work} | {peer} | {speed} | {their_speed} | {time} | {} | {} | {memory} | {:.5} | {:.5} |",
            mib(ours),
            mib(theirs),
            ours.loss,
            theirs.loss
        );
    }
}
