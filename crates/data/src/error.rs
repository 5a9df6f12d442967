//! What can go wrong with data: a whole input (an error) or one sample (skipped).

use std::{
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// The result of reading data.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An input that cannot be used. Each message names the file, the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused to read or write a file.
    #[error("{}: {cause}; {}", path.display(), io_remedy(path, cause))]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file was read, and is not what it should be.
    #[error("{}: {cause}; {remedy}", path.display())]
    Invalid {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
        /// What the user can do.
        remedy: String,
    },
}

impl Error {
    /// For `map_err`: attaches `path` to an I/O error.
    pub fn io(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.as_ref().to_owned(), cause }
    }

    /// An [`Error::Invalid`].
    pub fn invalid(path: impl AsRef<Path>, cause: impl ToString, remedy: impl ToString) -> Self {
        Self::Invalid { path: path.as_ref().to_owned(), cause: cause.to_string(), remedy: remedy.to_string() }
    }
}

fn io_remedy(path: &Path, cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::NotFound if cfg!(not(windows)) && path.to_string_lossy().contains('\\') => {
            "check the path: on this system folders are separated by /, not by a backslash"
        }
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => "check the path",
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => "check its permissions",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "free some disk space and try again"
        }
        _ => "check the file and the disk it is on",
    }
}

const GONE: &str = "it is no longer as it was indexed: ";

/// A sample that was left out, and why.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Where it is: a path, followed by a row or line where the file holds many samples.
    pub source: String,
    /// Why it was left out.
    pub reason: String,
}

impl Skipped {
    /// A sample at `source`, left out for `reason`.
    pub fn new(source: impl ToString, reason: impl ToString) -> Self {
        Self { source: source.to_string(), reason: reason.to_string() }
    }

    /// A sample that was there when the data was indexed, and now is not. It may come back, as an unplugged drive does.
    pub fn gone(source: impl ToString, cause: impl ToString) -> Self {
        Self::new(source, format!("{GONE}{}", cause.to_string()))
    }

    /// Whether [`Skipped::gone`] made this.
    pub fn is_gone(&self) -> bool {
        self.reason.starts_with(GONE)
    }
}
