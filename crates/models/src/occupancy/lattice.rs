//! Where the Gaussians start, and how a row of unbounded numbers becomes a Gaussian.
//!
//! The Gaussians stand in columns of [`LAYERS`] on a regular lattice, and each stays within a cell of its home. So its
//! neighbours are known without a search, and exchanging features with them is a convolution.

use burn::tensor::{Device, Tensor, TensorData, activation::sigmoid};

use super::{Config, Gaussians, Grid};

/// The Gaussians in a column.
pub(super) const LAYERS: usize = 4;
/// The numbers in a row of properties before the class scores: mean 3, scale 3, rotation 4 and opacity 1.
pub(super) const GEOMETRY: usize = 11;
/// A Gaussian's first standard deviation along an axis, over the pitch there. Neighbours then overlap without gaps.
const FIRST_SCALE: f32 = 0.45;
/// Class scores are multiplied by this, so that a few steps can make them decisive.
const SCORE_GAIN: f32 = 4.0;
/// And a quaternion's change by this, since every turn disturbs all that a Gaussian covers.
const TURN_GAIN: f32 = 0.25;

#[derive(Clone, Copy, Debug)]
pub(super) struct Lattice {
    /// Columns along x and y.
    pub(super) shape: [usize; 2],
    min: [f32; 3],
    /// The distance between homes, in metres.
    pub(super) pitch: [f32; 3],
}

impl Lattice {
    /// A lattice over `grid` with nearly square cells and room for `gaussians`.
    pub(super) fn new(grid: &Grid, gaussians: usize) -> Self {
        let (columns, [x, y, _]) = (gaussians.div_ceil(LAYERS).max(1), grid.shape);
        let rows = ((columns as f64 * x as f64 / y as f64).sqrt().round() as usize).clamp(1, columns);
        let counts = [rows, columns.div_ceil(rows), LAYERS];
        let pitch = [0, 1, 2].map(|axis| grid.shape[axis] as f32 * grid.voxel / counts[axis] as f32);
        Self { shape: [counts[0], counts[1]], min: grid.min, pitch }
    }

    pub(super) fn columns(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    pub(super) fn gaussians(&self) -> usize {
        self.columns() * LAYERS
    }

    /// For each of `frames`, `heights` evenly spaced points up each column.
    pub(super) fn points(&self, frames: usize, heights: usize) -> impl Iterator<Item = [f32; 3]> {
        let (Self { shape: [rows, across], min, mut pitch }, count) = (*self, frames * self.columns() * heights);
        pitch[2] *= LAYERS as f32 / heights as f32;
        (0..count).map(move |index| {
            let cell = [index / heights / across % rows, index / heights % across, index % heights];
            [0, 1, 2].map(|axis| min[axis] + (cell[axis] as f32 + 0.5) * pitch[axis])
        })
    }

    /// `[gaussians, 3]`, from the properties of any number of whole frames.
    pub(super) fn means(&self, properties: Tensor<2>) -> Tensor<2> {
        let device = properties.device();
        let homes = rows(self.points(properties.dims()[0] / self.gaussians(), LAYERS), &device);
        properties.narrow(1, 0, 3).tanh() * rows([self.pitch], &device) + homes
    }

    /// The Gaussians that `properties` stand for. Zeros are an upright, half-opaque Gaussian at its home.
    pub(super) fn gaussians_of(&self, properties: Tensor<2>, config: &Config) -> Gaussians {
        let (device, [least, most]) = (properties.device(), config.scales);
        let first = self.pitch.map(|pitch| {
            let share = ((FIRST_SCALE * pitch - least) / (most - least).max(1e-6)).clamp(0.1, 0.9);
            (share / (1.0 - share)).ln()
        });
        let geometry = properties.clone().narrow(1, 0, GEOMETRY);
        let part = |start: usize, width: usize| geometry.clone().narrow(1, start, width);
        Gaussians {
            means: self.means(geometry.clone()),
            scales: sigmoid(part(3, 3) + rows([first], &device)) * (most - least) + least,
            rotations: part(6, 4) * TURN_GAIN + rows([[1.0, 0.0, 0.0, 0.0]], &device),
            opacities: sigmoid(part(10, 1)),
            values: properties.narrow(1, GEOMETRY, config.classes.len()) * SCORE_GAIN,
        }
    }
}

/// A matrix of constants.
pub(super) fn rows<const N: usize>(rows: impl IntoIterator<Item = [f32; N]>, device: &Device) -> Tensor<2> {
    let rows: Vec<[f32; N]> = rows.into_iter().collect();
    let shape = [rows.len(), N];
    crate::ops::upload(TensorData::new(rows.into_flattened(), shape), device)
}
