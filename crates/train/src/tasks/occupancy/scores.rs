//! The benchmarks' scores, the controls that show whether the model uses its cameras, and what the report shows.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use lowburn_data::{
    Bytes,
    nuscenes::{self, FREE, Frame, Grid, LabelSource, Labels, Origin, RayScores},
};
use lowburn_models::occupancy::Prediction;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::prior::{Prior, Votes};
use crate::{
    Result, Scores,
    report::{Exhibit, Picture},
    tasks::{Sheet, sheet::decimal},
    team::Team,
};

/// The frames that the report shows.
const SHOWN: usize = 3;
/// Those of [`list`]. The truth and the prediction are counts of occupied voxels, among those that are scored.
pub(super) const COLUMNS: [&str; 7] = ["scene", "frame", "token", "truth", "prediction", "iou", "miou"];
/// Voxels whose floors are this high above the ground, in metres, are above the road.
const ROAD_CLEARANCE: f32 = 0.5;
/// That of nuScenes' LiDAR above the ground.
const LIDAR_HEIGHT: f32 = 1.84;
/// Errors of ranges are added up in whole multiples of this, so that their order does not matter.
const RANGE_UNIT: f64 = 1e-6;

pub(super) struct Tally {
    counts: Counts,
    first_labels: Option<Labels>,
    last_prediction: Vec<u8>,
    votes: Votes,
    shown: Vec<Shown>,
}

/// What adds up over frames, and so over processes.
#[derive(Serialize, Deserialize)]
struct Counts {
    frames: u64,
    all: nuscenes::Scores,
    above_road: nuscenes::Scores,
    /// Each frame's labels against the prediction from the cameras of the frame before it.
    swapped: nuscenes::Scores,
    rays: RayScores,
    /// The sum of the frames' errors in [`RANGE_UNIT`], and the frames that have one.
    range_errors: [u64; 2],
}

impl Counts {
    fn merged(mut self, other: Self) -> Self {
        self.frames += other.frames;
        self.all.merge(&other.all);
        self.above_road.merge(&other.above_road);
        self.swapped.merge(&other.swapped);
        self.rays.merge(&other.rays);
        self.range_errors = [0, 1].map(|place| self.range_errors[place] + other.range_errors[place]);
        self
    }
}

/// An item of [`Scores::details`].
#[derive(Serialize, Deserialize)]
struct Shown {
    caption: String,
    /// In Base64.
    jpeg: String,
}

impl Tally {
    /// A bound on what tallying takes, with a prior, and drawing a frame of `cameras`.
    pub(super) fn bytes(voxels: usize, cameras: usize) -> Bytes {
        // A row of the picture is at most 1.5 MiB. It exists as panels, in the whole, and encoded. The legend is 1 more.
        Bytes(16) * voxels + Bytes::kib(1536) * 3 * (cameras.div_ceil(3) + 1) + Bytes::mib(1)
    }

    pub(super) fn new(source: LabelSource, voxels: usize) -> Self {
        let [all, above_road, swapped] = [source; 3].map(nuscenes::Scores::new);
        let counts = Counts { frames: 0, all, above_road, swapped, rays: RayScores::default(), range_errors: [0; 2] };
        Self { counts, first_labels: None, last_prediction: Vec::new(), votes: Votes::new(voxels), shown: Vec::new() }
    }

    /// Frames should come shuffled, since neighbours in time look alike.
    pub(super) fn add(&mut self, frame: &Frame, Prediction { classes, range_error, .. }: Prediction) {
        let (Some(labels), counts) = (&frame.labels, &mut self.counts) else { return };
        counts.frames += 1;
        counts.all.add(labels, &classes);
        counts.above_road.add(&above_road(labels, &frame.grid), &classes);
        counts.rays.add(&frame.grid, labels, &classes);
        if let Some(error) = range_error {
            let [sum, frames] = &mut counts.range_errors;
            (*sum, *frames) = (*sum + (f64::from(error.min(1e3)) / RANGE_UNIT) as u64, *frames + 1);
        }
        match self.first_labels {
            Some(_) => counts.swapped.add(labels, &self.last_prediction),
            None => self.first_labels = Some(labels.clone()),
        }
        self.votes.add(labels);
        if self.shown.len() < SHOWN {
            let jpeg = BASE64.encode(nuscenes::figure(frame, &classes).to_jpeg(80));
            self.shown.push(Shown { caption: format!("{}, frame {}", frame.scene, frame.number), jpeg });
        }
        self.last_prediction = classes;
    }

