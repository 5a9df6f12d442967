//! The list of all samples: where each one's bytes are, its header, its class and its split.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::File,
    io::{self, Cursor, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use xxhash_rust::xxh3::Xxh3;

use super::{
    MAX_IMAGES, Split,
    headers::Headers,
    names::{natural_order, quote},
    tree::{Listing, is_picture},
};
use crate::{
    Bytes, Error, Key, Result, Skipped,
    pixels::{DecodeError, Header},
};

/// Samples are kept in blocks of this many, so that no large list is ever copied to grow.
const BLOCK: usize = 1024;
/// What the allocator and a list that grows by doubling add to one small item on the heap.
const ITEM_OVERHEAD: usize = 192;
/// Covers reading one header, whose metadata may be large, and the small buffers of the indexing pass.
const PROBING: Bytes = Bytes::mib(8);

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) header: Header,
    /// A place in [`Index::classes`].
    pub(super) class: Option<u32>,
    pub(super) split: Split,
    place: u32,
    /// Where its name ends in the block's names.
    name_end: u32,
    /// In a spool, where its bytes start. For a file, the stamp under which its header is remembered.
    locator: u64,
}

#[derive(Default)]
struct Block {
    samples: Vec<Sample>,
    names: String,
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
}

#[derive(Default)]
pub(super) struct Index {
    blocks: Vec<Block>,
    places: Vec<Place>,
    /// The first of the paths, to name the data set in an error.
    pub(super) root: PathBuf,
    /// In order of appearance.
    pub(super) classes: Vec<String>,
    /// The classes that a model trained on this set has, as places in `classes`, in natural order.
    pub(super) trained: Vec<u32>,
    pub(super) skipped: Vec<Skipped>,
    pub(super) notes: Vec<String>,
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

    fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.blocks.iter().flat_map(|block| &block.samples)
    }

    fn locate(&self, id: u32) -> (&Place, &str) {
        let (block, at) = (&self.blocks[id as usize / BLOCK], id as usize % BLOCK);
        let start = at.checked_sub(1).map_or(0, |before| block.samples[before].name_end);
        let sample = &block.samples[at];
        (&self.places[sample.place as usize], &block.names[start as usize..sample.name_end as usize])
    }

    pub(super) fn source(&self, id: u32) -> String {
        match self.locate(id) {
            (Place::Folder(folder), name) => folder.join(name).display().to_string(),
            (Place::File(file), _) => file.display().to_string(),
            (Place::Shard { shard, .. }, row) => format!("{}, {row}", shard.display()),
        }
    }

    /// Changes when the sample's file or shard is written to.
    pub(super) fn stamp(&self, id: u32) -> u64 {
        let spool = match self.locate(id).0 {
            Place::Shard { spool, .. } => spool.to_string_lossy(),
            _ => "".into(),
        };
        Key::new(self.sample(id).locator).named(&spool).bits()
    }

    /// The sample's encoded bytes, up to `most` of them.
    pub(super) fn start_of(&self, id: u32, most: u64) -> io::Result<Vec<u8>> {
        let sample = self.sample(id);
        let (file, start) = match self.locate(id) {
            (Place::Folder(folder), name) => (folder.join(name), 0),
            (Place::File(file), _) => (file.clone(), 0),
            (Place::Shard { spool, .. }, _) => (spool.clone(), sample.locator),
        };
        let (mut file, mut bytes) = (File::open(file)?, vec![0; sample.header.file_bytes().0.min(most) as usize]);
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut bytes).map(|()| bytes)
    }

    /// The sample's encoded bytes, provided that they still have the header on which memory was planned.
    pub(super) fn read(&self, id: u32) -> Result<Vec<u8>, DecodeError> {
        let sample = self.sample(id);
        let length = sample.header.file_bytes().0;
        // One byte more shows that a file has grown.
        let mut bytes = Vec::with_capacity(length as usize + 1);
        let mut file = match self.locate(id) {
            (Place::Folder(folder), name) => File::open(folder.join(name))?.take(length + 1),
            (Place::File(file), _) => File::open(file)?.take(length + 1),
            (Place::Shard { spool, .. }, _) => {
                let mut spool = File::open(spool)?;
                spool.seek(SeekFrom::Start(sample.locator))?;
                spool.take(length)
            }
        };
        file.read_to_end(&mut bytes)?;
        if bytes.len() as u64 != length || Header::read(Cursor::new(&bytes))? != sample.header {
            return Err(DecodeError::Io(io::Error::other("it has changed since it was indexed")));
        }
        Ok(bytes)
    }
}

/// What a data set says about a picture.
#[derive(Clone, Copy)]
pub(super) struct Label<'a> {
    pub(super) class: Option<&'a str>,
    pub(super) split: Split,
}

