//! The files of a data set, on disk or inside archives.
//!
//! An archive that has been opened is a folder like any other: `pets.zip/cat/1.jpg` is a file. So every layout is read
//! from an archive by the code that reads it from disk.

mod archive;
mod copies;
mod listing;
mod member;

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use archive::{Archive, Extent, Kind};
pub(super) use copies::remove_older_entries;
pub(super) use listing::Listing;
pub(super) use member::{Container, Locator, Member};
use xxhash_rust::xxh3::xxh3_64;

use super::names::{has_extension, has_picture_extension, spelled, without_archive_extension};
use crate::{
    Bytes, Encoding, Error, Key, Result,
    cache::Stamp,
    pixels::Format,
    unpack::{Form, Stream, Unpacked},
};

pub(super) struct Store {
    archives: HashMap<PathBuf, Archive>,
    /// Of names that are not Unicode.
    encoding: Option<Encoding>,
    /// What the open archives' lists hold, and the most that archives have taken at once.
    held: Bytes,
    pub(super) peak: Bytes,
    /// How many archives are read from a copy in the cache.
    pub(super) copied: usize,
}

impl Store {
    pub(super) fn new(encoding: Option<Encoding>) -> Self {
        Self { archives: HashMap::new(), encoding, held: Bytes(0), peak: Bytes(0), copied: 0 }
    }

    /// Makes the archive at `path` a folder.
    pub(super) fn mount(&mut self, path: &Path) -> Result<()> {
        if self.archives.contains_key(path) {
            return Ok(());
        }
        let start = self.start(path).map_err(Error::io(path))?;
        let (kind, extent, unpacking) = if is_tar(&start) {
            (Kind::Tar, self.extent(path, None)?, Bytes(0))
        } else if start.starts_with(b"PK") {
            (Kind::Zip, self.extent(path, None)?, member::UNPACKED_IN_MEMORY * 3)
        } else {
            let Unpacked { form, memory, .. } = Unpacked::from_stream(path, self.open(path).map_err(Error::io(path))?)?;
            let Form::Tar(stream) = form else {
                return Err(Error::invalid(path, "is neither a zip nor a tar archive", "copy or download it again"));
            };
            (Kind::Tar, self.extent(path, Some(stream))?, memory)
        };
        let archive = Archive::read(path, kind, extent, self.encoding)?;
        self.held = self.held + archive.held;
        self.peak = self.peak.max(self.held + archive.transient + unpacking);
        self.archives.insert(path.to_owned(), archive);
        Ok(())
    }

    /// Forgets the list of an archive whose pictures have been indexed.
    pub(super) fn unmount(&mut self, path: &Path) {
        self.held.0 -= self.archives.remove(path).map_or(0, |archive| archive.held.0);
    }

    /// Where the plain bytes of an archive are: in its own file, in the archive around it, or in a copy. A
    /// compressed one brings its `unpacked` bytes.
    fn extent(&mut self, path: &Path, unpacked: Option<Stream>) -> Result<Extent> {
        let stamp = self.stamp(path)?;
        let file = match self.member(path) {
            Some((container, member)) if unpacked.is_none() && !member.locator.is_deflated() => {
                return Ok(Extent {
                    container: container.clone(),
                    start: member.locator.start(),
                    length: member.length,
                });
            }
            None if unpacked.is_none() => path.to_owned(),
            _ => {
                self.copied += 1;
                copies::copy_of(path, stamp, || unpacked.map_or_else(|| self.open(path).map_err(Error::io(path)), Ok))?
            }
        };
        let length = fs::metadata(&file).map_err(Error::io(&file))?.len();
        Ok(Extent { container: Arc::new(Container { file, stamp }), start: 0, length })
    }

    fn stamp(&self, path: &Path) -> Result<u64> {
        if let Some((container, member)) = self.member(path) {
            return Ok(Key::new(container.stamp(member.locator)).named("archive").bits());
        }
        let mut stamp = Stamp::new("archive");
        stamp.file(path)?;
        Ok(xxh3_64(stamp.name().as_bytes()))
    }

    /// The innermost open archive on the way to `path`, and the rest of the way.
    fn inside(&self, path: &Path) -> Option<(&Archive, String)> {
        if self.archives.is_empty() {
            return None;
        }
        let (root, archive) = path.ancestors().find_map(|above| Some((above, self.archives.get(above)?)))?;
        let mut parts = Vec::new();
        for part in path.strip_prefix(root).ok()?.components() {
            match part {
                Component::Normal(name) => parts.push(name.to_str()?),
                Component::ParentDir => drop(parts.pop()?),
                _ => {}
            }
        }
        Some((archive, parts.join("/")))
    }

