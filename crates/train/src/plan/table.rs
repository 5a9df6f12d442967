//! The plan in words.

use std::fmt;

use super::Plan;
use crate::settings::exactly;

/// The most recomputed stages that are named.
const NAMED: usize = 6;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, bytes) in self.breakdown.lines().into_iter().filter(|(_, bytes)| bytes.0 > 0) {
            writeln!(f, "  {name:<12}{bytes:>10}")?;
        }
        let (budget, minimum) = (self.budget_bytes, exactly(self.minimum_bytes));
        writeln!(
            f,
            "  {:<12}{:>10}  of a budget of {budget}; the minimum is {minimum}",
            "planned", self.planned_bytes
        )?;
        if let Some(host) = self.host_bytes {
            writeln!(f, "  {:<12}{host:>10}  outside the budget", "host")?;
        }
        self.write_offloaded(f)?;
        if self.streamed_bytes.0 > 0 {
            writeln!(
                f,
                "  {:<12}{:>10}  of frozen weights, read from the model's file at each use",
                "streamed", self.streamed_bytes
            )?;
        }
        let share = self.batch_size.div_ceil(self.processes);
        if self.processes > 1 {
            let (processes, whole) = (self.processes, self.batch_size);
            writeln!(f, "  processes   {processes} split each batch of {whole}; this plan is for one of them")?;
        }
        match share.div_ceil(self.micro_batch) {
            1 => writeln!(f, "  batch       {share} at once")?,
            slices if self.schedule.sweeps.is_some() => writeln!(
                f,
                "  batch       {}, in up to {slices} slices of {} that meet where the model needs them to",
                share, self.micro_batch
            )?,
            parts => writeln!(f, "  batch       {}, in up to {parts} parts of {}", share, self.micro_batch)?,
        }
        match &self.recomputed[..] {
            [] => writeln!(f, "  recomputed  nothing")?,
            few if few.len() <= NAMED => writeln!(f, "  recomputed  {}", few.join(", "))?,
            many => writeln!(f, "  recomputed  {} stages, from {} to {}", many.len(), many[0], many[many.len() - 1])?,
        }
        write!(f, "  time        about {:.2} times that with unlimited memory", self.relative_time)
    }
}

impl Plan {
    /// What goes to the slower tier.
    fn write_offloaded(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = self.offloaded.lines().into_iter().filter(|(_, bytes)| bytes.0 > 0);
        let held = held.map(|(name, bytes)| format!("{name} {bytes}")).collect::<Vec<_>>().join(", ");
        match self.spill_written_bytes {
            Some(_) if held.is_empty() => writeln!(f, "  on disk     nothing; the job fits without --spill"),
            Some(written) => {
                writeln!(f, "  {:<12}{:>10}  {held}", "on disk", self.offloaded.total())?;
                writeln!(f, "  {:<12}{written:>10}  in each step, at most", "written")
            }
            None if held.is_empty() => Ok(()),
            None => writeln!(f, "  {:<12}{:>10}  of that: {held}", "on the host", self.offloaded.total()),
        }
    }

    /// What `--spill` would do for a job that was refused without it.
    fn offer_of_spill(&self) -> String {
        let lower = self.minimum_with_spill_bytes.filter(|&minimum| minimum < self.minimum_bytes);
        let offer = |minimum| format!(". With --spill DIR, which uses the disk, it is {}", exactly(minimum));
        lower.map(offer).unwrap_or_default()
    }

    /// Why the job was refused, and what to do.
    pub(crate) fn refusal(&self) -> String {
        let advice: String = self.advice.iter().map(|advice| format!("\n  {advice}")).collect();
        if self.schedule.limit == u64::MAX {
            let largest = lowburn_data::Bytes(self.backend.largest_buffer);
            return format!(
                "one tensor is over this device's limit of {largest}, at any budget; try{advice}\n  --device cpu"
            );
        }
        let (budget, minimum) = (self.budget_bytes, self.minimum_bytes);
        let lower = if advice.is_empty() { advice } else { format!(". To lower it, try{advice}") };
        format!(
            "the job does not fit in {budget}: the minimum is {minimum}, so --memory {} will do{}{lower}",
            exactly(minimum),
            self.offer_of_spill()
        )
    }
}
