//! What a process takes because it is one of several.

use lowburn_data::Bytes;
use lowburn_models::{Cost, Kernels, Param, Params};

use super::{
    Backend,
    placement::{Placed, bytes},
    sweeps,
};
use crate::team::{BUCKET, Division, IN_FLIGHT};

/// MPI's code and tables, and what it maps for each of the processes that it talks to most.
const LIBRARY: Bytes = Bytes::mib(24);
const EACH_PEER: Bytes = Bytes::mib(1);
const MOST_PEERS: usize = 32;
/// For a bucket under way: what is sent, what is received, and MPI's own two buffers.
const COPIES_IN_FLIGHT: usize = 4;
/// While a piece is updated: its weights, their gradient, two moments that may have been fetched, and a copy.
const COPIES_ON_DEVICE: usize = 5;
/// What a stage keeps of its meetings for when it runs again, over the most rows that one sample brings to any of them.
const MINUTES: u64 = 12;

/// One process's view of a job in several. It is the same in all of them, so equal budgets give equal plans.
#[derive(Clone, Copy)]
pub(super) struct Sharing<'a> {
    pub(super) division: &'a Division,
    /// The samples of a step, in all processes together.
    pub(super) batch_size: usize,
    bucket: Bytes,
}

impl<'a> Sharing<'a> {
    pub(super) fn new(division: &'a Division, batch_size: usize, params: &Params) -> Self {
        Self { division, batch_size, bucket: bytes(params.iter().map(Param::elements).sum::<usize>().min(BUCKET)) }
    }

    pub(super) fn on_host(&self) -> Bytes {
        LIBRARY + EACH_PEER * self.division.team.size().min(MOST_PEERS) + self.bucket * (COPIES_IN_FLIGHT * IN_FLIGHT)
    }

    /// What the budget pays for. A bucket of a weight that is away is reached through its block, and that block's copy.
    pub(super) fn overhead(&self, backend: &Backend, placed: &Placed) -> Bytes {
        let blocks = if placed.away.weights.0 > 0 { placed.ahead * 2 } else { Bytes(0) };
        // On the CPU an update has the room of the buckets, none of which is then under way.
        blocks + if backend.kernels == Kernels::Cpu { self.on_host() } else { self.bucket * COPIES_ON_DEVICE }
    }

    /// `placed`, with the optimizer's state of whichever process has the most.
    pub(super) fn divide(&self, mut placed: Placed, backend: &Backend) -> Placed {
        let most = |size: &dyn Fn(usize) -> Bytes| {
            let totals = self.division.holdings.iter().map(|tensors| tensors.iter().copied().map(size).sum::<Bytes>());
            totals.max().unwrap_or_default()
        };
        let is_away = |elements: usize| elements >= placed.placement.moments;
        let away = most(&|elements| if is_away(elements) { bytes(elements) } else { Bytes(0) });
        let near = most(&|elements| if is_away(elements) { Bytes(0) } else { backend.footprint(bytes(elements)) });
        (placed.away.optimizer, placed.on_device.optimizer) = (away, near);
        placed
    }

    /// What meetings take beyond what sweeps gather, from the costs of `one` sample and of the `whole` batch: the rows
    /// that are kept, and their gradient while it is summed.
    pub(super) fn meetings(one: &[Cost], whole: &[Cost]) -> u64 {
        let rows = |costs: &[Cost]| costs.iter().filter_map(sweeps::meetings).map(|met| met.rows).collect::<Vec<_>>();
        MINUTES * rows(one).iter().sum::<u64>() + 4 * rows(whole).into_iter().max().unwrap_or(0)
    }
}
