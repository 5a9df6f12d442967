//! ResNet on channels-last images, as timm's checkpoints hold it.

mod classifier;
mod config;
mod network;
mod timm;

pub use classifier::Classifier;
pub use config::{Architecture, Config, Interpolation};
pub(crate) use network::{Backbone, Block};
