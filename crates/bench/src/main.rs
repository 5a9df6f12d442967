//! lowburn beside PyTorch: time, memory and agreement. `cargo xtask bench` builds this and sets up its peers.

mod budgets;
mod contest;
mod decoder;
mod jobs;
mod limits;
mod measure;
mod processes;
mod scaling;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use serde_json::{Map, json};

#[global_allocator]
static ALLOCATOR: lowburn_train::Allocator = lowburn_train::Allocator;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Image backbones beside timm
    Image,
    /// TSDAE and a contrastive loss beside sentence-transformers
    Text,
    /// The Gaussian decoder beside plain PyTorch
    Occupancy,
    /// The hot ops beside this machine's limits
    Ops,
    /// Two threads against one, and ten times the work
    Scaling,
    /// Step time against the budget
    Budgets,
    /// Two processes against one, beside PyTorch's DDP. It needs Open MPI
    Processes,
}

#[derive(Parser)]
#[command(about = "Measures lowburn beside PyTorch", bin_name = "cargo xtask bench")]
struct Options {
    /// What to measure
    #[arg(default_values = ["image", "text", "occupancy"])]
    parts: Vec<Part>,
    /// Only the rows whose name holds this
    #[arg(long, default_value = "")]
    only: String,
    /// A folder with `flowers/` and `banking77/`. Without one, and without LOWBURN_TEST_DATA, the data is generated
    #[arg(long)]
    data: Option<PathBuf>,
    /// Runs of each side, taken in turn
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Threads for both sides [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE.json")]
    json: Option<PathBuf>,
    /// Draw `budgets` into this file
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Be our side of the decoder's contest, in a process of its own
    #[arg(long, hide = true, requires = "steps")]
    gaussians: Option<usize>,
    #[arg(long, hide = true)]
    steps: Option<usize>,
    #[arg(long, hide = true, default_value = "lowburn")]
    lowburn: PathBuf,
    #[arg(long, hide = true, default_value = "python")]
    python: PathBuf,
    #[arg(long, hide = true, default_value = "scripts/peers")]
    peers: PathBuf,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let bench = measure::Bench::new(&options)?;
    if let Some((gaussians, steps)) = options.gaussians.zip(options.steps) {
        rayon::ThreadPoolBuilder::new()
            .num_threads(bench.threads)
            .build()?
            .install(|| decoder::run(gaussians, steps))?;
        return Ok(());
    }
    let (mut results, mut rows) = (Map::new(), Vec::new());
    results.insert("threads".into(), bench.threads.into());
    for job in jobs::ALL.iter().filter(|job| options.parts.contains(&job.part) && job.name.contains(&options.only)) {
        rows.push(contest::run(&bench, job).with_context(|| job.name)?);
    }
    if !rows.is_empty() {
        contest::print(&rows);
        results.insert("contests".into(), json!(rows));
    }
    if options.parts.contains(&Part::Ops) {
        results.insert("ops".into(), json!(limits::run(bench.threads, &options.only)?));
    }
    if options.parts.contains(&Part::Scaling) {
        results.insert("scaling".into(), json!(scaling::run(&bench)?));
    }
    if options.parts.contains(&Part::Budgets) {
        results.insert("budgets".into(), json!(budgets::run(&bench)?));
    }
    if options.parts.contains(&Part::Processes) {
        results.insert("processes".into(), json!(processes::run(&bench)?));
    }
    if let Some(path) = &options.json {
        fs::write(path, format!("{:#}\n", json!(results))).with_context(|| path.display().to_string())?;
    }
    rows.iter().try_for_each(contest::Row::check)
}
