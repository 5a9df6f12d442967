//! An NVIDIA card through its driver, with kernels compiled at run time by NVRTC.
//!
//! CubeCL and cudarc panic on a missing library, so everything that they need is looked for here first.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use burn::tensor::Device;
use cubecl::{client::Client, future::block_on};
use cudarc::driver::{
    DriverError, result,
    sys::{self, CUdevice_attribute as Attribute, CUmemPool_attribute as PoolAttribute},
};

use super::{
    Limits, Missing,
    gpu::{self, Driver, Failure, Gpu, MIB},
};

/// As `cuDriverGetVersion` spells CUDA 12.0.
const OLDEST_DRIVER: i32 = 12_000;
/// The context's fixed part, and the kernels' code.
const CONTEXT: u64 = 224 * MIB;
/// The context also reserves a stack for every thread that the card can run at once: 1 KiB, more if a kernel spills.
const STACK: u64 = 2048;
/// The step in which the driver's pool grows.
const CHUNK: u64 = 32 * MIB;
/// What Burn's matmul includes on a card with tensor cores. Its other kernels need no header.
const HEADERS: [&str; 3] = ["mma.h", "crt/mma.h", "cuda_fp16.h"];

const DRIVER: &str = "install NVIDIA's driver, version 525 or later";
const TOOLKIT: &str = "install a CUDA 12 toolkit that is no newer than the driver, set CUDA_PATH to its folder, and put \
                       its libraries on PATH (Windows) or LD_LIBRARY_PATH";

struct Cuda {
    context: sys::CUcontext,
    /// The pool behind `cuMemAllocAsync`. Without one, CubeCL falls back on `cuMemAlloc`.
    pool: Option<sys::CUmemoryPool>,
    threads: u64,
    /// What the pool may hold.
    limit: AtomicU64,
    /// Whether the pool has been seen to grow where it had room, and so must be trimmed before it would pass the limit.
    hoards: AtomicBool,
}

// SAFETY: the driver's handles may be used from any thread, and the primary context is never released.
unsafe impl Send for Cuda {}
// SAFETY: as above; the driver's calls are thread-safe.
unsafe impl Sync for Cuda {}

/// Opens the card with this index.
pub(super) fn open(index: usize) -> Result<&'static Gpu, Missing> {
    static OPENED: Mutex<Vec<(usize, Result<&Gpu, Missing>)>> = Mutex::new(Vec::new());
    let mut opened = gpu::lock(&OPENED);
    if let Some((_, earlier)) = opened.iter().find(|(known, _)| *known == index) {
        return earlier.clone();
    }
    let gpu = start(index);
    opened.push((index, gpu.clone()));
    gpu
}

fn start(index: usize) -> Result<&'static Gpu, Missing> {
    let card = find_card(index)?;
    find_compiler()?;
    let busy = |cause| Missing::new(describe(cause), "close other programs that use the card");
    let name = result::device::get_name(card).map_err(busy)?;
    let driver = Cuda::new(card).map_err(busy)?;
    gpu::configure();
    Gpu::start(Device::cuda(index), format!("{name} (cuda:{index})"), driver, Failure::default())
        .map_err(|cause| Missing::new(format!("{name}: {cause}"), TOOLKIT))
}

fn find_card(index: usize) -> Result<sys::CUdevice, Missing> {
    // SAFETY: it only tries to load the library.
    if !unsafe { sys::is_culib_present() } {
        return Err(Missing::new("NVIDIA's driver was not found", DRIVER));
    }
    let failed = |cause| Missing::new(format!("NVIDIA's driver did not start ({})", describe(cause)), DRIVER);
    result::init().map_err(failed)?;
    let mut version = 0;
    // SAFETY: `version` outlives the call.
    unsafe { sys::cuDriverGetVersion(&raw mut version) }.result().map_err(failed)?;
    if version < OLDEST_DRIVER {
        return Err(Missing::new(format!("the driver is for CUDA {}.{}", version / 1000, version % 1000 / 10), DRIVER));
    }
    let count = result::device::get_count().map_err(failed)?;
    match i32::try_from(index) {
        Ok(index) if index < count => result::device::get(index).map_err(failed),
        _ => Err(Missing::new(
            format!("the driver sees {count} card(s), numbered from 0"),
            "choose one that nvidia-smi lists, and check CUDA_VISIBLE_DEVICES",
        )),
    }
}

