//! What the planner assumes of each backend: its fixed overhead, and what makes a step slow there.

use lowburn_data::Bytes;
use lowburn_models::{Hardware, Kernels};

use super::chain::Prices;
use crate::system;

/// The program's own pages, the small allocations and the report. Tests hold it against the measured peak.
const PROCESS: Bytes = Bytes::mib(40);
/// Stacks, heaps and packing buffers of a kernel thread and a decoding thread.
const THREAD: Bytes = Bytes::mib(5);

/// A device and a thread count, as numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backend {
    pub(crate) kernels: Kernels,
    pub(crate) threads: usize,
    /// What the process takes on the host before it holds any data or tensor.
    pub(crate) host_overhead: Bytes,
    /// The same on a GPU.
    pub(crate) device_overhead: Bytes,
    /// The largest single tensor.
    pub(crate) largest_buffer: u64,
    pub(crate) prices: Prices,
    /// Reading one weight and adding to its gradient once, which every micro-batch pays, in floating-point operations.
    pub(crate) weight_price: f64,
}

impl Backend {
    pub(crate) fn new(hardware: &Hardware, threads: usize) -> Self {
        Self {
            kernels: hardware.kernels(),
            threads,
            host_overhead: PROCESS + system::ALLOCATOR_SLACK + THREAD * threads,
            device_overhead: Bytes(0),
            largest_buffer: u64::MAX,
            prices: Prices { stage: 2e7, parked_byte: None },
            weight_price: 150.0,
        }
    }
}
