//! The trainer as a library: derived costs, meetings, stock Burn modules and the examples.

#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod costs;
pub mod counting;
mod examples;
mod meetings;
mod modules;

use lowburn_train::{Bytes, OptimizerKind, Settings, Task, Trainer, models::DeviceChoice};

use crate::harness::{Sandbox, assert_same_tensors};

const STEPS: u64 = 3;

fn settings(batch_size: usize, budget: Bytes) -> Settings {
    let mut settings = Settings::default();
    (settings.device, settings.memory, settings.threads) = (DeviceChoice::Cpu, Some(budget), Some(2));
    (settings.batch_size, settings.max_steps) = (batch_size, Some(STEPS));
    (settings.optimizer, settings.lr) = (OptimizerKind::Sgd, 0.05);
    settings
}

fn trainer(batch_size: usize, budget: Bytes) -> Trainer {
    Trainer::new(settings(batch_size, budget)).unwrap().quiet()
}

/// Trains `task` into `tight` at its minimum and into `ample`, and compares them. Returns the first's micro-batch.
#[track_caller]
fn assert_same_at_any_budget(task: &impl Task, batch_size: usize, here: &Sandbox) -> usize {
    let ample = trainer(batch_size, Bytes::gib(16)).train(task, &here.path("ample")).unwrap().plan;
    let tight = trainer(batch_size, ample.minimum_bytes).train(task, &here.path("tight")).unwrap().plan;
    assert_ne!((tight.micro_batch, &tight.recomputed), (ample.micro_batch, &ample.recomputed), "the case is too small");
    for part in ["weights", "optimizer"] {
        assert_same_tensors(&here.checkpoint("tight", STEPS, part), &here.checkpoint("ample", STEPS, part));
    }
    tight.micro_batch
}
