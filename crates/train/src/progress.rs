//! How far a pass of evaluation or prediction has come.

use std::{fmt, sync::atomic::Ordering};

use crate::{Error, Inference, Result, console::clock};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    /// Samples so far, the skipped ones included.
    pub(crate) done: u64,
    pub(crate) total: Option<u64>,
    pub(crate) seconds: f64,
}

impl Progress {
    /// At the pace so far.
    pub(crate) fn seconds_left(&self) -> Option<f64> {
        Some(self.seconds * self.total?.saturating_sub(self.done) as f64 / self.done.max(1) as f64)
    }
}

impl Inference<'_> {
    /// Reports on a pass after each of its batches. An error means that the pass should end.
    pub(crate) fn reached(&self, progress: Progress) -> Result<()> {
        if self.interrupt.load(Ordering::Relaxed) || self.team.is_alarmed() {
            return Err(Error::Interrupted);
        } else if let Some(watch) = self.watch {
            return watch(progress);
        }
        self.console.progress(false, || progress.to_string());
        Ok(())
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Running the model: {}", self.done)?;
        match self.total.zip(self.seconds_left()) {
            Some((total, left)) => {
                write!(f, "/{total}  {:.1}/s  {} left", self.done as f64 / self.seconds, clock(left))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_pace() {
        let progress = Progress { done: 100, total: Some(400), seconds: 25.0 };
        assert_eq!(progress.to_string(), "Running the model: 100/400  4.0/s  1m15s left");
    }
}
