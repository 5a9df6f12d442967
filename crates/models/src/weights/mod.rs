//! Finding a model's files, and moving weights between them and [parameters](crate::Param), a tensor at a time.

mod file;
#[cfg(feature = "hub")]
mod hub;
mod source;

pub(crate) use file::save_json;
pub use file::{WeightsFile, save};
pub use source::Source;
