//! What CUDA and wgpu share: how CubeCL is set up, how its memory is kept to a plan, and how a failure is noticed.
//!
//! CubeCL's pool carves pages of the size of the largest tensor, and what that wastes cannot be known from shapes. So
//! it is not used: each tensor is an allocation of its own, and goes back when it is dropped.

use std::sync::{
    Mutex, Once,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use burn::{backend::DispatchDevice, tensor::Device};
use burn_cubecl::CubeDevice;
use cubecl::{
    MemoryAllocationMode, MemoryScope,
    client::Client,
    config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig, memory::CudaAllocator, streaming::StreamPolicy},
    future::block_on,
    server::Handle,
};

pub(crate) use super::failure::brief;
pub(super) use super::failure::{Failure, lock};
use super::{Accelerator, Connector, Limits, Precision, failure::unwound, trial};
use crate::{Result, ops::short::Short};

pub(super) const MIB: u64 = 1 << 20;
/// The bytes that an op may allocate for its own use, beyond those that it states.
pub(crate) const OP_SCRATCH: u64 = 80 * MIB;
/// What may be allocated between two waits for a driver that [frees late](Driver::frees_late).
const STRIDE: u64 = 16 * MIB;
/// Kernels number their units and elements with 32 bits, and cuBLAS with 31.
const LARGEST_BUFFER: u64 = (1 << 33) - 4;

/// Every GPU that this process has opened.
static OPENED: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

/// What differs between the backends.
pub(super) trait Driver: Send + Sync {
    /// Looks for what is optional, once a test kernel has run.
    fn examine(&self, _client: &Client) {}

    /// All but the workspace and the largest buffer, which [`Gpu::start`] fills in.
    fn limits(&self) -> Limits;

    /// What the user should know of how the device is run.
    fn notes(&self) -> Vec<String>;

    /// Whether the device is the CPU in disguise.
    fn is_software(&self) -> bool {
        false
    }

    /// The bytes that the device could still give to tensors.
    fn free(&self) -> Option<u64>;

    /// The bytes that the driver holds for tensors, or the most that it has held. `None` if it does not say.
    fn held(&self) -> Option<u64>;

    /// Sets `planned` bytes aside for tensors, which may never take more than `budget`. An error says why the driver
    /// would not, and work can go on.
    fn reserve(&self, _client: &Client, _planned: u64, _budget: u64) -> Result<(), String> {
        Ok(())
    }

    /// Whether a dropped tensor stays on the device until the work that used it is waited for.
    fn frees_late(&self) -> bool {
        false
    }

    /// An error says why products are no faster in `precision` than in fp32.
    fn set_precision(&self, precision: Precision) -> Result<(), &'static str> {
        precision.without_cublas()
    }

    /// Whether [`Driver::multiply`] works.
    fn has_library(&self) -> bool {
        false
    }

    /// Queues `product` with the vendor's library.
    fn multiply(&self, _client: &Client, _product: Product) -> Result<(), String> {
        Err("this device has no library of products".into())
    }

    /// What could connect the device to those of other processes.
    fn connector(&self, _client: &Client) -> Result<Box<dyn Connector>, String> {
        Err("NCCL does not serve this device".into())
    }

    /// The bytes that such a connection has added to the context.
    fn connection_bytes(&self) -> u64 {
        0
    }
}

/// `out = a · b`, or `out += a · b`, as a vendor's library takes it. Each matrix lies wholly inside its handle.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Product {
    /// `a` is `[m, k]` and `b` is `[k, n]`.
    pub(crate) sizes: [usize; 3],
    pub(crate) factors: [Factor; 2],
    /// Row-major, with no gaps.
    pub(crate) out: Handle,
    pub(crate) adds: bool,
    /// What the factors may be rounded to, where tensor cores take that.
    pub(crate) short: Option<Short>,
}

/// A row-major matrix whose rows are `pitch` apart, or the transpose of one.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Factor {
    pub(crate) handle: Handle,
    pub(crate) transposed: bool,
    pub(crate) pitch: usize,
}

/// A GPU on which a test kernel has run.
pub(crate) struct Gpu {
    device: Device,
    name: String,
    limits: Limits,
    cube: CubeDevice,
    client: Client,
    driver: Box<dyn Driver>,
    failure: Failure,
    /// The bytes allocated since room was last made.
    unchecked: AtomicU64,
    peak: AtomicU64,
}

