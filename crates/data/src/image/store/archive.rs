//! The list of what a zip or tar file holds.

use std::{
    fs::File,
    io::{self, BufReader},
    path::Path,
    sync::Arc,
};

use zip::{CompressionMethod, ZipArchive};

use super::member::{Container, Locator, Member, Window};
use crate::{
    Bytes, Encoding, Error, Result,
    image::{MAX_IMAGES, names::spelled},
};

/// What the `zip` crate holds for each member while the list is read, besides its name.
const ZIP_ENTRY: Bytes = Bytes(640);
/// A member's place in a list that grew by doubling, and the allocator's share of its name.
const LISTED: Bytes = Bytes(3 * size_of::<Named>() as u64 + 16);

/// A member under its path, whose parts are joined by `/`.
type Named = (Box<str>, Member);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Zip,
    Tar,
}

pub(super) struct Archive {
    pub(super) container: Arc<Container>,
    /// In the order of their names.
    members: Vec<Named>,
    /// What the list holds, and what making it took besides.
    pub(super) held: Bytes,
    pub(super) transient: Bytes,
}

/// The part of a container that is one archive.
pub(super) struct Extent {
    pub(super) container: Arc<Container>,
    pub(super) start: u64,
    pub(super) length: u64,
}

impl Archive {
    /// `path` names the archive in errors.
    pub(super) fn read(path: &Path, kind: Kind, extent: Extent, encoding: Option<Encoding>) -> Result<Self> {
        let file = File::open(&extent.container.file).map_err(Error::io(path))?;
        let window = Window::new(file, extent.start, extent.length);
        let mut list = List { path, extent: &extent, encoding, members: Vec::new() };
        match kind {
            Kind::Zip => list.add_zip(window)?,
            Kind::Tar => list.add_tar(window)?,
        }
        let mut members = list.members;
        // Of two members with one name the later counts, as it does when the archive is unpacked.
        members.sort_unstable_by(|one, other| (&one.0, other.1.locator.0).cmp(&(&other.0, one.1.locator.0)));
        members.dedup_by(|one, other| one.0 == other.0);
        let names = Bytes(members.iter().map(|(name, _)| name.len() as u64).sum());
        let transient = if kind == Kind::Zip { ZIP_ENTRY * members.len() + names * 2 } else { Bytes(0) };
        Ok(Self { container: extent.container, held: names + LISTED * members.len(), transient, members })
    }

    pub(super) fn member(&self, name: &str) -> Option<Member> {
        self.members.binary_search_by(|(other, _)| (**other).cmp(name)).ok().map(|at| self.members[at].1)
    }

    /// The names of the files and of the folders that lie directly in `folder`.
    pub(super) fn list(&self, folder: &str) -> (Vec<&str>, Vec<&str>) {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let (mut rest, mut files, mut folders) = (self.below(&prefix), Vec::new(), Vec::new());
        while let Some((path, _)) = rest.first() {
            let name = &path[prefix.len()..];
            let taken = match name.split_once('/') {
                Some((inner, _)) => {
                    folders.push(inner);
                    self.below(&path[..=prefix.len() + inner.len()]).len()
                }
                None => {
                    files.push(name);
                    1
                }
            };
            rest = &rest[taken..];
        }
        (files, folders)
    }

    fn below(&self, prefix: &str) -> &[Named] {
        let from = &self.members[self.members.partition_point(|(name, _)| &**name < prefix)..];
        &from[..from.partition_point(|(name, _)| name.starts_with(prefix))]
    }
}

/// The members that have been found so far.
struct List<'a> {
    path: &'a Path,
    extent: &'a Extent,
    encoding: Option<Encoding>,
    members: Vec<Named>,
}

impl List<'_> {
    fn add_zip(&mut self, window: Window) -> Result<()> {
        let mut archive = ZipArchive::new(BufReader::new(window)).map_err(|cause| self.damaged(cause))?;
        for number in 0..archive.len() {
            let entry = archive.by_index_raw(number).map_err(|cause| self.damaged(cause))?;
            if entry.is_dir() {
                continue;
            }
            let is_deflated = entry.compression() == CompressionMethod::Deflated;
            if entry.encrypted() || !is_deflated && entry.compression() != CompressionMethod::Stored {
                let cause = if entry.encrypted() { "has a password" } else { "is compressed by a rare method" };
                return Err(Error::invalid(self.path, cause, "unpack it, and name the folder"));
            }
            let start = entry.data_start().ok_or_else(|| self.damaged("a member has no start"))?;
            let locator = self.locate(start, entry.compressed_size(), is_deflated)?;
            let length = if is_deflated { entry.size() } else { entry.compressed_size() };
            let member = Member { locator, length, checksum: entry.crc32(), is_link: entry.is_symlink() };
            self.add(entry.name_raw(), member)?;
        }
        Ok(())
    }

    fn add_tar(&mut self, window: Window) -> Result<()> {
        let mut archive = tar::Archive::new(window);
        // Shards that were joined with `cat` have an end mark between them.
        archive.set_ignore_zeros(true);
        let unreadable = |_: io::Error| "it is cut short, or is no tar file";
        for entry in archive.entries_with_seek().map_err(|cause| self.damaged(unreadable(cause)))? {
            let entry = entry.map_err(|cause| self.damaged(unreadable(cause)))?;
            let kind = entry.header().entry_type();
            let is_link = kind.is_symlink() || kind.is_hard_link();
            if kind.is_file() || is_link {
                let locator = self.locate(entry.raw_file_position(), entry.size(), false)?;
                self.add(&entry.path_bytes(), Member { locator, length: entry.size(), checksum: 0, is_link })?;
            }
        }
        Ok(())
    }

    fn locate(&self, start: u64, stored_length: u64, is_deflated: bool) -> Result<Locator> {
        if start.saturating_add(stored_length) > self.extent.length {
            return Err(self.damaged("it is cut short"));
        }
        Ok(Locator::new(self.extent.start + start, is_deflated))
    }

    fn add(&mut self, name: &[u8], member: Member) -> Result<()> {
        if self.members.len() == MAX_IMAGES {
            return Err(Error::invalid(self.path, format!("holds over {MAX_IMAGES} files"), "use a part of it"));
        }
        let name = spelled(name, self.encoding);
        // Older tools on Windows write backslashes.
        let parts: Vec<_> = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | "..")).collect();
        if !parts.is_empty() && !name.ends_with(['/', '\\']) {
            self.members.push((parts.join("/").into(), member));
        }
        Ok(())
    }

    fn damaged(&self, cause: impl ToString) -> Error {
        let cause = format!("cannot be read as an archive ({})", cause.to_string());
        Error::invalid(self.path, cause, "copy or download it again")
    }
}
