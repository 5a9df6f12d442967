//! The `image` task: a ResNet classifier on labelled pictures.

mod inputs;
mod predict;
mod reading;
mod scores;

use std::path::Path;

use burn::tensor::{Device, activation::log_softmax};
use lowburn_data::{
    Allowance, Bytes, EmbeddingWriter, Key, Skipped,
    image::{self, Filter, Image, ImageSet, Transform},
};
use lowburn_models::{
    Cost, Kernels, Params, Pass, Stage, ops,
    resnet::{Classifier, Config, Interpolation},
    weights::Source,
};
use scores::Tally;
use serde::{Deserialize, Serialize};

use super::{Census, Defaults, Destination, Job, Purpose, Recipe, Saving, Sheet, Wanted, savings, sheet::decimal};
use crate::{
    Batch, Error, Inference, Outline, Portion, Result, Samples, Scores, Task, cli::flags::one_of, report::Exhibit,
};

/// The smallest share of a picture that a random crop takes. ImageNet's 8% is for hundreds of epochs from scratch; in
/// a short fine-tuning it mostly adds crops that miss the subject.
const SMALLEST_CROP: f64 = 0.35;
/// Nothing but the pages of a Parquet file makes indexing take this much more than the index.
const LARGE_PAGES: Bytes = Bytes::mib(256);
const IMAGE_SIZES: std::ops::RangeInclusive<i64> = 8..=4096;
/// A refusal suggests no smaller pictures than these.
const LEAST_USEFUL_SIZE: u32 = 32;

#[derive(clap::Args, Serialize)]
pub(crate) struct Options {
    /// The side of the square that pictures are cut and resized to [default: the model's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(IMAGE_SIZES))]
    image_size: Option<u32>,
    /// live takes statistics over the whole batch; frozen uses the stored ones, which lets the batch be split
    #[arg(long, value_parser = one_of::<BatchNorm>(&["live", "frozen"]), ignore_case = true)]
    batch_norm: Option<BatchNorm>,
    /// Train on centre crops, with no random crop or flip
    #[arg(long)]
    no_augment: bool,
    #[command(flatten)]
    #[serde(flatten)]
    data: reading::DataFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum BatchNorm {
    Live,
    Frozen,
}

pub(crate) struct ImageTask {
    source: Source,
    model: Classifier,
    inputs: inputs::Inputs,
    purpose: Purpose,
    /// Whether the source has trained weights for every class.
    starts_trained: bool,
    /// How training sees a picture, and how evaluation does.
    augmented: Transform,
    centred: Transform,
}

impl Recipe for ImageTask {
    const NAME: &'static str = "image";
    const ABOUT: &'static str = "An image classifier, from class folders, a table of labels, an archive or shards";
    const EXAMPLES: &'static str = "  lowburn train image --data photos --batch-size 128 --memory 4GiB
  lowburn train image --data photos more-photos --model runs/image-1 --epochs 3";
    const DEFAULTS: Defaults = &[("model", "timm/resnet18.a1_in1k"), ("epochs", "5"), ("batch_norm", "live")];
    const EXAMPLE_DEFAULTS: Defaults = &[("model", "scratch:resnet18"), ("image_size", "32")];
    const SGD_RATE: f64 = 0.01;

    type Options = Options;

    fn generate(folder: &Path) -> Result<()> {
        Ok(image::generate(folder, 4, 100, 48, 0)?)
    }

    fn recognises(config: &serde_json::Value) -> bool {
        config["architecture"].is_string()
    }

    fn open(job: &mut Job<Options>, purpose: Purpose) -> Result<Self> {
        let source = job.source()?;
        let mut config = Config::open(&source)?;
        let size = *job.options.image_size.get_or_insert(config.image_size.try_into().unwrap_or(u32::MAX));
        if !IMAGE_SIZES.contains(&size.into()) {
            return Err(Error::Usage(format!(
                "{} is for pictures of {size} pixels; choose an --image-size",
                job.model
            )));
        }
        config.image_size = size as usize;
        let known_classes = config.classes.len();
        let inputs = inputs::open(job, purpose, &mut config)?.for_trial(job).lined_up(job)?;
        let starts_trained = config.classes.len() == known_classes;

        let filter = if config.interpolation == Interpolation::Bilinear { Filter::Bilinear } else { Filter::Bicubic };
        let centred = Transform::centred(size, config.crop, filter);
        let augments = purpose == Purpose::Train && !job.options.no_augment;
        let augmented =
            if augments { Transform::augmented(size, filter).with_min_scale(SMALLEST_CROP) } else { centred };
        let (model, live_norm) = (Classifier::new(config), job.options.batch_norm != Some(BatchNorm::Frozen));
        let model = if live_norm { model } else { model.with_frozen_norm() };
        Ok(Self { source, model, inputs, purpose, starts_trained, augmented, centred })
    }