fn find_compiler() -> Result<(), Missing> {
    // SAFETY: it only tries to load the library.
    if !unsafe { cudarc::nvrtc::sys::is_culib_present() } {
        return Err(Missing::new("there is a card, but NVRTC, CUDA's run-time compiler, was not found", TOOLKIT));
    }
    let include = cubecl::cuda::install::cuda_path().map(|folder| folder.join("include"));
    let include = include.ok_or_else(|| Missing::new("there is a card, but no CUDA toolkit was found", TOOLKIT))?;
    match HEADERS.map(|header| include.join(header)).into_iter().find(|header| !header.is_file()) {
        Some(header) => Err(Missing::new(format!("there is a card, but {} is missing", header.display()), TOOLKIT)),
        None => Ok(()),
    }
}

/// The error's code. cudarc's own `Display` asks the driver for a text, and panics if that fails too.
fn describe(cause: DriverError) -> String {
    format!("{:?}", cause.0)
}

impl Cuda {
    fn new(card: sys::CUdevice) -> Result<Self, DriverError> {
        // SAFETY: `card` came from the driver. Its primary context is the one that CubeCL uses.
        unsafe {
            let attribute = |name| result::device::get_attribute(card, name).map(|value| value.max(0) as u64);
            let threads = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
                * attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
            let context = result::primary_ctx::retain(card)?;
            result::ctx::set_current(context)?;
            let pooled = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED).is_ok_and(|has| has > 0);
            let pool = pooled.then(|| result::device::get_mem_pool(card).ok()).flatten();
            Ok(Self { context, pool, threads, limit: AtomicU64::new(u64::MAX), hoards: AtomicBool::new(false) })
        }
    }

    /// Makes the context this thread's.
    fn enter(&self) -> Option<()> {
        // SAFETY: the context lives as long as the process.
        unsafe { result::ctx::set_current(self.context) }.ok()
    }

    fn pool_bytes(&self, attribute: PoolAttribute) -> Option<u64> {
        let (pool, mut bytes) = (self.enter().and(self.pool)?, 0u64);
        // SAFETY: the attributes that are asked for are 64-bit counts of bytes.
        unsafe { result::mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast()) }.ok()?;
        Some(bytes)
    }

    fn reserved(&self) -> u64 {
        self.pool_bytes(PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT).unwrap_or(0)
    }

    /// Sets how much unused memory the pool keeps when the device is waited for. The default, none, is slow.
    fn keep(&self, mut bytes: u64) {
        if let Some(pool) = self.enter().and(self.pool) {
            let attribute = PoolAttribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            // SAFETY: the attribute is a 64-bit count of bytes.
            _ = unsafe { result::mem_pool::set_attribute(pool, attribute, (&raw mut bytes).cast()) };
        }
    }

    /// Frees two holes and asks for their sum. The pool should map their pages anew, and not grow.
    fn grows_beside_holes(&self, client: &Client) -> bool {
        let [first, _kept, third] = [(); 3].map(|()| client.empty(CHUNK as usize));
        _ = client.flush();
        let before = self.reserved();
        drop((first, third));
        let _both = client.empty(2 * CHUNK as usize);
        _ = client.flush();
        self.reserved() > before
    }
}

impl Driver for Cuda {
    fn limits(&self) -> Limits {
        let context = CONTEXT + STACK * self.threads;
        match self.pool {
            // The pool's part-filled chunks, and `grows_beside_holes`, need room that no tensor accounts for.
            Some(_) => Limits { context, granule: 512, spare: 3 * CHUNK, ..Limits::default() },
            None => Limits { context, granule: 2 * MIB, block: 2 * MIB, ..Limits::default() },
        }
    }

    fn free(&self) -> Option<u64> {
        self.enter()?;
        result::mem_get_info().ok().map(|(free, _)| free as u64)
    }

    fn held(&self) -> Option<u64> {
        self.pool_bytes(PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
    }

    fn examine(&self, client: &Client) {
        self.keep(u64::MAX);
        self.hoards.store(self.grows_beside_holes(client), Relaxed);
        self.keep(0);
    }

    fn confine(&self, bytes: u64) {
        self.limit.store(bytes, Relaxed);
        self.keep(bytes);
    }

    fn make_room(&self, client: &Client, bytes: u64) {
        let (reserved, limit) = (self.reserved(), self.limit.load(Relaxed));
        if reserved > limit {
            self.hoards.store(true, Relaxed);
        }
        if self.hoards.load(Relaxed) && reserved + bytes + CHUNK > limit {
            // CubeCL frees dropped tensors at its next allocation, and the pool gives up only what the GPU is done with.
            drop(client.empty(4));
            _ = block_on(client.sync());
            self.trim();
        }
    }

    fn trim(&self) {
        if let Some(pool) = self.enter().and(self.pool) {
            // SAFETY: it releases only memory that no allocation uses.
            _ = unsafe { result::mem_pool::trim_to(pool, 0) };
        }
    }
}
