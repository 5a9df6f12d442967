//! A thread that hears from all processes several times a second, whatever they are busy with.
//!
//! Not every launcher ends a job that has lost a process, and none notices a machine that has gone silent. The thread's
//! polling also keeps gradients moving while the backward pass goes on.

use std::{
    env, process,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::mpi::{Handle, Mpi};
use crate::console::Console;

/// The seconds for which a process may be silent.
const TIMEOUT: &str = "LOWBURN_MPI_TIMEOUT";
const USUAL_TIMEOUT: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(5);
/// The most that one poll counts as, so that a job that was suspended does not wake to find its time up.
const LONGEST_POLL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Pulse {
    group: Handle,
    pub(super) timeout: Duration,
    is_alarmed: AtomicBool,
    is_leaving: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Pulse {
    pub(super) fn new(group: Handle) -> Self {
        let seconds = env::var(TIMEOUT).ok().and_then(|seconds| seconds.parse().ok()).filter(|&seconds| seconds > 0);
        let (is_alarmed, is_leaving, thread) = Default::default();
        Self { group, timeout: seconds.map_or(USUAL_TIMEOUT, Duration::from_secs), is_alarmed, is_leaving, thread }
    }

    pub(super) fn runs_on(&self, thread: JoinHandle<()>) {
        *self.thread.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread);
    }

    /// Returns once every process is leaving, and ends this one if another falls silent.
    pub(super) fn beat(&self, mpi: &Mpi, leads: bool) {
        let size = mpi.place(self.group).1 as f32;
        // The leader is the first to give up, so that the others seldom have to speak.
        let patience = self.timeout + if leads { Duration::ZERO } else { self.timeout / 8 };
        loop {
            let flags = [&self.is_alarmed, &self.is_leaving].map(|flag| f32::from(flag.load(Relaxed)));
            let mut beat = mpi.start_sum(self.group, flags.into(), None);
            let (mut silence, mut polled) = (Duration::ZERO, Instant::now());
            while !mpi.has_ended(&mut beat) {
                thread::sleep(POLL);
                silence += std::mem::replace(&mut polled, Instant::now()).elapsed().min(LONGEST_POLL);
                if silence > patience {
                    give_up(
                        &format!(
                            "another process has not answered for {} s, so it has died or its machine cannot be \
                             reached. The last checkpoint is whole; go on with --resume, or raise {TIMEOUT}",
                            patience.as_secs()
                        ),
                        1,
                    );
                }
            }
            let counts = mpi.finish(beat);
            self.is_alarmed.fetch_or(counts[0] > 0.0, Relaxed);
            if counts[1] == size {
                return;
            }
            thread::sleep(POLL);
        }
    }

    /// Has every process end a long pass early, and come to the next exchange.
    pub(super) fn raise_alarm(&self) {
        self.is_alarmed.store(true, Relaxed);
    }

    pub(super) fn is_alarmed(&self) -> bool {
        self.is_alarmed.load(Relaxed)
    }

    /// Waits for every process to do the same.
    pub(super) fn stop(&self) {
        self.is_leaving.store(true, Relaxed);
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        _ = thread.map(JoinHandle::join);
    }
}

/// Ends this process without a word to the others. The launcher then ends them, or else their own pulses do.
pub(super) fn give_up(cause: &str, code: u8) -> ! {
    Console::aloud(format!("error: {cause}"));
    process::exit(code.into())
}