impl Label<'_> {
    pub(super) const NONE: Self = Self { class: None, split: Split::Train };
}

/// What has been found since the last check.
#[derive(Default)]
struct Tally {
    usable: usize,
    bad: usize,
    first_bad: Option<usize>,
    left_out: usize,
}

/// Collects what the readers find.
pub(super) struct Builder {
    index: Index,
    labelled: bool,
    class_places: HashMap<String, u32>,
    headers: Headers,
    fingerprint: Xxh3,
    tally: Tally,
}

impl Builder {
    pub(super) fn new(real_paths: &[PathBuf], labelled: bool) -> Self {
        let (index, class_places, fingerprint, tally) = Default::default();
        Self { index, labelled, class_places, headers: Headers::recall(real_paths), fingerprint, tally }
    }

    pub(super) fn is_labelled(&self) -> bool {
        self.labelled
    }

    pub(super) fn note(&mut self, note: String) {
        if !self.index.notes.contains(&note) {
            self.hold(note.capacity());
            self.index.notes.push(note);
        }
    }

    /// Records that a reader needs `bytes` while it works.
    pub(super) fn needs(&mut self, bytes: Bytes) {
        self.index.transient = self.index.transient.max(bytes);
    }

    fn hold(&mut self, bytes: usize) {
        self.index.held = self.index.held + Bytes((bytes + ITEM_OVERHEAD) as u64);
    }

    /// Skips a sample that is damaged or missing.
    pub(super) fn reject(&mut self, source: impl ToString, reason: impl ToString) {
        self.tally.bad += 1;
        self.tally.first_bad.get_or_insert(self.index.skipped.len());
        self.skip(Skipped::new(source, reason));
    }

    /// Skips a sample that has no label, which says nothing against the rest of the data.
    pub(super) fn leave_out(&mut self, source: impl ToString, reason: impl ToString) {
        self.tally.left_out += 1;
        self.skip(Skipped::new(source, reason));
    }

    fn skip(&mut self, skipped: Skipped) {
        self.hold(skipped.source.capacity() + skipped.reason.capacity());
        self.index.skipped.push(skipped);
    }

    /// Adds the pictures that lie in `folder`, which is called `within` inside the data set.
    pub(super) fn add_folder(
        &mut self,
        folder: &Path,
        within: &str,
        listing: io::Result<Listing>,
        label: Label,
    ) -> Result<()> {
        match listing {
            Ok(listing) => {
                self.needs(listing.bytes());
                let mut pictures = listing.files.iter().filter(|name| is_picture(&folder.join(name)));
                pictures.try_for_each(|name| self.add_file(folder, within, name, label))?;
            }
            Err(cause) => self.reject(folder.display(), format!("the folder cannot be read ({cause})")),
        }
        Ok(())
    }

    /// Adds the file `name` under `folder`, or skips it.
    pub(super) fn add_file(&mut self, folder: &Path, within: &str, name: &OsStr, label: Label) -> Result<()> {
        let path = folder.join(name);
        match self.headers.of(&path, Key::new(0).named(&path.to_string_lossy()).bits()) {
            Ok((stamp, header)) => match name.to_str() {
                Some(name) => self.add(Place::Folder(folder.to_owned()), within, name, stamp, header, label)?,
                None => self.add(Place::File(path), within, &name.to_string_lossy(), stamp, header, label)?,
            },
            Err(reason) => self.reject(path.display(), reason),
        }
        Ok(())
    }

    /// Adds a sample whose header is known. `within` and `name` identify it wherever the data set is moved.
    pub(super) fn add(
        &mut self,
        place: Place,
        within: &str,
        name: &str,
        locator: u64,
        header: Header,
        label: Label,
    ) -> Result<()> {
        let (Place::Folder(path) | Place::File(path) | Place::Shard { shard: path, .. }) = &place;
        if self.index.len() == MAX_IMAGES {
            return Err(Error::invalid(path, format!("the data has over {MAX_IMAGES} pictures"), "use a part of it"));
        }
        if self.index.places.last() != Some(&place) {
            self.hold(2 * path.as_os_str().len() + ITEM_OVERHEAD);
            self.index.places.push(place);
        }
        let class_name = label.class.filter(|_| self.labelled);
        for text in [within, name, class_name.unwrap_or_default()] {
            self.fingerprint.update(text.as_bytes());
            self.fingerprint.update(&[0]);
        }
        self.fingerprint.update(&(header.file_bytes().0 << 8 | label.split as u64).to_le_bytes());
        let class = class_name.map(|name| self.class_place(name));
        let index = &mut self.index;
        if index.len().is_multiple_of(BLOCK) {
            index.blocks.last_mut().into_iter().for_each(|full| full.names.shrink_to_fit());
            index.blocks.push(Block { samples: Vec::with_capacity(BLOCK), names: String::new() });
        }
        let (place, last) = (index.places.len() as u32 - 1, index.blocks.len() - 1);
        let block = &mut index.blocks[last];
        block.names.push_str(name);
        let name_end = block.names.len() as u32;
        block.samples.push(Sample { header, class, split: label.split, place, name_end, locator });
        self.tally.usable += 1;
        Ok(())
    }

