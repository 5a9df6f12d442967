//! The one module that names devices. Everything else takes a Burn [`Device`] chosen at run time.

#[cfg(feature = "wgpu")]
mod wgpu;

use std::{fmt, str::FromStr};

use burn::{backend::DispatchDevice, tensor::Device};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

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
    /// CubeCL kernels, and Burn's matmul and convolution.
    Gpu,
}

impl Kernels {
    pub(crate) fn of(device: &Device) -> Self {
        if matches!(device.clone().inner().as_dispatch(), DispatchDevice::Flex(_)) { Self::Cpu } else { Self::Gpu }
    }
}

/// A device that is known to work.
#[derive(Clone, Debug)]
pub struct Hardware {
    choice: DeviceChoice,
    device: Device,
    description: String,
}

impl Hardware {
    /// The CPU, which is always there.
    pub fn cpu() -> Self {
        Self { choice: DeviceChoice::Cpu, device: Device::flex(), description: "CPU".into() }
    }

    /// Finds the device that `choice` names.
    pub fn open(choice: DeviceChoice) -> Result<Self> {
        match choice {
            DeviceChoice::Auto | DeviceChoice::Cpu => Ok(Self::cpu()),
            #[cfg(feature = "wgpu")]
            DeviceChoice::Wgpu => match wgpu::open() {
                Ok((device, name)) => Ok(Self { choice, device, description: format!("{name} (wgpu)") }),
                Err(cause) => Err(Error::NoDevice {
                    device: choice.to_string(),
                    cause,
                    remedy: "install your card's driver, or use --device cpu".into(),
                }),
            },
            _ => Err(Error::NoDevice {
                device: choice.to_string(),
                cause: "this build has no GPU backend".into(),
                remedy: "use --device cpu".into(),
            }),
        }
    }

    /// The backends that this build holds, as `--device` spells them.
    pub fn backends() -> Vec<&'static str> {
        let all = [("cpu", true), ("wgpu", cfg!(feature = "wgpu")), ("cuda", cfg!(feature = "cuda"))];
        all.into_iter().filter_map(|(name, built)| built.then_some(name)).collect()
    }

    /// The choice that names this device; never [`DeviceChoice::Auto`].
    pub fn choice(&self) -> DeviceChoice {
        self.choice
    }

    /// The device to make tensors on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The kernels that it runs.
    pub fn kernels(&self) -> Kernels {
        Kernels::of(&self.device)
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}
