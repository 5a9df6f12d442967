//! The label of a frame: read from a benchmark's files, or made from LiDAR.

mod benchmark;
mod made;
mod npy;
mod rays;

use std::fmt;

pub(super) use benchmark::Benchmark;
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use crate::{Bytes, Skipped};

/// Where labels come from, best first. It displays as a phrase, such as "Occ3D labels".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LabelSource {
    /// Occ3D's `labels.npz` files.
    Occ3d,
    /// SurroundOcc's `.npy` files.
    SurroundOcc,
    /// Made from LiDAR, with lidarseg's classes.
    Lidarseg,
    /// Made from LiDAR. What lies in a box has its class, and the rest is "others".
    Boxes,
    /// Made from LiDAR. All that is occupied is "others".
    Lidar,
}

impl fmt::Display for LabelSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Occ3d => "Occ3D labels",
            Self::SurroundOcc => "SurroundOcc labels",
            Self::Lidarseg => "labels made from LiDAR, with classes from lidarseg",
            Self::Boxes => "labels made from LiDAR, with classes from boxes",
            Self::Lidar => "labels made from LiDAR, occupied or free without classes",
        })
    }
}

/// What each voxel of a frame holds, laid out `[x][y][z]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labels {
    /// Ids into [`CLASS_NAMES`](super::CLASS_NAMES); 17 is free.
    pub classes: Vec<u8>,
    /// The voxels that are trained on and scored: for Occ3D those that a camera sees, for SurroundOcc all but its
    /// class 0, and for made labels those that a beam ended in or crossed.
    pub mask: Vec<bool>,
}

impl Labels {
    /// Labels from one class and one flag for each voxel.
    pub fn new(classes: Vec<u8>, mask: Vec<bool>) -> Self {
        Self { classes, mask }
    }
}

pub(super) fn load(catalog: &Catalog, frame: u32) -> Result<Labels, Skipped> {
    match &catalog.benchmark {
        Some(benchmark) => benchmark.read(&catalog.index, frame),
        None => made::load(catalog, frame),
    }
}

/// The working memory of [`load`].
pub(super) fn scratch(catalog: &Catalog, frame: u32) -> Bytes {
    catalog.benchmark.as_ref().map_or_else(|| made::scratch(catalog, frame), Benchmark::scratch)
}
