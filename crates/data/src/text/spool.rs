//! The cache file of a corpus: lines of text in compressed blocks that can be read alone.
//!
//! ```text
//! blocks          each a u32 length and a zstd frame, of one list
//! three tables    for samples, skips and places: each block's offset and the number of its first line
//! summary         JSON
//! footer          the lengths of the tables and the summary, and their hash
//! ```
//!
//! Numbers are in the machine's byte order: a cache that has moved fails its hash and is made again.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use bytemuck::{cast_slice, cast_slice_mut};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;
use zstd::bulk::{Compressor, Decompressor};

use super::notes::Rooted;
use crate::{Bytes, Error, Result};

/// A block closes before it would pass either limit. Both shape the shuffle, and so are part of the checkpoint format.
pub(super) const BLOCK_BYTES: usize = 32 << 10;
pub(super) const BLOCK_LINES: usize = 1024;
/// A block of one long line, such as a pair of sentences at their limit, may be larger.
const LARGEST_BLOCK: usize = 2 * BLOCK_BYTES;

/// What the indexing pass found.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Summary {
    /// Of the files, as they were when read.
    pub(super) stamp: String,
    pub(super) fingerprint: String,
    pub(super) samples: u64,
    pub(super) skips: u64,
    pub(super) cut: u64,
    pub(super) notes: Vec<Rooted>,
    /// What the hungriest file took to read.
    pub(super) reader: Bytes,
}

/// The lists in a spool.
#[derive(Clone, Copy)]
pub(super) enum List {
    Samples,
    Skips,
    Places,
}

impl List {
    pub(super) const ALL: [Self; 3] = [Self::Samples, Self::Skips, Self::Places];
}

/// A block's offset in the file, and the number of its first line in its list.
type Entry = [u64; 2];

#[derive(Default)]
struct Draft {
    table: Vec<Entry>,
    block: String,
    first: u64,
    lines: u64,
}

pub(super) struct Writer<'a> {
    path: &'a Path,
    file: &'a mut File,
    offset: u64,
    lists: [Draft; 3],
    /// The line of its file that the next sample starts on, and that of the last one.
    pub(super) line: u64,
    pub(super) last_line: u64,
    compressor: Compressor<'static>,
    hash: Xxh3,
}

impl<'a> Writer<'a> {
    pub(super) fn new(path: &'a Path, file: &'a mut File) -> Result<Self> {
        let mut compressor = Compressor::new(1).map_err(Error::io(path))?;
        compressor.include_checksum(true).map_err(Error::io(path))?;
        Ok(Self {
            path,
            file,
            offset: 0,
            lists: Default::default(),
            line: 0,
            last_line: 0,
            compressor,
            hash: Xxh3::new(),
        })
    }

    pub(super) fn len(&self, list: List) -> u64 {
        self.lists[list as usize].lines
    }

    /// Adds `line`, which holds no line end.
    pub(super) fn push(&mut self, list: List, line: &str) -> Result<()> {
        let draft = &self.lists[list as usize];
        if draft.block.len() + line.len() >= BLOCK_BYTES || draft.lines - draft.first == BLOCK_LINES as u64 {
            self.close_block(list).map_err(Error::io(self.path))?;
        }
        let draft = &mut self.lists[list as usize];
        draft.block.extend([line, "\n"]);
        draft.lines += 1;
        Ok(())
    }

    /// Completes the file, and `summary` with the counts and the fingerprint.
    pub(super) fn finish(mut self, summary: Summary) -> io::Result<()> {
        List::ALL.into_iter().try_for_each(|list| self.close_block(list))?;
        let fingerprint = format!("{:032x}", self.hash.digest128());
        let summary =
            Summary { fingerprint, samples: self.len(List::Samples), skips: self.len(List::Skips), ..summary };
        let summary = serde_json::to_vec(&summary)?;
        let [samples, skips, places] = self.lists.each_ref().map(|list| cast_slice(&list.table));
        let parts = [samples, skips, places, &summary[..]];
        let footer: Vec<u64> = parts.iter().map(|part| part.len() as u64).chain([hash(parts)]).collect();
        parts.into_iter().chain([cast_slice(&footer)]).try_for_each(|part| self.file.write_all(part))
    }

