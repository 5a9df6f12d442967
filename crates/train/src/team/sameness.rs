//! Checks that all processes were given one job, and makes their plans able to run side by side.

use std::collections::BTreeMap;

use lowburn_data::Key;

use crate::{Error, Outline, Plan, Result, Task, Trainer, optimizer::Optimizer, run::settings_table};

/// The settings that may differ between processes. The data's paths may, since it is known by its fingerprint.
const OWN: [&str; 8] = ["memory", "spill", "device", "threads", "data", "val", "labels", "root"];

impl Trainer {
    /// Fails in each process whose job is not the leader's.
    pub(crate) fn check_same_job(&self, task: &impl Task, outline: &Outline) -> Result<()> {
        if self.team.is_alone() {
            return Ok(());
        }
        let own = self.particulars(task, outline)?;
        let leaders: BTreeMap<String, String> = self.team.on_leader(|| Ok(own.clone()))?;
        let Some(name) = own.keys().chain(leaders.keys()).find(|name| own.get(*name) != leaders.get(*name)) else {
            return Ok(());
        };
        let [here, there] = [&own, &leaders].map(|job| job.get(name).map_or("not set", String::as_str));
        Err(Error::Usage(format!(
            "{name} is {here} here, and {there} in process 0; give every process the same flags, and the same data, \
             model and run folder"
        )))
    }

    fn particulars(&self, task: &impl Task, outline: &Outline) -> Result<BTreeMap<String, String>> {
        let settings = settings_table(self)?.into_iter().filter(|(key, _)| !OWN.contains(&key.as_str()));
        let settings = settings.map(|(key, value)| (format!("--{}", key.replace('_', "-")), value.to_string()));
        let digest = |text: &str| Key::new(0).named(text).bits() as u32;
        let shapes: String =
            task.params().iter().map(|param| format!("{} {:?}", param.name(), param.shape())).collect();
        let device = self.hardware.choice().to_string();
        let (samples, unit, fingerprint) = (outline.samples, &outline.unit, digest(&outline.fingerprint));
        let others = [
            ("the release", env!("CARGO_PKG_VERSION").to_owned()),
            ("the kind of device", device.split(':').next().unwrap_or_default().to_owned()),
            ("the data", format!("{samples} {unit} with the fingerprint {fingerprint:08x}")),
            ("the model", format!("of the shapes {:08x}", digest(&shapes))),
        ];
        Ok(settings.chain(others.map(|(name, value)| (name.to_owned(), value))).collect())
    }

    /// `plan`, or one in sweeps if another process's budget needs them. Sweeps go back through a stage's meetings in
    /// another order than a batch in one piece does.
    pub(crate) fn compatible_plan(&self, task: &impl Task, optimizer: &Optimizer, plan: Plan) -> Result<Plan> {
        let sweeps = plan.schedule.sweeps.is_some();
        if self.team.any(sweeps)? == sweeps {
            return Ok(plan);
        }
        let mut backend = plan.backend;
        backend.must_sweep = true;
        Ok(self.plan_within(task, Some(optimizer), self.room(), backend))
    }
}
