//! What `predict` makes of pictures: their likeliest classes, or their embeddings.

use std::path::Path;

use lowburn_data::EmbeddingWriter;
use lowburn_models::{Pass, Stage, ops};

use super::{ImageTask, pixels};
use crate::{
    Inference, Result,
    tasks::{Destination, Wanted, note, sheet::decimal},
};

pub(super) const EMBEDDINGS: [&str; 2] = ["npy", "parquet"];

pub(super) fn write(task: &ImageTask, inference: &Inference, wanted: &Wanted) -> Result<u64> {
    match wanted.destination.ending_in(&EMBEDDINGS) {
        Some(path) => embeddings(task, inference, path),
        None => labels(task, inference, &wanted.destination, wanted.top_k.unwrap_or(1)),
    }
}

fn labels(task: &ImageTask, inference: &Inference, destination: &Destination, top_k: usize) -> Result<u64> {
    let (config, set) = (task.model.config(), &task.inputs.main);
    let has_extension = matches!(destination, Destination::Path(path) if path.extension().is_some());
    if has_extension && destination.ending_in(&["csv", "txt"]).is_none() {
        note(format!("warning: {destination} will hold CSV; for embeddings, end it in .npy or .parquet"));
    }
    if top_k > config.class_count {
        note(format!("--top-k is {top_k}, and the model has {} classes", config.class_count));
    }
    let ranks = top_k.min(config.class_count);
    let more = (2..=ranks).flat_map(|rank| [format!("label_{rank}"), format!("confidence_{rank}")]);
    let mut file = destination.open()?;
    file.row(["path", "label", "confidence"].map(String::from).into_iter().chain(more))?;

    let mut count = 0;
    task.classify(set, inference, |image, log_probabilities| {
        let mut classes: Vec<usize> = (0..log_probabilities.len()).collect();
        classes.sort_by(|&a, &b| log_probabilities[b].total_cmp(&log_probabilities[a]));
        let verdicts = classes[..ranks].iter().flat_map(|&class| {
            let label = config.classes.get(class).cloned().unwrap_or_else(|| class.to_string());
            [label, decimal(f64::from(log_probabilities[class].exp()))]
        });
        count += 1;
        file.row([set.source(image.id)].into_iter().chain(verdicts))
    })?;
    file.finish()?;
    Ok(count)
}

/// The features that the classifier's last layer reads: the mean over the picture of each channel of the backbone.
fn embeddings(task: &ImageTask, inference: &Inference, path: &Path) -> Result<u64> {
    let set = &task.inputs.main;
    let head = task.model.params().iter().find(|param| param.name() == "fc.weight").expect("a ResNet has a head");
    let mut writer = EmbeddingWriter::create_named(path, head.shape()[1], "path")?;
    let mut count = 0;
    let images = Box::new(set.stream(None, 0, task.centred, inference.allowance).map(Ok));
    inference.in_batches(images, Some(set.len() as u64), |images| {
        let stages = task.model.stages(pixels(&images), inference.device);
        let features = Stage::chain(&stages[..stages.len() - 1], Pass::Evaluate).pop::<4>();
        let [pictures, height, width, channels] = features.dims();
        let means = ops::read(features.reshape([pictures, height * width, channels]).mean_dim(1))?;
        let sources: Vec<_> = images.iter().map(|image| set.source(image.id)).collect();
        count += images.len() as u64;
        Ok(writer.write_named(&means, &sources)?)
    })?;
    writer.finish()?;
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        note(
            "The rows are in the order of the labels that predict prints. A .parquet file has each path beside its row",
        );
    }
    Ok(count)
}
