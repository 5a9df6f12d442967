//! A ResNet's description: the architecture, the classes and the preprocessing that the weights expect.

use burn::tensor::TensorData;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::timm;
use crate::{Error, Result, weights::Source};

const SUPPORTED: &str = "use a timm ResNet-18, 34, 50 or 101, such as timm/resnet18.a1_in1k or scratch:resnet18";

/// The depths of ResNet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Architecture {
    /// 11.7 million parameters.
    ResNet18,
    /// 21.8 million parameters.
    ResNet34,
    /// 25.6 million parameters.
    ResNet50,
    /// 44.5 million parameters.
    ResNet101,
}

impl Architecture {
    pub(crate) fn blocks(self) -> [usize; 4] {
        match self {
            Self::ResNet18 => [2, 2, 2, 2],
            Self::ResNet34 | Self::ResNet50 => [3, 4, 6, 3],
            Self::ResNet101 => [3, 4, 23, 3],
        }
    }

    /// The channels that come out of group 0, 1, 2 or 3.
    pub(crate) fn channels(self, group: usize) -> usize {
        match self {
            Self::ResNet18 | Self::ResNet34 => 64 << group,
            Self::ResNet50 | Self::ResNet101 => 256 << group,
        }
    }
}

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

/// A ResNet classifier's description.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The depth.
    pub architecture: Architecture,
    /// The name of each output. Empty where the checkpoint names none, as ImageNet's do not.
    pub classes: Vec<String>,
    /// The number of outputs.
    pub class_count: usize,
    /// The side of the square input, in pixels.
    pub image_size: usize,
    /// The share of an image's short side that evaluation keeps.
    pub crop: f64,
    /// How images are resized.
    pub interpolation: Interpolation,
    /// Subtracted from red, green and blue, on a scale of 0 to 1.
    pub mean: [f32; 3],
    /// What they are then divided by.
    pub deviation: [f32; 3],
}

impl Config {
    /// `architecture` with timm's defaults for ImageNet.
    pub fn new(architecture: Architecture) -> Self {
        Self {
            architecture,
            classes: Vec::new(),
            class_count: 1000,
            image_size: 224,
            crop: 0.875,
            interpolation: Interpolation::Bicubic,
            mean: [0.485, 0.456, 0.406],
            deviation: [0.229, 0.224, 0.225],
        }
    }

    /// Reads the configuration of `source`, which may be `scratch:resnet18` and the like.
    pub fn open(source: &Source) -> Result<Self> {
        let refuse = |cause: String| Error::invalid(source.name(), cause, SUPPORTED);
        let architecture = |name: &Value| {
            Architecture::deserialize(name).map_err(|_| refuse(format!("the architecture {name} is not supported")))
        };
        if let Some(name) = source.scratch() {
            return Ok(Self::new(architecture(&name.into())?));
        }
        let json: Value = source.json("config.json")?;
        let name = json.get("architecture").ok_or_else(|| match json.get("model_type") {
            Some(kind) => refuse(format!("it is a model of type {kind} that is not in timm's format")),
            None => refuse("its config.json names no architecture".into()),
        })?;
        timm::read(&json, architecture(name)?).map_err(refuse)
    }

    /// The `config.json` that timm's `local-dir:` loads.
    pub(crate) fn to_json(&self) -> Value {
        // Through text, so that 0.485 is not written as 0.48500001430511475.
        let short = |values: [f32; 3]| values.map(|value| value.to_string().parse::<f64>().unwrap_or(value.into()));
        json!({
            "architecture": self.architecture,
            "num_classes": self.class_count,
            "num_features": self.architecture.channels(3),
            "label_names": (!self.classes.is_empty()).then_some(&self.classes),
            "pretrained_cfg": {
                "input_size": [3, self.image_size, self.image_size],
                "interpolation": self.interpolation,
                "crop_pct": self.crop,
                "crop_mode": "center",
                "mean": short(self.mean),
                "std": short(self.deviation),
                "num_classes": self.class_count,
                "first_conv": "conv1",
                "classifier": "fc",
            },
        })
    }

    /// Turns images of `[height, width]` RGB bytes into the network's input, `[count, height, width, 3]`.
    pub(crate) fn normalise(&self, images: &[&[u8]], size: [usize; 2]) -> TensorData {
        let table = [0, 1, 2]
            .map(|c| std::array::from_fn::<_, 256, _>(|v| (v as f32 / 255.0 - self.mean[c]) / self.deviation[c]));
        let each = size[0] * size[1] * 3;
        let mut values = vec![0.0f32; images.len() * each];
        values.par_chunks_mut(each).zip(images).for_each(|(values, image)| {
            assert_eq!(image.len(), each, "an image has another size than the model was told");
            for (value, pixel) in values.as_chunks_mut::<3>().0.iter_mut().zip(image.as_chunks::<3>().0) {
                *value = [0, 1, 2].map(|c| table[c][usize::from(pixel[c])]);
            }
        });
        TensorData::new(values, [images.len(), size[0], size[1], 3])
    }
}
