//! A ResNet's description: the architecture, the classes and the preprocessing that the weights expect.

use serde::{Deserialize, Serialize};

use super::{Design, Interpolation};
use crate::{Error, Result, vision, weights::Source};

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
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The channels that come out of group 0, 1, 2 or 3.
    pub(crate) fn channels(self, group: usize) -> usize {
        Design::from(self).channels[group]
    }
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
        Self::of(architecture, vision::Config::of_timm(architecture.name(), Design::from(architecture).into()))
    }

    /// Reads the configuration of `source`, which may be `scratch:resnet18` and the like.
    pub fn open(source: &Source) -> Result<Self> {
        let config = vision::Config::read(source, SUPPORTED)?;
        let name = serde_json::Value::from(config.architecture());
        let is_plain = |&architecture: &Architecture| config.design == Design::from(architecture).into();
        let architecture = Architecture::deserialize(&name).ok().filter(is_plain).filter(|_| !config.squashes);
        let refusal =
            || Error::invalid(source.name(), format!("the architecture {name} is not supported here"), SUPPORTED);
        Ok(Self::of(architecture.ok_or_else(refusal)?, config))
    }

    fn of(architecture: Architecture, general: vision::Config) -> Self {
        let vision::Config { classes, class_count, image_size, crop, interpolation, mean, deviation, .. } = general;
        Self { architecture, classes, class_count, image_size, crop, interpolation, mean, deviation }
    }

    pub(super) fn general(&self) -> vision::Config {
        let Self { architecture, classes, class_count, image_size, crop, interpolation, mean, deviation } =
            self.clone();
        let plain = vision::Config::of_timm(architecture.name(), Design::from(architecture).into());
        vision::Config { classes, class_count, image_size, crop, interpolation, mean, deviation, ..plain }
    }
}
