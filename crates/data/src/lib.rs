//! Turns files into plain samples, in bounded memory: images, sentences and nuScenes frames.
//!
//! Nothing here knows tensors. Each reader makes one indexing pass, then streams its samples in an order that is a
//! pure function of the seed and the epoch, so a position is all that it takes to resume.
//!
//! | Module and feature | Start with | It reads |
//! |---|---|---|
//! | `image` | `ImageSet::open` | Class folders, label files, archives, shards |
//! | `text` | `Corpus::open` | Lines or prose, plain or in archives; CSV, JSON, Excel, Parquet |
//! | `nuscenes` | `Dataset::open` | nuScenes' tables, images and LiDAR; occupancy labels |
//!
//! All three features are on by default. The readers share these rules:
//!
//! - An input that cannot be used is an [`Error`] that names the file, the cause and the next step. One bad sample is
//!   a [`Skipped`], and the rest are read.
//! - A stream decodes ahead inside an [`Allowance`], and each reader states its memory in [`Bytes`] beforehand.
//! - All randomness comes from a [`Key`], whatever the threads do.
//! - Nothing is written beside the data. Indexes go to `LOWBURN_CACHE`, or `lowburn` in the user's cache folder.
//!
//! ```
//! use lowburn_data::{Bytes, Key};
//!
//! let epoch = Key::new(7).named("order").at(0);
//! assert_eq!(epoch.rng().below(1000), epoch.rng().below(1000));
//! assert_eq!("3.5GiB".parse(), Ok(Bytes::mib(3584)));
//! ```

mod bytes;
mod draft;
// Shared with lowburn-train. Not a stable interface.
#[doc(hidden)]
pub mod durable;
mod error;
mod key;
mod prefetch;

#[cfg(feature = "tables")]
mod cache;
#[cfg(feature = "tables")]
#[cfg_attr(not(feature = "text"), allow(dead_code, unused_imports))]
mod decoded;
#[cfg(any(feature = "image", feature = "text"))]
mod embeddings;
#[cfg(feature = "tables")]
mod encoding;
#[cfg(any(feature = "image", feature = "text", feature = "nuscenes"))]
mod hold_out;
#[cfg(feature = "image")]
pub mod image;
#[cfg(feature = "nuscenes")]
pub mod nuscenes;
#[cfg(feature = "pixels")]
pub mod pixels;
#[cfg(feature = "tables")]
mod reading;
pub mod roster;
#[cfg(feature = "tables")]
mod signature;
#[cfg(feature = "tables")]
mod spelling;
#[cfg(feature = "tables")]
#[cfg_attr(not(feature = "text"), allow(dead_code, unused_imports))]
mod table;
#[cfg(feature = "text")]
pub mod text;
#[cfg(feature = "tables")]
#[cfg_attr(not(feature = "text"), allow(dead_code, unused_imports))]
mod unpack;
#[cfg(any(feature = "tables", feature = "pixels"))]
mod unwind;

pub use crate::bytes::{Bytes, ParseBytesError};
#[cfg(feature = "tables")]
pub use cache::folder as cache_folder;
#[cfg(feature = "tables")]
pub use decoded::read_text;
pub use draft::Draft;
#[cfg(any(feature = "image", feature = "text"))]
pub use embeddings::EmbeddingWriter;
#[cfg(feature = "tables")]
pub use encoding::Encoding;
pub use error::{Error, Result, Skipped};
pub use key::{Key, Rng};
pub use prefetch::{Allowance, Prefetch};
#[cfg(feature = "tables")]
pub use reading::{Header, Quotes, Reading};