/// Sets CubeCL up. It must come before the first use of a device; a program that has configured CubeCL itself keeps
/// its own settings.
pub(super) fn configure() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let mut config = CubeClRuntimeConfig::default();
        // Whichever thread runs a step, its work is ordered after the last one's and its memory is counted with it.
        config.streaming.policy = StreamPolicy::Single;
        config.memory.cuda.allocator = CudaAllocator::Async;
        config.environment.path = CacheConfig::Directory(crate::cache_folder().join("kernels"));
        CubeClRuntimeConfig::try_set(config.override_from_env());
    });
}

/// Starts CubeCL on `device`, unless it runs there already.
pub(super) fn connect(device: &Device) -> Result<(CubeDevice, Client), String> {
    let DispatchDevice::Cube(cube) = device.as_dispatch().clone() else { unreachable!("it is a GPU") };
    unwound(|| cube.client()).map(|client| (cube, client))
}

impl Gpu {
    /// Takes `device` into use, if a test kernel gives the right answer on it.
    pub(super) fn start(
        device: Device,
        name: String,
        driver: impl Driver + 'static,
        failure: Failure,
    ) -> Result<&'static Self, String> {
        let (cube, client) = connect(&device)?;
        // SAFETY: it only chooses a pool, for the one stream, before anything is allocated.
        unsafe { client.allocation_mode(MemoryAllocationMode::Dedicated) };
        unwound(|| trial::run(&client, &failure))??;
        driver.examine(&client);
        let limits = Limits {
            workspace: OP_SCRATCH + STRIDE,
            largest_buffer: client.properties().memory.max_page_size.min(LARGEST_BUFFER),
            ..driver.limits()
        };
        let (unchecked, peak) = Default::default();
        let gpu = Self { device, name, limits, cube, client, driver: Box::new(driver), failure, unchecked, peak };
        let gpu: &Self = Box::leak(Box::new(gpu));
        lock(&OPENED).push(gpu);
        gpu.recover();
        Ok(gpu)
    }

    /// The GPU behind `device`, if it was opened through [`Hardware`](super::Hardware).
    pub(crate) fn of(device: &CubeDevice) -> Option<&'static Self> {
        lock(&OPENED).iter().copied().find(|gpu| gpu.cube == *device)
    }

    pub(crate) fn is_software(&self) -> bool {
        self.driver.is_software()
    }

    /// Whether [`Gpu::multiply`] works.
    pub(crate) fn has_library(&self) -> bool {
        self.driver.has_library()
    }

    /// Queues `product` with the vendor's library.
    pub(crate) fn multiply(&self, product: Product) {
        if let Err(cause) = self.driver.multiply(&self.client, product) {
            self.fail(&cause);
        }
    }

    /// To be called before `bytes` are allocated.
    pub(crate) fn expect(&self, bytes: u64) {
        if self.unchecked.fetch_add(bytes, Relaxed) + bytes > STRIDE {
            self.make_room(bytes);
        }
    }

    pub(crate) fn fail(&self, cause: &str) {
        self.failure.note(cause);
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure.check()
    }
}

impl Accelerator for Gpu {
    fn device(&self) -> Device {
        self.device.clone()
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn notes(&self) -> Vec<String> {
        self.driver.notes()
    }

    fn limits(&self) -> Limits {
        Limits { context: self.limits.context + self.driver.connection_bytes(), ..self.limits }
    }

    fn make_room(&self, bytes: u64) {
        if self.driver.frees_late() {
            // This returns once CubeCL's thread has made the allocations that were asked for.
            _ = self.client.flush();
            self.peak();
            _ = block_on(self.client.sync());
        }
        self.unchecked.store(bytes, Relaxed);
    }

    fn peak(&self) -> u64 {
        let counted = || self.client.memory_report(MemoryScope::Device).usage().bytes_reserved;
        let now = self.limits().context + self.driver.held().unwrap_or_else(counted);
        self.peak.fetch_max(now, Relaxed).max(now)
    }

    fn free(&self) -> Option<u64> {
        self.driver.free()
    }

    fn reserve(&self, planned: u64, budget: u64) -> Result<(), String> {
        let [planned, budget] = [planned, budget].map(|bytes| bytes.saturating_sub(self.limits().context));
        self.driver.reserve(&self.client, planned, budget)
    }

    fn set_precision(&self, precision: Precision) -> Result<(), &'static str> {
        self.driver.set_precision(precision)
    }

    fn finish(&self) -> Result<()> {
        if let Err(cause) = block_on(self.client.sync()) {
            self.fail(&cause.to_string());
        }
        self.check()
    }

    fn recover(&self) {
        _ = self.finish();
        _ = self.client.memory_cleanup();
        _ = self.finish();
        self.failure.forget();
    }

    fn connector(&self) -> Result<Box<dyn Connector>, String> {
        self.driver.connector(&self.client)
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}
