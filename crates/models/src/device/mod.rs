//! The one module that names devices. Everything else takes a Burn [`Device`] chosen at run time.

mod cards;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "gpu")]
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]
mod failure;
#[cfg(feature = "gpu")]
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]
pub(crate) mod gpu;
mod hardware;
mod limits;
mod precision;
mod survey;
#[cfg(feature = "gpu")]
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]
mod trial;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::{fmt, str::FromStr};

use burn::{backend::DispatchDevice, tensor::Device};
pub use cards::{Cards, Connector};
pub use hardware::Hardware;
pub use limits::Limits;
pub use precision::Precision;
use serde::{Deserialize, Serialize};
pub use survey::{Diagnosis, Package};

/// Which device to use, as `--device` spells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum DeviceChoice {
    /// CUDA if it works, else a hardware wgpu adapter, else the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The best wgpu adapter, a software one if there is no other.
    Wgpu,
    /// The NVIDIA card with this index.
    Cuda(usize),
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "wgpu" => Some(Self::Wgpu),
            "cuda" => Some(Self::Cuda(0)),
            other => other.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda),
        }
        .ok_or_else(|| format!("`{text}` is not a device; use auto, cpu, wgpu, cuda or cuda:N"))
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Wgpu => f.write_str("wgpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

impl TryFrom<String> for DeviceChoice {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<DeviceChoice> for String {
    fn from(choice: DeviceChoice) -> Self {
        choice.to_string()
    }
}

/// Which implementation of the fused ops a device runs. Their scratch memory differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kernels {
    /// Threaded SIMD kernels.
    Cpu,
    /// CubeCL kernels, and cuBLAS where it is found.
    Gpu,
}

impl Kernels {
    pub(crate) fn of(device: &Device) -> Self {
        if matches!(device.clone().inner().as_dispatch(), DispatchDevice::Flex(_)) { Self::Cpu } else { Self::Gpu }
    }
}

/// What [`Hardware`] asks of a GPU; it documents the methods. A build without a GPU backend has no such type.
trait Accelerator: fmt::Debug + Sync {
    fn device(&self) -> Device;
    fn name(&self) -> &str;
    fn notes(&self) -> Vec<String>;
    fn limits(&self) -> Limits;
    fn free(&self) -> Option<u64>;
    fn peak(&self) -> u64;
    fn reserve(&self, planned: u64, budget: u64) -> Result<(), String>;
    fn set_precision(&self, precision: Precision) -> Result<(), &'static str>;
    /// Before `bytes` are allocated.
    fn make_room(&self, bytes: u64);
    fn finish(&self) -> crate::Result<()>;
    fn recover(&self);
    fn connector(&self) -> Result<Box<dyn Connector>, String>;
}

/// Why a GPU cannot be used, and what the user can do.
#[derive(Clone, Debug)]
struct Missing {
    cause: String,
    remedy: String,
    /// The download that the remedy names, if it names one.
    package: Option<Package>,
}

impl Missing {
    fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), package: None }
    }
}
