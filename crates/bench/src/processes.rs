//! Two processes of one thread against one, beside PyTorch's DistributedDataParallel on Gloo.

use anyhow::Result;
use serde::Serialize;

use crate::{
    jobs,
    measure::{Bench, Spread, Trace},
};

const JOB: &str = "--data DATA --model scratch:resnet50 --image-size 224 --batch-size 64 --threads 1";
/// The first is not timed.
const STEPS: usize = 3;

#[derive(Serialize)]
pub(crate) struct Row {
    program: &'static str,
    /// A step's time in one process, and in two.
    seconds: [Spread; 2],
    /// Two over one, round by round.
    time_ratio: Spread,
}

/// A name, and what trains the job.
type Program<'a> = (&'static str, &'a dyn Fn(&Bench) -> Result<Trace>);

pub(crate) fn run(bench: &Bench) -> Result<Vec<Row>> {
    let photos = jobs::photos(bench)?;
    let ours = |bench: &Bench| bench.train(&format!("image {JOB} --max-steps {STEPS}"), &photos, "run");
    let theirs = |bench: &Bench| bench.peer("image.py", &format!("{JOB} --steps {STEPS}"), &photos);
    let programs: [Program; _] = [("lowburn", &ours), ("PyTorch DDP on Gloo", &theirs)];

    println!("| ResNet-50, batch 64 | One process, s a step | Two | Ratio |\n|---|---|---|---|");
    let mut rows = Vec::new();
    for (program, train) in programs.into_iter().filter(|(program, _)| program.contains(&bench.options.only)) {
        let time = |count| bench.in_processes(count, train).map(|trace| trace.step_seconds(1));
        let rounds = (0..bench.options.rounds).map(|_| Ok([time(1)?, time(2)?])).collect::<Result<Vec<_>>>()?;
        let spread = |figure: fn(&[f64; 2]) -> f64| Spread::of(rounds.iter().map(figure)).expect("there is a round");
        let seconds = [spread(|round| round[0]), spread(|round| round[1])];
        let time_ratio @ Spread { median, least, most } = spread(|[one, two]| two / one);
        let [one, two] = seconds.map(|spread| spread.median);
        println!("| {program} | {one:.1} | {two:.1} | {median:.2} ({least:.2} to {most:.2}) |");
        rows.push(Row { program, seconds, time_ratio });
    }
    Ok(rows)
}
