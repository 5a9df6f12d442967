//! `lowburn export`.

use std::{io::Write, path::PathBuf};

use clap::{Arg, ArgMatches, Command, value_parser};
use lowburn_data::{Draft, Error as FileError};
use lowburn_models::weights::Source;

use super::{print, task_of};
use crate::{Error, Result, tasks::note};

pub(super) fn command() -> Command {
    let model = Arg::new("MODEL").required(true).help("A run folder, a model folder or a Hugging Face id");
    let out = Arg::new("out").long("out").value_name("FILE.onnx").value_parser(value_parser!(PathBuf)).required(true);
    Command::new("export")
        .about("Write an image or a text model as ONNX")
        .args([model, out.help("The file to write")])
        .after_help("Examples:\n  lowburn export runs/image-1 --out flowers.onnx")
}

pub(super) fn run(matches: &ArgMatches) -> Result<()> {
    let name = matches.get_one::<String>("MODEL").expect("it is required");
    let out = matches.get_one::<PathBuf>("out").expect("it is required");
    if !out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
        return Err(Error::Usage(format!("--out is {}; export writes ONNX, so end it in .onnx", out.display())));
    }
    let mut model = (task_of(name)?.to_onnx)(&Source::open(name, |text| note(text))?)?;
    let (mut file, beside) = (Draft::create(out)?, out.with_extension("onnx_data"));
    let mut weights = model.is_too_large().then(|| Draft::create(&beside)).transpose()?;
    weights.iter_mut().try_for_each(|weights| model.write_apart(weights, &beside))?;
    model.write(&mut file, out)?;
    file.flush().map_err(FileError::io(out))?;
    if let Some(weights) = weights {
        weights.finish()?;
        print(format!("Wrote the weights to {}, which must stay beside the model", beside.display()))?;
    }
    file.finish()?;
    print(format!("Wrote {}", out.display()))
}
