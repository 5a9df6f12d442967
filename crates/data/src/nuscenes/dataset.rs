//! The frames of a data set, or a selection of them.

use std::{fmt, path::PathBuf, sync::Arc};

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::{
    CLASS_NAMES, Frame, Grid, LabelSource, Labels, Object, camera,
    catalog::Catalog,
    frame,
    index::Sample,
    options::Options,
    roster,
    splits::{self, Splits},
    survey,
};
use crate::{Allowance, Bytes, Error, Key, Prefetch, Result, Skipped, hold_out::bound, roster::Lineup};

/// The share of the scenes that is held out where neither the user nor an official split says otherwise.
const DEFAULT_VALIDATION_FRACTION: f64 = 0.2;

/// Key frames in order of scene and time. Cloning and selecting share the index.
#[derive(Clone)]
pub struct Dataset {
    pub(super) catalog: Arc<Catalog>,
    pub(super) ids: Arc<[u32]>,
    /// Where it is not empty, streams follow it.
    pub(super) lineup: Arc<Lineup>,
}

impl Dataset {
    /// Opens the tables found in `paths`, which also are the folders searched for sensor files and labels.
    ///
    /// Tables whose frames all lack files are no error: the result is empty, and [`Dataset::skipped`] says why.
    pub fn open(paths: &[PathBuf], options: &Options) -> Result<Self> {
        let catalog = survey::catalog(paths, options)?;
        let ids = (0..catalog.accepted.len() as u32).collect();
        Ok(Self { ids, catalog: Arc::new(catalog), lineup: Arc::default() })
    }

    /// The number of frames.
    pub fn len(&self) -> usize {
        self.lineup.ids(&self.ids).len()
    }

    /// Whether there is no frame.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The names of the scenes that have a frame, in order.
    pub fn scenes(&self) -> Vec<&str> {
        let mut scenes: Vec<_> = self.ids.iter().map(|&id| &*self.sample(id).scene).collect();
        scenes.dedup();
        scenes
    }

    /// The most cameras in a frame.
    pub fn cameras(&self) -> usize {
        self.ids.iter().map(|&id| self.catalog.index.cameras_of(self.frame(id)).count()).max().unwrap_or(0)
    }

    /// The grid that labels lie on.
    pub fn grid(&self) -> Grid {
        self.catalog.grid
    }

