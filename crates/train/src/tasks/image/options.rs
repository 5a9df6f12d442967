//! The image task's own flags, and the settings that suit each family of backbones.

use lowburn_data::image::Mixup;
use lowburn_models::vision::{Config, Family};
use serde::{Deserialize, Serialize};

use super::reading::DataFlags;
use crate::{
    cli::flags::{fraction, one_of},
    tasks::Defaults,
};

pub(super) const IMAGE_SIZES: std::ops::RangeInclusive<i64> = 8..=4096;

#[derive(clap::Args, Serialize)]
pub(crate) struct Options {
    /// The side of the square that pictures are cut and resized to [default: the model's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(IMAGE_SIZES))]
    pub(super) image_size: Option<u32>,
    /// live takes statistics over the whole batch; frozen uses the stored ones, which lets the batch be split
    #[arg(long, value_parser = one_of::<BatchNorm>(&["live", "frozen"]), ignore_case = true)]
    pub(super) batch_norm: Option<BatchNorm>,
    /// Train on centre crops, with no random crop or flip
    #[arg(long)]
    pub(super) no_augment: bool,
    /// crop is a random crop and flip; strong adds TrivialAugment's changes of shape and colour [default: crop]
    #[arg(long, value_parser = one_of::<Augment>(&["crop", "strong"]), ignore_case = true)]
    pub(super) augment: Option<Augment>,
    /// The share of each label that is spread over all classes, such as 0.1
    #[arg(long, value_name = "X", value_parser = fraction, allow_negative_numbers = true)]
    pub(super) label_smoothing: Option<f64>,
    /// Blend pairs of pictures and their labels, by a share drawn from Beta(X, X); 0.2 is mild and 0.8 strong
    #[arg(long, value_name = "X", value_parser = alpha, allow_negative_numbers = true)]
    pub(super) mixup: Option<f64>,
    /// The chance that a picture skips the last residual block; it falls to 0 at the first
    #[arg(long, value_name = "P", value_parser = fraction, allow_negative_numbers = true)]
    pub(super) drop_path: Option<f64>,
    /// What the learning rate is multiplied by for each layer below the head; 1 for one rate [default: the family's]
    #[arg(long, value_name = "X", value_parser = factor, allow_negative_numbers = true)]
    pub(super) layer_decay: Option<f64>,
    /// Score and save a moving average of the weights, of which each step keeps this share, such as 0.99
    #[arg(long, value_name = "X", value_parser = fraction, allow_negative_numbers = true)]
    pub(super) ema: Option<f64>,
    /// Weigh the loss so that rare classes count as much as common ones
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) balance: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub(super) data: DataFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum BatchNorm {
    Live,
    Frozen,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Augment {
    Crop,
    Strong,
}

/// AdamW's settings for all weights of a backbone. A convolutional one with BatchNorm takes the general ones.
pub(super) fn defaults_of(config: &Config, is_pretrained: bool) -> Defaults {
    match (config.family(), is_pretrained) {
        (Family::Transformer, true) => {
            &[("lr", "1e-4"), ("layer_decay", "0.7"), ("weight_decay", "0.05"), ("warmup", "10"), ("clip", "1")]
        }
        (Family::ConvNext, true) => &[("lr", "2e-4"), ("layer_decay", "0.8"), ("warmup", "10"), ("clip", "1")],
        (Family::Transformer | Family::ConvNext, false) => {
            &[("lr", "3e-4"), ("weight_decay", "0.05"), ("warmup", "10"), ("clip", "1")]
        }
        _ => &[],
    }
}

fn alpha(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=Mixup::MOST).contains(number));
    number.ok_or_else(|| format!("it must be from 0 to {}, such as 0.2", Mixup::MOST))
}

fn factor(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|&number| number > 0.0 && number <= 1.0);
    number.ok_or_else(|| "it must be above 0 and at most 1, such as 0.75".into())
}
