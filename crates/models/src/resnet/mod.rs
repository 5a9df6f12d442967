//! ResNet on channels-last images, as timm's checkpoints hold it.
//!
//! The public types are for the four plain depths. [`vision`](crate::vision) has the rest of the family, and others.

mod classifier;
mod config;
mod design;
mod export;
mod network;

pub use classifier::Classifier;
pub use config::{Architecture, Config};
pub(crate) use design::Design;
pub(crate) use network::Backbone;

pub use crate::vision::Interpolation;
