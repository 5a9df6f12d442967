//! The `config.json` of an occupancy model.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lattice::Lattice;
use crate::{
    Error, Result,
    resnet::{self, Architecture},
    weights::Source,
};

const FORMAT_VERSION: u64 = 1;
/// What marks a `config.json` as this model's, under the key `task`.
const TASK: &str = "occupancy";
const MOST_VOXELS: usize = 1 << 25;

/// The voxels that a model predicts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grid {
    /// The lowest corner, in metres. The vehicle is near zero, and z points up.
    pub min: [f32; 3],
    /// The side of a voxel, in metres.
    pub voxel: f32,
    /// Voxels along x, y and z.
    pub shape: [usize; 3],
    /// What the grid is fixed to. The model only keeps it, for whoever makes its inputs.
    pub origin: String,
}

impl Grid {
    /// A grid from its fields.
    pub fn new(min: [f32; 3], voxel: f32, shape: [usize; 3], origin: impl Into<String>) -> Self {
        Self { min, voxel, shape, origin: origin.into() }
    }

    /// The number of voxels.
    pub fn voxels(&self) -> usize {
        self.shape.iter().fold(1, |count, &side| count.saturating_mul(side))
    }
}

/// An occupancy model's description.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The ResNet that reads the images.
    pub backbone: Architecture,
    /// How many of its four groups of blocks are used. The last three of those, at most, feed the pyramid.
    pub resnet_groups: usize,
    /// The width and height of each camera's image.
    pub image_size: [usize; 2],
    /// Subtracted from red, green and blue, on a scale of 0 to 1.
    pub mean: [f32; 3],
    /// What they are then divided by.
    pub deviation: [f32; 3],
    /// The Gaussians asked for. [`Config::gaussian_count`] rounds it up to fill their lattice.
    pub gaussians: usize,
    /// The features of a column of Gaussians; a multiple of 8. The image features have half as many.
    pub width: usize,
    /// How many times the Gaussians are refined.
    pub blocks: usize,
    /// The least and the greatest standard deviation of a Gaussian, in metres.
    pub scales: [f32; 2],
    /// How far a Gaussian reaches, in standard deviations.
    pub cut_off: f32,
    /// Where the model predicts.
    pub grid: Grid,
    /// The name of each class. The last is free space.
    pub classes: Vec<String>,
}

impl Config {
    /// The default model on `backbone`, with GaussianFormer's 25,600 Gaussians and four blocks.
    pub fn new(backbone: &resnet::Config, grid: Grid, classes: Vec<String>) -> Self {
        Self {
            backbone: backbone.architecture,
            resnet_groups: 4,
            image_size: [704, 256],
            mean: backbone.mean,
            deviation: backbone.deviation,
            gaussians: 0,
            width: 256,
            blocks: 4,
            scales: [0.0; 2],
            cut_off: 3.0,
            grid,
            classes,
        }
        .with_gaussians(25_600)
    }

    /// Sets the number of Gaussians, and the scales that suit it: 25,600 on Occ3D's grid get 0.08 to 1.8 m.
    #[must_use]
    pub fn with_gaussians(self, gaussians: usize) -> Self {
        let widest = Lattice::new(&self.grid, gaussians).pitch.into_iter().fold(self.grid.voxel, f32::max);
        let scales = [0.2 * self.grid.voxel, 1.125 * widest].map(|scale| (scale * 1e3).round() / 1e3);
        Self { gaussians, scales, ..self }
    }

    /// The number of Gaussians that the model has.
    pub fn gaussian_count(&self) -> usize {
        Lattice::new(&self.grid, self.gaussians).gaussians()
    }

    /// Whether `json` is the `config.json` of an occupancy model.
    pub fn recognises(json: &Value) -> bool {
        json["task"] == TASK
    }

    /// Reads the configuration of `source`; `None` if that is another kind of model, such as a backbone.
    pub fn open(source: &Source) -> Result<Option<Self>> {
        let Some(json) = source.optional_json("config.json")?.filter(Self::recognises) else { return Ok(None) };
        if json["format_version"] != FORMAT_VERSION {
            let cause = format!("its config.json has format version {}, not {FORMAT_VERSION}", json["format_version"]);
            return Err(Error::invalid(source.name(), cause, "use the version of lowburn that wrote it"));
        }
        let config = Self::deserialize(&json).map_err(|cause| cause.to_string());
        let damaged = |cause| Error::invalid(source.name(), format!("in its config.json, {cause}"), "restore the file");
        config.and_then(|config| config.fault().map_or(Ok(Some(config)), Err)).map_err(damaged)
    }

    /// What is out of range, if anything is.
    pub fn fault(&self) -> Option<String> {
        let counts = [
            ("resnet_groups", self.resnet_groups, 0, 4),
            ("the image's width", self.image_size[0], 16, 4096),
            ("the image's height", self.image_size[1], 16, 4096),
            ("gaussians", self.gaussians, 1, 1 << 22),
            ("width", self.width, 8, 2048),
            ("blocks", self.blocks, 1, 32),
            ("the number of classes", self.classes.len(), 2, 256),
            ("the number of voxels", self.grid.voxels(), 1, MOST_VOXELS),
        ];
        let outside = counts.into_iter().find(|&(_, value, least, most)| !(least..=most).contains(&value));
        if let Some((name, value, least, most)) = outside {
            return Some(format!("{name} is {value}; it must be from {least} to {most}"));
        }
        let positive = |values: &[f32]| values.iter().all(|value| (1e-3..=1e3).contains(value));
        let rules = [
            (self.width.is_multiple_of(8), "width must be a multiple of 8"),
            (
                positive(&self.scales) && self.scales[0] <= self.scales[1],
                "scales must be from 0.001 to 1000, the least first",
            ),
            (positive(&[self.cut_off, self.grid.voxel]), "the cut-off and a voxel's side must be from 0.001 to 1000"),
            (positive(&self.deviation), "deviation must be positive"),
            (self.grid.min.iter().chain(&self.mean).all(|value| value.is_finite()), "min and mean must be finite"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule.to_owned())
    }

    pub(super) fn to_json(&self) -> Value {
        // Through text, so that 0.4 is not written as 0.4000000059604645.
        let text = serde_json::to_string(self).expect("a config is plain data");
        let mut json: Value = serde_json::from_str(&text).expect("it was just written");
        (json["task"], json["format_version"]) = (TASK.into(), FORMAT_VERSION.into());
        json
    }

    /// The channels of the image features.
    pub(super) fn channels(&self) -> usize {
        self.width / 2
    }
}
