//! The `config.json` of an occupancy model.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lattice::Lattice;
use crate::{
    Error, Result,
    resnet::{self, Architecture},
    vision::{self, Design, vit},
    weights::Source,
};

const FORMAT_VERSION: u64 = 1;
/// What marks a `config.json` as this model's, under the key `task`.
const TASK: &str = "occupancy";
/// See [`Config::revision`].
const LATEST_REVISION: u32 = 2;
const USUAL_IMAGE_SIZE: [usize; 2] = [704, 256];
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
    /// Of the model's design. Revision 1 has parameters for each column, which memorise the streets that it is trained
    /// on. Revision 2 has none, and takes its ranges from the ground that things stand on.
    #[serde(default = "first_revision")]
    pub revision: u32,
    /// Where there is one, it reads the images in place of the ResNet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) transformer: Option<vit::Design>,
    /// The ResNet that reads the images, unless a transformer does.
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

fn first_revision() -> u32 {
    1
}

impl Config {
    /// The default model on `backbone`, with GaussianFormer's 25,600 Gaussians and four blocks. It is of revision 1;
    /// see [`Config::with_latest_revision`].
    pub fn new(backbone: &resnet::Config, grid: Grid, classes: Vec<String>) -> Self {
        Self {
            revision: first_revision(),
            transformer: None,
            backbone: backbone.architecture,
            resnet_groups: 4,
            image_size: USUAL_IMAGE_SIZE,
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

    /// The same sizes in the design that new models should have.
    #[must_use]
    pub fn with_latest_revision(self) -> Self {
        Self { revision: LATEST_REVISION, ..self }
    }

    /// The default model on `backbone`, if that is a vision transformer.
    pub fn on_transformer(backbone: &vision::Config, grid: Grid, classes: Vec<String>) -> Option<Self> {
        let Design::Transformer(design) = &backbone.design else { return None };
        // The positions stay as they were trained, and each pass resizes them to the cameras' images.
        let stored_side = design.stored_side.or(Some(backbone.image_size / design.patch));
        Some(Self {
            revision: LATEST_REVISION,
            transformer: Some(vit::Design { stored_side, ..design.clone() }),
            image_size: USUAL_IMAGE_SIZE.map(|side| side / design.patch * design.patch),
            mean: backbone.mean,
            deviation: backbone.deviation,
            ..Self::new(&resnet::Config::new(Architecture::ResNet18), grid, classes)
        })
    }

    /// If the backbone is a transformer, the side of its patches. The image's sides must be multiples of it.
    pub fn patch(&self) -> Option<usize> {
        self.transformer.as_ref().map(|design| design.patch)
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
            ("revision", self.revision as usize, 1, LATEST_REVISION as usize),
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
        let broken = rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule.to_owned());
        broken.or_else(|| self.transformer_fault())
    }

    fn transformer_fault(&self) -> Option<String> {
        let design @ &vit::Design { patch, .. } = self.transformer.as_ref()?;
        if !Design::Transformer(design.clone()).is_sound() || design.stored_side.is_none() || patch % 2 == 1 {
            return Some("the transformer's sizes do not fit one another, or its patches have an odd side".into());
        }
        let nearest @ [width, height] = self.image_size.map(|side| ((side + patch / 2) / patch).max(2) * patch);
        (nearest != self.image_size).then(|| {
            format!("this backbone needs an image whose sides are multiples of {patch}, such as {width}x{height}")
        })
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
