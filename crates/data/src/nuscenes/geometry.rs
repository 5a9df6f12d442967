//! Coordinate frames as types, so that transforms compose only in an order that makes sense.

use std::marker::PhantomData;

use glam::{DAffine3, DQuat, DVec3};

/// The frames. All are right-handed and in metres.
pub(super) mod space {
    /// The map.
    pub enum Global {}
    /// The vehicle at one instant: x forward, y left, z up, from the ground under the rear axle.
    pub enum Ego {}
    /// A camera (x right, y down, z forward) or a LiDAR.
    pub enum Sensor {}
    /// An annotated box: x along its length, from its centre.
    pub enum Body {}
    /// What the voxel grid of one key frame is fixed to.
    pub enum Grid {}
}

/// A rigid motion that takes coordinates in `A` to coordinates in `B`.
pub(super) struct Transform<A, B>(DAffine3, PhantomData<fn(A) -> B>);

impl<A, B> Clone for Transform<A, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, B> Copy for Transform<A, B> {}

impl<A, B> Transform<A, B> {
    /// Declares that `A` and `B` are the same frame.
    pub const IDENTITY: Self = Self(DAffine3::IDENTITY, PhantomData);

    pub fn then<C>(self, next: Transform<B, C>) -> Transform<A, C> {
        Transform(next.0 * self.0, PhantomData)
    }

    pub fn inverse(self) -> Transform<B, A> {
        let rotation = self.0.matrix3.transpose();
        Transform(DAffine3::from_mat3_translation(rotation, -(rotation * self.0.translation)), PhantomData)
    }

    #[inline]
    pub fn point(&self, point: DVec3) -> DVec3 {
        self.0.transform_point3(point)
    }

    pub fn direction(&self, direction: DVec3) -> DVec3 {
        self.0.transform_vector3(direction)
    }

    /// Where the origin of `A` lies in `B`.
    #[inline]
    pub fn origin(&self) -> DVec3 {
        self.0.translation
    }

    /// The matrix `[R | t]`.
    pub fn rows(&self) -> [[f64; 4]; 3] {
        [0, 1, 2].map(|row| self.0.matrix3.row(row).extend(self.0.translation[row]).to_array())
    }
}

/// A transform as the tables spell it: x, y, z, then a quaternion as w, x, y, z. The default is not a valid one.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pose(pub [f64; 7]);

impl Pose {
    pub fn new([x, y, z]: [f64; 3], [qw, qx, qy, qz]: [f64; 4]) -> Self {
        Self([x, y, z, qw, qx, qy, qz])
    }

    /// Whether this is a place on Earth and a rotation, give or take the rounding of a quaternion typed by hand.
    pub fn is_valid(&self) -> bool {
        self.translation().length() < 1e8 && (self.rotation().length() - 1.0).abs() < 0.05
    }

    /// The caller names the frames, as only it knows which table the pose came from.
    pub fn transform<A, B>(&self) -> Transform<A, B> {
        Transform(DAffine3::from_rotation_translation(self.rotation().normalize(), self.translation()), PhantomData)
    }

    fn translation(&self) -> DVec3 {
        DVec3::from_slice(&self.0[..3])
    }

    fn rotation(&self) -> DQuat {
        let [.., w, x, y, z] = self.0;
        DQuat::from_xyzw(x, y, z, w)
    }
}
