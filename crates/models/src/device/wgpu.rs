//! Finds a wgpu adapter.

use std::sync::OnceLock;

use burn::tensor::Device;

/// The best adapter and its name. A process can register it only once.
pub(super) fn open() -> Result<(Device, String), String> {
    static OPENED: OnceLock<Result<(Device, String), String>> = OnceLock::new();
    let open = || {
        let (device, setup) = Device::wgpu_options().init_with_setup().map_err(|cause| cause.to_string())?;
        Ok((device, setup.adapter.get_info().name))
    };
    OPENED.get_or_init(open).clone()
}