    /// The tally of all processes' frames. They form one ring, in which each has the frame before it to swap with.
    pub(super) fn pooled(mut self, team: Team) -> Result<Self> {
        let frames = team.gather(self.counts.frames)?;
        let speakers: Vec<usize> = (0..team.size()).filter(|&rank| frames[rank] > 0).collect();
        for (&speaker, &next) in speakers.iter().zip(speakers.iter().cycle().skip(1)) {
            let last = team.on(speaker, || Ok(BASE64.encode(&self.last_prediction)))?;
            if let Some(labels) = self.first_labels.as_ref().filter(|_| next == team.rank()) {
                self.counts.swapped.add(labels, &BASE64.decode(last).expect("it was just encoded"));
            }
        }
        team.add_up(self.votes.0.as_flattened_mut())?;
        self.shown.truncate(SHOWN.saturating_sub(frames[..team.rank()].iter().sum::<u64>() as usize));
        let (counts, shown): (Vec<_>, Vec<_>) = team.gather((self.counts, self.shown))?.into_iter().unzip();
        let counts = counts.into_iter().reduce(Counts::merged).expect("a team has a process");
        Ok(Self { counts, shown: shown.into_iter().flatten().collect(), ..self })
    }

    /// The scores of a tally that has been [pooled](Tally::pooled). `None` if nothing was tallied.
    pub(super) fn scores(self, prior: Option<&Prior>) -> Option<Scores> {
        let Counts { frames, all, above_road, swapped, rays, range_errors: [errors, measured] } = self.counts;
        if frames == 0 {
            return None;
        }
        let classes: Map<String, Value> =
            all.per_class().into_iter().map(|(name, iou)| (name.into(), iou.into())).collect();
        let mut scores = Scores::new("miou", all.miou().unwrap_or(f64::NAN))
            .with("iou", all.iou())
            .with("iou_above_road", above_road.iou())
            .with("ray_iou", rays.iou())
            .with("class_iou", classes)
            .with("samples", frames);
        if measured > 0 {
            scores = scores.with("range_error", errors as f64 * RANGE_UNIT / measured as f64);
        }
        if let Some(prior) = prior {
            scores = scores.with("prior_iou", prior.iou(&self.votes));
        }
        if frames > 1 {
            scores = scores.with("blind_iou", self.votes.blind_iou()).with("swapped_iou", swapped.iou());
        }
        scores.details = serde_json::json!(self.shown);
        Some(scores)
    }
}

/// `labels` with only the voxels above the road scored.
fn above_road(labels: &Labels, grid: &Grid) -> Labels {
    let ground = if grid.origin == Origin::Ego { 0.0 } else { -LIDAR_HEIGHT };
    let low_layers = ((ground + ROAD_CLEARANCE - grid.min[2]) / grid.voxel).ceil() as usize;
    let mask = labels.mask.iter().enumerate().map(|(voxel, &scored)| scored && voxel % grid.shape[2] >= low_layers);
    Labels::new(labels.classes.clone(), mask.collect())
}

/// Adds a frame's row to `sheet`. Its loss is one less its mIoU.
pub(super) fn list(frame: &Frame, prediction: &[u8], source: LabelSource, sheet: &mut Sheet) -> Result<()> {
    let Some(labels) = &frame.labels else { return Ok(()) };
    let mut scores = nuscenes::Scores::new(source);
    scores.add(labels, prediction);
    let occupied = |classes: &[u8]| {
        classes.iter().zip(&labels.mask).filter(|&(&class, &scored)| scored && class != FREE).count().to_string()
    };
    let names = [frame.scene.clone(), frame.number.to_string(), frame.token.clone()];
    let figures = [occupied(&labels.classes), occupied(prediction), decimal(scores.iou()), decimal(scores.miou())];
    sheet.add(names.into_iter().chain(figures).collect(), scores.miou().map(|miou| 1.0 - miou))
}

/// A warning if the model does no better than one of the two controls.
pub(super) fn blind_guess(scores: &Scores) -> Option<String> {
    let [own, blind, swapped] = ["iou", "blind_iou", "swapped_iou"].map(|name| scores.values.get(name)?.as_f64());
    let own = own?;
    let controls = [(blind, "a blind guess that uses no camera"), (swapped, "the prediction for another frame")];
    let (control, name) = controls.into_iter().find_map(|(iou, name)| Some((iou.filter(|&iou| own <= iou)?, name)))?;
    Some(format!(
        "the model's iou of {own:.4} is no better than the {control:.4} of {name}. It has not learned to read the \
         scene from its cameras; train it for longer, and on more scenes"
    ))
}

pub(super) fn exhibits(scores: &Scores) -> Vec<Exhibit> {
    let picture = |Shown { caption, jpeg }| Some(Picture { file: BASE64.decode(jpeg).ok()?, caption: vec![caption] });
    let pictures =
        Vec::<Shown>::deserialize(&scores.details).unwrap_or_default().into_iter().filter_map(picture).collect();
    let title = "Some of the frames".into();
    let row =
        |&name: &&str| Some(vec![name.to_owned(), format!("{:.3}", scores.values.get("class_iou")?[name].as_f64()?)]);
    let table = Exhibit::Classes {
        header: ["Class", "IoU"].map(String::from).into(),
        rows: nuscenes::CLASS_NAMES.iter().filter_map(row).collect(),
    };
    vec![Exhibit::Gallery { title, pictures }, table]
}
