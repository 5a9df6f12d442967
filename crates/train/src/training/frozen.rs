//! Frozen weights are in no checkpoint. Each start loads them from the task's model, and checks that it is the same.

use std::path::Path;

use lowburn_models::{Param, weights::for_each_piece};

use crate::{
    Error, Result, Task, Trainer,
    run::{State, cannot_resume},
};

/// Loads a task that has frozen weights, in every process, and returns their checksum.
pub(super) fn load(task: &impl Task, trainer: &Trainer) -> Result<Option<u32>> {
    if !task.params().iter().any(Param::is_frozen) {
        return Ok(None);
    }
    task.load(trainer.settings.seed, trainer.hardware.device())?;
    let mut checksum = 0;
    for param in task.params().iter().filter(|param| param.is_frozen()) {
        for_each_piece(param, |values| {
            // Adding an adapter of zeros may turn -0 into 0, or not, as the device has it.
            let values: Vec<f32> = values.iter().map(|value| value + 0.0).collect();
            checksum = crc32c::crc32c_append(checksum, bytemuck::cast_slice(&values));
            Ok(())
        })?;
    }
    if trainer.team.gather(checksum)?.iter().any(|&theirs| theirs != checksum) {
        return Err(Error::Usage("the processes have different weights under --model; give them all the same".into()));
    }
    Ok(Some(checksum))
}

pub(super) fn check(saved: Option<&State>, checksum: Option<u32>, folder: &Path) -> Result<()> {
    match saved.is_some_and(|state| state.frozen != checksum) {
        true => Err(cannot_resume(folder, "the frozen weights in --model are not those that it began with".into())),
        false => Ok(()),
    }
}
