//! What a run asks for besides its budget: steps, disk space, and memory that the machine really has.

use std::fmt;

use lowburn_data::Bytes;
use serde::Serialize;

use crate::{Outline, Plan, Settings, system};

/// One checkpoint is kept while the next is written, and the old model while the new one is.
const CHECKPOINTS_AT_ONCE: usize = 2;
const MODELS_AT_ONCE: usize = 2;
/// A step's line in `metrics.jsonl` and its record for TensorBoard.
const LOGGED_IN_A_STEP: u64 = 400;
/// The report, the tokenizer's files and the lists of samples.
const OTHER_FILES: Bytes = Bytes::mib(16);

#[derive(Debug, Serialize)]
pub(crate) struct Outlook {
    pub(crate) steps: u64,
    pub(crate) steps_per_epoch: u64,
    /// The most that the run folder holds, which is while it saves.
    disk_bytes: Bytes,
    /// With `--spill`, a bound on what all steps write there.
    #[serde(skip_serializing_if = "Option::is_none")]
    run_written_bytes: Option<Bytes>,
}

impl Outlook {
    pub(crate) fn new(settings: &Settings, outline: &Outline, plan: &Plan) -> Self {
        let steps_per_epoch = outline.samples.div_ceil(settings.batch_size as u64).max(1);
        let steps = settings.steps(steps_per_epoch);
        let model = plan.breakdown.weights + plan.offloaded.weights + plan.streamed_bytes;
        // It may hold a copy of the best model beside its own weights.
        let checkpoint = model * 2 + (plan.breakdown.optimizer + plan.offloaded.optimizer) * plan.processes;
        let logs = Bytes(steps.saturating_mul(LOGGED_IN_A_STEP));
        let disk_bytes = checkpoint * CHECKPOINTS_AT_ONCE + model * MODELS_AT_ONCE + logs + OTHER_FILES;
        let run_written_bytes = plan.spill_written_bytes.map(|step| Bytes(step.0.saturating_mul(steps)));
        Self { steps, steps_per_epoch, disk_bytes, run_written_bytes }
    }
}

/// Lines that go on from those of the plan.
impl fmt::Display for Outlook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  steps       {}, at {} an epoch", self.steps, self.steps_per_epoch)?;
        if let Some(written) = self.run_written_bytes.filter(|written| written.0 > 0) {
            writeln!(f, "  wear        up to {written} written to --spill in the run")?;
        }
        write!(f, "  disk        up to {} in the run folder", self.disk_bytes)
    }
}

/// A warning if this machine cannot give what the budget allows or what the plan takes on the host, in each of
/// its `processes`.
pub(crate) fn host_shortage(plan: &Plan, processes: usize) -> Option<String> {
    let (budget, planned) = (plan.budget_bytes, plan.planned_bytes * processes);
    let free = system::free_memory()?;
    let consequence = "so the system may swap or kill the run; close other programs";
    match plan.host_bytes.map(|host| host * processes) {
        Some(host) if host > free => {
            Some(format!("the run takes {host} on the host and {free} is free, {consequence}"))
        }
        None if plan.fits && planned > free => {
            Some(format!("the plan takes {planned} and this machine has {free} free, {consequence}, or lower --memory"))
        }
        None => system::installed_memory()
            .filter(|&installed| budget > installed)
            .map(|installed| format!("the budget is {budget}, but this machine has only {installed}; check --memory")),
        Some(_) => None,
    }
}
