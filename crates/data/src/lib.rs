//! Turns files into plain samples, in bounded memory: images, sentences and nuScenes frames.
//!
//! Nothing here knows tensors. Each reader makes one indexing pass, then streams its samples in an order that is a
//! pure function of the seed and the epoch, so a position is all that it takes to resume.

mod bytes;
mod error;
mod key;
mod prefetch;

#[cfg(feature = "tables")]
mod cache;
#[cfg(feature = "tables")]
#[cfg_attr(not(feature = "text"), allow(dead_code, unused_imports))]
mod encoding;
#[cfg(feature = "image")]
pub mod image;
#[cfg(feature = "nuscenes")]
pub mod nuscenes;
#[cfg(feature = "pixels")]
pub mod pixels;
#[cfg(feature = "tables")]
#[cfg_attr(not(feature = "text"), allow(dead_code, unused_imports))]
mod table;

#[cfg(feature = "text")]
pub mod text;

pub use crate::bytes::{Bytes, ParseBytesError};
#[cfg(feature = "tables")]
pub use cache::folder as cache_folder;
#[cfg(feature = "tables")]
pub use encoding::read_text;
pub use error::{Error, Result, Skipped};
pub use key::{Key, Rng};
pub use prefetch::{Allowance, Prefetch};
