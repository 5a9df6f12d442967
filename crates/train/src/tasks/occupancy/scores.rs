//! The benchmarks' scores, two controls that show whether the model uses its cameras, and what the report shows.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use lowburn_data::{
    Bytes,
    nuscenes::{self, FREE, Frame, LabelSource, Labels},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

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

pub(super) struct Tally {
    scores: nuscenes::Scores,
    /// Each frame's labels against the prediction from the cameras of the frame before it.
    swapped: nuscenes::Scores,
    first_labels: Option<Labels>,
    last_prediction: Vec<u8>,
    /// For each voxel, the frames that score it as free and as occupied.
    votes: Vec<[u32; 2]>,
    frames: u64,
    shown: Vec<Shown>,
}

/// An item of [`Scores::details`].
#[derive(Serialize, Deserialize)]
struct Shown {
    caption: String,
    /// In Base64.
    jpeg: String,
}

impl Tally {
    /// A bound on what tallying takes, and drawing a frame of `cameras`.
    pub(super) fn bytes(voxels: usize, cameras: usize) -> Bytes {
        // A row of the picture is at most 1.5 MiB. It exists as panels, in the whole, and encoded. The legend is 1 more.
        Bytes(13) * voxels + Bytes::kib(1536) * 3 * (cameras.div_ceil(3) + 1) + Bytes::mib(1)
    }

    pub(super) fn new(source: LabelSource, voxels: usize) -> Self {
        let (scores, votes) = (nuscenes::Scores::new(source), vec![[0; 2]; voxels]);
        Self {
            swapped: scores.clone(),
            scores,
            first_labels: None,
            last_prediction: Vec::new(),
            votes,
            frames: 0,
            shown: Vec::new(),
        }
    }

    /// Frames should come shuffled, since neighbours in time look alike.
    pub(super) fn add(&mut self, frame: &Frame, prediction: Vec<u8>) {
        let Some(labels) = &frame.labels else { return };
        self.scores.add(labels, &prediction);
        match self.first_labels {
            Some(_) => self.swapped.add(labels, &self.last_prediction),
            None => self.first_labels = Some(labels.clone()),
        }
        for ((votes, &class), &scored) in self.votes.iter_mut().zip(&labels.classes).zip(&labels.mask) {
            votes[usize::from(class != FREE)] += u32::from(scored);
        }
        if self.shown.len() < SHOWN {
            let jpeg = BASE64.encode(nuscenes::figure(frame, &prediction).to_jpeg(80));
            self.shown.push(Shown { caption: format!("{}, frame {}", frame.scene, frame.number), jpeg });
        }
        (self.last_prediction, self.frames) = (prediction, self.frames + 1);
    }

    /// The IoU of calling each voxel what most of these very frames call it. A tie is occupied, which scores higher.
    fn blind_iou(&self) -> Option<f64> {
        let (mut both, mut either) = (0, 0);
        for [free, occupied] in self.votes.iter().map(|votes| votes.map(u64::from)) {
            both += if occupied >= free { occupied } else { 0 };
            either += occupied + if occupied >= free { free } else { 0 };
        }
        (either > 0).then(|| both as f64 / either as f64)
    }

    /// The tally of all processes' frames. They form one ring, in which each has the frame before it to swap with.
    pub(super) fn pooled(mut self, team: Team) -> Result<Self> {
        let frames = team.gather(self.frames)?;
        let speakers: Vec<usize> = (0..team.size()).filter(|&rank| frames[rank] > 0).collect();
        for (&speaker, &next) in speakers.iter().zip(speakers.iter().cycle().skip(1)) {
            let last = team.on(speaker, || Ok(BASE64.encode(&self.last_prediction)))?;
            if let Some(labels) = self.first_labels.as_ref().filter(|_| next == team.rank()) {
                self.swapped.add(labels, &BASE64.decode(last).expect("it was just encoded"));
            }
        }
        team.add_up(self.votes.as_flattened_mut())?;
        self.shown.truncate(SHOWN.saturating_sub(frames[..team.rank()].iter().sum::<u64>() as usize));
        let mut parts = team.gather((self.scores, self.swapped, self.shown))?.into_iter();
        let (mut scores, mut swapped, mut shown) = parts.next().expect("a team has a process");
        for (more_scores, more_swapped, more_shown) in parts {
            scores.merge(&more_scores);
            swapped.merge(&more_swapped);
            shown.extend(more_shown);
        }
        Ok(Self { scores, swapped, shown, frames: frames.iter().sum(), ..self })
    }

    /// The scores of a tally that has been [pooled](Tally::pooled). `None` if nothing was tallied.
    pub(super) fn scores(self) -> Option<Scores> {
        if self.frames == 0 {
            return None;
        }
        let classes: Map<String, Value> =
            self.scores.per_class().into_iter().map(|(name, iou)| (name.into(), iou.into())).collect();
        let mut scores = Scores::new("miou", self.scores.miou().unwrap_or(f64::NAN))
            .with("iou", self.scores.iou())
            .with("class_iou", classes)
            .with("samples", self.frames);
        if self.frames > 1 {
            scores = scores.with("blind_iou", self.blind_iou()).with("swapped_iou", self.swapped.iou());
        }
        scores.details = serde_json::json!(self.shown);
        Some(scores)
    }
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
