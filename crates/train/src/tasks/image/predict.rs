//! What `predict` makes of pictures: their likeliest classes, or their embeddings.

use std::path::Path;

use lowburn_data::{EmbeddingWriter, Error as FileError};
use lowburn_models::{Pass, Stage, ops};

use super::{ImageTask, multi_label};
use crate::{
    Inference, Result,
    tasks::{Destination, Wanted, note, sheet::decimal},
};

pub(super) const EMBEDDINGS: [&str; 2] = ["npy", "parquet"];

pub(super) fn write(task: &ImageTask, inference: &Inference, wanted: &Wanted) -> Result<u64> {
    match wanted.destination.ending_in(&EMBEDDINGS) {
        Some(path) => embeddings(task, inference, path),
        None => labels(task, inference, &wanted.destination, wanted.top_k),
    }
}

fn labels(task: &ImageTask, inference: &Inference, destination: &Destination, top_k: Option<usize>) -> Result<u64> {
    let (config, set) = (task.model.config(), &task.inputs.main);
    if config.class_count == 0 {
        let remedy = "train it on your classes first, or ask for embeddings with --out FILE.npy";
        return Err(FileError::invalid(task.source.name(), "this model has no classes", remedy).into());
    }
    let (lists_all, top_k) = (config.multi_label && top_k.is_none(), top_k.unwrap_or(1));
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
    let name = |class: usize| config.classes.get(class).cloned().unwrap_or_else(|| class.to_string());
    let probability =
        |answer: f32| if config.multi_label { multi_label::probability(answer) } else { answer.exp().into() };
    task.classify(set, inference, |image, answers| {
        let verdicts = if lists_all {
            vec![multi_label::joined(multi_label::chosen(answers), name), decimal(multi_label::confidence(answers))]
        } else {
            let mut classes: Vec<usize> = (0..answers.len()).collect();
            classes.sort_by(|&a, &b| answers[b].total_cmp(&answers[a]));
            classes[..ranks].iter().flat_map(|&class| [name(class), decimal(probability(answers[class]))]).collect()
        };
        count += 1;
        file.row([set.source(image.id)].into_iter().chain(verdicts))
    })?;
    file.finish()?;
    Ok(count)
}

/// The features that the classifier's last layer reads.
fn embeddings(task: &ImageTask, inference: &Inference, path: &Path) -> Result<u64> {
    let set = &task.inputs.main;
    let mut writer = EmbeddingWriter::create_named(path, task.model.feature_count(), "path")?;
    let mut count = 0;
    let images = task.stream(set, None, 0.., task.centred, inference.allowance);
    inference.in_batches(images, Some(set.len() as u64), |images| {
        let pixels = images.iter().map(|image| &image.pixels[..]).collect();
        let features = Stage::chain(&task.model.features(pixels, &[], inference.device), Pass::Evaluate).pop::<2>();
        let features = ops::read(features)?;
        let sources: Vec<_> = images.iter().map(|image| set.source(image.id)).collect();
        count += images.len() as u64;
        Ok(writer.write_named(&features, &sources)?)
    })?;
    writer.finish()?;
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        note(
            "The rows are in the order of the labels that predict prints. A .parquet file has each path beside its row",
        );
    }
    Ok(count)
}
