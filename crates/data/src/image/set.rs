//! A data set of pictures: its views, and its stream.

use std::{fmt, path::PathBuf, sync::Arc};

use xxhash_rust::xxh3::Xxh3;

use super::{
    Image, Rgb, Split, Transform, classes, discover,
    index::{Index, Sample},
    names::quote,
    options::Options,
    summary,
};
use crate::{Allowance, Bytes, Error, Key, Prefetch, Result, Skipped, roster::Lineup};

/// Views and streams list their samples in 4 bytes each. A run holds no more than this many such lists of them all.
const LISTS: usize = 8;
/// What holding out by content, or finding a sample again for a resumed run, takes for each sample for a while.
const MATCHING: Bytes = Bytes(48);

/// An indexed data set, or a view of part of one. Clones and views share the index.
#[derive(Clone)]
pub struct ImageSet {
    pub(super) index: Arc<Index>,
    /// The samples of this view, in ascending order.
    pub(super) ids: Arc<Vec<u32>>,
    /// Where it is not empty, callers know the samples by the ids that it gives them.
    pub(super) lineup: Arc<Lineup>,
    classes: Arc<[String]>,
    /// For each class of the index, its place in `classes`.
    labels: Arc<[Option<u32>]>,
}

impl ImageSet {
    /// Indexes the union of `paths`: class folders, label files, archives of these, or Parquet or WebDataset shards.
    /// Classes are matched by name.
    ///
    /// Unusable samples are listed in [`Self::skipped`]. It is an error if most pictures of one path are damaged, or if
    /// validation has a class that training lacks.
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        Self::open_with(paths, &Options::default())
    }

    /// Indexes every picture in `paths`, which may also be single files, in a stable order and without labels.
    pub fn open_unlabelled(paths: &[PathBuf]) -> Result<Self> {
        Self::open_with(paths, &Options { unlabelled: true, ..Options::default() })
    }

    /// As [`Self::open`], with `options` in place of guesses.
    pub fn open_with(paths: &[PathBuf], options: &Options) -> Result<Self> {
        discover::index(paths, options).map(Self::whole)
    }

    fn whole(index: Index) -> Self {
        let classes = index.trained.iter().map(|&class| index.classes[class as usize].clone()).collect();
        let mut labels = vec![None; index.classes.len()];
        (0..).zip(&index.trained).for_each(|(label, &class)| labels[class as usize] = Some(label));
        let mut ids: Vec<_> = (0..index.len() as u32).collect();
        ids.retain(|&id| index.classes_of(id).iter().all(|&class| labels[class as usize].is_some()));
        ids.retain(|id| index.repeats.binary_search(id).is_err());
        Self { index: Arc::new(index), ids: Arc::new(ids), lineup: Arc::default(), classes, labels: labels.into() }
    }

    /// The names of the classes. A label is a place in this list, which is in natural order (2 before 10).
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The number of samples in this view.
    pub fn len(&self) -> usize {
        self.lineup.ids(&self.ids).len()
    }

    /// Whether this view has no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of samples of each class in this view.
    pub fn counts(&self) -> Vec<u64> {
        let mut counts = vec![0; self.classes.len()];
        self.ids.iter().flat_map(|&id| self.labels_of(id)).for_each(|label| counts[label as usize] += 1);
        counts
    }

    /// The places in [`Self::classes`] of all classes of the sample `id`.
    ///
    /// # Panics
    /// If `id` is not that of an [`Image`] from this data set.
    pub fn labels(&self, id: u64) -> Vec<u32> {
        let mut labels: Vec<_> =
            self.lineup.find(self.known(id)).into_iter().flat_map(|id| self.labels_of(id)).collect();
        labels.sort_unstable();
        labels
    }

    /// What indexing left out of the whole data set. The same for every view.
    pub fn skipped(&self) -> &[Skipped] {
        &self.index.skipped
    }

    /// One-line remarks on how the data was read, for the user.
    pub fn notes(&self) -> &[String] {
        &self.index.notes
    }

    /// How the data was understood, a line each: the layout, the columns and the encoding; then what this view has in
    /// each split and class.
    pub fn readings(&self) -> Vec<String> {
        let samples = || self.ids.iter().map(|&id| self.index.sample(id));
        let classes = summary::classes(&self.classes, &self.counts());
        let splits = summary::splits(samples()).filter(|_| !self.classes.is_empty());
        let values = summary::values(samples(), self.index.options.rendering);
        self.index.readings.iter().cloned().chain(values).chain(splits).chain(classes).collect()
    }

    /// Changes with the names, sizes, labels and splits of the samples and with the view, but not when the data is
    /// moved or its files are touched.
    pub fn fingerprint(&self) -> String {
        let mut hash = Xxh3::new();
        hash.update(&self.index.fingerprint.to_le_bytes());
        for &id in self.ids.iter() {
            hash.update(&id.to_le_bytes());
            hash.update(&self.label(id).unwrap_or(u32::MAX).to_le_bytes());
        }
        format!("{:032x}", hash.digest128())
    }

    /// The most memory that the index holds now or held while it was made, with its views and their streams' orders.
    pub fn index_bytes(&self) -> Bytes {
        self.held_bytes() + self.index.transient.max(MATCHING * self.index.len() + Bytes::mib(8))
    }

    /// The part of [`Self::index_bytes`] that stays after opening.
    pub fn held_bytes(&self) -> Bytes {
        self.index.held + Bytes(4) * LISTS * self.index.len()
    }

    /// The working memory of the hungriest sample in this view, for [`Allowance::bytes`].
    pub fn largest_scratch(&self, transform: &Transform) -> Bytes {
        self.ids.iter().map(|&id| transform.scratch(&self.index.sample(id).header)).max().unwrap_or_default()
    }

    /// The id and the working memory of each sample in this view.
    pub fn scratches(&self, transform: Transform) -> impl Iterator<Item = (u64, Bytes)> {
        self.ids.iter().map(move |&id| (id.into(), transform.scratch(&self.index.sample(id).header)))
    }

    /// A random `count` of the samples, or all if there are fewer. Each class gets one, and then its share.
    pub fn at_most(&self, count: usize, key: Key) -> Self {
        let mut ids = self.ids.to_vec();
        key.rng().shuffle(&mut ids);
        let (sizes, mut seen) = (self.counts(), vec![0u64; self.classes.len()]);
        // How far into its class a sample comes, in 32 bits.
        ids.sort_by_cached_key(|&id| {
            let Some(class) = self.label(id).map(|label| label as usize) else { return 0 };
            seen[class] += 1;
            (((seen[class] - 1) << 32) / sizes[class]) as u32
        });
        ids.truncate(count);
        self.view(ids)
    }

    /// The samples of one split, which may be none.
    pub fn part(&self, split: Split) -> Self {
        self.view(self.ids.iter().copied().filter(|&id| self.index.sample(id).split == split).collect())
    }

    /// Splits off about `fraction` of each class, but never its last sample. Returns the rest, then that part.
    /// A picture with several classes counts for its first.
    pub fn hold_out(&self, fraction: f64, key: Key) -> (Self, Self) {
        let mut ids = self.ids.to_vec();
        key.rng().shuffle(&mut ids);
        // Rounding is carried from class to class, so that many small classes still give their share.
        let mut owed = 0.0;
        let quota = |&count: &u64| {
            owed = f64::min(owed, 0.5) + count as f64 * fraction.clamp(0.0, 1.0);
            let taken = (owed.round() as u64).min(count.saturating_sub(1));
            owed -= taken as f64;
            taken
        };
        let mut counts = vec![0; self.classes.len().max(1)];
        ids.iter().for_each(|&id| counts[self.label(id).unwrap_or(0) as usize] += 1);
        let mut quotas: Vec<u64> = counts.iter().map(quota).collect();
        let is_held_out = |id: &mut u32| {
            let quota = &mut quotas[self.label(*id).unwrap_or(0) as usize];
            quota.checked_sub(1).inspect(|&left| *quota = left).is_some()
        };
        let held_out = ids.extract_if(.., is_held_out).collect();
        (self.view(ids), self.view(held_out))
    }

    /// The same samples with their labels as places in `names`, such as the classes of a trained model.
    pub fn with_classes(&self, names: &[String]) -> Result<Self> {
        let place_of = classes::finder(names, self.index.options.exact_labels);
        let present = self.classes.iter().zip(self.counts()).filter(|&(_, count)| count > 0);
        let unknown: Vec<_> = present.map(|(name, _)| name).filter(|name| place_of(name).is_none()).collect();
        if !unknown.is_empty() {
            let cause = format!("has pictures of {}, and the classes are {}", quote(&unknown), quote(names));
            return Err(Error::invalid(&self.index.root, cause, "check the spelling, or remove those pictures"));
        }
        let labels = self.index.classes.iter().map(|name| place_of(name)).collect();
        Ok(Self { classes: names.into(), labels, ..self.clone() })
    }

    /// One item for each position from `start` on; a sample that fails keeps its position.
    ///
    /// With a key, the order and each sample's augmentation are pure functions of it. Without, the order is that of the
    /// index. The allowance changes neither.
    pub fn stream(
        &self,
        order: Option<Key>,
        start: usize,
        transform: Transform,
        allowance: Allowance,
    ) -> Prefetch<Result<Image, Skipped>> {
        self.stream_at(order, start.., transform, allowance, |_| false)
    }

    /// The items of [`Self::stream`] at these `positions`, up to the first that is past its end. A sample
    /// whose id `is_known` to the caller is not read, and has no pixels.
    pub fn stream_at(
        &self,
        order: Option<Key>,
        positions: impl Iterator<Item = usize> + Send + 'static,
        transform: Transform,
        allowance: Allowance,
        is_known: impl Fn(u64) -> bool + Send + Sync + 'static,
    ) -> Prefetch<Result<Image, Skipped>> {
        let (planner, set) = (self.clone(), self.clone());
        let ids = self.in_order(order);
        let jobs = positions
            .map_while(move |position| ids.get(position).copied())
            .map(move |id| (id, planner.scratch(id, &transform)));
        Prefetch::new(jobs, allowance, move |id| match is_known(id.into()) {
            true => Ok(Image {
                id: id.into(),
                label: set.label(set.lineup.find(id)?),
                pixels: Rgb::from_fn(0, 0, |_, _| [0; 3]),
            }),
            false => set.decode(id, &transform, order),
        })
    }

    pub(super) fn in_order(&self, order: Option<Key>) -> Vec<u32> {
        let mut ids = self.lineup.ids(&self.ids).to_vec();
        if let Some(key) = order {
            key.named("order").rng().shuffle(&mut ids);
        }
        ids
    }

    pub(super) fn scratch(&self, id: u32, transform: &Transform) -> Bytes {
        self.lineup.find(id).map_or(Bytes(0), |id| transform.scratch(&self.index.sample(id).header))
    }

    /// The sample `id` as a stream without a key gives it.
    ///
    /// # Panics
    /// If `id` is not that of an [`Image`] from this data set.
    pub fn load(&self, id: u64, transform: &Transform) -> Result<Image, Skipped> {
        self.decode(self.known(id), transform, None)
    }

    /// Where the sample `id` is: its path, or its shard and row.
    ///
    /// # Panics
    /// If `id` is not that of an [`Image`] from this data set.
    pub fn source(&self, id: u64) -> String {
        self.lineup.find(self.known(id)).map_or_else(|lost| lost.source, |id| self.index.source(id))
    }

    fn known(&self, id: u64) -> u32 {
        assert!(id < self.index.len() as u64 || !self.lineup.is_empty(), "the data set has no sample {id}");
        id as u32
    }

    pub(super) fn decode(&self, id: u32, transform: &Transform, key: Option<Key>) -> Result<Image, Skipped> {
        let key = key.unwrap_or(Key::new(0)).named("augment").at(id.into());
        let (known_as, id) = (id, self.lineup.find(id)?);
        let Sample { header, .. } = self.index.sample(id);
        let file = self.index.read(id).map_err(|cause| Skipped::gone(self.index.source(id), cause))?;
        match transform.apply(&file, header, self.index.options.rendering, key) {
            Ok(pixels) => Ok(Image { id: known_as.into(), label: self.label(id), pixels }),
            Err(reason) => Err(Skipped::new(self.index.source(id), reason)),
        }
    }

    pub(super) fn label(&self, id: u32) -> Option<u32> {
        self.labels_of(id).next()
    }

    pub(super) fn labels_of(&self, id: u32) -> impl Iterator<Item = u32> {
        self.index.classes_of(id).iter().filter_map(|&class| self.labels[class as usize])
    }

    pub(super) fn view(&self, mut ids: Vec<u32>) -> Self {
        ids.sort_unstable();
        ids.shrink_to_fit();
        Self { ids: Arc::new(ids), lineup: Arc::default(), ..self.clone() }
    }
}

impl fmt::Debug for ImageSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ImageSet").field("len", &self.len()).field("classes", &self.classes).finish_non_exhaustive()
    }
}
