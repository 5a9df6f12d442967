//! Prints the samples that lowburn finds in files and folders, and what it skips.
//!
//! ```text
//! cargo run --release -p lowburn-data --example stream_sentences -- [--shuffle] [--benchmark] [PATH...]
//! ```
//!
//! Without a path it reads a small generated corpus.

use std::{
    env,
    error::Error,
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use lowburn_data::{
    Key,
    text::{self, Benchmark, Corpus, CorpusOptions},
};

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<(), Box<dyn Error>> {
    let (flags, paths): (Vec<_>, Vec<_>) =
        env::args_os().skip(1).partition(|word| word == "--shuffle" || word == "--benchmark");
    let mut paths: Vec<_> = paths.into_iter().map(PathBuf::from).collect();
    let scratch = tempfile::tempdir()?;
    if paths.is_empty() {
        paths.push(scratch.path().join("generated.txt"));
        text::generate(&paths[0], 10, 0)?;
    }

    let options = CorpusOptions::default();
    let data = if flags.contains(&"--benchmark".into()) {
        Benchmark::open(&paths, &options)?
    } else {
        Benchmark::Text(Corpus::open(&paths, &options)?)
    };
    data.notes().iter().for_each(|note| eprintln!("{note}"));
    data.skipped().for_each(|skip| eprintln!("skipped {}: {}", skip.source, skip.reason));
    eprintln!("at most {} of memory", data.memory());

    let order = flags.contains(&"--shuffle".into()).then(|| Key::new(0));
    let mut out = BufWriter::new(io::stdout().lock());
    match data {
        Benchmark::Text(corpus) => {
            for sentence in corpus.stream(order, 0) {
                writeln!(out, "{}", sentence?.text)?;
            }
        }
        Benchmark::Labelled(rows) => {
            for row in rows.stream(order, 0) {
                writeln!(out, "{:?}", row?)?;
            }
        }
        Benchmark::Pairs(pairs) => {
            for pair in pairs.stream(order, 0) {
                writeln!(out, "{:?}", pair?)?;
            }
        }
    }
    Ok(out.flush()?)
}
