//! Collects what the readers find into an index, and settles its classes.

use std::{
    collections::HashMap,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use xxhash_rust::xxh3::Xxh3;

use super::{
    MAX_IMAGES, Split, classes,
    headers::Headers,
    index::{BLOCK, Block, Index, Place, Sample},
    multi_label,
    names::{natural_order, quote},
    options::Options,
    store::{Listing, Store},
};
use crate::{Bytes, Error, Key, Result, Skipped, pixels::Header};

/// What the allocator and a list that grows by doubling add to one small item on the heap.
const ITEM_OVERHEAD: usize = 192;
/// Covers reading one header, whose metadata may be large, and the small buffers of the indexing pass.
const PROBING: Bytes = Bytes::mib(8);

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
    /// Whether some labels were typed into cells, where one class may be spelled in several ways.
    pub(super) has_typed_labels: bool,
    class_places: HashMap<String, u32>,
    headers: Headers,
    fingerprint: Xxh3,
    tally: Tally,
}

impl Builder {
    pub(super) fn new(real_paths: &[PathBuf], options: &Options) -> Self {
        let (class_places, fingerprint, tally) = Default::default();
        let (index, headers) = (Index { options: options.clone(), ..Index::default() }, Headers::recall(real_paths));
        let labelled = !options.unlabelled;
        Self { index, labelled, has_typed_labels: false, class_places, headers, fingerprint, tally }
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

    /// Records how a part of the data was understood.
    pub(super) fn understood(&mut self, reading: String) {
        if !self.index.readings.contains(&reading) {
            self.hold(reading.capacity());
            self.index.readings.push(reading);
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
        store: &Store,
        folder: &Path,
        within: &str,
        listing: io::Result<Listing>,
        label: Label,
    ) -> Result<()> {
        match listing {
            Ok(listing) => {
                self.needs(listing.bytes());
                let mut pictures = listing.files.iter().filter(|name| store.is_picture(&folder.join(name)));
                pictures.try_for_each(|name| self.add_file(store, folder, within, name, label))?;
            }
            Err(cause) => self.reject(folder.display(), format!("the folder cannot be read ({cause})")),
        }
        Ok(())
    }

    /// Adds the file `name` under `folder`, or skips it.
    pub(super) fn add_file(
        &mut self,
        store: &Store,
        folder: &Path,
        within: &str,
        name: &OsStr,
        label: Label,
    ) -> Result<()> {
        let path = folder.join(name);
        if let Some((container, member)) = store.member(&path) {
            let place = Place::Archive { folder: folder.to_owned(), container: container.clone() };
            match self.headers.of_stamped(container.stamp(member.locator), || container.header(member)) {
                Ok(header) => self.add(place, within, &name.to_string_lossy(), member.locator.0, header, label)?,
                Err(reason) => self.reject(path.display(), reason),
            }
            return Ok(());
        }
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
        let (Place::Folder(path)
        | Place::File(path)
        | Place::Shard { shard: path, .. }
        | Place::Archive { folder: path, .. }) = &place;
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
            _ => (
                "holds no pictures".to_owned(),
                "name a folder or an archive of pictures, a table of labels, or shards",
            ),
        };
        Err(Error::invalid(path, cause, remedy))
    }

    /// `archives` is the most that the lists of archives took, beside all else.
    pub(super) fn finish(mut self, root: &Path, archives: Bytes) -> Result<Index> {
        self.index.root = root.to_owned();
        if self.index.options.multi_label && self.labelled {
            multi_label::separate(&mut self.index, self.has_typed_labels)?;
        } else {
            self.merge_spellings();
        }
        self.settle_classes()?;
        let (classes, samples) = (self.index.classes.len(), self.index.len());
        if classes > 20 && 2 * classes > samples {
            self.note(format!(
                "{samples} pictures have {classes} classes; check that the labels are not ids or captions"
            ));
        }
        let index = &self.index;
        let files = index.samples().filter_map(|sample| Some((index.header_stamp(sample)?, sample.header)));
        if let Err(cause) = self.headers.remember(files) {
            self.note(format!("the index is not kept for next time: {cause}"));
        }
        let names: usize = self.index.blocks.iter().map(|block| block.names.capacity() + ITEM_OVERHEAD).sum();
        self.hold(names + self.index.blocks.len() * BLOCK * size_of::<Sample>());
        let transient = self.index.transient + self.headers.bytes() + archives + PROBING;
        Ok(Index { fingerprint: self.fingerprint.digest128(), transient, ..self.index })
    }

    /// Makes one class of the spellings of one label, and points out those that may still be the same.
    fn merge_spellings(&mut self) {
        if self.index.options.exact_labels {
            return;
        }
        let mut counts = vec![0; self.index.classes.len()];
        self.index.samples().filter_map(|sample| sample.class).for_each(|class| counts[class as usize] += 1);
        let merged = classes::merge(&self.index.classes, &counts, self.has_typed_labels);
        for sample in self.index.blocks.iter_mut().flat_map(|block| &mut block.samples) {
            sample.class = sample.class.map(|class| merged.places[class as usize]);
        }
        merged.notes.into_iter().for_each(|note| self.note(note));
        self.index.classes = merged.names;
    }

    /// A class is one that training has pictures of. Without any training part, every class counts.
    fn settle_classes(&mut self) -> Result<()> {
        let index = &mut self.index;
        let has_training = index.samples().any(|sample| sample.split == Split::Train);
        let mut present = vec![[false; 3]; index.classes.len()];
        for (id, sample) in (0..).zip(index.samples()) {
            index.classes_of(id).iter().for_each(|&class| present[class as usize][sample.split as usize] = true);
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
            if let Some(&class) = self.index.classes_of(id).iter().find(|&&class| !is_trained(class)) {
                let reason = format!("training has no class `{}`", self.index.classes[class as usize]);
                self.leave_out(self.index.source(id), reason);
            }
        }
        Ok(())
    }
}
