//! The label of one frame.

/// What each voxel of a frame holds, laid out `[x][y][z]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labels {
    /// Ids into [`CLASS_NAMES`](crate::nuscenes::CLASS_NAMES); 17 is free.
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
