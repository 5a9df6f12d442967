//! The voxel grid around the vehicle.

use glam::{DVec3, Vec3};
use serde::{Deserialize, Serialize};

/// The most voxels in a grid: 52 times Occ3D's.
pub(super) const MAX_VOXELS: usize = 1 << 25;

/// What a grid is fixed to, at the instant of the LiDAR scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Origin {
    /// The vehicle: x forward, y left, z up from the ground.
    Ego,
    /// The LiDAR sensor. On nuScenes' vehicle, x is right and y forward.
    Lidar,
}

/// A box of cubic voxels. Values over it are laid out `[x][y][z]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grid {
    /// The lowest corner, in metres.
    pub min: [f32; 3],
    /// The side of a voxel, in metres.
    pub voxel: f32,
    /// Voxels along x, y and z.
    pub shape: [usize; 3],
    /// The frame that `min` is measured in.
    pub origin: Origin,
}

impl Grid {
    /// The grid of the Occ3D benchmark, and the default.
    pub const OCC3D: Self = Self::new([-40.0, -40.0, -1.0], 0.4, [200, 200, 16]);
    /// The grid of the SurroundOcc benchmark.
    pub const SURROUND_OCC: Self =
        Self { origin: Origin::Lidar, ..Self::new([-50.0, -50.0, -5.0], 0.5, [200, 200, 16]) };

    /// A grid fixed to the vehicle.
    pub const fn new(min: [f32; 3], voxel: f32, shape: [usize; 3]) -> Self {
        Self { min, voxel, shape, origin: Origin::Ego }
    }

    /// The number of voxels.
    pub fn voxels(&self) -> usize {
        self.shape.iter().fold(1, |count, &side| count.saturating_mul(side))
    }

    /// The centre of voxel number `index`, in metres.
    pub fn centre(&self, index: usize) -> [f32; 3] {
        let [_, rows, layers] = self.shape;
        let cell = Vec3::new((index / (rows * layers)) as f32, (index / layers % rows) as f32, (index % layers) as f32);
        (Vec3::from(self.min) + (cell + 0.5) * self.voxel).into()
    }

    /// The number of the voxel that holds `point`, if one does.
    pub fn locate(&self, point: [f32; 3]) -> Option<usize> {
        self.voxel_at(self.in_voxels(Vec3::from(point).as_dvec3()))
    }

    pub(super) fn is_valid(&self) -> bool {
        let finite = self.min.iter().all(|value| value.is_finite()) && self.voxel.is_finite();
        finite && self.voxel > 0.0 && (1..=MAX_VOXELS).contains(&self.voxels())
    }

    /// A point in metres as a distance from the lowest corner in voxels.
    #[inline]
    pub(super) fn in_voxels(&self, point: DVec3) -> DVec3 {
        (point - Vec3::from(self.min).as_dvec3()) / f64::from(self.voxel)
    }

    #[inline]
    pub(super) fn extent(&self) -> DVec3 {
        DVec3::new(self.shape[0] as f64, self.shape[1] as f64, self.shape[2] as f64)
    }

    /// `position` is in voxels.
    #[inline]
    pub(super) fn voxel_at(&self, position: DVec3) -> Option<usize> {
        let inside = position.cmpge(DVec3::ZERO).all() && position.cmplt(self.extent()).all();
        inside.then(|| self.index([position.x as usize, position.y as usize, position.z as usize]))
    }

    #[inline]
    pub(super) fn index(&self, [x, y, z]: [usize; 3]) -> usize {
        (x * self.shape[1] + y) * self.shape[2] + z
    }
}
