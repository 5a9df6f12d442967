//! From the flags to a task: the model as it is to be trained, and how it sees pictures.

use std::{collections::HashMap, sync::Arc};

use lowburn_data::image::{Filter, Mixup, Transform};
use lowburn_models::vision::{Classifier, Config, Family, Interpolation};

use super::{
    ImageTask, Options,
    features::FeatureCache,
    inputs,
    options::{Augment, BatchNorm, IMAGE_SIZES},
    targets::Targets,
};
use crate::{
    Error, Result,
    tasks::{Job, Purpose, note},
};

/// The smallest share of a picture that a random crop takes. ImageNet's 8% is for hundreds of epochs from scratch; in
/// a short fine-tuning it mostly adds crops that miss the subject.
const SMALLEST_CROP: f64 = 0.35;
/// timm keeps DINOv2 at the first size, which takes six times the work of the second, at which it is usually tuned.
const DINOV2_SIZES: [usize; 2] = [518, 224];

pub(super) fn open(job: &mut Job<Options>, purpose: Purpose) -> Result<ImageTask> {
    let source = job.source()?;
    let mut config = Config::open(&source)?;
    let size = settle_size(job, &mut config, purpose)?;
    if config.has_stock_classes() && source.file("preprocessor_config.json")?.is_none() {
        let (model, mean, deviation) = (&job.model, config.mean, config.deviation);
        note(format!(
            "{model} has no preprocessor_config.json, so it gets {size} pixels (--image-size), a mean of {mean:?} and a \
             deviation of {deviation:?}"
        ));
    }
    if job.options.data.multi_label && !config.multi_label && purpose != Purpose::Train {
        return Err(Error::Usage(format!(
            "{} gives each picture one class; drop --multi-label, or train with it",
            job.model
        )));
    }
    job.options.data.multi_label |= config.multi_label;
    let before = (config.classes.clone(), std::mem::replace(&mut config.multi_label, job.options.data.multi_label));
    let inputs = inputs::open(job, purpose, &mut config)?.for_trial(job).lined_up(job)?;
    let starts_trained = before == (config.classes.clone(), config.multi_label);

    let [augmented, centred] = transforms(&job.options, &config, size, purpose);
    let (options, model) = (&job.options, model(job, config, purpose)?);
    let mixup = options.mixup.and_then(|alpha| Mixup::new(alpha, job.batch_size));
    let caches = purpose == Purpose::Train && model.trains_only_its_head();
    if caches && (augmented != centred || mixup.is_some()) {
        note("Only the head trains. With --no-augment and no --mixup, the backbone would see each picture only once");
    }
    if options.mixup.is_some_and(|alpha| alpha > 0.0) && job.batch_size == 1 {
        note("warning: --mixup has no effect on a batch of one picture");
    }
    let cache = caches.then(|| FeatureCache::create(model.feature_count()).map(Arc::new)).transpose()?;
    let rates = options.layer_decay.filter(|&decay| decay < 1.0).map_or_else(HashMap::new, |decay| {
        model.depths().into_iter().map(|(name, depth)| (name, decay.powi(depth as i32))).collect()
    });
    let targets = Targets::new(options, &inputs.main, model.config().class_count);
    Ok(ImageTask { source, model, inputs, purpose, starts_trained, augmented, centred, mixup, targets, rates, cache })
}

/// Gives the job and `config` the same side for their pictures.
fn settle_size(job: &mut Job<Options>, config: &mut Config, purpose: Purpose) -> Result<u32> {
    let ([stored, usual], is_new) = (DINOV2_SIZES, purpose == Purpose::Train && config.class_count == 0);
    if is_new
        && job.options.image_size.is_none()
        && (config.family(), config.image_size) == (Family::Transformer, stored)
    {
        note(format!("Training at {usual} pixels, not at the model's {stored} (--image-size)"));
        config.image_size = usual;
    }
    let size = *job.options.image_size.get_or_insert(config.image_size.try_into().unwrap_or(u32::MAX));
    let (model, least) = (&job.model, config.least_size());
    if !IMAGE_SIZES.contains(&size.into()) {
        return Err(Error::Usage(format!("{model} is for pictures of {size} pixels; choose an --image-size")));
    }
    if (size as usize) < least {
        return Err(Error::Usage(format!("--image-size is {size}; {model} needs at least {least}")));
    }
    config.image_size = size as usize;
    Ok(size)
}

/// How training sees a picture, and how evaluation does.
fn transforms(options: &Options, config: &Config, size: u32, purpose: Purpose) -> [Transform; 2] {
    let filter = if config.interpolation == Interpolation::Bilinear { Filter::Bilinear } else { Filter::Bicubic };
    let centred = if config.squashes { Transform::squashed } else { Transform::centred }(size, config.crop, filter);
    let cropped = Transform::augmented(size, filter).with_min_scale(SMALLEST_CROP);
    match options.augment {
        _ if purpose != Purpose::Train || options.no_augment => [centred; 2],
        Some(Augment::Strong) => [cropped.strong(), centred],
        _ => [cropped, centred],
    }
}

fn model(job: &Job<Options>, config: Config, purpose: Purpose) -> Result<Classifier> {
    let model = Classifier::new(config).with_drop_path(job.options.drop_path.unwrap_or(0.0));
    let mut model = if job.options.batch_norm == Some(BatchNorm::Frozen) { model.with_frozen_norm() } else { model };
    job.tune(|tuning| model.tune(tuning, &job.model).map(|()| model.params().clone()))?;
    if let Some(decay) = job.options.ema.filter(|&decay| decay > 0.0 && purpose == Purpose::Train) {
        model.keep_averages(decay);
    }
    Ok(model)
}
