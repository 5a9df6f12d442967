//! All that depends on the operating system.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub(crate) fn has_nvidia_driver() -> bool {
    let listing = Command::new("nvidia-smi").arg("-L").stderr(Stdio::null()).output();
    listing.is_ok_and(|listing| listing.status.success() && listing.stdout.starts_with(b"GPU"))
}

/// Windows and macOS always have an adapter. On Linux a card has a render node, or `/dev/dxg` under WSL.
pub(crate) fn has_graphics_card() -> bool {
    let is_render_node = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with("renderD");
    !cfg!(target_os = "linux")
        || Path::new("/dev/dxg").exists()
        || fs::read_dir("/dev/dri").into_iter().flatten().flatten().any(is_render_node)
}

/// Whether wgpu is likely to find an adapter, if only a software one.
pub(crate) fn has_adapter() -> bool {
    let lists_a_driver = |folder| fs::read_dir(folder).is_ok_and(|mut drivers| drivers.next().is_some());
    !cfg!(target_os = "linux")
        || ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].into_iter().any(|name| env::var_os(name).is_some())
        || ["/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d"].into_iter().any(lists_a_driver)
}

/// The names that Python goes by.
pub(crate) const PYTHONS: &[&str] = if cfg!(windows) { &["py", "python"] } else { &["python3", "python"] };

/// The interpreter of a virtual environment.
pub(crate) fn interpreter(environment: &Path) -> PathBuf {
    environment.join(if cfg!(windows) { r"Scripts\python.exe" } else { "bin/python" })
}

/// Becomes `command`. Returns only if it cannot start.
#[cfg(unix)]
pub(crate) fn hand_over(command: &mut Command) -> io::Error {
    std::os::unix::process::CommandExt::exec(command)
}

/// Waits for `command` and exits with its code. Returns only if it cannot start.
#[cfg(windows)]
pub(crate) fn hand_over(command: &mut Command) -> io::Error {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn SetConsoleCtrlHandler(handler: Option<extern "system" fn(u32) -> i32>, add: i32) -> i32;
    }
    // Ctrl-C reaches every process of the console. This one must outlive it, so that the child can save.
    extern "system" fn handled(_: u32) -> i32 {
        1
    }
    // SAFETY: the handler has the signature that Windows expects, and lives as long as the process.
    unsafe { SetConsoleCtrlHandler(Some(handled), 1) };
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(cause) => cause,
    }
}