    fn class_place(&mut self, name: &str) -> u32 {
        if let Some(&place) = self.class_places.get(name) {
            return place;
        }
        // The name is held here, as a key, and by a few views.
        self.hold(4 * name.len() + ITEM_OVERHEAD);
        let place = self.index.classes.len() as u32;
        self.index.classes.push(name.to_owned());
        self.class_places.insert(name.to_owned(), place);
        place
    }

    /// Fails if what was read from `path` since the last check is nothing or, for training, mostly bad.
    pub(super) fn check_usable(&mut self, path: &Path) -> Result<()> {
        let Tally { usable, bad, first_bad, left_out } = std::mem::take(&mut self.tally);
        let (cause, remedy) = match first_bad.map(|at| &self.index.skipped[at]) {
            Some(Skipped { source, reason }) if usable == 0 || self.labelled && bad > usable => (
                format!("{bad} of its {} pictures are unusable, such as {source} ({reason})", usable + bad),
                "mend or remove those",
            ),
            _ if usable > 0 => return Ok(()),
            _ if left_out > 0 => (
                format!("none of its {left_out} pictures has a label"),
                "put them in one folder for each class, or name a CSV of file names and labels",
            ),
            _ => ("holds no pictures".to_owned(), "name a folder of pictures, a CSV of labels or Parquet shards"),
        };
        Err(Error::invalid(path, cause, remedy))
    }

    pub(super) fn finish(mut self, root: &Path) -> Result<Index> {
        self.index.root = root.to_owned();
        self.settle_classes()?;
        let (classes, samples) = (self.index.classes.len(), self.index.len());
        if classes > 20 && 2 * classes > samples {
            self.note(format!(
                "{samples} pictures have {classes} classes; check that the labels are not ids or captions"
            ));
        }
        let index = &self.index;
        let files = index.samples().filter(|s| !matches!(index.places[s.place as usize], Place::Shard { .. }));
        if let Err(cause) = self.headers.remember(files.map(|sample| (sample.locator, sample.header))) {
            self.note(format!("the index is not kept for next time: {cause}"));
        }
        let names: usize = self.index.blocks.iter().map(|block| block.names.capacity() + ITEM_OVERHEAD).sum();
        self.hold(names + self.index.blocks.len() * BLOCK * size_of::<Sample>());
        let transient = self.index.transient + self.headers.bytes() + PROBING;
        Ok(Index { fingerprint: self.fingerprint.digest128(), transient, ..self.index })
    }

    /// A class is one that training has pictures of. Without any training part, every class counts.
    fn settle_classes(&mut self) -> Result<()> {
        let index = &mut self.index;
        let has_training = index.samples().any(|sample| sample.split == Split::Train);
        let mut present = vec![[false; 3]; index.classes.len()];
        for (class, split) in index.samples().filter_map(|sample| Some((sample.class?, sample.split))) {
            present[class as usize][split as usize] = true;
        }
        let is_trained = |class: u32| !has_training || present[class as usize][Split::Train as usize];
        let mut classes: Vec<u32> = (0..index.classes.len() as u32).collect();
        classes.sort_by(|&a, &b| natural_order(&index.classes[a as usize], &index.classes[b as usize]));
        let untrained;
        (index.trained, untrained) = classes.into_iter().partition::<Vec<_>, _>(|&class| is_trained(class));
        let validated = untrained.iter().filter(|&&class| present[class as usize][Split::Validation as usize]);
        let unknown: Vec<_> = validated.map(|&class| &index.classes[class as usize]).collect();
        if !unknown.is_empty() {
            let cause = format!("validation has pictures of {}, and training has none", quote(&unknown));
            return Err(Error::invalid(
                &index.root,
                cause,
                "check the spelling, add training pictures or remove these",
            ));
        }
        // Competitions keep their unlabelled pictures in a folder such as `test/unknown`.
        for id in 0..index.len() as u32 {
            if let Some(class) = self.index.sample(id).class.filter(|&class| !is_trained(class)) {
                let reason = format!("training has no class `{}`", self.index.classes[class as usize]);
                self.leave_out(self.index.source(id), reason);
            }
        }
        Ok(())
    }
}
