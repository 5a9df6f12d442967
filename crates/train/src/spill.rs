//! Opens the slower tier that a plan calls for, and makes it the home of the parameters that the plan puts there.

use std::{fs, path::Path};

use burn::tensor::Device;
use lowburn_data::{Bytes, Error as FileError};
use lowburn_models::{Params, execution::Tier};

use crate::{Plan, Result, Samples, Task, system};

/// What is left free on the disk, for the run's own files and for other programs.
const MARGIN: Bytes = Bytes::mib(256);

/// Refuses an absolute `folder` that cannot hold `needed` bytes outside memory. It need not exist yet.
pub(crate) fn check(folder: &Path, needed: Bytes) -> Result<()> {
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
    let refusal = |cause: String, remedy| Err(FileError::invalid(folder, cause, remedy).into());
    if !existing.is_dir() {
        return refusal(format!("{} is not a folder", existing.display()), "name a folder for --spill");
    }
    let volume = system::volume(existing).map_err(FileError::io(folder))?;
    if volume.is_memory {
        return refusal(
            "it is in memory, so spilling there would save none".into(),
            "name a folder on a disk for --spill",
        );
    }
    if needed.0 > 0 && volume.free < needed + MARGIN {
        let cause = format!("its disk has {} free, and --spill needs {}", volume.free, needed + MARGIN);
        return refusal(cause, "free some space, name another disk or raise --memory");
    }
    Ok(())
}

impl Plan {
    /// Opens the slower tier, if the backend has one: `folder`, or else the host's memory. The folder must have
    /// room for so many `processes`.
    pub(crate) fn open_tier(&mut self, folder: Option<&Path>, processes: usize) -> Result<()> {
        self.tier = match folder {
            Some(folder) => {
                check(folder, self.offloaded.total() * processes)?;
                fs::create_dir_all(folder).map_err(FileError::io(folder))?;
                Some(Tier::disk(folder)?)
            }
            None => self.backend.tier.map(|_| Tier::host()),
        };
        Ok(())
    }

    /// `samples`, each put into the slower tier as it is read if the plan counts on that.
    pub(crate) fn stowing<'a, T: Task>(&self, task: &'a T, samples: Samples<'a, T::Sample>) -> Samples<'a, T::Sample> {
        let Some(tier) = self.tier.clone().filter(|_| self.schedule.stows_samples) else { return samples };
        Box::new(samples.map(move |slot| Ok(slot?.map(|sample| task.stow(sample, &tier)))))
    }

    /// Frees `params`, and gives them and the optimizer's `moments` their homes.
    pub(crate) fn house(&self, params: &Params, moments: &Params, device: &Device) {
        params.unload();
        let placement = self.schedule.placement;
        let away = params.iter().filter(|param| placement.holds_away(param));
        away.clone().filter(|param| param.is_frozen()).for_each(|param| param.stream(device));
        let Some(tier) = &self.tier else { return };
        let weights = away.filter(|param| !param.is_frozen());
        let moments = moments.iter().filter(|moment| moment.elements() >= placement.moments);
        weights.chain(moments).for_each(|param| param.keep_in(tier, device));
    }
}
