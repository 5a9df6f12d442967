//! What can go wrong with a model or a device.

use std::{
    io,
    path::{Path, PathBuf},
};

/// The result of opening, reading or writing a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A model or device that cannot be used. Each message names it, the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused to read or write a file.
    #[error("{}: {cause}; check the path, its permissions and the free disk space", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A model, or one of its files, is missing or is not what it should be.
    #[error("{}: {cause}; {remedy}", path.display())]
    Invalid {
        /// The file, folder or hub id.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
        /// What the user can do.
        remedy: String,
    },
    /// A device that was asked for is not there.
    #[error("device {device} is not available: {cause}; {remedy}")]
    NoDevice {
        /// The device, as `--device` spells it.
        device: String,
        /// What is missing.
        cause: String,
        /// What the user can do.
        remedy: String,
    },
    /// Work sent to a GPU failed, most often because its memory ran out.
    #[error("the device failed: {0}; close other programs that use it, or lower --memory")]
    Device(String),
}

impl Error {
    pub(crate) fn io(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.as_ref().to_owned(), cause }
    }

    pub(crate) fn invalid(path: impl AsRef<Path>, cause: impl ToString, remedy: impl ToString) -> Self {
        Self::Invalid { path: path.as_ref().to_owned(), cause: cause.to_string(), remedy: remedy.to_string() }
    }
}