    /// The name of each class id. Free space is last.
    pub fn class_names(&self) -> &'static [&'static str] {
        &CLASS_NAMES
    }

    /// Where the labels come from.
    pub fn label_source(&self) -> LabelSource {
        self.catalog.source
    }

    /// Each key frame of the tables that was left out on opening. The same for every selection.
    pub fn skipped(&self) -> &[Skipped] {
        &self.catalog.skipped
    }

    /// Reads the header of every image, and lists the frames that a stream would skip on that account.
    pub fn check_images(&self) -> Vec<Skipped> {
        let cameras = |id: u32| self.catalog.index.cameras_of(self.frame(id));
        let fault = |&id: &u32| cameras(id).find_map(|reading| camera::open(&self.catalog, reading).err());
        self.ids.par_iter().filter_map(fault).collect()
    }

    /// What the user should be told about the data, a sentence each.
    pub fn notes(&self) -> &[String] {
        &self.catalog.notes
    }

    /// How the data was understood: its tables, its sensors and where its labels are, a line each.
    pub fn readings(&self) -> Vec<String> {
        self.catalog.readings()
    }

    /// Changes with the frames, their ids, the grid and the source of labels, and not with paths or times.
    pub fn fingerprint(&self) -> String {
        let mut hash = Xxh3::new();
        hash.update(format!("{:?} {:?}", self.label_source(), self.grid()).as_bytes());
        for &id in self.ids.iter() {
            hash.update(&id.to_le_bytes());
            hash.update(self.sample(id).token.as_bytes());
        }
        format!("{:032x}", hash.digest128())
    }

    /// A bound on the memory of opening the data and of keeping it open, whether or not the index was cached.
    pub fn index_bytes(&self) -> Bytes {
        self.catalog.index.bytes(&self.catalog.layout)
    }

    /// A bound on the working memory of loading any one frame, which includes making its labels.
    pub fn largest_scratch(&self, image_size: [u32; 2]) -> Bytes {
        let scratch = |&id: &u32| frame::scratch(&self.catalog, id as usize, image_size, true);
        self.ids.iter().map(scratch).max().unwrap_or_default()
    }

    /// The scene, the token and the working memory of each frame.
    pub fn scratches(&self, image_size: [u32; 2]) -> impl Iterator<Item = (&str, &str, Bytes)> {
        self.ids.iter().map(move |&id| {
            let sample = self.sample(id);
            (&*sample.scene, &*sample.token, frame::scratch(&self.catalog, id as usize, image_size, true))
        })
    }

    /// A bound on the memory of one loaded [`Frame`].
    pub fn frame_bytes(&self, image_size: [u32; 2]) -> Bytes {
        frame::bytes(&self.catalog.grid, self.cameras(), image_size)
    }

    /// The frames of some scenes. A name is a scene's, or that of a split: official, or from `splits.json`.
    pub fn with_scenes(&self, names: &[String]) -> Result<Self> {
        let (Catalog { layout, index, .. }, present) = (&*self.catalog, self.scenes());
        let (splits, mut chosen) = (Splits::read(layout)?, Vec::new());
        for name in names {
            let is_scene = index.samples.binary_search_by(|sample| (*sample.scene).cmp(name)).is_ok();
            let holds = |scene: &&str| if is_scene { scene == name } else { splits.holds(name, scene) };
            let before = chosen.len();
            chosen.extend(present.iter().copied().filter(holds));
            if chosen.len() == before {
                let cause = match is_scene || splits.names().any(|split| split == name) {
                    true => format!("`{name}` has no frame that can be used"),
                    false => format!("no scene or split is called `{name}`"),
                };
                let (scenes, splits) = (splits::some_of(&present), splits.names().collect::<Vec<_>>().join(", "));
                let remedy = format!("name a scene that has files ({scenes}) or a split that holds one ({splits})");
                return Err(Error::invalid(&layout.tables, cause, remedy));
            }
        }
        chosen.sort_unstable();
        Ok(self.partition(|scene| chosen.binary_search(&scene).is_ok()).0)
    }

    /// Training frames, validation frames, and a sentence that says how they were chosen.
    ///
    /// Without a `fraction` this is the `train` and `val` of `splits.json`, else the official split, if that leaves
    /// neither side empty. Otherwise `key` picks whole scenes, as neighbouring frames are nearly the same; a single
    /// scene gives its last frames.
    pub fn split(&self, fraction: Option<f64>, key: Key) -> (Self, Self, String) {
        self.split_scenes(fraction, key, false)
    }

    /// As [`Self::split`], but each scene is held out with the chance `fraction`, drawn from `key` and its own name. So
    /// adding scenes moves no other across, unless a side would have been empty and was given one.
    pub fn split_by_name(&self, fraction: Option<f64>, key: Key) -> (Self, Self, String) {
        self.split_scenes(fraction, key, true)
    }

    fn split_scenes(&self, fraction: Option<f64>, key: Key, by_name: bool) -> (Self, Self, String) {
        let mut scenes = self.scenes();
        let mut reason = "";
        if fraction.is_none()
            && Splits::read(&self.catalog.layout).is_ok_and(|splits| splits.has_own_pair())
            && let [Ok(training), Ok(validation)] = ["train", "val"].map(|name| self.with_scenes(&[name.into()]))
        {
            return (training, validation, "using the train and val of splits.json".into());
        }
        if let Some([train, val]) = splits::official_pair(&self.catalog.layout, &scenes).filter(|_| fraction.is_none())
        {
            let (validation, training) = self.partition(|scene| splits::is_official(val, scene));
            if !training.is_empty() && !validation.is_empty() {
                return (training, validation, format!("using the official split into {train} and {val}"));
            }
            reason = match training.is_empty() {
                true => "the official split leaves nothing to train on, so ",
                false => "the official split leaves nothing to validate on, so ",
            };
        }

        let fraction = fraction.unwrap_or(DEFAULT_VALIDATION_FRACTION);
        let share = |count: usize| match count {
            2.. if fraction > 0.0 => ((count as f64 * fraction).round() as usize).clamp(1, count - 1),
            _ => 0,
        };
        let (frames, count) = (self.ids.len(), scenes.len());
        if share(frames) == 0 {
            (self.clone(), self.take(0), "no frame is held out for validation".to_owned())
        } else if count == 1 {
            let (training, validation) = self.ids.split_at(frames - share(frames));
            let how = format!("there is one scene, so the last {} of its {frames} frames are held out", share(frames));
            (self.select(training), self.select(validation), how + "; they resemble the others, and will score well")
        } else {
            scenes.sort_by_key(|scene| key.named(scene).bits());
            let drawn = scenes.partition_point(|scene| key.named(scene).bits() < bound(fraction));
            scenes.truncate(if by_name { drawn.clamp(1, count - 1) } else { share(count) });
            scenes.sort_unstable();
            let (validation, training) = self.partition(|scene| scenes.binary_search(&scene).is_ok());
            let held = format!("{} of {count} held out ({})", scenes.len(), splits::some_of(&scenes));
            (training, validation, format!("{reason}the data is split by scene, with {held}"))
        }
    }

    /// The first `count` frames, or all if there are fewer.
    pub fn take(&self, count: usize) -> Self {
        self.select(&self.ids[..count.min(self.ids.len())])
    }

    /// Loads the frames from position `start` on: shuffled by `order`, or else by scene and time.
    ///
    /// `image_size` is width and height. `labels` also loads [`Frame::points`]. A frame that fails keeps its position.
    pub fn stream(
        &self,
        order: Option<Key>,
        start: usize,
        image_size: [u32; 2],
        labels: bool,
        allowance: Allowance,
    ) -> Prefetch<Result<Frame, Skipped>> {
        self.stream_at(order, start.., image_size, labels, allowance)
    }

    /// The items of [`Dataset::stream`] at these `positions`, up to the first that is past its end.
    pub fn stream_at(
        &self,
        order: Option<Key>,
        positions: impl Iterator<Item = usize> + Send + 'static,
        image_size: [u32; 2],
        labels: bool,
        allowance: Allowance,
    ) -> Prefetch<Result<Frame, Skipped>> {
        let mut ids = self.lineup.ids(&self.ids).to_vec();
        if let Some(key) = order {
            key.rng().shuffle(&mut ids);
        }
        let (planner, loader) = (self.catalog.clone(), self.catalog.clone());
        let lineup = self.lineup.clone();
        let job = move |id: u32| match lineup.find(id) {
            Ok(id) => (Ok(id as usize), frame::scratch(&planner, id as usize, image_size, labels)),
            Err(lost) => (Err(lost), Bytes(0)),
        };
        let jobs = positions.map_while(move |position| ids.get(position).copied()).map(job);
        Prefetch::new(jobs, allowance, move |id| {
            frame::load(&loader, id?, image_size, labels).map_err(|failure| roster::diagnosed(&loader, failure))
        })
    }

    /// The labels of at most `count` frames that are spread evenly over the set, loaded one at a time and without images.
    pub fn some_labels(&self, count: usize) -> impl Iterator<Item = Result<Labels, Skipped>> {
        let ids = self.ids.iter().step_by(self.ids.len().div_ceil(count.max(1)).max(1));
        ids.filter_map(|&id| frame::labels(&self.catalog, id as usize))
    }

    /// The annotated boxes of a frame that this data set gave, in the table's order.
    ///
    /// # Panics
    /// If the frame's id is not one of this data set's.
    pub fn objects(&self, frame: &Frame) -> Result<Vec<Object>> {
        frame::objects(&self.catalog, frame.id)
    }

    fn frame(&self, id: u32) -> u32 {
        self.catalog.accepted[id as usize].frame
    }

    pub(super) fn sample(&self, id: u32) -> &Sample {
        &self.catalog.index.samples[self.frame(id) as usize]
    }

    fn select(&self, ids: &[u32]) -> Self {
        Self { catalog: self.catalog.clone(), ids: ids.into(), lineup: Arc::default() }
    }

    /// The frames whose scene is chosen, and the others.
    fn partition(&self, is_chosen: impl Fn(&str) -> bool) -> (Self, Self) {
        let (chosen, others): (Vec<_>, Vec<_>) = self.ids.iter().partition(|&&id| is_chosen(&self.sample(id).scene));
        (self.select(&chosen), self.select(&others))
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables = &self.catalog.layout.tables;
        f.debug_struct("Dataset").field("tables", tables).field("frames", &self.len()).finish_non_exhaustive()
    }
}
