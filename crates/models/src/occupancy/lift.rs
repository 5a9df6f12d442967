//! The first features of each column of Gaussians: a learned start, and where it lies against the predicted ranges.
//!
//! A point that is nearer than the range predicted for its pixel is probably free, one at that range is probably on a
//! surface, and one beyond it is hidden. Telling the columns so spares the blocks from discovering geometry.

use burn::tensor::Tensor;

use super::{
    Config,
    frame::log_range,
    lattice::{GEOMETRY, Lattice, rows},
    layers::linear,
};
use crate::{
    Init, Param, Params, Pass,
    ops::{
        Linear,
        sample::{Level, Probes, sample},
    },
};

/// What the names of the parameters that belong to single columns and Gaussians start with.
pub(super) const LEARNED: &str = "gaussians.";
/// The points up each column that are compared.
const HEIGHTS: usize = 8;
/// A point's error in the logarithm of its range is coded as `tanh(slope * error + offset)` for each of these.
const STEPS: usize = 6;
const SLOPES: [f32; STEPS] = [2.0, 5.0, 5.0, 12.0, 12.0, 24.0];
const OFFSETS: [f32; STEPS] = [0.0, -1.5, 1.5, -1.0, 1.0, 0.0];
const PLACE_CODE: usize = 3;

#[derive(Clone, Debug)]
pub(super) struct Lift {
    features: Param,
    properties: Param,
    place: Linear,
    errors: Linear,
}

impl Lift {
    pub(super) fn new(params: &mut Params, config: &Config, lattice: &Lattice) -> Self {
        let (width, properties, zero) = (config.width, GEOMETRY + config.classes.len(), Init::Constant(0.0));
        Self {
            features: params.weight(format!("{LEARNED}features"), &[lattice.columns(), width], zero),
            properties: params.weight(format!("{LEARNED}properties"), &[lattice.gaussians(), properties], zero),
            place: linear(params, "lift.place", [PLACE_CODE, width], 0.5, zero),
            errors: linear(params, "lift.errors", [HEIGHTS * STEPS, width], 1.0, zero),
        }
    }

    /// The columns' features, `[frames * columns, width]`, and the Gaussians' properties, a row for each.
    pub(super) fn forward(
        &self,
        lattice: &Lattice,
        ranges: Tensor<4>,
        projections: Tensor<3>,
        pass: Pass,
    ) -> [Tensor<2>; 2] {
        let (device, [frames, ..]) = (projections.device(), projections.dims());
        let (columns, count) = (frames * lattice.columns(), frames * lattice.columns() * HEIGHTS);
        let probes =
            Probes { points: rows(lattice.points(frames, HEIGHTS), &device).reshape([count, 1, 3]), projections };
        let read =
            |features| sample(probes.clone(), vec![Level { features, weights: Tensor::ones([count, 1, 1], &device) }]);
        let cameras = read(Tensor::ones([ranges.dims()[0], 1, 1, 1], &device));
        let own = rows(lattice.points(frames, HEIGHTS).map(|point| [log_range(point)]), &device);
        // The mean over the cameras that see the point, or zero.
        let errors = (read(ranges) - own * cameras.clone()) * cameras.clamp_min(1.0).recip();
        let code = (errors * rows([SLOPES], &device) + rows([OFFSETS], &device)).tanh();

        let place = lattice.points(frames, 1).map(|point @ [x, y, _]| [x / 20.0, y / 20.0, log_range(point)]);
        let repeated = |param: &Param| Tensor::cat(vec![param.tensor::<2>(pass); frames], 0);
        let x = self.errors.forward(code.reshape([columns, HEIGHTS * STEPS]), pass)
            + self.place.forward(rows(place, &device), pass);
        [x + repeated(&self.features), repeated(&self.properties)]
    }
}
