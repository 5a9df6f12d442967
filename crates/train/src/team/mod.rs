//! One job in several processes, which a launcher such as `mpirun` has started.
//!
//! All processes run the same loop, each on its [`Portion`] of every batch, and only the first prints and writes. They
//! talk in two ways:
//!
//! - An [exchange](Team::gather) is a short message from each process to all. It can carry a failure in place of the
//!   message, so a process that fails simply returns its error, and [`Team::agree`] further up hands it to the others
//!   at whichever exchange they have reached.
//! - Tensors cannot carry one. So code that passes tensors comes right after an exchange, and never returns early.

#![cfg_attr(not(feature = "cli"), allow(dead_code))]

mod buckets;
mod cards;
mod division;
mod exchange;
mod launcher;
mod link;
mod mpi;
mod portion;
mod pulse;
mod sameness;

use std::sync::{Arc, OnceLock};

pub(crate) use buckets::{BUCKET, IN_FLIGHT, Summing};
pub(crate) use division::Division;
pub(crate) use exchange::Exact;
use launcher::Launcher;
use link::Link;
use lowburn_models::execution::Peers;
pub use portion::Portion;

use crate::{Error, Result};

static JOINED: OnceLock<Link> = OnceLock::new();

/// The processes of a job. One that is alone is a team too, in which every exchange returns at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Team(Option<&'static Link>);

impl Team {
    /// Joins the other processes, if a launcher has started any. Fails if it has, and they cannot be joined.
    pub(crate) fn join() -> Result<Self> {
        let Some(launcher) = Launcher::find()? else { return Ok(Self(None)) };
        if JOINED.get().is_some() {
            return Err(launcher.refusal("MPI starts only once in a process, and this is its second command"));
        }
        let link = Link::open(&launcher)?;
        let link = JOINED.get_or_init(|| link);
        link.start_pulse();
        Ok(Self(Some(link)))
    }

    /// The team that this process has joined and not left.
    pub(crate) fn current() -> Self {
        Self(JOINED.get().filter(|link| !link.is_closed()))
    }

    /// Waits for all processes to leave. A launcher ends the rest once one has exited, so this comes last.
    pub(crate) fn leave(self) {
        self.0.inspect(|link| link.close());
    }

    pub(crate) fn size(self) -> usize {
        self.0.map_or(1, |link| link.hosts.len())
    }

    /// This process's number, from 0.
    pub(crate) fn rank(self) -> usize {
        self.0.map_or(0, |link| link.rank)
    }

    pub(crate) fn is_alone(self) -> bool {
        self.0.is_none()
    }

    /// Whether this is the process that prints, and writes the run folder.
    pub(crate) fn leads(self) -> bool {
        self.rank() == 0
    }

    /// This process's place among those of its machine, and their number.
    pub(crate) fn on_this_machine(self) -> (usize, usize) {
        let Some(Link { hosts, rank, .. }) = self.0 else { return (0, 1) };
        let count = |among: &[String]| among.iter().filter(|host| **host == hosts[*rank]).count();
        (count(&hosts[..*rank]), count(hosts))
    }

    /// Whether some process has failed or stopped, and waits for the others at an exchange.
    pub(crate) fn is_alarmed(self) -> bool {
        self.0.is_some_and(|link| link.pulse.is_alarmed())
    }

    /// Runs `work` in one process of each machine and then in the others, which find what it has cached.
    pub(crate) fn first_on_each_machine<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.on_this_machine().0 == 0 { self.agree(work()) } else { self.agree(Ok(())).and_then(|()| work()) }
    }

    /// The processes that `are_active`, if this is one of several. Every process must ask.
    pub(crate) fn peers(self, are_active: &[bool]) -> Option<Arc<dyn Peers>> {
        let circle = self.0?.circle(are_active);
        (are_active[self.rank()] && circle.size > 1).then(|| Arc::new(circle) as _)
    }

    /// A sentence on the processes and on what carries their gradients.
    pub(crate) fn description(self) -> Option<String> {
        let link = self.0?;
        let machines = match link.hosts.iter().collect::<std::collections::BTreeSet<_>>().len() {
            1 => "one machine".into(),
            count => format!("{count} machines"),
        };
        let carrier = link.cards.get().map_or_else(|| link.mpi.name.clone(), ToString::to_string);
        Some(format!("{} processes on {machines} sum their gradients by {carrier}", self.size()))
    }

    fn out_of_step(self) -> Error {
        Error::Usage("the processes are not doing the same work; start all with one command and one release".into())
    }
}
