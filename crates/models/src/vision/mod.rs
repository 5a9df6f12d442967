//! Image classifiers of every supported family, from and to the folders of timm and of transformers.
//!
//! ```
//! use lowburn_models::{Hardware, Pass, Stage, ops, vision::{Classifier, Config}, weights::Source};
//!
//! let (source, cpu) = (Source::open("scratch:mobilenetv3_small_050", |_| {})?, Hardware::cpu());
//! let mut config = Config::open(&source)?;
//! (config.image_size, config.class_count) = (32, 3);
//! let model = Classifier::new(config);
//! model.load(&source, 0, cpu.device())?;
//! let grey = [128; 32 * 32 * 3];
//! let logits = Stage::chain(&model.stages(vec![&grey], &[], cpu.device()), Pass::Evaluate).pop::<2>();
//! assert_eq!(ops::read(logits)?.len(), 3);
//! # Ok::<(), lowburn_models::Error>(())
//! ```

mod classifier;
mod config;
mod convnext;
mod design;
mod export;
mod files;
mod input;
pub mod loss;
mod mobile;
mod timm;
mod transformers;
pub(crate) mod vit;

pub use classifier::Classifier;
pub use config::{Config, Interpolation};
pub(crate) use design::Design;
pub use design::Family;
pub(crate) use files::load_backbone_param;
pub(crate) use input::{DropPath, Input, normalise};
