//! The `occupancy` task: a grid of semantic voxels from a vehicle's cameras, through 3D Gaussians.

mod inputs;
mod options;
mod predict;
mod scores;

use std::path::Path;

use burn::tensor::Device;
use lowburn_data::{
    Allowance, Bytes, Key, Skipped,
    nuscenes::{self, CLASS_NAMES, Dataset, Frame},
};
use lowburn_models::{
    Cost, Kernels, Params, Stage,
    occupancy::{self, Camera, Config, Network},
    resnet,
    weights::Source,
};
use options::Options;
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
        ("batch_size", "2"),
        ("epochs", "4"),
        ("lr", "0.003"),
        ("warmup", "3"),
    ];
    const SGD_RATE: f64 = 0.03;

    type Options = Options;

    fn generate(folder: &Path) -> Result<()> {
        Ok(nuscenes::generate(folder, 30, 2, 0)?)
    }

    fn recognises(config: &serde_json::Value) -> bool {
        Config::recognises(config)
    }

    fn open(job: &mut Job<Options>, purpose: Purpose) -> Result<Self> {
        let source = job.source()?;
        let trained = Config::open(&source)?;
        let starts_trained = trained.is_some();
        let (config, inputs) = if let Some(config) = trained {
            let config = job.options.shape(config, true)?;
            let inputs = inputs::open(job, purpose, Some(&config))?;
            (config, inputs)
        } else {
            let (backbone, inputs) = (resnet::Config::open(&source)?, inputs::open(job, purpose, None)?);
            let config = Config::new(&backbone, inputs.grid(), CLASS_NAMES.map(String::from).into());
            (job.options.shape(config, false)?, inputs)
        };
        let image_size = config.image_size.map(|side| side as u32);
        let mut model = Network::new(config);
        job.tune(|tuning| {
            if tuning.lora.is_some() {
                return Err("--lora is for transformers, and this model is none; --freeze trains less of it".into());
            }
            tuning.freeze.iter().try_for_each(|freeze| model.freeze(freeze)).map(|()| model.params().clone())
        })?;
        Ok(Self { source, image_size, model, inputs, starts_trained })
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
        self.run(set, Some(Key::new(0).named("scoring")), inference, |frame, classes| {
            each(frame, &classes)?;
            tally.add(frame, classes);
            Ok(())
        })?;
        Ok(tally.pooled(inference.team)?.scores())
    }

    /// Shows `each` this process's part of `set`: each frame with the class that the model gives each voxel.
    fn run(
        &self,
        set: &Dataset,
        order: Option<Key>,
        inference: &Inference,
        mut each: impl FnMut(&Frame, Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let own = inference.team.part(set.len());
        let frames = Box::new(set.stream_at(order, own.clone(), self.image_size, true, inference.allowance).map(Ok));
        inference.part_in_batches(frames, Some(own.len() as u64), set.len() as u64, |frames| {
            let predictions = self.model.predict(frames.iter().map(cameras).collect(), inference.device);
            frames.iter().zip(predictions).try_for_each(|(frame, classes)| each(frame, classes?))
        })
    }
}

fn cameras(frame: &Frame) -> occupancy::Frame<'_> {
    let cameras =
        frame.cameras.iter().map(|camera| Camera { pixels: &camera.pixels.data, projection: camera.grid_to_image });
    occupancy::Frame::new(cameras.collect())
}

fn labelled(frame: &Frame) -> occupancy::Frame<'_> {
    let labels = frame.labels.as_ref().expect("training data has labels");
    cameras(frame).labelled(&labels.classes, &labels.mask, &frame.points)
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
        Box::new(self.inputs.main.stream_at(Some(order), positions, self.image_size, true, allowance).map(Ok))
    }

    fn stages<'a>(&'a self, batch: Batch<'a, Frame>) -> Vec<Stage<'a>> {
        self.model.stages(
            batch.samples.iter().map(labelled).collect(),
            [batch.totals[0], batch.totals[1]],
            batch.device,
        )
    }

    fn costs(&self, sizes: &[usize], kernels: Kernels) -> Vec<Cost> {
        self.model.costs(sizes.len(), sizes.iter().copied().max().unwrap_or(1), kernels)
    }

    fn size(&self, frame: &Frame) -> usize {
        frame.cameras.len()
    }

    fn weights(&self, frame: &Frame) -> Vec<f64> {
        self.model.weights(&labelled(frame)).into()
    }

    fn skipped(&self) -> Box<dyn Iterator<Item = Skipped> + '_> {
        Box::new(self.inputs.skipped())
    }

    fn record(&self, folder: &Path) -> Result<()> {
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
        Ok(self.model.save(folder)?)
    }
}
