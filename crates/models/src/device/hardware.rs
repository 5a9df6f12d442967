//! Finds the device that was asked for, and answers for its memory.

use std::fmt;

use burn::tensor::Device;

use super::{Accelerator, Connector, DeviceChoice, Kernels, Limits, Missing, Precision};
use crate::{Error, Result};

/// A device that is known to work.
#[derive(Clone, Debug)]
pub struct Hardware {
    choice: DeviceChoice,
    device: Device,
    gpu: Option<&'static dyn Accelerator>,
    passed_over: Vec<String>,
}

impl Hardware {
    /// The CPU, which is always there.
    pub fn cpu() -> Self {
        Self { choice: DeviceChoice::Cpu, device: Device::flex(), gpu: None, passed_over: Vec::new() }
    }

    /// Finds the device that `choice` names. A GPU counts as found once a test kernel has run on it.
    ///
    /// Call it before anything else uses a GPU through Burn: it sets CubeCL up for the whole process.
    pub fn open(choice: DeviceChoice) -> Result<Self> {
        match choice {
            DeviceChoice::Cpu => Ok(Self::cpu()),
            DeviceChoice::Auto => Ok(Self::best()),
            _ => Self::open_gpu(choice, true).map_err(|Missing { cause, remedy, .. }| Error::NoDevice {
                device: choice.to_string(),
                cause,
                remedy: format!("{remedy}, or use --device cpu"),
            }),
        }
    }

    fn best() -> Self {
        let mut passed_over = Vec::new();
        let gpus = [("cuda", DeviceChoice::Cuda(0)), ("wgpu", DeviceChoice::Wgpu)];
        for (name, choice) in gpus.into_iter().filter(|(name, _)| Self::backends().contains(name)) {
            match Self::open_gpu(choice, false) {
                Ok(found) => return Self { passed_over, ..found },
                Err(Missing { cause, remedy, .. }) => passed_over.push(format!("{name}: {cause}; to use it, {remedy}")),
            }
        }
        if passed_over.is_empty() {
            passed_over.push("a GPU: this build has neither the `cuda` nor the `wgpu` feature".into());
        }
        Self { passed_over, ..Self::cpu() }
    }

    #[cfg_attr(not(feature = "wgpu"), allow(unused_variables))]
    pub(super) fn open_gpu(choice: DeviceChoice, software: bool) -> Result<Self, Missing> {
        let gpu: Result<&dyn Accelerator, Missing> = match choice {
            #[cfg(feature = "cuda")]
            DeviceChoice::Cuda(index) => super::cuda::open(index).map(|gpu| gpu as _),
            #[cfg(feature = "wgpu")]
            DeviceChoice::Wgpu => super::wgpu::open(software).map(|gpu| gpu as _),
            _ => {
                let feature = if choice == DeviceChoice::Wgpu { "wgpu" } else { "cuda" };
                Err(Missing::new("this build lacks that backend", format!("build with --features {feature}")))
            }
        };
        gpu.map(|gpu| Self { choice, device: gpu.device(), gpu: Some(gpu), passed_over: Vec::new() })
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

    /// For each backend that [`DeviceChoice::Auto`] would have preferred: its name, what was missing, and the remedy.
    pub fn passed_over(&self) -> &[String] {
        &self.passed_over
    }

    /// What the user should know of how a GPU is run, such as which of NVIDIA's libraries were found.
    pub fn notes(&self) -> Vec<String> {
        self.gpu.map(Accelerator::notes).unwrap_or_default()
    }

    /// Lets a GPU's library work in `precision`, for the whole process. An error says why this device's products are
    /// no faster in it than in fp32.
    pub fn set_precision(&self, precision: Precision) -> Result<(), &'static str> {
        self.gpu.map_or_else(|| precision.on_cpu(), |gpu| gpu.set_precision(precision))
    }

    /// The device to make tensors on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The kernels that it runs.
    pub fn kernels(&self) -> Kernels {
        Kernels::of(&self.device)
    }

    /// A GPU's figures; `None` for the CPU.
    pub fn limits(&self) -> Option<Limits> {
        self.gpu.map(Accelerator::limits)
    }

    /// The bytes that are free on a GPU now, if its driver tells.
    pub fn free_memory(&self) -> Option<u64> {
        self.gpu?.free()
    }

    /// The most bytes that this process has held on a GPU: the memory for its tensors, and the allowance for its context.
    pub fn peak_memory(&self) -> Option<u64> {
        self.gpu.map(Accelerator::peak)
    }

    /// On CUDA, takes `planned` bytes of the card for this process at once, and from then on refuses any tensor that
    /// would take it past `budget`. Both count the context.
    ///
    /// An error says why the driver would not give that much. Work can go on, more slowly, and the budget still holds.
    pub fn reserve(&self, planned: u64, budget: u64) -> Result<(), String> {
        self.gpu.map_or(Ok(()), |gpu| gpu.reserve(planned, budget))
    }

    /// [`Hardware::reserve`], for a plan that takes all of a budget of `bytes`.
    pub fn confine(&self, bytes: u64) {
        _ = self.reserve(bytes, bytes);
    }

    /// Lets a GPU free what has been dropped. The fused ops do so as they go; this covers Burn's own, between stages.
    pub fn make_room(&self) {
        self.gpu.inspect(|gpu| gpu.make_room(0));
    }

    /// Waits for a GPU to end its work, and reports any failure since the last [`Hardware::recover`].
    pub fn finish(&self) -> Result<()> {
        self.gpu.map_or(Ok(()), Accelerator::finish)
    }

    /// Frees what a GPU holds for dropped tensors, and forgets its failure. Drop all that the failed work made first.
    pub fn recover(&self) {
        self.gpu.inspect(|gpu| gpu.recover());
    }

    /// What could connect this card to those of other processes, or why nothing can.
    #[doc(hidden)]
    pub fn connector(&self) -> Result<Box<dyn Connector>, String> {
        self.gpu.ok_or("the device is the CPU")?.connector()
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.gpu.map_or("CPU", Accelerator::name))
    }
}
