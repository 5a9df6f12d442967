//! What CUDA and wgpu share: how CubeCL is set up, how its memory is kept to a plan, and how a failure is noticed.
//!
//! CubeCL's pool carves pages of the size of the largest tensor, and what that wastes cannot be known from shapes. So
//! it is not used: each tensor is an allocation of its own from the driver's pool, and goes back when it is dropped.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, MutexGuard, Once, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use burn::{
    backend::DispatchDevice,
    tensor::{Device, TensorData},
};
use burn_cubecl::CubeDevice;
use cubecl::{
    MemoryAllocationMode, MemoryScope,
    client::Client,
    config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig, memory::CudaAllocator, streaming::StreamPolicy},
};

use super::{Accelerator, Limits, tuning};
use crate::{Error, Result, ops};

pub(super) const MIB: u64 = 1 << 20;
/// What may be allocated between two calls of [`Driver::make_room`].
const STRIDE: u64 = 16 * MIB;
/// Kernels number their units and elements with 32 bits.
const LARGEST_BUFFER: u64 = 1 << 33;

/// Every GPU that this process has opened.
static OPENED: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

/// What differs between the backends.
pub(super) trait Driver: Send + Sync {
    /// All but the workspace and the largest buffer, which [`Gpu::start`] fills in.
    fn limits(&self) -> Limits;

    /// Whether the device is the CPU in disguise.
    fn is_software(&self) -> bool {
        false
    }

    /// The bytes that the device could still give to this process.
    fn free(&self) -> Option<u64>;

    /// The bytes that the driver holds for tensors, or the most that it has held. `None` if it does not say.
    fn held(&self) -> Option<u64>;

    /// Learns how the driver's pool behaves, while it is still empty.
    fn examine(&self, _client: &Client) {}

    /// Sets what the driver may hold for tensors.
    fn confine(&self, _bytes: u64) {}

    /// Sees to it that dropped tensors do not stay on the device beside `bytes` of new ones.
    fn make_room(&self, client: &Client, bytes: u64);

    /// Hands all unused memory back.
    fn trim(&self) {}
}

/// The first failure since the last recovery. Work on a GPU is asynchronous, so it is kept until a result is asked for.
#[derive(Clone, Default)]
pub(super) struct Failure(Arc<Mutex<Option<String>>>);

impl Failure {
    pub(super) fn note(&self, cause: &str) {
        lock(&self.0).get_or_insert_with(|| brief(cause));
    }
}

/// A GPU on which a test kernel has run.
pub(crate) struct Gpu {
    pub(crate) is_software: bool,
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
        #[cfg(feature = "autotune")]
        {
            config.compilation.cache = true;
        }
        CubeClRuntimeConfig::try_set(config.override_from_env());
    });
}

impl Gpu {
    /// Takes `device` into use, if a test kernel gives the right answer on it.
    pub(super) fn start(
        device: Device,
        name: String,
        driver: impl Driver + 'static,
        failure: Failure,
    ) -> Result<&'static Self, String> {
        let DispatchDevice::Cube(cube) = device.as_dispatch().clone() else { unreachable!("it is a GPU") };
        let client = unwound(|| cube.client())?;
        // SAFETY: it only chooses a pool, for the one stream, before anything is allocated.
        unsafe { client.allocation_mode(MemoryAllocationMode::Dedicated) };
        let limits = Limits {
            workspace: ops::gpu::workspace(&client) + STRIDE,
            largest_buffer: client.properties().memory.max_page_size.min(LARGEST_BUFFER),
            ..driver.limits()
        };
        let (is_software, driver) = (driver.is_software(), Box::new(driver));
        let (unchecked, peak) = Default::default();
        let gpu = Self { is_software, device, name, limits, cube, client, driver, failure, unchecked, peak };
        let gpu: &Self = Box::leak(Box::new(gpu));
        lock(&OPENED).push(gpu);
        unwound(|| gpu.test())??;
        gpu.driver.examine(&gpu.client);
        if cfg!(feature = "autotune") {
            tuning::measure_bandwidth(&gpu.client, &gpu.device);
        }
        gpu.recover();
        Ok(gpu)
    }

    fn test(&self) -> Result<(), String> {
        let halves = ops::upload::<2>(TensorData::new(vec![0.5f32; 2], [2, 1]), &self.device);
        match ops::read(ops::linear::add_column_sums(halves, ops::upload(TensorData::from([0.0f32]), &self.device))) {
            Ok(sum) if sum == [1.0] => Ok(()),
            Ok(sum) => Err(format!("a test kernel made {sum:?} of 0.5 + 0.5")),
            Err(Error::Device(cause)) => Err(format!("a test kernel failed ({cause})")),
            Err(other) => Err(other.to_string()),
        }
    }

    /// The GPU behind `device`, if it was opened through [`Hardware`](super::Hardware).
    pub(crate) fn of(device: &CubeDevice) -> Option<&'static Self> {
        lock(&OPENED).iter().copied().find(|gpu| gpu.cube == *device)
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
        lock(&self.failure.0).clone().map_or(Ok(()), |cause| Err(Error::Device(cause)))
    }
}

impl Accelerator for Gpu {
    fn device(&self) -> Device {
        self.device.clone()
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn make_room(&self, bytes: u64) {
        // This returns once CubeCL's thread has made the allocations that were asked for, not once the GPU is done.
        _ = self.client.flush();
        self.peak();
        self.driver.make_room(&self.client, bytes.max(STRIDE));
        self.unchecked.store(bytes, Relaxed);
    }

    fn peak(&self) -> u64 {
        let counted = || self.client.memory_report(MemoryScope::Device).usage().bytes_reserved;
        let now = self.limits.context + self.driver.held().unwrap_or_else(counted);
        self.peak.fetch_max(now, Relaxed).max(now)
    }

    fn free(&self) -> Option<u64> {
        self.driver.free()
    }

    fn confine(&self, bytes: u64) {
        self.driver.confine(bytes.saturating_sub(self.limits.context));
    }

    fn finish(&self) -> Result<()> {
        if let Err(cause) = cubecl::future::block_on(self.client.sync()) {
            self.fail(&cause.to_string());
        }
        self.check()
    }

    fn recover(&self) {
        _ = self.finish();
        _ = self.client.memory_cleanup();
        _ = self.finish();
        self.driver.trim();
        *lock(&self.failure.0) = None;
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// CubeCL panics where a driver refuses to start, and its tuner where no candidate can run.
pub(crate) fn unwound<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        brief(text.unwrap_or("it stopped without a reason"))
    })
}

/// One line of a message that may go on with a kernel's source or a backtrace.
pub(crate) fn brief(message: &str) -> String {
    const MOST: usize = 400;
    let message = message.split("[Source]").next().unwrap_or(message);
    message.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MOST).collect()
}
