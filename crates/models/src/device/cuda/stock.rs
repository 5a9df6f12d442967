//! A card that CubeCL runs in its own way: in a build without the patched `cubecl-cuda`, or in a program that set CubeCL
//! up before lowburn could.
//!
//! It needs a toolkit, and each tensor comes from the driver's pool, which only the plan keeps inside the budget.

use cubecl::client::Client;
use cudarc::driver::{
    result,
    sys::{CUmemPool_attribute as PoolAttribute, CUmemoryPool},
};

use super::card::Card;
use crate::device::{
    Limits, Missing,
    gpu::{Driver, Failure, Gpu, MIB},
};

/// The step in which the driver's pool grows.
const CHUNK: u64 = 32 * MIB;
const TOOLKIT: &str = "install a CUDA 12 toolkit that is no newer than the driver, set CUDA_PATH to its folder, and put \
                       its libraries on PATH (Windows) or LD_LIBRARY_PATH";

struct Stock {
    card: Card,
    /// What the program should do so that the card is hosted.
    advice: &'static str,
}

pub(super) fn start(card: Card, advice: &'static str) -> Result<&'static Gpu, Missing> {
    let missing = |cause: String| Missing::new(cause, format!("{advice}, or {TOOLKIT}"));
    // SAFETY: it only tries to load the library.
    let has_compiler = unsafe { cudarc::nvrtc::sys::is_culib_present() };
    if !has_compiler || cubecl::cuda::install::cuda_path().is_none() {
        return Err(missing(format!("{card} is there, but no CUDA 12 toolkit was found")));
    }
    Gpu::start(card.device(), card.title(), Stock { card: card.clone(), advice }, Failure::default())
        .map_err(|cause| missing(format!("{card}: {cause}")))
}

impl Stock {
    /// The pool behind `cuMemAllocAsync`. Without one, CubeCL falls back on `cuMemAlloc`.
    fn pool(&self) -> Option<CUmemoryPool> {
        self.card.enter().ok()?;
        // SAFETY: the handle came from the driver.
        unsafe { result::device::get_mem_pool(self.card.handle) }.ok()
    }
}

impl Driver for Stock {
    fn limits(&self) -> Limits {
        let context = self.card.context_bytes();
        match self.pool() {
            Some(_) => Limits { context, granule: 512, spare: 3 * CHUNK, ..Limits::default() },
            None => Limits { context, granule: 2 * MIB, block: 2 * MIB, ..Limits::default() },
        }
    }

    fn notes(&self) -> Vec<String> {
        vec![format!("warning: nothing enforces the budget on this card; to mend that, {}", self.advice)]
    }

    fn free(&self) -> Option<u64> {
        self.card.free()
    }

    fn held(&self) -> Option<u64> {
        let (attribute, mut bytes) = (PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0u64);
        // SAFETY: the attribute is a 64-bit count of bytes.
        unsafe { result::mem_pool::get_attribute(self.pool()?, attribute, (&raw mut bytes).cast()) }.ok()?;
        Some(bytes)
    }

    /// Sets how much unused memory the pool keeps when the device is waited for. The default, none, is slow.
    fn reserve(&self, _: &Client, mut planned: u64, _budget: u64) -> Result<(), String> {
        if let Some(pool) = self.pool() {
            let attribute = PoolAttribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            // SAFETY: the attribute is a 64-bit count of bytes.
            _ = unsafe { result::mem_pool::set_attribute(pool, attribute, (&raw mut planned).cast()) };
        }
        Ok(())
    }
}
