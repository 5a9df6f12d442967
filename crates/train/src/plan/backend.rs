//! What the planner assumes of each backend: its fixed overhead, and what makes a step slow there.

use lowburn_data::Bytes;
use lowburn_models::{Cost, Hardware, Kernels, Limits};

use super::{Placement, chain::Prices};
use crate::system;

/// The program's own pages, the small allocations and the report. Tests hold it against the measured peak.
/// On Windows the system's own libraries are in the working set too.
const PROCESS: Bytes = Bytes::mib(if cfg!(windows) { 64 } else { 48 });
/// Stacks, heaps and packing buffers of a kernel thread and a decoding thread.
const THREAD: Bytes = Bytes::mib(5);
/// On the host: a GPU's driver, its kernel compiler and the buffers for transfers.
const GPU_DRIVER: Bytes = Bytes::mib(768);
/// The tensors of one stage that may each leave half a block unused.
const ODD_TENSORS: u64 = 8;

/// A device and a thread count, as numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backend {
    pub(crate) kernels: Kernels,
    pub(crate) threads: usize,
    /// What the process takes on the host before it holds any data or tensor.
    pub(crate) host_overhead: Bytes,
    /// The largest single tensor.
    pub(crate) largest_buffer: u64,
    pub(crate) prices: Prices,
    /// Reading one weight and adding to its gradient once, which every micro-batch pays, in floating-point operations.
    pub(crate) weight_price: f64,
    /// Where tensors can be besides the device.
    pub(crate) tier: Option<TierTerms>,
    /// Set once the parameters have their homes, which a later plan must keep.
    pub(crate) placement: Option<Placement>,
    /// Set if another process of the job runs in sweeps.
    pub(crate) must_sweep: bool,
    gpu: Option<Limits>,
}

/// The slower tier, as numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TierTerms {
    /// Moving a byte one way, in floating-point operations.
    pub(crate) price: f64,
    pub(crate) is_disk: bool,
    /// The most that it may hold.
    pub(crate) room: Bytes,
}

impl Backend {
    pub(crate) fn new(hardware: &Hardware, threads: usize) -> Self {
        let cpu = Self {
            kernels: hardware.kernels(),
            threads,
            host_overhead: PROCESS + system::ALLOCATOR_SLACK + THREAD * threads,
            largest_buffer: u64::MAX,
            prices: Prices { stage: 2e7, parked_byte: None },
            weight_price: 150.0,
            tier: None,
            placement: None,
            must_sweep: false,
            gpu: None,
        };
        // A small card, by its data sheet: 3 TFLOPS, 200 GB/s, 1 ms of launches a stage.
        hardware.limits().map_or(cpu, |limits| Self {
            host_overhead: cpu.host_overhead + GPU_DRIVER,
            largest_buffer: limits.largest_buffer,
            prices: Prices { stage: 3e9, parked_byte: None },
            weight_price: 400.0,
            gpu: Some(limits),
            ..cpu
        })
    }

    /// With a folder on a disk of 1 GB/s as the slower tier. Its space is checked once the plan is made.
    pub(crate) fn with_disk(self) -> Self {
        self.with_tier(TierTerms { price: self.disk_price(), is_disk: true, room: Bytes(u64::MAX) })
    }

    /// Moving a byte from a disk, in floating-point operations.
    pub(super) fn disk_price(&self) -> f64 {
        if self.gpu.is_some() { 4000.0 } else { 150.0 }
    }

    /// On a GPU, with `room` of the host's memory as the slower tier, at 2 GB/s.
    pub(crate) fn with_host(self, room: Bytes) -> Self {
        self.gpu.map_or(self, |_| self.with_tier(TierTerms { price: 1500.0, is_disk: false, room }))
    }

    fn with_tier(self, tier: TierTerms) -> Self {
        Self { tier: Some(tier), prices: Prices { parked_byte: Some(2.0 * tier.price), ..self.prices }, ..self }
    }

    pub(crate) fn spills(&self) -> bool {
        self.tier.is_some_and(|tier| tier.is_disk)
    }

    /// Whether a tensor takes little more than its own bytes.
    pub(super) fn packs_tensors(&self) -> bool {
        self.gpu.is_none_or(|gpu| gpu.block == 0)
    }

    /// Whether each tensor of `costs` fits in one buffer.
    pub(super) fn holds(&self, costs: &[Cost]) -> bool {
        costs.iter().all(|cost| cost.largest <= self.largest_buffer)
    }

    pub(super) fn has_room_away(&self, bytes: u64) -> bool {
        bytes <= self.tier.map_or(0, |tier| tier.room.0)
    }

    /// What the budget pays for besides tensors, when those of `stages` stages peak at `activations`.
    pub(crate) fn overhead(&self, activations: u64, stages: usize) -> Bytes {
        let Some(gpu) = self.gpu else { return self.host_overhead };
        let gaps = match gpu.block {
            0 => activations / 32,
            // Tensors that fill just over half a block waste the most. Each size also leaves its last block part empty.
            block => activations.min(stages as u64 * ODD_TENSORS * block / 2) + 4 * block,
        };
        Bytes(gpu.context + gpu.workspace + gpu.spare + gaps)
    }

    /// What a tensor of `bytes` takes.
    pub(crate) fn footprint(&self, bytes: Bytes) -> Bytes {
        self.gpu.map_or(bytes, |gpu| Bytes(gpu.footprint(bytes.0)))
    }
}
