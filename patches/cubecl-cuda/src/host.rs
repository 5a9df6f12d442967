//! Lets the program that embeds this runtime compile the kernels, own the memory and hear of every failure.

use std::{fmt::Debug, sync::Mutex};

use cubecl_core::{ir::DeviceProperties, server::ServerError};
use cubecl_cpp::shared::CompilationOptions;
use cudarc::driver::sys::{CUdeviceptr, CUstream};

/// The program's side of one card. Every call comes from the card's server, with its context current.
///
/// Tensors on a hosted card are contiguous: their rows are not padded.
pub trait Host: Debug + Sync {
    /// Changes what kernels may assume of the card, before any is compiled.
    fn restrict(&self, properties: &mut DeviceProperties, options: &mut CompilationOptions);

    /// Turns CUDA C++ into an image that `cuModuleLoadData` takes, or returns the compiler's log.
    fn compile(&self, source: &str) -> Result<Vec<u8>, String>;

    /// Announces a stream on which kernels and copies will run.
    fn stream_created(&self, stream: CUstream);

    /// Gives a block of `size` bytes, or `None` if there is no room. The runtime then frees what it can and asks again.
    fn allocate(&self, size: u64) -> Option<u64>;

    /// Where `block` is now. It is asked anew for each launch and copy, after that call's allocations.
    fn address(&self, block: u64) -> CUdeviceptr;

    /// Takes `block` back. Work that is already on the stream may still use it.
    fn release(&self, block: u64);

    /// Reports an allocation, copy, compilation or launch that failed for good, or was skipped for an earlier failure.
    fn failed(&self, error: &ServerError);
}

static HOSTS: Mutex<Vec<(usize, &'static dyn Host)>> = Mutex::new(Vec::new());

/// Puts `host` in charge of the card with this index. It has no effect once the card is in use.
pub fn install(card: usize, host: &'static dyn Host) {
    HOSTS.lock().unwrap().push((card, host));
}

pub(crate) fn of(card: usize) -> Option<&'static dyn Host> {
    let hosts = HOSTS.lock().unwrap();
    hosts.iter().find(|(index, _)| *index == card).map(|(_, host)| *host)
}
