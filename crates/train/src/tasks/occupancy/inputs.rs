//! Which frames are trained on and which are scored, and on which grid.

use std::path::{self, PathBuf};

use lowburn_data::{
    Bytes, Error as FileError, Skipped,
    nuscenes::{self, CLASS_NAMES, Dataset, Grid},
};
use lowburn_models::occupancy::{self, Config};

use super::{OccupancyTask, Options};
use crate::{
    Error, Result,
    tasks::{Census, Job, Purpose, Recipe, ValBy, note, note_trial, roster::Views},
};

/// The most scenes that `check` names.
const NAMED_SCENES: usize = 50;

pub(super) struct Inputs {
    /// What is trained on; outside training, what the model is run on.
    pub(super) main: Dataset,
    pub(super) validation: Option<Dataset>,
    /// Whether `validation` has an index of its own.
    apart: bool,
    /// The fingerprint that a resumed run began with, where the data has changed a little since.
    first_fingerprint: Option<String>,
    pub(super) left_out: Vec<Skipped>,
}

impl Inputs {
    fn new(main: Dataset, validation: Option<Dataset>, apart: bool) -> Self {
        Self { main, validation, apart, first_fingerprint: None, left_out: Vec::new() }
    }

    pub(super) fn both(&self) -> impl Iterator<Item = &Dataset> {
        std::iter::once(&self.main).chain(&self.validation)
    }

    fn indexes(&self) -> impl Iterator<Item = &Dataset> {
        self.both().take(1 + usize::from(self.apart))
    }

    pub(super) fn index_bytes(&self) -> Bytes {
        self.indexes().map(Dataset::index_bytes).sum()
    }

    pub(super) fn skipped(&self) -> impl Iterator<Item = Skipped> {
        self.indexes().flat_map(Dataset::skipped).cloned()
    }

    pub(super) fn fingerprint(&self) -> String {
        let both = || self.both().map(Dataset::fingerprint).collect::<Vec<_>>().join("-");
        self.first_fingerprint.clone().unwrap_or_else(both)
    }

    pub(super) fn views(&self) -> Views<'_, Dataset> {
        let (train, validation) = (&self.main, self.validation.as_ref());
        let labels = format!("{:?} {:?}", train.label_source(), train.grid());
        Views { train, validation, apart: self.apart, fingerprint: self.fingerprint(), labels }
    }

    /// These inputs as the job's run began with them.
    fn lined_up(self, job: &Job<Options>) -> Result<Self> {
        let Some(run) = &job.resumed else { return Ok(self) };
        let Some(then) = self.views().line_up(run, "frames")? else { return Ok(self) };
        let inputs = Self::new(then.train, then.validation, self.apart);
        Ok(Self { first_fingerprint: Some(then.fingerprint), left_out: then.left_out, ..inputs })
    }

    /// The grid, as a model records it.
    pub(super) fn grid(&self) -> occupancy::Grid {
        let Grid { min, voxel, shape, origin, .. } = self.main.grid();
        occupancy::Grid::new(min, voxel, shape, serde_json::json!(origin).as_str().unwrap_or_default())
    }
}

/// Indexes the job's frames, on the grid of the `trained` model if there is one.
pub(super) fn open(job: &mut Job<Options>, purpose: Purpose, trained: Option<&Config>) -> Result<Inputs> {
    // So that config.toml works from any folder.
    job.options.labels = job.options.labels.take().map(|labels| path::absolute(&labels).unwrap_or(labels));
    let all = frames(&job.data, job, grid(job, trained)?, purpose)?;
    let options = &job.options;
    let (max_frames, max_samples) = (options.max_frames, job.max_samples);
    let capped = |set: Dataset| {
        let set = set.take(max_frames.map_or(usize::MAX, |most| most as usize));
        let kept = set.take(max_samples.map_or(usize::MAX, |most| most as usize));
        note_trial(kept.len() as u64, set.len() as u64, "frames");
        kept
    };
    let is_scored = purpose != Purpose::Train && options.scenes.is_empty();
    let chosen =
        select(&usable(all.clone(), &job.data)?, if is_scored { &options.val_scenes } else { &options.scenes })?;
    if purpose != Purpose::Train {
        let main = capped(chosen);
        if purpose == Purpose::Evaluate {
            note(format!("Scoring {} frames against {}", main.len(), main.label_source()));
        }
        return Ok(Inputs::new(main.clone(), (purpose == Purpose::Evaluate).then_some(main), false));
    }

    let (main, validation) = if job.no_eval {
        (chosen, None)
    } else if !job.val.is_empty() {
        let other = usable(frames(&job.val, job, Some(all.grid()), purpose)?, &job.val)?;
        (chosen, Some(select(&other, &options.val_scenes)?))
    } else if !options.val_scenes.is_empty() {
        let validation = all.with_scenes(&options.val_scenes)?;
        (without(&chosen, &validation)?, Some(validation))
    } else {
        let key = job.settle_split(OccupancyTask::NAME, None);
        let (main, validation, how) = match job.val_by {
            ValBy::Content => chosen.split_by_name(job.val_fraction, key),
            ValBy::Position => chosen.split(job.val_fraction, key),
        };
        note(format!("Validation: {how}"));
        (main, Some(validation))
    };
    let (main, validation) = (capped(main), validation.map(capped).filter(|set| !set.is_empty()));
    let scored = validation.as_ref().map_or(0, Dataset::len);
    note(format!("{} frames to train on and {scored} to validate on, with {}", main.len(), main.label_source()));
    Inputs::new(main, validation, !job.val.is_empty()).lined_up(job)
}

