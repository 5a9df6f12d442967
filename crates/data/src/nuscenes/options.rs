//! The choices that a caller has on opening a data set.

use std::path::PathBuf;

use super::grid::Grid;

/// How to open a data set.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The name or path of the version folder, where there are several. The flag is `--tables`.
    pub version: Option<String>,
    /// A folder of Occ3D, SurroundOcc or lidarseg labels outside the data's own. The flag is `--labels`.
    pub labels: Option<PathBuf>,
    /// The grid to use, such as a trained model's. Labels are made on it unless a benchmark's lie on the same one.
    pub grid: Option<Grid>,
    /// Also accept frames that have their images but cannot be labelled, as prediction does.
    pub unlabelled: bool,
    /// The floats in a LiDAR point, of which the first three are x, y and z. `None` works it out from the scans. The
    /// flag is `--lidar-fields`.
    pub lidar_fields: Option<usize>,
}