    /// The file at `path`, if it lies in an archive.
    pub(super) fn member(&self, path: &Path) -> Option<(&Arc<Container>, Member)> {
        let (archive, name) = self.inside(path)?;
        Some((&archive.container, archive.member(&name)?))
    }

    pub(super) fn is_mounted(&self, path: &Path) -> bool {
        !self.archives.is_empty() && self.archives.contains_key(path)
    }

    pub(super) fn is_file(&self, path: &Path) -> bool {
        self.inside(path).map_or_else(|| path.is_file(), |(archive, name)| archive.member(&name).is_some())
    }

    /// The length of a file, if there is one.
    pub(super) fn length(&self, path: &Path) -> Option<u64> {
        self.member(path).map(|(_, member)| member.length).or_else(|| Some(fs::metadata(path).ok()?.len()))
    }

    pub(super) fn list(&self, folder: &Path) -> io::Result<Listing> {
        let Some((archive, name)) = self.inside(folder) else {
            return Listing::of_disk(folder, |path| self.is_mounted(path));
        };
        let (files, folders) = archive.list(&name);
        let [files, folders] = [files, folders].map(|names| names.into_iter().map(OsString::from).collect());
        Ok(Listing::new(folder, files, folders, |path| self.is_mounted(path)))
    }

    /// The paths of the files in `folder`; none if it cannot be listed.
    pub(super) fn files_in(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        self.list(folder).into_iter().flat_map(|listing| listing.files).map(move |name| folder.join(name))
    }

    pub(super) fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        match self.member(path) {
            Some((container, member)) => container.read(member.locator, member.length),
            None => Ok(Box::new(File::open(path)?)),
        }
    }

    /// A file on disk with the content of `path`, for readers that need one.
    pub(super) fn on_disk(&self, path: &Path) -> Result<PathBuf> {
        match self.member(path) {
            Some(_) => copies::copy_of(path, self.stamp(path)?, || self.open(path).map_err(Error::io(path))),
            None => Ok(path.to_owned()),
        }
    }

    /// The first bytes of a file, enough to tell its kind.
    fn start(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        self.open(path)?.take(512).read_to_end(&mut start).map(|_| start)
    }

    /// The name of a file or a folder as text. An open archive loses its extension.
    pub(super) fn name(&self, path: &Path) -> String {
        let name = spelled(path.file_name().unwrap_or_default().as_encoded_bytes(), self.encoding);
        without_archive_extension(&name).filter(|_| self.is_mounted(path)).unwrap_or(&name).to_owned()
    }

    /// Whether a file that was named as data is an archive: by its name, or by its content where it is no workbook.
    pub(super) fn is_archive(&self, path: &Path) -> bool {
        let is_zip = |start: &[u8]| start.starts_with(b"PK\x03\x04") && !has_extension(path, WORKBOOKS);
        has_archive_extension(path) || self.start(path).is_ok_and(|start| is_zip(&start) || is_tar(&start))
    }

    /// Whether a file is meant as a picture: by its extension, or by its content where the extension says nothing.
    pub(super) fn is_picture(&self, path: &Path) -> bool {
        const OTHER_EXTENSIONS: &[&str] = &["txt", "json", "xml", "csv", "md", "npy", "parquet", "cls"];
        has_picture_extension(path)
            || !has_extension(path, OTHER_EXTENSIONS) && self.open(path).is_ok_and(|file| Format::of(file).is_ok())
    }

    /// Whether two files hold the same bytes.
    pub(super) fn are_copies(&self, one: &Path, other: &Path) -> bool {
        let checksum = |path: &Path| {
            let mut file = flate2::CrcReader::new(self.open(path).ok()?);
            io::copy(&mut file, &mut io::sink()).ok().map(|_| file.crc().sum())
        };
        self.length(one) == self.length(other) && checksum(one).is_some_and(|sum| Some(sum) == checksum(other))
    }
}

/// Spreadsheets that are zip files inside. Misnamed ones are often called `.csv` or `.xls`.
const WORKBOOKS: &[&str] = &["xlsx", "xlsm", "xlsb", "ods", "xls", "csv"];

pub(super) fn has_archive_extension(path: &Path) -> bool {
    without_archive_extension(&path.file_name().unwrap_or_default().to_string_lossy()).is_some()
}

fn is_tar(start: &[u8]) -> bool {
    start.get(257..262) == Some(b"ustar")
}