pub(super) fn census(job: &mut Job<Options>) -> Result<Census> {
    if job.options.max_frames.is_some() {
        // The limit applies to each side of the split, so the frames are chosen as for training.
        let inputs = open(job, Purpose::Train, None)?;
        let bad_images: Vec<_> = inputs.both().flat_map(Dataset::check_images).collect();
        let samples = (inputs.both().map(Dataset::len).sum::<usize>() - bad_images.len()) as u64;
        let skipped: Vec<_> = inputs.skipped().chain(bad_images).collect();
        let lines = inputs.both().flat_map(scene_list).collect();
        return Ok(Census { samples, classes: Vec::new(), lines, skipped: Box::new(skipped.into_iter()) });
    }
    let (mut samples, mut skipped, options) = (0, Vec::new(), &job.options);
    let mut lines = Vec::new();
    let named = if options.scenes.is_empty() || !job.val.is_empty() {
        options.scenes.clone()
    } else {
        [&options.scenes[..], &options.val_scenes].concat()
    };
    for (paths, scenes) in [(&job.data, &named), (&job.val, &options.val_scenes)] {
        if !paths.is_empty() {
            let set = select(&frames(paths, job, grid(job, None)?, Purpose::Train)?, scenes)?;
            note(format!("{} frames in {} scenes, with {}", set.len(), set.scenes().len(), set.label_source()));
            lines.extend(scene_list(&set));
            let bad_images = set.check_images();
            samples += (set.len() - bad_images.len()) as u64;
            skipped.extend(set.skipped().iter().cloned().chain(bad_images));
        }
    }
    Ok(Census { samples, classes: Vec::new(), lines, skipped: Box::new(skipped.into_iter()) })
}

/// A line for each scene, with its frames.
fn scene_list(set: &Dataset) -> Vec<String> {
    let scenes = set.scenes();
    let frames = |scene: &str| set.with_scenes(&[scene.into()]).map_or(0, |scene| scene.len());
    let named = scenes.iter().take(NAMED_SCENES).map(|scene| format!("{:>9}  {scene}", frames(scene)));
    let more = scenes.len().saturating_sub(NAMED_SCENES);
    named.chain((more > 0).then(|| format!("{:11}and {more} more scenes", ""))).collect()
}

/// The grid that the model or the flags call for. `None` leaves it to the labels.
fn grid(job: &Job<Options>, trained: Option<&Config>) -> Result<Option<Grid>> {
    let wanted = job.options.voxel_size.map(|size| size as f32);
    let Some(Config { grid: own, classes, .. }) = trained else {
        let Grid { min, voxel, shape, .. } = Grid::OCC3D;
        return Ok(
            wanted.map(|size| Grid::new(min, size, shape.map(|side| (side as f32 * voxel / size).round() as usize)))
        );
    };
    if wanted.is_some_and(|size| size != own.voxel) {
        return Err(Error::Usage(format!("the model's voxels are {} m; leave out --voxel-size", own.voxel)));
    }
    let foreign =
        |what: &str| FileError::invalid(&job.model, format!("its {what} not nuScenes'"), "restore its config.json");
    if classes[..] != CLASS_NAMES {
        return Err(foreign("classes are").into());
    }
    let mut grid = Grid::new(own.min, own.voxel, own.shape);
    grid.origin = serde_json::from_value(own.origin.as_str().into()).map_err(|_| foreign("grid's origin is"))?;
    Ok(Some(grid))
}

fn frames(paths: &[PathBuf], job: &Job<Options>, grid: Option<Grid>, purpose: Purpose) -> Result<Dataset> {
    let mut options = nuscenes::Options::default();
    (options.version, options.labels) = (job.options.tables.clone(), job.options.labels.clone());
    (options.grid, options.unlabelled) = (grid, purpose == Purpose::Predict);
    options.lidar_fields = job.options.lidar_fields.map(|floats| floats as usize);
    let set = Dataset::open(paths, &options)?;
    set.readings().iter().for_each(note);
    set.notes().iter().for_each(note);
    Ok(set)
}

/// `set`, unless it is empty.
fn usable(set: Dataset, paths: &[PathBuf]) -> Result<Dataset> {
    if !set.is_empty() {
        return Ok(set);
    }
    let first = set.skipped().first().map(|first| format!(" ({}: {})", first.source, first.reason)).unwrap_or_default();
    let remedy =
        "give --data the folders that hold `samples` too; `lowburn check occupancy` lists what each frame lacks";
    Err(FileError::invalid(&paths[0], format!("none of its key frames can be used{first}"), remedy).into())
}

fn select(set: &Dataset, scenes: &[String]) -> Result<Dataset> {
    Ok(if scenes.is_empty() { set.clone() } else { set.with_scenes(scenes)? })
}

/// The frames of `set` whose scene is not one of `held_out`.
fn without(set: &Dataset, held_out: &Dataset) -> Result<Dataset> {
    let held_out = held_out.scenes();
    let rest: Vec<String> =
        set.scenes().into_iter().filter(|scene| !held_out.contains(scene)).map(Into::into).collect();
    if rest.is_empty() {
        let remedy = "hold out fewer, or train with --no-eval and then run `lowburn eval`";
        return Err(Error::Usage(format!("--val-scenes leaves no scene to train on; {remedy}")));
    }
    Ok(set.with_scenes(&rest)?)
}
