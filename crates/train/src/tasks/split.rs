//! The settings by which samples are held out, and the list of those that were.

use std::{fs, path::Path};

use lowburn_data::{Error as FileError, Key};
use serde::{Deserialize, Serialize};

use super::{Job, note, roster::Roster};
use crate::{
    Error, Result,
    run::{self, CONFIG, HELD_OUT, as_text, write_with},
};

/// What decides whether a sample is held out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ValBy {
    /// The sample itself, and `--val-seed`.
    #[default]
    Content,
    /// Its place among the others, and `--seed`. The share is exact, but any change to the data draws it anew.
    Position,
}

/// What the `config.toml` of an earlier run says of its validation data.
#[derive(Deserialize)]
struct Earlier {
    val_by: Option<ValBy>,
    val_fraction: Option<f64>,
    /// Recorded only by a run that held samples out by their content.
    val_seed: Option<u64>,
}

impl<O> Job<O> {
    /// Settles `val_fraction`, which stays `None` only if `usual` is, and returns the key to hold out by.
    ///
    /// A run of `task` that goes on from another's model holds out what that one did. Else it would be scored on
    /// samples that the model has been trained on.
    pub(crate) fn settle_split(&mut self, task: &str, usual: Option<f64>) -> Key {
        let earlier = earlier_run(Path::new(&self.model), task).filter(|_| self.resumed.is_none());
        let by_content = |earlier: &&Earlier| earlier.val_by == Some(ValBy::Content) && earlier.val_seed.is_some();
        let alike = earlier.as_ref().filter(by_content).filter(|_| self.val_by == ValBy::Content);
        self.val_fraction = self.val_fraction.or(alike.and_then(|earlier| earlier.val_fraction)).or(usual);
        if self.val_by == ValBy::Content {
            self.val_seed = self.val_seed.or(alike.and_then(|earlier| earlier.val_seed)).or(Some(0));
        }
        let holds_out_no_more = |earlier: &Earlier| {
            let fractions = self.val_fraction.zip(earlier.val_fraction);
            earlier.val_seed == self.val_seed
                && fractions.map_or(self.val_fraction == earlier.val_fraction, |(now, then)| now <= then)
        };
        if earlier.is_some() && !alike.is_some_and(holds_out_no_more) {
            note(format!(
                "warning: {} did not hold out the same samples. If it was trained on any of this data, the validation \
                 scores are too high; give --val data that it has not seen",
                self.model
            ));
        }
        match self.val_by {
            ValBy::Content => Key::new(self.val_seed.unwrap_or(0)).named("split"),
            ValBy::Position => self.split_key,
        }
    }
}

/// The run of `task` that `model` is, or lies in.
fn earlier_run(model: &Path, task: &str) -> Option<Earlier> {
    let model = fs::canonicalize(model).ok()?;
    let folder = model.ancestors().take(2).find(|folder| run::task_of(folder).as_deref() == Some(task))?;
    toml::from_str(&fs::read_to_string(folder.join(CONFIG)).ok()?).ok()
}

/// Writes the `held-out.csv` of the run in `folder`, unless it has one from the same data as its roster.
pub(crate) fn list_held_out<const COLUMNS: usize>(
    folder: &Path,
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = Result<[String; COLUMNS]>>,
) -> Result<()> {
    let path = folder.join(HELD_OUT);
    if path.exists() && Roster::is_in(folder) {
        return Ok(());
    }
    let failed = |cause: csv::Error| Error::from(FileError::io(&path)(cause.into()));
    write_with(&path, |file| {
        let mut table = csv::Writer::from_writer(file);
        table.write_record(header).map_err(failed)?;
        for row in rows {
            table.write_record(row?.map(|cell| as_text(&cell).into_owned())).map_err(failed)?;
        }
        Ok(table.flush().map_err(FileError::io(&path))?)
    })
}