    fn check(job: &mut Job<Options>) -> Result<Census> {
        inputs::census(job)
    }

    fn savings(job: &Job<Options>, purpose: Purpose) -> Vec<Saving> {
        let size = job.options.image_size.unwrap_or_default();
        let sizes = [size * 3 / 4, size / 2].map(|size| size.next_multiple_of(8));
        let sizes = sizes.into_iter().filter(|&size| size >= LEAST_USEFUL_SIZE);
        let mut savings = vec![Saving::new("image_size", sizes, "the model sees less detail")];
        if purpose == Purpose::Train {
            savings.push(Saving::new("batch_norm", ["frozen"], "BatchNorm keeps its stored statistics"));
            savings.push(Saving::smaller_resnet(&job.model));
        }
        savings
    }

    fn explain(&self, inference: &Inference, sheet: &mut Sheet) -> Result<Option<Scores>> {
        let classes = &self.model.config().classes;
        sheet.start(&["source", "truth", "prediction", "confidence"])?;
        self.score(inference, |set, image, log_probabilities| {
            let label = image.label.expect("validation data has labels") as usize;
            let (predicted, confidence) = scores::best(log_probabilities);
            let [truth, prediction] = [label, predicted].map(|class| classes[class].clone());
            let cells = vec![set.source(image.id), truth, prediction, decimal(f64::from(confidence))];
            sheet.add(cells, Some(-f64::from(log_probabilities[label])))
        })
    }

    fn predict(&self, inference: &Inference, wanted: &Wanted) -> Result<u64> {
        predict::write(self, inference, wanted)
    }

    fn ranks_classes(destination: &Destination) -> bool {
        destination.ending_in(&predict::EMBEDDINGS).is_none()
    }

    fn exhibits(&self, scores: &Scores) -> Result<Vec<Exhibit>> {
        Ok(self
            .inputs
            .validation
            .as_ref()
            .map_or_else(Vec::new, |set| scores::exhibits(scores, &self.model.config().classes, set)))
    }
}

impl ImageTask {
    /// Scores the validation set, and shows `each` every picture as [`Self::classify`] does.
    fn score(
        &self,
        inference: &Inference,
        mut each: impl FnMut(&ImageSet, &Image, &[f32]) -> Result<()>,
    ) -> Result<Option<Scores>> {
        let Some(set) = &self.inputs.validation else { return Ok(None) };
        let mut tally = Tally::default();
        self.classify(set, inference, |image, log_probabilities| {
            tally.add(image, log_probabilities);
            each(set, image, log_probabilities)
        })?;
        Ok(tally.pooled(inference.team)?.scores(self.model.config().class_count))
    }

    /// A warning if the model has classes that training shows it no picture of, and so teaches it never to answer.
    fn forgotten(&self, scores: Option<&Scores>) -> Option<String> {
        let (classes, counts) = (&self.model.config().classes, self.inputs.main.counts());
        let absent: Vec<usize> = (0..classes.len()).filter(|&class| counts[class] == 0).collect();
        let names: Vec<&str> = absent.iter().map(|&class| classes[class].as_str()).collect();
        let is_unseen = scores.is_some_and(|scores| !absent.iter().all(|&class| scores::covers(scores, class)));
        (!absent.is_empty()).then(|| {
            format!(
                "{} of the model's {} classes had no picture in this run, so it has probably forgotten them: {}. {}To \
                 keep them, give --data their pictures too",
                absent.len(),
                classes.len(),
                inputs::some_of(&names),
                if is_unseen { "The validation scores leave them out. " } else { "" },
            )
        })
    }

