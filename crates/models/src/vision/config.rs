//! A classifier's description: the backbone, the classes and the preprocessing that the weights expect.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    design::{Design, Family},
    timm, transformers,
};
use crate::{Error, Result, weights::Source};

const SUPPORTED: &str = "choose one of timm's resnet, resnext, wide_resnet, vit, deit, deit3, DINOv2 (vit_small_patch14_dinov2), \
convnext, convnextv2, efficientnet_b0 to b8 and mobilenetv3, or a ViT, DINOv2 or ResNet of transformers; for instance \
timm/resnet18.a1_in1k, facebook/dinov2-small or scratch:convnext_tiny";

/// The filter that images are resized with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Interpolation {
    /// Pillow's `BILINEAR`.
    Bilinear,
    /// Pillow's `BICUBIC`.
    Bicubic,
}

/// An image classifier's description.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The name of each output. Empty where the checkpoint names none.
    pub classes: Vec<String>,
    /// The number of outputs; zero for a backbone without a head.
    pub class_count: usize,
    /// Whether each output is a yes or no of its own, so that an image may have any number of classes.
    pub multi_label: bool,
    /// The side of the square input, in pixels.
    pub image_size: usize,
    /// The share of an image's short side that evaluation keeps.
    pub crop: f64,
    /// Whether evaluation makes an image square by stretching it, and not by cutting it.
    pub squashes: bool,
    /// How images are resized.
    pub interpolation: Interpolation,
    /// Subtracted from red, green and blue, on a scale of 0 to 1.
    pub mean: [f32; 3],
    /// What they are then divided by.
    pub deviation: [f32; 3],
    pub(crate) design: Design,
    pub(crate) library: Library,
}

/// Whose folder the model came in, and what of that it is saved with again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Library {
    Timm { architecture: String, arguments: Map<String, Value> },
    Transformers { model: Map<String, Value> },
}

impl Config {
    /// Reads the configuration of `source`, which may be `scratch:` and one of timm's architectures.
    pub fn open(source: &Source) -> Result<Self> {
        Self::read(source, SUPPORTED)
    }

    /// Whether a `config.json` is that of an image model, supported or not.
    pub fn recognises(json: &Value) -> bool {
        json["architecture"].is_string()
            || json["model_type"].is_string() && json["num_channels"].is_number()
            || transformers::supports(json)
    }

    /// The kind of backbone.
    pub fn family(&self) -> Family {
        self.design.family()
    }

    /// timm's name for the backbone, or transformers' `model_type`.
    pub fn architecture(&self) -> &str {
        match &self.library {
            Library::Timm { architecture, .. } => architecture,
            Library::Transformers { model } => model["model_type"].as_str().unwrap_or_default(),
        }
    }

    /// The smallest [`Config::image_size`] that the backbone takes.
    pub fn least_size(&self) -> usize {
        self.design.least_size()
    }

    /// Whether the transformers library saved it. Its classes, such as ImageNet's, then give way to unrelated data's.
    pub fn has_stock_classes(&self) -> bool {
        matches!(&self.library, Library::Transformers { model } if !model.contains_key(transformers::OURS))
    }

    /// `design` with timm's defaults for ImageNet.
    pub(crate) fn of_timm(architecture: String, design: Design) -> Self {
        Self {
            classes: Vec::new(),
            class_count: 1000,
            multi_label: false,
            image_size: if architecture.ends_with("_384") { 384 } else { 224 },
            crop: 0.875,
            squashes: false,
            interpolation: Interpolation::Bicubic,
            mean: [0.485, 0.456, 0.406],
            deviation: [0.229, 0.224, 0.225],
            design,
            library: Library::Timm { architecture, arguments: Map::new() },
        }
    }

    /// As [`Config::open`], with the `remedy` for a model that is not supported.
    pub(crate) fn read(source: &Source, remedy: &str) -> Result<Self> {
        let json = match source.scratch() {
            Some(name) => serde_json::json!({ "architecture": name }),
            None => source.json("config.json")?,
        };
        let config = match (json["architecture"].as_str(), json.get("model_type")) {
            (Some(name), _) => timm::read(&json, name),
            _ if transformers::supports(&json) => {
                transformers::read(&json, &source.optional_json(transformers::PROCESSOR)?.unwrap_or_default())
            }
            (None, Some(kind)) => Err(format!("models of type {kind} are not supported")),
            (None, None) => Err("its config.json names no architecture".into()),
        };
        config.and_then(Self::checked).map_err(|cause| Error::invalid(source.name(), cause, remedy))
    }

    fn checked(self) -> Result<Self, String> {
        if !self.design.is_sound() || self.class_count > MOST_CLASSES {
            return Err("the sizes in its config.json are zero, too large, or do not fit one another".into());
        }
        if !(0.1..=1.0).contains(&self.crop) || self.deviation.iter().any(|&deviation| deviation <= 0.0) {
            return Err(OTHER_INPUT.into());
        }
        Ok(self)
    }

    pub(super) fn save(&self, folder: &Path, features: usize) -> Result<()> {
        let files = match &self.library {
            Library::Timm { architecture, arguments } => {
                vec![("config.json", timm::write(self, architecture, arguments, features))]
            }
            Library::Transformers { model } => transformers::write(self, model).into(),
        };
        files.iter().try_for_each(|(name, json)| crate::weights::save_json(&folder.join(name), json))
    }
}

/// Far above ImageNet's 21,843.
pub(super) const MOST_CLASSES: usize = 1 << 20;
pub(super) const OTHER_INPUT: &str = "it asks for other input than a square centre crop in RGB";

/// `values` for JSON. They go through text, so that 0.485 is not written as 0.48500001430511475.
pub(super) fn short(values: [f32; 3]) -> [f64; 3] {
    values.map(|value| value.to_string().parse().unwrap_or(value.into()))
}

/// The name of each output, from a list or from a map by index. An output that a map leaves out is named by its index.
pub(super) fn class_names(names: &Value, count: Option<usize>) -> Result<Vec<String>, String> {
    let text = |name: &Value| name.as_str().map_or_else(|| name.to_string(), String::from);
    let by_index = match names {
        Value::Array(names) => return Ok(names.iter().map(text).collect()),
        Value::Object(by_index) if by_index.is_empty() => return Ok(Vec::new()),
        Value::Object(by_index) => by_index,
        _ => return Err("the class names of its config.json are neither a list nor a map".into()),
    };
    let count = count.unwrap_or(by_index.len()).min(MOST_CLASSES);
    let mut all: Vec<String> = (0..count).map(|index| index.to_string()).collect();
    for (index, name) in by_index {
        let slot = index.parse().ok().and_then(|index: usize| all.get_mut(index));
        *slot.ok_or_else(|| {
            format!("the class names of its config.json have `{index}`, not an index below {count}")
        })? = text(name);
    }
    Ok(all)
}
