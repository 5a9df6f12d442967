//! Finding a model's files, and moving weights between them and [parameters](crate::Param), a tensor at a time.

mod checkpoint;
mod disk;
mod file;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "text")]
mod pickle;
mod source;

pub(crate) use disk::save_json;
#[doc(hidden)]
pub use file::save_from;
pub use file::{WeightsFile, save};
#[cfg(feature = "hub")]
#[doc(hidden)]
pub use hub::is_downloading;
pub use source::Source;
#[cfg(feature = "text")]
pub(crate) use {checkpoint::open_checkpoint, disk::save_bytes, pickle::save_pickle, source::read_limited};
