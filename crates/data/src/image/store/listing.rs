//! What one folder holds.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use crate::{Bytes, image::names::is_litter};

/// Without litter, and in the order of the names' bytes.
pub(in crate::image) struct Listing {
    pub(in crate::image) files: Vec<OsString>,
    pub(in crate::image) folders: Vec<PathBuf>,
}

impl Listing {
    /// `folder` may be the empty path of the working folder. Files that are `read_as_folders` are listed as folders.
    pub(super) fn of_disk(folder: &Path, read_as_folder: impl Fn(&Path) -> bool) -> io::Result<Self> {
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        let real = Path::new(".").join(folder);
        for entry in fs::read_dir(&real)? {
            let entry = entry?;
            let mut kind = entry.file_type()?;
            // A broken link stays in the list, to be reported as a file that cannot be read.
            if kind.is_symlink()
                && let Ok(target) = fs::metadata(entry.path())
            {
                kind = target.file_type();
                if kind.is_dir() && fs::canonicalize(&real)?.starts_with(fs::canonicalize(entry.path())?) {
                    continue;
                }
            }
            if kind.is_dir() {
                folders.push(entry.file_name());
            } else if kind.is_file() || kind.is_symlink() {
                files.push(entry.file_name());
            }
        }
        Ok(Self::new(folder, files, folders, read_as_folder))
    }

    pub(super) fn new(
        folder: &Path,
        mut files: Vec<OsString>,
        mut folders: Vec<OsString>,
        read_as_folder: impl Fn(&Path) -> bool,
    ) -> Self {
        folders.extend(files.extract_if(.., |name| read_as_folder(&folder.join(name))));
        for names in [&mut files, &mut folders] {
            names.retain(|name| !is_litter(&name.to_string_lossy()));
            names.sort_unstable();
        }
        Self { files, folders: folders.into_iter().map(|name| folder.join(name)).collect() }
    }

    /// The most that making this listing held: the names, and lists that grew by doubling.
    pub(in crate::image) fn bytes(&self) -> Bytes {
        let names = self.files.iter().map(|name| name.len()).chain(self.folders.iter().map(|f| f.as_os_str().len()));
        names.map(|length| Bytes(length as u64 + 96)).sum()
    }
}
