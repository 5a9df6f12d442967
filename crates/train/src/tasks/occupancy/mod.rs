//! The `occupancy` task: a grid of semantic voxels from a vehicle's cameras, through 3D Gaussians.

mod inputs;
mod options;
mod predict;
mod prior;
mod scores;

use std::{path::Path, sync::OnceLock};

use burn::tensor::Device;
use lowburn_data::{
    Allowance, Bytes, Key, Skipped,
    nuscenes::{self, CLASS_NAMES, Dataset, Frame},
};
use lowburn_models::{
    Cost, Kernels, Params, Stage,
    occupancy::{self, Camera, Config, Network, Prediction},
    resnet, vision,
    weights::Source,
};
use options::Options;
use prior::Prior;
use scores::Tally;

use super::{Census, Defaults, Job, Purpose, Recipe, Saving, Sheet, Wanted, savings};
use crate::{Batch, Inference, Outline, Portion, Result, Samples, Scores, Task, report::Exhibit};

pub(crate) struct OccupancyTask {
    source: Source,
    model: Network,
    inputs: inputs::Inputs,
    image_size: [u32; 2],
    /// Whether the source is a whole occupancy model, and not only a backbone.
    starts_trained: bool,
    /// The most that a training frame is turned, in radians. `None` leaves frames as they are.
    augmentation: Option<f64>,
    /// In training it is fitted at its first use. Otherwise it is the model's own.
    prior: OnceLock<Option<Prior>>,
}

impl Recipe for OccupancyTask {
    const NAME: &'static str = "occupancy";
    const ABOUT: &'static str =
        "Semantic voxels from a vehicle's cameras, by 3D Gaussians, on data in nuScenes' format";
    const EXAMPLES: &'static str = "  lowburn train occupancy --data nuscenes --batch-size 8 --memory 3GiB
  lowburn train occupancy --data nuscenes --labels occ3d/gts --scenes mini_train --val-scenes mini_val";
    const DEFAULTS: Defaults =
        &[("model", "timm/resnet50.a1_in1k"), ("batch_size", "8"), ("epochs", "20"), ("warmup", "20"), ("clip", "1")];
    const EXAMPLE_DEFAULTS: Defaults = &[
        ("model", "scratch:resnet18"),
        ("resnet_groups", "2"),
        ("image_size", "128x48"),
        ("voxel_size", "0.8"),
        ("gaussians", "6400"),
        ("width", "32"),
        ("blocks", "2"),
        ("batch_size", "1"),
        ("epochs", "1"),
        ("lr", "0.003"),
        ("warmup", "3"),
    ];
    const SGD_RATE: f64 = 0.03;

    type Options = Options;

    fn generate(folder: &Path) -> Result<()> {
        Ok(nuscenes::generate(folder, 100, 3, 0)?)
    }

    fn recognises(config: &serde_json::Value) -> bool {
        Config::recognises(config)
    }

    fn open(job: &mut Job<Options>, purpose: Purpose) -> Result<Self> {
        let source = job.source()?;
        let trained = Config::open(&source)?;
        let starts_trained = trained.is_some();
        let (config, inputs) = if let Some(config) = trained {
            let config = job.options.shape(config, true, job.resumed.is_some())?;
            let inputs = inputs::open(job, purpose, Some(&config))?;
            (config, inputs)
        } else {
            let (on_grid, inputs) = (fresh_model(&source)?, inputs::open(job, purpose, None)?);
            (job.options.shape(on_grid(inputs.grid()), false, job.resumed.is_some())?, inputs)
        };
        let prior = match purpose {
            Purpose::Train => OnceLock::new(),
            _ => Prior::open(&source, config.grid.voxels())?.into(),
        };
        // Revision 1 ties parameters to places, so its scene must not move.
        let augments = config.revision > 1 && !job.options.no_augment;
        let augmentation = augments.then(|| job.options.turn.unwrap_or(0.0).to_radians());
        let image_size = config.image_size.map(|side| side as u32);
        let mut model = Network::new(config);
        job.tune(|tuning| {
            if tuning.lora.is_some() {
                return Err("--lora is for the image and text tasks; --freeze trains less of this model".into());
            }
            tuning.freeze.iter().try_for_each(|freeze| model.freeze(freeze)).map(|()| model.params().clone())
        })?;
        Ok(Self { source, image_size, model, inputs, starts_trained, augmentation, prior })
    }

