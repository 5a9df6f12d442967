//! A card as NVIDIA's driver describes it.

use std::fmt;

use burn::tensor::Device;
use cudarc::driver::{
    DriverError, result,
    sys::{self, CUdevice_attribute as Attribute},
};

use crate::device::{Missing, Precision, gpu::MIB};

/// The oldest driver and the oldest NVRTC that serve.
pub(super) const OLDEST: Version = Version(11, 7);
/// The context's fixed part, and the kernels' code.
const CONTEXT: u64 = 224 * MIB;
/// The context also reserves a stack of this size for every thread that the card can run at once. The driver would
/// enlarge it for a kernel that needs more, and the tests see to it that none does.
const STACK: u64 = 1024;
/// Parts of the names of the cards that report capability 7.5 and have no tensor cores: Turing's TU116 and TU117.
const WITHOUT_TENSOR_CORES: [&str; 11] =
    ["GTX 16", "MX450", "MX550", " T400", " T500", " T550", " T600", " T1000", " T1200", " T2000", "CMP 30HX"];
const DRIVER: &str = "install NVIDIA's driver, version 515 or later";

/// A release of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub(super) i32, pub(super) i32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Card {
    pub(super) index: usize,
    pub(super) name: String,
    /// The newest CUDA that the driver runs.
    pub(super) driver: Version,
    /// The compute capability: 86 for 8.6.
    pub(super) architecture: i32,
    pub(super) handle: sys::CUdevice,
    threads: u64,
    context: sys::CUcontext,
}

// SAFETY: the driver's handles may be used from any thread, and the primary context is never released.
unsafe impl Send for Card {}
// SAFETY: as above; the driver's calls are thread-safe.
unsafe impl Sync for Card {}

/// The cards that the driver sees; none if it does not start.
pub(in crate::device) fn count() -> usize {
    start_driver().map_or(0, |(_, count)| count)
}

/// The UUID of the card with this index, or of its MIG instance. It makes no context.
pub(in crate::device) fn identity(index: usize) -> Option<u128> {
    let handle = (index < count()).then(|| result::device::get(index as i32))?.ok()?;
    let mut uuid = [0u8; 16];
    // SAFETY: the type is that of cuda.h. The call is looked up here because cudarc panics where a driver lacks it.
    let status = unsafe {
        let ask = sys::culib().get::<unsafe extern "C" fn(*mut [u8; 16], sys::CUdevice) -> i32>("cuDeviceGetUuid_v2");
        ask.ok()?(&raw mut uuid, handle)
    };
    (status == 0).then(|| u128::from_be_bytes(uuid))
}

fn start_driver() -> Result<(Version, usize), Missing> {
    // SAFETY: it only tries to load the library.
    if !unsafe { sys::is_culib_present() } {
        return Err(Missing::new("NVIDIA's driver was not found", DRIVER));
    }
    let failed = |cause: DriverError| match cause.0 {
        sys::CUresult::CUDA_ERROR_NO_DEVICE => absent(0),
        _ => Missing::new(format!("NVIDIA's driver did not start ({})", describe(cause)), DRIVER),
    };
    result::init().map_err(failed)?;
    let mut number = 0;
    // SAFETY: `number` outlives the call.
    unsafe { sys::cuDriverGetVersion(&raw mut number) }.result().map_err(failed)?;
    let version = Version(number / 1000, number % 1000 / 10);
    if version < OLDEST {
        return Err(Missing::new(
            format!("the driver is for CUDA {version}, and {OLDEST} is the oldest that serves"),
            DRIVER,
        ));
    }
    Ok((version, result::device::get_count().map_err(failed)?.max(0) as usize))
}

fn absent(count: usize) -> Missing {
    Missing::new(
        format!("the driver sees {count} card(s), numbered from 0"),
        "choose one that nvidia-smi lists, and check CUDA_VISIBLE_DEVICES",
    )
}

/// The error's code. cudarc's own `Display` asks the driver for a text, and panics if that fails too.
pub(super) fn describe(cause: DriverError) -> String {
    format!("{:?}", cause.0)
}

/// A card that is there, but turns this process away.
pub(super) fn busy(cause: DriverError) -> Missing {
    Missing::new(format!("the card did not open ({})", describe(cause)), "close other programs that use the card")
}

impl Card {
    /// An error says why no tensor core of this card multiplies in `precision`, and which type to use instead.
    pub(super) fn accelerates(&self, precision: Precision) -> Result<(), &'static str> {
        let is_listed = WITHOUT_TENSOR_CORES.iter().any(|part| self.name.contains(part));
        let has_tensor_cores = self.architecture >= 70 && !(self.architecture == 75 && is_listed);
        match precision {
            Precision::Fp32 => Ok(()),
            _ if self.architecture >= 80 => Ok(()),
            Precision::Tf32 => Err("this card has no TF32"),
            _ if !has_tensor_cores => Err("this card has no tensor cores"),
            Precision::Bf16 => Err("this card's tensor cores take fp16 only; use --precision fp16"),
            Precision::Fp16 => Ok(()),
        }
    }

    pub(super) fn find(index: usize) -> Result<Self, Missing> {
        let (driver, count) = start_driver()?;
        if index >= count {
            return Err(absent(count));
        }
        Self::open(index, driver).map_err(busy)
    }

    fn open(index: usize, driver: Version) -> Result<Self, DriverError> {
        let handle = result::device::get(index as i32)?;
        // SAFETY: `handle` came from the driver.
        let attribute = |name| unsafe { result::device::get_attribute(handle, name) };
        let architecture = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let threads = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
            * attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
        let name = result::device::get_name(handle)?;
        // SAFETY: as above. The primary context is the one that CubeCL uses.
        let context = unsafe { result::primary_ctx::retain(handle) }?;
        Ok(Self { index, name, driver, architecture, handle, threads: threads.max(0) as u64, context })
    }

    pub(super) fn device(&self) -> Device {
        Device::cuda(self.index)
    }

    /// What plans and messages call it.
    pub(super) fn title(&self) -> String {
        format!("{} (cuda:{})", self.name, self.index)
    }

    /// Makes the context this thread's.
    pub(super) fn enter(&self) -> Result<(), DriverError> {
        // SAFETY: the context lives as long as the process.
        unsafe { result::ctx::set_current(self.context) }
    }

    /// The allowance for the context.
    pub(super) fn context_bytes(&self) -> u64 {
        CONTEXT + STACK * self.threads
    }

    /// The bytes that no process holds.
    pub(super) fn free(&self) -> Option<u64> {
        self.enter().and_then(|()| result::mem_get_info()).ok().map(|(free, _)| free as u64)
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let capability = Version(self.architecture / 10, self.architecture % 10);
        write!(f, "{} (compute capability {capability}, with a driver for CUDA {})", self.name, self.driver)
    }
}
