//! This process's connection to the others.

use std::{
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use bytemuck::Pod;
use lowburn_models::execution::{Cards, Peers};

use super::{
    launcher::Launcher,
    mpi::{Handle, Mpi},
    pulse::Pulse,
};
use crate::Result;

/// Collectives of one group must start in the same order everywhere, so each kind of traffic has a group of its own.
#[derive(Debug)]
pub(super) struct Link {
    pub(super) mpi: Mpi,
    pub(super) rank: usize,
    /// The name of each process's machine.
    pub(super) hosts: Vec<String>,
    pub(super) exchanges: Handle,
    pub(super) tensors: Handle,
    pub(super) pulse: Pulse,
    /// What carries gradients and weights in place of MPI.
    pub(super) cards: OnceLock<Box<dyn Cards>>,
    /// The processes that have this one's card.
    pub(super) card_sharers: OnceLock<usize>,
    /// Which processes had samples in the last step, and the group of those that are like this one in that.
    meetings: Mutex<(Vec<bool>, Handle)>,
    is_closed: AtomicBool,
}

/// The processes that hold a step's meetings.
pub(super) struct Circle {
    mpi: &'static Mpi,
    group: Handle,
    pub(super) size: usize,
}

impl Link {
    pub(super) fn open(launcher: &Launcher) -> Result<Self> {
        let names = launcher.libraries();
        let Some(library) = names.iter().find_map(|name| Mpi::load(name)) else {
            let names: Vec<_> = names.iter().map(|name| name.to_string_lossy()).collect();
            return Err(launcher.refusal(&format!("no MPI library loads (tried {})", names.join(", "))));
        };
        let mpi = Mpi::start(library).map_err(|cause| launcher.refusal(&cause))?;
        // One MPI's library under another's launcher starts without any error, as a job of one process.
        let (rank, size) = mpi.place(mpi.world);
        if size != launcher.size {
            mpi.finalize();
            return Err(launcher.refusal(&format!("{} finds {size}, so it is not this launcher's", mpi.name)));
        }
        let [exchanges, tensors, meetings, beats] = [(); 4].map(|()| mpi.split(true));
        let (names, _) = gather(&mpi, exchanges, format!("{}\0", mpi.host()).as_bytes());
        Ok(Self {
            hosts: String::from_utf8_lossy(&names).split_terminator('\0').map(Into::into).collect(),
            mpi,
            rank,
            exchanges,
            tensors,
            pulse: Pulse::new(beats),
            cards: OnceLock::new(),
            card_sharers: OnceLock::new(),
            meetings: Mutex::new((vec![true; size], meetings)),
            is_closed: AtomicBool::new(false),
        })
    }

    pub(super) fn start_pulse(&'static self) {
        self.pulse.runs_on(thread::spawn(|| self.pulse.beat(&self.mpi, self.rank == 0)));
    }

    /// The processes that are like this one in whether they `are_active`. Every process must ask.
    pub(super) fn circle(&'static self, are_active: &[bool]) -> Circle {
        let (were_active, group) = &mut *self.meetings.lock().unwrap_or_else(PoisonError::into_inner);
        if were_active != are_active {
            self.mpi.free(*group);
            (*were_active, *group) = (are_active.to_vec(), self.mpi.split(are_active[self.rank]));
        }
        Circle { mpi: &self.mpi, group: *group, size: self.mpi.place(*group).1 }
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.pulse.stop();
        self.mpi.finalize();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }
}

impl Peers for Circle {
    fn gather(&self, own: &[f32]) -> (Vec<f32>, usize) {
        gather(self.mpi, self.group, own)
    }

    fn sum(&self, own: &[f32]) -> Vec<f32> {
        self.mpi.finish(self.mpi.start_sum(self.group, own.to_vec(), None))
    }
}

/// The values of all of `group` end to end, and where this process's `own` begin among them.
fn gather<T: Pod>(mpi: &Mpi, group: Handle, own: &[T]) -> (Vec<T>, usize) {
    let (rank, size) = mpi.place(group);
    let lengths = mpi.gather(group, &[size_of_val(own)], &vec![size_of::<usize>(); size], drop);
    (mpi.gather(group, own, &lengths, drop), lengths[..rank].iter().sum::<usize>() / size_of::<T>())
}