    fn check(job: &mut Job<Options>) -> Result<Census> {
        inputs::census(job)
    }

    fn savings(job: &Job<Options>, purpose: Purpose) -> Vec<Saving> {
        let mut savings = job.options.savings();
        savings.extend((purpose == Purpose::Train).then(|| Saving::smaller_resnet(&job.model)));
        savings
    }

    fn explain(&self, inference: &Inference, sheet: &mut Sheet) -> Result<Option<Scores>> {
        sheet.start(&scores::COLUMNS)?;
        self.score(inference, |frame, classes| scores::list(frame, classes, self.inputs.main.label_source(), sheet))
    }

    fn predict(&self, inference: &Inference, wanted: &Wanted) -> Result<u64> {
        predict::write(self, inference, &wanted.destination)
    }

    fn exhibits(&self, scores: &Scores) -> Result<Vec<Exhibit>> {
        Ok(scores::exhibits(scores))
    }
}

impl OccupancyTask {
    /// Scores the validation set, and shows `each` every frame with its prediction.
    fn score(
        &self,
        inference: &Inference,
        mut each: impl FnMut(&Frame, &[u8]) -> Result<()>,
    ) -> Result<Option<Scores>> {
        let Some(set) = &self.inputs.validation else { return Ok(None) };
        let mut tally = Tally::new(set.label_source(), set.grid().voxels());
        self.run(set, Some(Key::new(0).named("scoring")), inference, |frame, prediction| {
            each(frame, &prediction.classes)?;
            tally.add(frame, prediction);
            Ok(())
        })?;
        Ok(tally.pooled(inference.team)?.scores(self.prior()))
    }

    fn prior(&self) -> Option<&Prior> {
        self.prior.get_or_init(|| Some(Prior::fit(&self.inputs.main))).as_ref()
    }

    /// Shows `each` this process's part of `set`: each frame with what the model makes of it.
    fn run(
        &self,
        set: &Dataset,
        order: Option<Key>,
        inference: &Inference,
        mut each: impl FnMut(&Frame, Prediction) -> Result<()>,
    ) -> Result<()> {
        let own = inference.team.part(set.len());
        let frames = Box::new(set.stream_at(order, own.clone(), self.image_size, true, inference.allowance).map(Ok));
        inference.part_in_batches(frames, Some(own.len() as u64), set.len() as u64, |frames| {
            let predictions = self.model.assess(frames.iter().map(as_input).collect(), inference.device);
            frames.iter().zip(predictions).try_for_each(|(frame, prediction)| each(frame, prediction?))
        })
    }
}

/// What gives the default model on the backbone in `source`, once the grid is known.
fn fresh_model(source: &Source) -> Result<Box<dyn Fn(occupancy::Grid) -> Config>> {
    let classes = || CLASS_NAMES.map(String::from).into();
    let transformer = vision::Config::open(source).ok().filter(|model| model.family() == vision::Family::Transformer);
    if let Some(backbone) = transformer {
        return Ok(Box::new(move |grid| Config::on_transformer(&backbone, grid, classes()).expect("it is one")));
    }
    let backbone = resnet::Config::open(source)?;
    Ok(Box::new(move |grid| Config::new(&backbone, grid, classes()).with_latest_revision()))
}

/// `frame` as the model takes it, with its labels if it has any.
fn as_input(frame: &Frame) -> occupancy::Frame<'_> {
    let cameras =
        frame.cameras.iter().map(|camera| Camera { pixels: &camera.pixels.data, projection: camera.grid_to_image });
    let input = occupancy::Frame::new(cameras.collect());
    frame.labels.iter().fold(input, |input, labels| input.labelled(&labels.classes, &labels.mask, &frame.points))
}