    fn close_block(&mut self, list: List) -> io::Result<()> {
        let draft = &mut self.lists[list as usize];
        if draft.block.is_empty() {
            return Ok(());
        }
        if matches!(list, List::Samples) {
            self.hash.update(draft.block.as_bytes());
        }
        let frame = self.compressor.compress(draft.block.as_bytes())?;
        self.file.write_all(&(frame.len() as u32).to_ne_bytes())?;
        self.file.write_all(&frame)?;
        draft.table.push([self.offset, draft.first]);
        draft.block.clear();
        draft.first = draft.lines;
        self.offset += 4 + frame.len() as u64;
        Ok(())
    }
}

fn hash(parts: [&[u8]; 4]) -> u64 {
    let mut hash = Xxh3::new();
    parts.iter().for_each(|part| hash.update(part));
    hash.digest()
}

/// A finished spool. It stays open, so clearing or rebuilding the cache does not disturb a run.
pub(super) struct Spool {
    pub(super) path: PathBuf,
    pub(super) summary: Summary,
    tables: [Vec<Entry>; 3],
    reader: Mutex<(File, Decompressor<'static>)>,
}

impl Spool {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut footer = [0u64; 5];
        let end = file.seek(SeekFrom::End(-(size_of_val(&footer) as i64)))?;
        file.read_exact(cast_slice_mut(&mut footer))?;
        let start = footer[..4].iter().try_fold(end, |end, &length| end.checked_sub(length));
        file.seek(SeekFrom::Start(start.ok_or(io::ErrorKind::InvalidData)?))?;
        let mut tables = [0, 1, 2].map(|list| vec![[0; 2]; footer[list] as usize / size_of::<Entry>()]);
        let mut summary = vec![0; footer[3] as usize];
        tables.iter_mut().try_for_each(|table| file.read_exact(cast_slice_mut(table)))?;
        file.read_exact(&mut summary)?;
        if hash([cast_slice(&tables[0]), cast_slice(&tables[1]), cast_slice(&tables[2]), &summary]) != footer[4] {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let summary = serde_json::from_slice(&summary)?;
        Ok(Self { path: path.to_owned(), summary, tables, reader: Mutex::new((file, Decompressor::new()?)) })
    }

    pub(super) fn blocks(&self, list: List) -> usize {
        self.tables[list as usize].len()
    }

    /// The ids of the samples in `block`.
    pub(super) fn ids(&self, block: usize) -> std::ops::Range<u64> {
        let first = |block: usize| self.tables[0].get(block).map_or(self.summary.samples, |entry| entry[1]);
        first(block)..first(block + 1)
    }

    /// The memory of the tables.
    pub(super) fn index_bytes(&self) -> Bytes {
        Bytes(size_of::<Entry>() as u64) * self.tables.iter().map(Vec::len).sum::<usize>()
    }

    /// The lines of `block`, each ended by `\n`.
    pub(super) fn read(&self, list: List, block: usize) -> Result<String> {
        let (file, decompressor) = &mut *self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        let mut read = || {
            let (mut length, mut frame) = ([0; 4], Vec::new());
            file.seek(SeekFrom::Start(self.tables[list as usize][block][0]))?;
            file.read_exact(&mut length)?;
            frame.resize((u32::from_ne_bytes(length) as usize).clamp(1, 2 * LARGEST_BLOCK), 0);
            file.read_exact(&mut frame)?;
            String::from_utf8(decompressor.decompress(&frame, LARGEST_BLOCK)?).map_err(io::Error::other)
        };
        read().map_err(|cause| self.damaged(cause))
    }

    pub(super) fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(&self.path, format!("the cached corpus is damaged ({cause})"), "delete this file and run again")
    }
}
