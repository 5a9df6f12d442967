//! The list of all samples: where each one's bytes are, its header, its class and its split.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek, SeekFrom},
    path::PathBuf,
    sync::Arc,
};

use super::{
    Split,
    options::Options,
    store::{Container, Locator},
};
use crate::{
    Bytes, Key, Skipped,
    pixels::{DecodeError, Header},
};

/// Samples are kept in blocks of this many, so that no large list is ever copied to grow.
pub(super) const BLOCK: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) header: Header,
    /// A place in [`Index::classes`], or in [`Index::class_sets`] if there are any.
    pub(super) class: Option<u32>,
    pub(super) split: Split,
    pub(super) place: u32,
    /// Where its name ends in the block's names.
    pub(super) name_end: u32,
    /// In a spool or an archive, where its bytes start. For a file, the stamp under which its header is remembered.
    pub(super) locator: u64,
}

#[derive(Default)]
pub(super) struct Block {
    pub(super) samples: Vec<Sample>,
    pub(super) names: String,
}

/// What the name of a sample is relative to.
#[derive(PartialEq)]
pub(super) enum Place {
    Folder(PathBuf),
    /// A file whose name is not Unicode.
    File(PathBuf),
    /// A Parquet file, and the copy of its pictures in the cache.
    Shard {
        shard: PathBuf,
        spool: PathBuf,
    },
    /// A folder inside an archive.
    Archive {
        folder: PathBuf,
        container: Arc<Container>,
    },
}

#[derive(Default)]
pub(super) struct Index {
    pub(super) blocks: Vec<Block>,
    pub(super) places: Vec<Place>,
    /// The first of the paths, to name the data set in an error.
    pub(super) root: PathBuf,
    /// In order of appearance.
    pub(super) classes: Vec<String>,
    /// The classes that a model trained on this set has, as places in `classes`, in natural order.
    pub(super) trained: Vec<u32>,
    /// Where a picture may have several classes, each set of them that occurs.
    pub(super) class_sets: Vec<Vec<u32>>,
    /// The samples, in order, that only name one more class of an earlier one's picture.
    pub(super) repeats: Vec<u32>,
    pub(super) skipped: Vec<Skipped>,
    pub(super) notes: Vec<String>,
    pub(super) readings: Vec<String>,
    pub(super) options: Options,
    pub(super) fingerprint: u128,
    pub(super) held: Bytes,
    /// What indexing needed besides, and has given back.
    pub(super) transient: Bytes,
}

impl Index {
    pub(super) fn len(&self) -> usize {
        self.blocks.last().map_or(0, |last| (self.blocks.len() - 1) * BLOCK + last.samples.len())
    }

    pub(super) fn sample(&self, id: u32) -> &Sample {
        &self.blocks[id as usize / BLOCK].samples[id as usize % BLOCK]
    }

    pub(super) fn sample_mut(&mut self, id: u32) -> &mut Sample {
        &mut self.blocks[id as usize / BLOCK].samples[id as usize % BLOCK]
    }

    pub(super) fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.blocks.iter().flat_map(|block| &block.samples)
    }

    /// The places in [`Index::classes`] that the sample `id` has.
    pub(super) fn classes_of(&self, id: u32) -> &[u32] {
        match &self.sample(id).class {
            Some(set) if !self.class_sets.is_empty() => &self.class_sets[*set as usize],
            class => class.as_slice(),
        }
    }

    fn locate(&self, id: u32) -> (&Place, &str) {
        let (block, at) = (&self.blocks[id as usize / BLOCK], id as usize % BLOCK);
        let start = at.checked_sub(1).map_or(0, |before| block.samples[before].name_end);
        let sample = &block.samples[at];
        (&self.places[sample.place as usize], &block.names[start as usize..sample.name_end as usize])
    }

    pub(super) fn source(&self, id: u32) -> String {
        match self.locate(id) {
            (Place::Folder(folder) | Place::Archive { folder, .. }, name) => folder.join(name).display().to_string(),
            (Place::File(file), _) => file.display().to_string(),
            (Place::Shard { shard, .. }, row) => format!("{}, {row}", shard.display()),
        }
    }

    /// Changes when the sample's file, archive or shard is written to.
    pub(super) fn stamp(&self, id: u32) -> u64 {
        let spool = match self.locate(id).0 {
            Place::Shard { spool, .. } => spool.to_string_lossy(),
            _ => "".into(),
        };
        let sample = self.sample(id);
        Key::new(self.header_stamp(sample).unwrap_or(sample.locator)).named(&spool).bits()
    }

    /// The sample's encoded bytes, up to `most` of them.
    pub(super) fn start_of(&self, id: u32, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.sample(id).header.file_bytes().0.min(most) as usize];
        self.open(id)?.read_exact(&mut bytes).map(|()| bytes)
    }

    /// The sample's encoded bytes, provided that they still have the header on which memory was planned.
    pub(super) fn read(&self, id: u32) -> Result<Vec<u8>, DecodeError> {
        let sample = self.sample(id);
        let length = sample.header.file_bytes().0;
        // One byte more shows that a file has grown.
        let mut bytes = Vec::with_capacity(length as usize + 1);
        self.open(id)?.take(length + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 != length || Header::read(Cursor::new(&bytes))? != sample.header {
            return Err(DecodeError::Io(io::Error::other("it has changed since it was indexed")));
        }
        Ok(bytes)
    }

    fn open(&self, id: u32) -> io::Result<Box<dyn Read + Send>> {
        let Sample { header, locator, .. } = *self.sample(id);
        Ok(match self.locate(id) {
            (Place::Folder(folder), name) => Box::new(File::open(folder.join(name))?),
            (Place::File(file), _) => Box::new(File::open(file)?),
            (Place::Archive { container, .. }, _) => container.read(Locator(locator), header.file_bytes().0)?,
            (Place::Shard { spool, .. }, _) => {
                let mut spool = File::open(spool)?;
                spool.seek(SeekFrom::Start(locator))?;
                Box::new(spool.take(header.file_bytes().0))
            }
        })
    }

    /// The stamp under which a sample's header is remembered. A shard's headers are kept beside its spool instead.
    pub(super) fn header_stamp(&self, sample: &Sample) -> Option<u64> {
        match &self.places[sample.place as usize] {
            Place::Folder(_) | Place::File(_) => Some(sample.locator),
            Place::Archive { container, .. } => Some(container.stamp(Locator(sample.locator))),
            Place::Shard { .. } => None,
        }
    }
}
