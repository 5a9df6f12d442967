//! Short messages from each process to all, any of which may be a failure.

use std::time::Duration;

use bytemuck::Pod;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{BUCKET, Team, link::Link, pulse::give_up};
use crate::{Error, Result};

/// A float that arrives as it was sent. JSON has no NaN.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Exact(u64);

impl From<f64> for Exact {
    fn from(value: f64) -> Self {
        Self(value.to_bits())
    }
}

impl From<Exact> for f64 {
    fn from(Exact(bits): Exact) -> Self {
        Self::from_bits(bits)
    }
}

/// What the others learn of an error.
#[derive(PartialEq, Serialize, Deserialize)]
struct Failure {
    cause: String,
    code: u8,
    is_sound: bool,
}

impl Team {
    /// `outcome`, unless a process has failed. Then all get the same [`Error::Process`].
    pub(crate) fn agree<T>(self, outcome: Result<T>) -> Result<T> {
        match (self.0, outcome) {
            (None, outcome) | (_, outcome @ Err(Error::Process { .. })) => outcome,
            (Some(link), Ok(value)) => link.exchange::<u8>(&[]).map(|_| value),
            (Some(link), Err(error)) => Err(link.announce(&error)),
        }
    }

    /// Every process's message, in order.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(self, own: T) -> Result<Vec<T>> {
        let Some(link) = self.0 else { return Ok(vec![own]) };
        let all = link.exchange(&line(&own))?;
        let messages = serde_json::Deserializer::from_slice(&all).into_iter().collect::<Result<Vec<T>, _>>();
        messages.ok().filter(|messages| messages.len() == self.size()).ok_or_else(|| self.out_of_step())
    }

    /// Whether any process says so.
    pub(crate) fn any(self, own: bool) -> Result<bool> {
        Ok(self.gather(own)?.contains(&true))
    }

    /// The result of `work`, which only the process `rank` does.
    pub(crate) fn on<T: Serialize + DeserializeOwned>(
        self,
        rank: usize,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // In a list, since JSON cannot tell `Some(None)` from `None`.
        let own = if self.rank() == rank { vec![work()?] } else { Vec::new() };
        self.gather(own)?.swap_remove(rank).pop().ok_or_else(|| self.out_of_step())
    }

    pub(crate) fn on_leader<T: Serialize + DeserializeOwned>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.on(0, work)
    }

    /// Every process's values, end to end.
    pub(crate) fn concatenate(self, own: Vec<f32>) -> Result<Vec<f32>> {
        match self.0 {
            Some(link) => link.exchange(&own),
            None => Ok(own),
        }
    }

    /// Replaces each of `counts` by its sum over all processes, which is exact up to 2²⁴.
    #[cfg_attr(not(feature = "occupancy"), allow(dead_code))]
    pub(crate) fn add_up(self, counts: &mut [u32]) -> Result<()> {
        let Some(Link { mpi, tensors, .. }) = self.agree(Ok(self.0))? else { return Ok(()) };
        for counts in counts.chunks_mut(BUCKET) {
            let sums = mpi.finish(mpi.start_sum(*tensors, counts.iter().map(|&count| count as f32).collect(), None));
            counts.iter_mut().zip(sums).for_each(|(count, sum)| *count = sum as u32);
        }
        Ok(())
    }
}

impl Link {
    /// Every process's values end to end, or the failure that one of them sends in their place.
    fn exchange<T: Pod>(&self, own: &[T]) -> Result<Vec<T>> {
        let (lengths, failures) = self.headers([size_of_val(own), 0], drop);
        if failures.iter().any(|&length| length > 0) {
            return Err(self.verdict(&[], &failures));
        }
        let is_empty = lengths.iter().all(|&length| length == 0);
        Ok(if is_empty { Vec::new() } else { self.mpi.gather(self.exchanges, own, &lengths, drop) })
    }

    /// Meets the others at their next exchange with `error`. If they are too long in coming, it ends the process.
    fn announce(&self, error: &Error) -> Error {
        let failure =
            Failure { cause: error.to_string(), code: error.exit_code(), is_sound: error.leaves_sound_state() };
        let message = line(&failure);
        self.pulse.raise_alarm();
        let watch = |waited: Duration| {
            if waited > self.pulse.timeout && !error.is_interrupt() {
                give_up(&self.signed(self.rank, &failure.cause), failure.code);
            }
        };
        self.verdict(&message, &self.headers([0, message.len()], watch).1)
    }

    /// For each process, the length of its message and that of its failure.
    fn headers(&self, own: [usize; 2], idle: impl Fn(Duration)) -> (Vec<usize>, Vec<usize>) {
        let all = self.mpi.gather(self.exchanges, &[own], &vec![size_of_val(&own); self.hosts.len()], idle);
        all.into_iter().map(Into::<(usize, usize)>::into).unzip()
    }

    /// The one error that all processes return. An interrupt may be no more than the effect of another's failure.
    fn verdict(&self, own: &[u8], lengths: &[usize]) -> Error {
        let all = self.mpi.gather(self.exchanges, own, lengths, drop);
        let ranks = (0..lengths.len()).filter(|&rank| lengths[rank] > 0);
        let failures = serde_json::Deserializer::from_slice(&all).into_iter::<Failure>().map_while(Result::ok);
        let failures: Vec<(usize, Failure)> = ranks.zip(failures).collect();
        let is_interrupt = |failure: &Failure| failure.code == Error::Interrupted.exit_code();
        let Some((rank, first)) = failures.iter().min_by_key(|(_, failure)| (failure.is_sound, is_interrupt(failure)))
        else {
            return Error::Process { cause: "another process has failed".into(), code: 1, is_sound: false };
        };
        let is_common = failures.len() == lengths.len() && failures.iter().all(|(_, failure)| failure == first);
        let cause =
            if is_common || is_interrupt(first) { first.cause.clone() } else { self.signed(*rank, &first.cause) };
        Error::Process { cause, code: first.code, is_sound: first.is_sound }
    }

    fn signed(&self, rank: usize, cause: &str) -> String {
        format!("process {rank} on {}: {cause}", self.hosts[rank])
    }
}

fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message is plain data");
    line.push(b'\n');
    line
}
