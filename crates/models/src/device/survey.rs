//! What `lowburn doctor` shows: each device, whether it can be used, and what to do if not.

use std::{fmt, path::PathBuf};

use serde::Serialize;

use super::{DeviceChoice, Hardware, Missing};

/// One device, as it was found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The device, as `--device` spells it.
    pub device: DeviceChoice,
    /// Whether a test kernel gave the right answer on it.
    pub usable: bool,
    /// What a usable device calls itself.
    pub name: Option<String>,
    /// The bytes that are free on a usable GPU, if its driver tells.
    pub free_bytes: Option<u64>,
    /// What it runs on, and what would make it better.
    pub notes: Vec<String>,
    /// Why it cannot be used.
    pub cause: Option<String>,
    /// What the user can do about that.
    pub remedy: Option<String>,
    /// The download that the remedy names, if it names one.
    pub package: Option<Package>,
}

/// One of NVIDIA's wheels, and a folder in which lowburn would find it. It displays as the command that installs it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Package {
    /// Its name and version, as pip takes them.
    pub requirement: String,
    /// For pip's `--target`.
    pub folder: PathBuf,
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pip install --no-deps --target \"{}\" {}", self.folder.display(), self.requirement)
    }
}

impl Diagnosis {
    /// Tries the device that `choice` names. For [`DeviceChoice::Auto`] it tries them all, in the order of preference.
    pub fn of(choice: DeviceChoice) -> Vec<Self> {
        #[cfg(feature = "cuda")]
        let cards = super::cuda::count;
        #[cfg(not(feature = "cuda"))]
        let cards = || 0usize;
        if choice != DeviceChoice::Auto {
            return vec![Self::one(choice)];
        }
        let cards = (0..cards().max(1)).map(DeviceChoice::Cuda);
        cards.chain([DeviceChoice::Wgpu, DeviceChoice::Cpu]).map(Self::one).collect()
    }

    fn one(device: DeviceChoice) -> Self {
        let opened = if device == DeviceChoice::Cpu { Ok(Hardware::cpu()) } else { Hardware::open_gpu(device, true) };
        match opened {
            Ok(hardware) => Self {
                device,
                usable: true,
                name: Some(hardware.to_string()),
                free_bytes: hardware.free_memory(),
                notes: hardware.notes(),
                ..Self::default()
            },
            Err(Missing { cause, remedy, package }) => {
                Self { device, cause: Some(cause), remedy: Some(remedy), package, ..Self::default() }
            }
        }
    }
}
