//! `lowburn compare`.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, value_parser};

use super::print;
use crate::{Error, Result, report::Comparison, tasks::note};

const MOST_RUNS: usize = 200;
const EXAMPLES: &str = "Examples:
  lowburn compare runs/image-1 runs/image-2
  lowburn compare runs --out rates.html";

pub(super) fn command() -> Command {
    let path = |name| Arg::new(name).value_parser(value_parser!(PathBuf));
    Command::new("compare")
        .about("Show runs side by side: their scores, their curves and the settings that differ")
        .arg(path("RUN").required(true).num_args(1..).help("Run folders, or a folder of them"))
        .arg(path("out").long("out").value_name("FILE.html").default_value("comparison.html").help("The page to write"))
        .after_help(EXAMPLES)
}

pub(super) fn run(matches: &ArgMatches, json: bool) -> Result<()> {
    let named = matches.get_many::<PathBuf>("RUN").expect("it is required");
    let page = matches.get_one::<PathBuf>("out").expect("it has a default");
    if !page.extension().is_some_and(|own| ["html", "htm"].iter().any(|html| own.eq_ignore_ascii_case(html))) {
        return Err(Error::Usage(format!("--out {} is for a web page; end it in .html", page.display())));
    }
    let folders = named.map(|path| Comparison::runs_in(path)).collect::<Result<Vec<_>>>()?.concat();
    if folders.len() > MOST_RUNS {
        return Err(Error::Usage(format!("there are {} runs; compare at most {MOST_RUNS} at once", folders.len())));
    }
    let comparison = Comparison::read(&folders)?;
    comparison.warnings().iter().for_each(|warning| note(format!("warning: {warning}")));
    print(if json { format!("{:#}", comparison.to_json()) } else { comparison.to_string() })?;
    comparison.write_page(page)?;
    let written = format!("Curves: {}", page.display());
    if json {
        note(written);
        return Ok(());
    }
    print(written)
}
