//! The `image` task: a classifier on labelled pictures.

mod examples;
mod features;
mod inputs;
mod multi_label;
mod opening;
mod options;
mod predict;
mod reading;
mod scores;
mod scoring;
mod targets;

use std::{collections::HashMap, path::Path, sync::Arc};

use burn::tensor::Device;
use examples::Example;
use features::FeatureCache;
use lowburn_data::{
    Allowance, Bytes, EmbeddingWriter, Key, Skipped,
    image::{self, ImageSet, Mixup, Transform},
};
use lowburn_models::{
    Param, Params, Stage,
    execution::Tier,
    onnx,
    vision::{Classifier, Config, Family},
    weights::Source,
};
use options::Options;
use scores::Tally;

use super::{Census, Defaults, Destination, Job, Purpose, Recipe, Saving, Sheet, Wanted, note, savings};
use crate::{Batch, Inference, Outline, Portion, Result, Samples, Scores, Task, report::Exhibit};

/// Nothing but the pages of a Parquet file makes indexing take this much more than the index.
const LARGE_PAGES: Bytes = Bytes::mib(256);
/// A refusal suggests no smaller pictures than these.
const LEAST_USEFUL_SIZE: u32 = 32;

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
    mixup: Option<Mixup>,
    targets: targets::Targets,
    /// With `--layer-decay`, what each parameter's learning rate is multiplied by.
    rates: HashMap<String, f64>,
    /// Only where nothing but the head trains.
    cache: Option<Arc<FeatureCache>>,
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

    fn defaults_for(model: Option<&str>, trains_little: bool) -> Result<Defaults> {
        let Some(model) = model.filter(|_| !trains_little) else { return Ok(&[]) };
        let source = Source::open(model, |text| note(text))?;
        Ok(options::defaults_of(&Config::open(&source)?, source.scratch().is_none()))
    }

    fn to_onnx(source: &Source) -> Result<onnx::Model> {
        Ok(onnx::Model::of_classifier(source)?)
    }

    fn generate(folder: &Path) -> Result<()> {
        Ok(image::generate(folder, 4, 100, 48, 0)?)
    }

    fn recognises(config: &serde_json::Value) -> bool {
        Config::recognises(config)
    }

    fn open(job: &mut Job<Options>, purpose: Purpose) -> Result<Self> {
        opening::open(job, purpose)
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
            savings.extend(Saving::of_tuning(job, "all", "only the head trains"));
        }
        savings
    }

    fn explain(&self, inference: &Inference, sheet: &mut Sheet) -> Result<Option<Scores>> {
        sheet.start(&["source", "truth", "prediction", "confidence"])?;
        self.score(inference, Some(sheet))
    }

    fn predict(&self, inference: &Inference, wanted: &Wanted) -> Result<u64> {
        predict::write(self, inference, wanted)
    }

    fn ranks_classes(destination: &Destination) -> bool {
        destination.ending_in(&predict::EMBEDDINGS).is_none()
    }

    fn exhibits(&self, scores: &Scores) -> Result<Vec<Exhibit>> {
        let config = self.model.config();
        Ok(match &self.inputs.validation {
            None => Vec::new(),
            Some(_) if config.multi_label => multi_label::exhibits(scores, &config.classes),
            Some(set) => scores::exhibits(scores, &config.classes, set),
        })
    }
}

impl Task for ImageTask {
    type Sample = Example;

    fn outline(&self) -> Outline {
        let (config, inputs) = (self.model.config(), &self.inputs);
        let features = Bytes(size_of::<f32>() as u64) * self.cache.as_ref().map_or(0, |_| self.model.feature_count());
        let pixels = Bytes(3) * config.image_size * config.image_size;
        let mut outline = Outline::new(Self::NAME, inputs.main.len() as u64, pixels + features);
        outline.stowable_bytes = pixels;
        outline.unit = "images".into();
        let transforms = [self.centred, scores::thumbnail()];
        let scoring =
            inputs.validation.iter().flat_map(|set| transforms.map(|transform| set.largest_scratch(&transform)));
        let blending = self.mixup.map_or(Bytes(0), |mixup| mixup.scratch(&self.augmented));
        outline.scratch_bytes = scoring.fold(inputs.main.largest_scratch(&self.augmented) + blending, Bytes::max);
        outline.resident_bytes = inputs.indexes().map(ImageSet::held_bytes).sum::<Bytes>()
            + Tally::bytes(config.class_count, inputs.validation.as_ref())
            + FeatureCache::ENTRY
                * self
                    .cache
                    .iter()
                    .flat_map(|_| inputs.validation.iter().chain([&inputs.main]))
                    .map(ImageSet::len)
                    .sum::<usize>();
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

    fn samples(&self, order: Key, start: u64, allowance: Allowance) -> Samples<'_, Example> {
        self.portion(order, start, allowance, Portion::WHOLE)
    }

    fn portion(&self, order: Key, start: u64, allowance: Allowance, portion: Portion) -> Samples<'_, Example> {
        self.to_train_on(order, portion.positions(start), allowance)
    }

    fn stow(&self, example: Example, tier: &Tier) -> Example {
        example.stowed(tier)
    }

    fn stages<'a>(&'a self, batch: Batch<'a, Example>) -> Vec<Stage<'a>> {
        let mut stages = self.to_logits(batch.samples, Some(batch.key), batch.device);
        stages.push(self.targets.loss(batch.samples, batch.totals[0], batch.device));
        stages
    }

    fn blank(&self, _: usize) -> Option<Example> {
        Some(Example::default())
    }

    fn weights(&self, example: &Example) -> Vec<f64> {
        vec![self.targets.divisor(example)]
    }

    fn rate_factor(&self, name: &str) -> f64 {
        self.rates.get(name).copied().unwrap_or(1.0)
    }

    /// As timm has it, except that every weight of a ResNet decays.
    fn decays(&self, param: &Param) -> bool {
        let is_table = ["token", "pos_embed", "position_embeddings"].iter().any(|name| param.name().ends_with(name));
        self.model.config().family() == Family::ResNet || param.shape().len() > 1 && !is_table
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
        self.params().with_averages(|| self.score(inference, None))
    }

    fn warnings(&self, scores: Option<&Scores>) -> Vec<String> {
        let forgotten = (self.purpose == Purpose::Train).then(|| self.forgotten(scores)).flatten();
        let blind = scores.and_then(|scores| scores::blind_guess(scores, &self.model.config().classes));
        forgotten.into_iter().chain(blind).collect()
    }

    fn export(&self, folder: &Path) -> Result<()> {
        Ok(self.params().with_averages(|| self.model.save(folder))?)
    }
}
