//! `lowburn predict`.

use std::{
    fs,
    io::{self, IsTerminal},
    path::PathBuf,
};

use lowburn_data::Error as FileError;

use super::{
    commands::{infer, open},
    print,
    request::Request,
};
use crate::{
    Error, Inference, Result,
    tasks::{Destination, Purpose, Recipe, Wanted, note},
};

pub(super) fn run<T: Recipe>(request: &mut Request<T>, out: Option<PathBuf>, top_k: Option<usize>) -> Result<()> {
    let wanted = Wanted { destination: Destination::new(out), top_k };
    let destination = &wanted.destination;
    if let Destination::Path(out) = destination
        && let Ok(target) = fs::canonicalize(out)
        && request.job.data.iter().flat_map(fs::canonicalize).any(|input| input == target)
    {
        return Err(Error::Usage(format!("--out {destination} is also the input; choose another path")));
    }
    if top_k.is_some() && !T::ranks_classes(destination) {
        note("warning: --top-k is not used, since it is only for the labels of images");
    }
    let (trainer, task) = open(request, Purpose::Predict)?;
    // A line of progress would run into the rows.
    let shares_terminal = *destination == Destination::StandardOutput && io::stdout().is_terminal();
    let count = infer(&trainer, &task, |inference| match shares_terminal {
        true => task.predict(&Inference { watch: Some(&|_| Ok(())), ..*inference }, &wanted),
        false => task.predict(inference, &wanted),
    });
    match count {
        // A reader such as `head` has seen enough.
        Err(Error::File(FileError::Io { cause, .. })) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        count if destination.is_stream() => count.map(drop),
        count => print(format!("Wrote predictions for {} {} to {destination}", count?, task.outline().unit)),
    }
}
