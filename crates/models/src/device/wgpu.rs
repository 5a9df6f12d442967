//! A GPU through wgpu: Vulkan, Direct3D 12 or Metal.

use std::sync::{Arc, Mutex};

use burn::tensor::{
    Device,
    wgpu::{WgpuSetup, wgpu},
};
use cubecl::future::block_on;

use super::{
    Limits, Missing,
    gpu::{self, Driver, Failure, Gpu, MIB},
};

/// The blocks that small buffers share: the smallest that wgpu allows, since a block is held while any part of it is.
const BLOCK: u64 = 4 * MIB;
/// What a graphics driver keeps on a card for a device, its pipelines and its command buffers.
const CONTEXT: u64 = 192 * MIB;
const INSTALL: &str = "install your card's driver, with Vulkan on Linux";

struct Wgpu {
    adapter: wgpu::Adapter,
    device: wgpu::Device,
}

/// Opens the best adapter. One that runs on the CPU is refused unless `software`.
pub(super) fn open(software: bool) -> Result<&'static Gpu, Missing> {
    static OPENED: Mutex<Option<&Gpu>> = Mutex::new(None);
    let mut opened = gpu::lock(&OPENED);
    if let Some(gpu) = opened.filter(|gpu| software || !gpu.is_software()) {
        return Ok(gpu);
    }
    gpu::configure();
    let mut options = wgpu::InstanceDescriptor::new_without_display_handle();
    options.backends = wgpu::Backends::PRIMARY;
    let instance = wgpu::Instance::new(options.with_env());
    let wanted =
        wgpu::RequestAdapterOptions { power_preference: wgpu::PowerPreference::HighPerformance, ..Default::default() };
    let adapter = block_on(instance.request_adapter(&wanted)).map_err(|_| Missing::new("no adapter found", INSTALL))?;
    let info = adapter.get_info();
    if is_software(&adapter) && !software {
        return Err(Missing::new(format!("{} is a software adapter", info.name), INSTALL));
    }
    let gpu = start(instance, adapter).map_err(|cause| Missing::new(format!("{}: {cause}", info.name), INSTALL))?;
    Ok(*opened.insert(gpu))
}

fn is_software(adapter: &wgpu::Adapter) -> bool {
    adapter.get_info().device_type == wgpu::DeviceType::Cpu
}

fn start(instance: wgpu::Instance, adapter: wgpu::Adapter) -> Result<&'static Gpu, String> {
    // As CubeCL asks for a device, but for the size of the blocks.
    let request = wgpu::DeviceDescriptor {
        label: None,
        required_features: adapter.features().difference(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS),
        required_limits: adapter.limits(),
        memory_hints: wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: BLOCK..BLOCK },
        trace: wgpu::Trace::Off,
        // SAFETY: CubeCL takes every feature of the adapter to be on, and asks for the same.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
    };
    let (device, queue) = block_on(adapter.request_device(&request)).map_err(|cause| cause.to_string())?;
    let (info, driver) = (adapter.get_info(), Wgpu { adapter: adapter.clone(), device: device.clone() });
    let setup = WgpuSetup { instance, adapter, device, queue, backend: info.backend };
    let device = Device::wgpu_options().setup(setup).init().map_err(|cause| cause.to_string())?;

    // wgpu reports a failed allocation here, and drops the work that uses it. CubeCL's own handler would panic.
    let failure = Failure::default();
    let noted = failure.clone();
    driver.device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| noted.note(&error.to_string())));
    Gpu::start(device, format!("{} (wgpu, {:?})", info.name, info.backend), driver, failure)
}

impl Driver for Wgpu {
    fn limits(&self) -> Limits {
        let context = if self.is_software() { 0 } else { CONTEXT };
        Limits { context, block: BLOCK, granule: MIB / 16, ..Limits::default() }
    }

    fn notes(&self) -> Vec<String> {
        let software = "This adapter runs on the CPU, so --device cpu is faster, and --device auto passes it over";
        self.is_software().then(|| software.into()).into_iter().collect()
    }

    fn is_software(&self) -> bool {
        is_software(&self.adapter)
    }

    fn free(&self) -> Option<u64> {
        free_memory(&self.adapter)
    }

    /// Blocks for transfers count too: a driver may put those on the card.
    fn held(&self) -> Option<u64> {
        self.device.generate_allocator_report().map(|report| report.total_reserved_bytes)
    }

    fn frees_late(&self) -> bool {
        true
    }
}

/// What is left of the budget of the largest heap on the device, by `VK_EXT_memory_budget`.
#[cfg(any(target_os = "linux", target_os = "windows"))]
fn free_memory(adapter: &wgpu::Adapter) -> Option<u64> {
    /// `VkPhysicalDeviceMemoryBudgetPropertiesEXT`. wgpu does not re-export its Vulkan bindings.
    #[repr(C)]
    struct Budgets {
        kind: i32,
        next: *mut std::ffi::c_void,
        budget: [u64; 16],
        usage: [u64; 16],
    }
    const VULKAN_1_1: u32 = 1 << 22 | 1 << 12;
    const DEVICE_LOCAL: u32 = 1;

    // SAFETY: the adapter is only read.
    let vulkan = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (shared, card) = (vulkan.shared_instance(), vulkan.raw_physical_device());
    let capabilities = vulkan.physical_device_capabilities();
    if shared.instance_api_version().min(capabilities.properties().api_version) < VULKAN_1_1
        || !capabilities.supports_extension(c"VK_EXT_memory_budget")
    {
        return None;
    }
    let mut budgets = Budgets { kind: 1_000_237_000, next: std::ptr::null_mut(), budget: [0; 16], usage: [0; 16] };
    let mut properties = Default::default();
    // SAFETY: the call and the extension exist, and `budgets` has the extension's layout and outlives the calls. The
    // first call only gives `properties` its type, which cannot be named here.
    unsafe {
        shared.raw_instance().get_physical_device_memory_properties2(card, &mut properties);
        properties.p_next = (&raw mut budgets).cast();
        shared.raw_instance().get_physical_device_memory_properties2(card, &mut properties);
    }
    let heaps = properties.memory_properties.memory_heaps_as_slice().iter().enumerate();
    let (index, _) =
        heaps.filter(|(_, heap)| heap.flags.as_raw() & DEVICE_LOCAL != 0).max_by_key(|(_, heap)| heap.size)?;
    Some(budgets.budget[index].saturating_sub(budgets.usage[index]))
}

#[cfg(not(any(target_os = "linux", target_os = "windows")))]
fn free_memory(_: &wgpu::Adapter) -> Option<u64> {
    None
}