    /// Shows `each` this process's part of `set`: each picture with the logarithms of its class probabilities.
    fn classify(
        &self,
        set: &ImageSet,
        inference: &Inference,
        mut each: impl FnMut(&Image, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let own = inference.team.part(set.len());
        let images = Box::new(set.stream_at(None, own.clone(), self.centred, inference.allowance).map(Ok));
        inference.part_in_batches(images, Some(own.len() as u64), set.len() as u64, |images| {
            let logits = Stage::chain(&self.model.stages(pixels(&images), inference.device), Pass::Evaluate).pop::<2>();
            let rows = ops::read(log_softmax(logits, 1))?;
            images
                .iter()
                .zip(rows.chunks(self.model.config().class_count))
                .try_for_each(|(image, row)| each(image, row))
        })
    }
}

fn pixels(images: &[Image]) -> Vec<&[u8]> {
    images.iter().map(|image| &image.pixels.data[..]).collect()
}

impl Task for ImageTask {
    type Sample = Image;

    fn outline(&self) -> Outline {
        let (config, inputs) = (self.model.config(), &self.inputs);
        let sample = Bytes(3) * config.image_size * config.image_size;
        let mut outline = Outline::new(Self::NAME, inputs.main.len() as u64, sample);
        outline.unit = "images".into();
        let transforms = [self.centred, scores::thumbnail()];
        let scoring =
            inputs.validation.iter().flat_map(|set| transforms.map(|transform| set.largest_scratch(&transform)));
        outline.scratch_bytes = scoring.fold(inputs.main.largest_scratch(&self.augmented), Bytes::max);
        outline.resident_bytes = inputs.indexes().map(ImageSet::held_bytes).sum::<Bytes>()
            + Tally::bytes(config.class_count, inputs.validation.as_ref());
        outline.indexing_bytes = inputs.indexes().map(ImageSet::index_bytes).sum();
        outline.fingerprint = inputs.fingerprint();
        outline.left_out.clone_from(&inputs.left_out);
        (outline.scores_first, outline.start_competes) = (true, self.starts_trained);
        if self.purpose == Purpose::Predict {
            outline.resident_bytes = outline.resident_bytes + EmbeddingWriter::MEMORY;
        }
        let validation = inputs.validation.iter().filter(|_| self.purpose == Purpose::Train);
        for (set, transform) in validation.map(|set| (set, self.centred)).chain([(&inputs.main, self.augmented)]) {
            outline.advice.extend(savings::hungriest(set.scratches(transform), |id| set.source(id)));
        }
        if outline.indexing_bytes > outline.resident_bytes + LARGE_PAGES {
            outline.advice.push("Parquet shards with row groups of about 100 rows".into());
        }
        outline
    }

    fn params(&self) -> &Params {
        self.model.params()
    }

    fn samples(&self, order: Key, start: u64, allowance: Allowance) -> Samples<'_, Image> {
        self.portion(order, start, allowance, Portion::WHOLE)
    }

    fn portion(&self, order: Key, start: u64, allowance: Allowance, portion: Portion) -> Samples<'_, Image> {
        Box::new(self.inputs.main.stream_at(Some(order), portion.positions(start), self.augmented, allowance).map(Ok))
    }

    fn stages<'a>(&'a self, batch: Batch<'a, Image>) -> Vec<Stage<'a>> {
        let labels = batch.samples.iter().map(|image| image.label.expect("training data has labels")).collect();
        let mut stages = self.model.stages(pixels(batch.samples), batch.device);
        stages.push(Classifier::loss(labels, batch.totals[0]));
        stages
    }

    fn costs(&self, sizes: &[usize], kernels: Kernels) -> Vec<Cost> {
        self.model.costs_on(sizes.len(), kernels)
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

    fn evaluate(&self, inference: &Inference) -> Result<Option<Scores>> {
        self.score(inference, |_, _, _| Ok(()))
    }

    fn warnings(&self, scores: Option<&Scores>) -> Vec<String> {
        let forgotten = (self.purpose == Purpose::Train).then(|| self.forgotten(scores)).flatten();
        let blind = scores.and_then(|scores| scores::blind_guess(scores, &self.model.config().classes));
        forgotten.into_iter().chain(blind).collect()
    }

    fn export(&self, folder: &Path) -> Result<()> {
        Ok(self.model.save(folder)?)
    }
}
