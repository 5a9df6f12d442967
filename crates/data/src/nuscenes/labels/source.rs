//! The kinds of labels that a data set can have.

use std::fmt;

use serde::{Deserialize, Serialize};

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
