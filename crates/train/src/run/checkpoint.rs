//! Checkpoints: `checkpoint/step-N/`, each written aside and renamed into place, with a checksum for every file.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use lowburn_data::Error as FileError;
use lowburn_models::{
    Params,
    weights::{self, WeightsFile},
};

use super::{
    State,
    checksums::{self, Checksums},
    model::{self, MODEL},
    read_versioned, remove, replace_folder, settle_folder, write_json,
};
use crate::{Result, Trainer, console::Console, optimizer::Optimizer, system};

const STATE: &str = "state.json";
const TENSORS: [&str; 2] = ["weights.safetensors", "optimizer.safetensors"];
const CHECKSUMS: &str = "checksums.json";

/// A run's `checkpoint` folder.
pub(crate) struct Checkpoints(pub(super) PathBuf);

impl Checkpoints {
    /// Only the checkpoint of the step `fallback`, which must be sound, is kept beside the new one. The others go
    /// first, so the disk never holds more than two.
    pub(crate) fn save(
        &self,
        state: &State,
        weights: &Params,
        optimizer: &Optimizer,
        fallback: Option<u64>,
    ) -> Result<()> {
        let others = self.steps()?.into_iter().filter(|&step| Some(step) != fallback);
        others.map(|step| self.folder(step)).try_for_each(|folder| discard(&folder))?;
        replace_folder(&self.folder(state.step), |folder| {
            weights::save(&folder.join(TENSORS[0]), weights.iter().filter(|param| !param.is_frozen()))?;
            optimizer.save(&folder.join(TENSORS[1]))?;
            write_json(&folder.join(STATE), state)?;
            write_json(&folder.join(CHECKSUMS), &checksums::of_folder(folder).map_err(FileError::io(folder))?)?;
            let earlier_best = state.best.iter().filter(|best| best.step < state.step);
            let mut files = earlier_best.flat_map(|best| &best.files);
            files.try_for_each(|files| {
                model::copy(&super::waiting::best_model(self.0.parent().unwrap_or(&self.0)), &folder.join(MODEL), files)
            })
        })
    }

    /// Loads the newest checkpoint that is intact. `None` if none was ever saved.
    pub(crate) fn load(&self, weights: &Params, optimizer: &Optimizer, trainer: &Trainer) -> Result<Option<State>> {
        let Some(step) = trainer.team.on_leader(|| self.newest_intact(&trainer.console))? else { return Ok(None) };
        let (folder, device) = (self.folder(step), trainer.hardware.device());
        let state = read_versioned(&folder.join(STATE))?;
        let mut file = WeightsFile::open(&folder.join(TENSORS[0]))?;
        weights
            .iter()
            .filter(|param| !param.is_frozen())
            .try_for_each(|param| file.load(param.name(), param, device))?;
        optimizer.load(&folder.join(TENSORS[1]), device)?;
        Ok(Some(state))
    }

    fn newest_intact(&self, console: &Console) -> Result<Option<u64>> {
        let steps = self.steps()?;
        for &step in &steps {
            let folder = self.folder(step);
            if let Err(cause) = verify(&folder) {
                console.note(format!("warning: the checkpoint {} is damaged ({cause})", folder.display()));
                continue;
            }
            return Ok(Some(step));
        }
        if steps.is_empty() {
            return Ok(None);
        }
        let remedy = "restore one from a copy, or delete this folder to resume from the first step";
        Err(FileError::invalid(&self.0, "every checkpoint is damaged", remedy).into())
    }

    /// The checkpoints, newest first.
    pub(super) fn folders(&self) -> Result<Vec<PathBuf>> {
        Ok(self.steps()?.into_iter().map(|step| self.folder(step)).collect())
    }

    fn folder(&self, step: u64) -> PathBuf {
        self.0.join(format!("step-{step:08}"))
    }

    /// The steps that have a checkpoint, newest first. Clears away what a killed save left behind.
    fn steps(&self) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(&self.0) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(FileError::io(&self.0))?,
        };
        let step = |entry: &fs::DirEntry| entry.path().file_stem()?.to_str()?.strip_prefix("step-")?.parse().ok();
        let mut steps: Vec<u64> = entries.iter().filter_map(step).collect();
        steps.sort_unstable_by(|a, b| b.cmp(a));
        steps.dedup();
        steps.iter().try_for_each(|&step| settle_folder(&self.folder(step)))?;
        steps.retain(|&step| self.folder(step).is_dir());
        Ok(steps)
    }
}

/// Renames it first, so that a kill leaves a draft to clear away and not half a checkpoint.
fn discard(folder: &Path) -> Result<()> {
    let draft = folder.with_extension("new");
    system::rename(folder, &draft).map_err(FileError::io(folder))?;
    remove(&draft)
}

fn verify(folder: &Path) -> io::Result<()> {
    let expected: Checksums = serde_json::from_slice(&fs::read(folder.join(CHECKSUMS))?)?;
    match TENSORS.into_iter().chain([STATE]).find(|&name| !expected.contains_key(name)) {
        Some(name) => Err(io::Error::other(format!("{name} has no checksum"))),
        None => checksums::verify(folder, &expected),
    }
}
