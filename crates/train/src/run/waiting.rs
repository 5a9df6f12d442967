//! Windows cannot rename a folder while a file in it is open. While another program holds `model/`, the run goes on,
//! and a better model waits beside it.

use std::{
    io,
    path::{Path, PathBuf},
};

use lowburn_data::{Error as FileError, durable};

use super::{Folder, MODEL, remove, swap_folder};
use crate::Result;

const WAITING: &str = "model-next";

/// The folder of `run` that has its best model.
pub(super) fn best_model(run: &Path) -> PathBuf {
    Some(run.join(WAITING)).filter(|waiting| waiting.is_dir()).unwrap_or_else(|| run.join(MODEL))
}

impl Folder {
    pub(crate) fn has_waiting_model(&self) -> bool {
        self.path.join(WAITING).is_dir()
    }

    /// Tidies up after a try at putting `draft` in place of `model/`. If that was in use, the draft waits.
    pub(super) fn after_swap(&self, draft: &Path, swapped: io::Result<()>) -> Result<()> {
        let (model, waiting) = (self.path.join(MODEL), self.path.join(WAITING));
        match swapped {
            Ok(()) => remove(&waiting).and(remove(&model.with_extension("old"))),
            Err(cause) if is_held(&cause) && model.is_dir() => {
                remove(&waiting)?;
                Ok(durable::rename(draft, &waiting).map_err(FileError::io(&waiting))?)
            }
            Err(cause) => Err(FileError::io(&model)(cause).into()),
        }
    }

    /// Puts a waiting model in its place. A run whose `model/` is not its best has not succeeded.
    pub(crate) fn end_waiting(&self) -> Result<()> {
        if !self.has_waiting_model() {
            return Ok(());
        }
        let (model, waiting) = (self.path.join(MODEL), self.path.join(WAITING));
        match swap_folder(&waiting, &model) {
            Err(cause) if is_held(&cause) => {
                let cause = format!("another program has it open, so the best model is still in {WAITING}/");
                Err(FileError::invalid(&model, cause, "close that program, and finish the run with --resume").into())
            }
            swapped => self.after_swap(&waiting, swapped),
        }
    }
}

/// A Windows share that is mounted on another system says that it is busy.
fn is_held(cause: &io::Error) -> bool {
    durable::is_in_use(cause) || cause.kind() == io::ErrorKind::ResourceBusy
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::{super::draft_folder, *};

    #[test]
    fn a_model_that_cannot_be_swapped_in_waits_until_a_later_one_or_the_end() {
        let run = tempfile::tempdir().unwrap();
        let folder = Folder { path: run.path().to_owned(), _lock: None };
        let model = run.path().join(MODEL);
        let export = |text: &'static str| {
            move |to: &Path| -> Result<()> { Ok(fs::write(to.join("weights"), text).map_err(FileError::io(to))?) }
        };
        let refused = |text, kind: io::ErrorKind| {
            folder.after_swap(&draft_folder(&model, export(text)).unwrap(), Err(kind.into()))
        };
        let held =
            || [&model, &best_model(run.path())].map(|folder| fs::read_to_string(folder.join("weights")).unwrap());

        folder.replace_model(export("first")).unwrap();
        refused("second", io::ErrorKind::ResourceBusy).unwrap();
        refused("third", io::ErrorKind::ResourceBusy).unwrap();
        assert_eq!(held(), ["first", "third"]);
        folder.end_waiting().unwrap();
        assert_eq!(held(), ["third", "third"]);

        refused("fourth", io::ErrorKind::ResourceBusy).unwrap();
        folder.replace_model(export("fifth")).unwrap();
        assert_eq!(held(), ["fifth", "fifth"]);
        assert_eq!(fs::read_dir(&run).unwrap().count(), 1);
        assert!(refused("sixth", io::ErrorKind::StorageFull).is_err());
    }
}
