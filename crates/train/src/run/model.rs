//! `model/` and `model-last/`. A checkpoint whose best model is not its own weights keeps a copy of that model, so
//! that `model/` can always be brought back to what the checkpoint says of it.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use lowburn_data::Error as FileError;

use super::{
    Folder,
    checksums::{self, Checksums},
    draft_folder, replace_folder, settle_folder, swap_folder,
    waiting::best_model,
};
use crate::Result;

pub(super) const MODEL: &str = "model";
/// The last step's weights, where `model/` holds earlier ones.
pub(super) const LAST_MODEL: &str = "model-last";

impl Folder {
    /// Replaces `model/` by what `export` writes. At every moment a whole model is in it or in `model.old/`.
    pub(crate) fn replace_model(&self, export: impl FnOnce(&Path) -> Result<()>) -> Result<Checksums> {
        let mut files = Checksums::new();
        let draft = draft_folder(&self.path.join(MODEL), |folder| {
            export(folder)?;
            files = checksums::of_folder(folder).map_err(FileError::io(folder))?;
            Ok(())
        })?;
        self.after_swap(&draft, swap_folder(&draft, &self.path.join(MODEL)))?;
        Ok(files)
    }

    pub(crate) fn replace_last_model(&self, export: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        replace_folder(&self.path.join(LAST_MODEL), export)
    }

    /// What is in `model/` now, if anything is.
    pub(crate) fn model_files(&self) -> Option<Checksums> {
        checksums::of_folder(&best_model(&self.path)).ok().filter(|files| !files.is_empty())
    }

    pub(crate) fn holds_model(&self, files: &Checksums) -> bool {
        checksums::verify(&best_model(&self.path), files).is_ok()
    }

    /// Replaces `model/` by a checkpoint's copy of these `files`. False if no checkpoint has them.
    pub(crate) fn restore_model(&self, files: &Checksums) -> Result<bool> {
        let mut copies = self.checkpoints().folders()?.into_iter().map(|checkpoint| checkpoint.join(MODEL));
        let Some(source) = copies.find(|copy| checksums::verify(copy, files).is_ok()) else { return Ok(false) };
        self.replace_model(|folder| copy(&source, folder, files)).map(|_| true)
    }

    /// Ends any replacement that was cut off.
    pub(super) fn settle_models(&self) -> Result<()> {
        [MODEL, LAST_MODEL].iter().try_for_each(|name| settle_folder(&self.path.join(name)))
    }
}

/// Copies `files` from one folder to another, and onto the disk.
pub(super) fn copy(from: &Path, to: &Path, files: &Checksums) -> Result<()> {
    for name in files.keys() {
        let (source, target) = (from.join(name), to.join(name));
        let mut source = File::open(&source).map_err(FileError::io(&source))?;
        let mut write = || {
            fs::create_dir_all(target.parent().unwrap_or(to))?;
            let mut file = File::create(&target)?;
            io::copy(&mut source, &mut file)?;
            lowburn_data::durable::sync(&file)
        };
        write().map_err(FileError::io(&target))?;
    }
    Ok(())
}
