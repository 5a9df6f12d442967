//! Labelled pictures from class folders, label files, archives and shards, streamed in a seeded order.
//!
//! ```no_run
//! use lowburn_data::{Allowance, Bytes, Key, image::{Filter, ImageSet, Split, Transform}};
//!
//! let set = ImageSet::open(&["flowers".into()])?.part(Split::Train);
//! let (epoch, transform) = (Key::new(0).at(1), Transform::augmented(224, Filter::Bicubic));
//! for image in set.stream(Some(epoch), 0, transform, Allowance::new(2, 32, Bytes::mib(64))).flatten() {
//!     println!("{} has label {:?}", set.source(image.id), image.label);
//! }
//! # Ok::<(), lowburn_data::Error>(())
//! ```

mod augment;
mod builder;
mod classes;
mod discover;
mod folders;
mod generate;
mod headers;
mod hold_out;
mod index;
mod labels;
mod lists;
mod mixup;
mod multi_label;
mod names;
mod options;
mod roster;
mod set;
mod shard_columns;
mod shard_file;
mod shards;
mod store;
mod summary;
mod transform;
mod tree;
mod webdataset;

pub use generate::generate;
pub use mixup::{Mixed, Mixup};
pub use options::Options;
pub use set::ImageSet;
pub use transform::Transform;

pub use crate::pixels::{Filter, Rgb};

/// The most pictures in one data set.
pub const MAX_IMAGES: usize = 100_000_000;

/// The part of a data set that a folder, a file or a column assigns a picture to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Split {
    /// Named `train` or `training`, and every picture that is assigned to no part.
    Train,
    /// Named `val`, `valid`, `validation` or `dev`.
    Validation,
    /// Named `test` or `testing`.
    Test,
}

/// One sample, decoded and transformed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Image {
    /// Its number in the index, the same in every view of the set.
    pub id: u64,
    /// Its place in [`ImageSet::classes`]; `None` in a set that was opened without labels. Where a picture
    /// may have several, [`ImageSet::labels`] gives them all.
    pub label: Option<u32>,
    /// A square of the transform's size.
    pub pixels: Rgb,
}
