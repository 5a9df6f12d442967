//! A classifier as an ONNX model.

use serde_json::json;

use super::{Classifier, Config, config::short};
use crate::{
    Error, Hardware, Result,
    onnx::{Graph, Model, Side, leave_in_file},
    weights::Source,
};

impl Model {
    /// The image model of `source`: from normalised `pixel_values`, `[batch, 3, side, side]`, to `logits`. One without
    /// a head gives `features`.
    pub fn of_classifier(source: &Source) -> Result<Self> {
        let config = Config::open(source)?;
        if config.image_size < config.least_size() {
            return Err(Error::invalid(source.name(), "its pictures are too small for it", "restore its config.json"));
        }
        let (model, graph, cpu) = (Classifier::new(config), Graph::default(), Hardware::cpu());
        leave_in_file(source, Source::weights, &model.params, cpu.device())?;
        model.load(source, 0, cpu.device())?;

        let (config, side) = (&model.config, Side::Fixed(model.config.image_size));
        let images = graph.input_of_floats("pixel_values", &[Side::Named("batch"), Side::Fixed(3), side, side]);
        let features = model.backbone.export(&graph, images);
        let width = model.feature_count() / model.heads.len().max(1);
        let share = |(head, place): (_, usize)| {
            graph.linear(head, graph.slice(features, 1, place * width..(place + 1) * width))
        };
        let (name, output, length) = match model.heads.iter().zip(0..).map(share).collect::<Vec<_>>()[..] {
            [] => ("features", features, model.feature_count()),
            ref logits => ("logits", graph.op("Mean", logits), config.class_count),
        };
        let preprocessing = json!({
            "size": config.image_size,
            "resize": (config.image_size as f64 / config.crop) as usize,
            "resize_mode": if config.squashes { "both sides" } else { "shorter side" },
            "interpolation": config.interpolation,
            "mean": short(config.mean),
            "std": short(config.deviation),
        });
        let metadata = [
            ("labels", json!(config.classes).to_string()),
            ("preprocessing", preprocessing.to_string()),
            ("activation", if config.multi_label { "sigmoid" } else { "softmax" }.into()),
        ];
        Ok(graph.finish(name, output, length, &metadata))
    }
}
