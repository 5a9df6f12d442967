//! Finding a model's files, and moving weights between them and [parameters](crate::Param), a tensor at a time.

mod checkpoint;
mod disk;
mod file;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "text")]
mod pickle;
mod saving;
mod source;

pub use disk::save_json;
pub use file::WeightsFile;
#[cfg(feature = "hub")]
#[doc(hidden)]
pub use hub::is_downloading;
pub use saving::save;
#[doc(hidden)]
pub use saving::{for_each_piece, save_from};
pub use source::Source;
#[cfg(feature = "text")]
pub(crate) use {checkpoint::open_checkpoint, disk::save_bytes, pickle::save_pickle, source::read_limited};
