//! Remembers the headers of picture files, so that a later indexing pass opens only the files that changed.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Write},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use xxhash_rust::xxh3::Xxh3;

use crate::{
    Bytes, Error, Result, cache,
    pixels::{DecodeError, Header},
};

/// Part of the name of all that holds headers. Raise it when a header's meaning or its memory figure changes.
pub(super) const RECIPE: &str = "image headers 3";
/// Fewer files than this are opened each time, which takes no time and leaves nothing behind.
const WORTH_KEEPING: usize = 500;

/// A file's stamp in two words, and its header.
type Record = [u32; 8];

pub(super) struct Headers {
    /// Stands for the data set's paths.
    owner: Xxh3,
    /// In the order of their stamps.
    known: Vec<Record>,
    asked: usize,
    is_stale: bool,
}

impl Headers {
    /// What is remembered of the data set at these real paths. A cache that cannot be read holds nothing.
    pub(super) fn recall(paths: &[PathBuf]) -> Self {
        let mut owner = Xxh3::new();
        owner.update(RECIPE.as_bytes());
        paths.iter().for_each(|path| owner.update(path.as_os_str().as_encoded_bytes()));
        let mut headers = Self { owner, known: Vec::new(), asked: 0, is_stale: false };
        headers.known = headers.path().ok().and_then(|path| read_records(&path).ok()).unwrap_or_default();
        headers.known.sort_unstable();
        headers
    }

    fn path(&self) -> Result<PathBuf> {
        Ok(cache::folder("images")?.join(format!("{:032x}.headers", self.owner.digest128())))
    }

    /// The header of the file at `path`, and a stamp that changes with its `name` in the data set, length and time.
    pub(super) fn of(&mut self, path: &Path, name: u64) -> Result<(u64, Header), DecodeError> {
        let meta = fs::metadata(path)?;
        if !meta.is_file() {
            return Err(DecodeError::Io(io::Error::other("it is not a file")));
        }
        let written = meta.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        let stamp = crate::Key::new(name).at(meta.len()).at(written.as_nanos() as u64).bits();
        Ok((stamp, self.of_stamped(stamp, || Header::of_file(path))?))
    }

    /// The header that is remembered under `stamp`, else the one that `read` gives.
    pub(super) fn of_stamped(
        &mut self,
        stamp: u64,
        read: impl FnOnce() -> Result<Header, DecodeError>,
    ) -> Result<Header, DecodeError> {
        let found = self.known.binary_search_by_key(&halves(stamp), |&[low, high, ..]| [low, high]);
        let known = found.ok().and_then(|at| Header::from_words(*self.known[at].last_chunk()?));
        let header = known.map_or_else(read, Ok)?;
        self.asked += 1;
        self.is_stale |= known.is_none();
        Ok(header)
    }

    /// The same figure whether or not there was a cache, unless the data set has shrunk.
    pub(super) fn bytes(&self) -> Bytes {
        Bytes(size_of::<Record>() as u64) * self.asked.max(self.known.len())
    }

    /// Replaces what is remembered by `headers`, if that tells anything new.
    pub(super) fn remember(&self, headers: impl Iterator<Item = (u64, Header)>) -> Result<()> {
        if self.asked.max(self.known.len()) < WORTH_KEEPING || !self.is_stale && self.asked == self.known.len() {
            return Ok(());
        }
        let path = self.path()?;
        cache::publish(&path, |file| write_records(file, headers).map_err(Error::io(&path)))
    }
}

fn halves(stamp: u64) -> [u32; 2] {
    [stamp as u32, (stamp >> 32) as u32]
}

/// The records, then a checksum of them.
fn write_records(file: &mut File, headers: impl Iterator<Item = (u64, Header)>) -> io::Result<()> {
    let (mut file, mut checksum) = (BufWriter::new(file), Xxh3::new());
    for (stamp, header) in headers {
        for words in [&halves(stamp)[..], &header.to_words()] {
            checksum.update(bytemuck::cast_slice(words));
            file.write_all(bytemuck::cast_slice(words))?;
        }
    }
    file.write_all(&checksum.digest().to_le_bytes())?;
    file.flush()
}

fn read_records(path: &Path) -> io::Result<Vec<Record>> {
    let mut file = BufReader::new(File::open(path)?);
    let mut records = vec![Record::default(); file.get_ref().metadata()?.len() as usize / size_of::<Record>()];
    let mut checksum = [0; 8];
    file.read_exact(bytemuck::cast_slice_mut(&mut records))?;
    file.read_exact(&mut checksum)?;
    let is_intact = xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&records)) == u64::from_le_bytes(checksum);
    Ok(if is_intact { records } else { Vec::new() })
}