impl Task for OccupancyTask {
    type Sample = Frame;

    fn outline(&self) -> Outline {
        let (inputs, size) = (&self.inputs, self.image_size);
        let frame = inputs.both().map(|set| set.frame_bytes(size)).max().unwrap_or_default();
        let mut outline = Outline::new(Self::NAME, inputs.main.len() as u64, frame);
        outline.unit = "frames".into();
        outline.largest_size = inputs.both().map(Dataset::cameras).max().unwrap_or(1);
        outline.scratch_bytes = inputs.both().map(|set| set.largest_scratch(size)).max().unwrap_or_default();
        outline.resident_bytes = inputs.index_bytes() + Tally::bytes(inputs.main.grid().voxels(), outline.largest_size);
        outline.staging_bytes = Bytes(self.model.host_bytes());
        outline.fingerprint = inputs.fingerprint();
        outline.left_out.clone_from(&inputs.left_out);
        (outline.scores_first, outline.start_competes) = (true, self.starts_trained);
        let frames = inputs.both().flat_map(|set| set.scratches(size));
        let frames = frames.map(|(scene, token, bytes)| ((scene, token), bytes));
        outline.advice.extend(savings::hungriest(frames, |(scene, token)| format!("the frame {token} of {scene}")));
        outline
    }

    fn params(&self) -> &Params {
        self.model.params()
    }

    fn samples(&self, order: Key, start: u64, allowance: Allowance) -> Samples<'_, Frame> {
        self.portion(order, start, allowance, Portion::WHOLE)
    }

    fn portion(&self, order: Key, start: u64, allowance: Allowance, portion: Portion) -> Samples<'_, Frame> {
        let positions = portion.positions(start);
        let frames = self.inputs.main.stream_at(Some(order), positions, self.image_size, true, allowance);
        let augment = move |frame: Frame| {
            let key = order.named("augment").named(&frame.token);
            self.augmentation.into_iter().fold(frame, |frame, most_turn| frame.augmented(key, most_turn))
        };
        Box::new(frames.map(move |frame| Ok(frame.map(augment))))
    }

    fn stages<'a>(&'a self, batch: Batch<'a, Frame>) -> Vec<Stage<'a>> {
        let frames = batch.samples.iter().map(as_input).collect();
        self.model.stages(frames, [batch.totals[0], batch.totals[1]], batch.device)
    }

    fn costs(&self, sizes: &[usize], kernels: Kernels) -> Vec<Cost> {
        self.model.costs(sizes.len(), sizes.iter().copied().max().unwrap_or(1), kernels)
    }

    fn size(&self, frame: &Frame) -> usize {
        frame.cameras.len()
    }

    fn weights(&self, frame: &Frame) -> Vec<f64> {
        self.model.weights(&as_input(frame)).into()
    }

    fn skipped(&self) -> Box<dyn Iterator<Item = Skipped> + '_> {
        Box::new(self.inputs.skipped())
    }

    fn record(&self, folder: &Path) -> Result<()> {
        // Before any stream takes the room for loading a frame.
        self.prior();
        self.inputs.views().record(folder)
    }

    fn load(&self, seed: u64, device: &Device) -> Result<()> {
        Ok(self.model.load(&self.source, seed, device)?)
    }

    fn rate_factor(&self, name: &str) -> f64 {
        Network::rate_factor(name, &self.source)
    }

    fn evaluate(&self, inference: &Inference) -> Result<Option<Scores>> {
        self.score(inference, |_, _| Ok(()))
    }

    fn warnings(&self, scores: Option<&Scores>) -> Vec<String> {
        scores.and_then(scores::blind_guess).into_iter().collect()
    }

    fn export(&self, folder: &Path) -> Result<()> {
        self.model.save(folder)?;
        self.prior().map_or(Ok(()), |prior| prior.save(folder))
    }
}
