//! Writing a model's files so that they survive a power cut.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use crate::{Error, Result};

/// Syncs `file` where its file system can. Shares and FUSE mounts refuse the request with all manner of codes, so only
/// those that mean lost data count.
pub(super) fn sync(file: &File) -> io::Result<()> {
    use io::ErrorKind::{FileTooLarge, NetworkDown, QuotaExceeded, StaleNetworkFileHandle, StorageFull, TimedOut};
    // EIO, or ERROR_IO_DEVICE on Windows. Neither has a kind of its own.
    const DEVICE_FAILED: i32 = if cfg!(windows) { 1117 } else { 5 };
    file.sync_all().or_else(|cause| match cause.kind() {
        StorageFull | QuotaExceeded | FileTooLarge | NetworkDown | StaleNetworkFileHandle | TimedOut => Err(cause),
        _ if cause.raw_os_error() == Some(DEVICE_FAILED) => Err(cause),
        _ => Ok(()),
    })
}

/// Writes a file of a model, and syncs it to the disk.
pub(crate) fn save_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = |mut file: File| file.write_all(bytes).and_then(|()| sync(&file));
    File::create(path).and_then(write).map_err(Error::io(path))
}

#[doc(hidden)]
pub fn save_json(path: &Path, json: &serde_json::Value) -> Result<()> {
    save_bytes(path, format!("{json:#}\n").as_bytes())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_synced_is_saved_and_a_full_disk_is_an_error() {
        assert!(File::create("/dev/null").unwrap().sync_all().is_err());
        save_bytes(Path::new("/dev/null"), b"weights").unwrap();
        assert!(save_bytes(Path::new("/dev/full"), b"weights").is_err());
    }
}
