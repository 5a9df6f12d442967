//! The first features of each column of Gaussians: where it lies, and where it lies against the predicted ranges.
//!
//! A point that is nearer than the range predicted for its pixel is probably free, one at that range is probably on a
//! surface, and one beyond it is hidden. Telling the columns so spares the blocks from discovering geometry.

use burn::tensor::{Device, Tensor};

use super::{
    Config, Frame,
    frame::{Rig, log_range},
    lattice::{GEOMETRY, LAYERS, Lattice, rows},
    layers::linear,
};
use crate::{
    Init, Param, Params, Pass,
    ops::{
        Linear,
        rows::{Link, Links, embed},
        sample::{Level, Probes, sample},
    },
};

/// What the names of the tables that few columns share start with.
pub(super) const LEARNED: &str = "gaussians.";
/// The points up each column that are compared.
const HEIGHTS: usize = 8;
/// A point's error in the logarithm of its range is coded as `tanh(slope * error + offset)` for each of these.
const STEPS: usize = 6;
const SLOPES: [f32; STEPS] = [2.0, 5.0, 5.0, 12.0, 12.0, 24.0];
const OFFSETS: [f32; STEPS] = [0.0, -1.5, 1.5, -1.0, 1.0, 0.0];
const PLACE_CODE: usize = 3;
/// The rings from the cameras to the grid's corner.
const RINGS: usize = 96;

#[derive(Clone, Debug)]
pub(super) struct Lift {
    start: Start,
    place: Linear,
    errors: Linear,
}

/// What a column knows before it has seen anything.
#[derive(Clone, Debug)]
enum Start {
    /// Each column and each Gaussian has a row of its own.
    Places { features: Param, properties: Param },
    /// Columns share a row with all that are as far from the cameras: LiDAR's labels come in such rings.
    Rings { features: Param, properties: Linear },
}

impl Lift {
    pub(super) fn new(params: &mut Params, config: &Config, lattice: &Lattice) -> Self {
        let (width, properties, zero) = (config.width, GEOMETRY + config.classes.len(), Init::Constant(0.0));
        let start = match config.revision {
            1 => Start::Places {
                features: params.weight(format!("{LEARNED}features"), &[lattice.columns(), width], zero),
                properties: params.weight(format!("{LEARNED}properties"), &[lattice.gaussians(), properties], zero),
            },
            _ => Start::Rings {
                features: params.weight(format!("{LEARNED}rings"), &[RINGS + 1, width], zero),
                properties: linear(params, "lift.properties", [width, LAYERS * properties], 0.05, zero),
            },
        };
        Self {
            start,
            place: linear(params, "lift.place", [PLACE_CODE, width], 0.5, zero),
            errors: linear(params, "lift.errors", [HEIGHTS * STEPS, width], 1.0, zero),
        }
    }

    /// The columns' features, `[frames * columns, width]`, and the Gaussians' properties, a row for each.
    pub(super) fn forward(
        &self,
        lattice: &Lattice,
        ranges: Tensor<4>,
        rig: &Rig,
        device: &Device,
        pass: Pass,
    ) -> [Tensor<2>; 2] {
        let (frames, columns) = (rig.frames.len(), rig.frames.len() * lattice.columns());
        let code = (gaps(lattice, ranges, rig, device) * rows([SLOPES], device) + rows([OFFSETS], device)).tanh();
        let place = lattice.points(frames, 1).map(|point @ [x, y, _]| [x / 20.0, y / 20.0, log_range(point)]);
        let x = self.errors.forward(code.reshape([columns, HEIGHTS * STEPS]), pass)
            + self.place.forward(rows(place, device), pass);
        match &self.start {
            Start::Places { features, properties } => {
                let repeated = |param: &Param| Tensor::cat(vec![param.tensor::<2>(pass); frames], 0);
                [x + repeated(features), repeated(properties)]
            }
            Start::Rings { features, properties } => {
                let x = x + embed(vec![(features.clone(), rings(lattice, &rig.frames))], columns, device, pass);
                [x.clone(), properties.forward(x, pass).reshape([(columns * LAYERS) as i64, -1])]
            }
        }
    }
}

/// For the points up each column, how far the predicted surface lies beyond them, in the logarithm of the range. It is
/// the mean over the cameras that see the point, or zero.
fn gaps(lattice: &Lattice, ranges: Tensor<4>, rig: &Rig, device: &Device) -> Tensor<2> {
    let count = rig.frames.len() * lattice.columns() * HEIGHTS;
    let points = rows(lattice.points(rig.frames.len(), HEIGHTS), device).reshape([count, 1, 3]);
    let probes = Probes { points, projections: rig.projections(device) };
    let read =
        |features| sample(probes.clone(), vec![Level { features, weights: Tensor::ones([count, 1, 1], device) }]);
    let cameras = read(Tensor::ones([ranges.dims()[0], 1, 1, 1], device));
    let own = lattice.points(rig.frames.len(), HEIGHTS).map(|point| [log_range(point)]);
    (read(ranges) - rows(own, device) * cameras.clone()) * cameras.clamp_min(1.0).recip()
}

/// From the two rings on either side of each column, to the column.
fn rings(lattice: &Lattice, frames: &[Frame]) -> Links {
    let pitch = 0.5 * (lattice.shape[0] as f32 * lattice.pitch[0]).hypot(lattice.shape[1] as f32 * lattice.pitch[1])
        / RINGS as f32;
    let places = frames.iter().map(Frame::hub).flat_map(|[hub_x, hub_y]| {
        lattice.points(1, 1).map(move |[x, y, _]| ((x - hub_x).hypot(y - hub_y) / pitch).min(RINGS as f32 - 0.5))
    });
    let links = places.enumerate().flat_map(|(to, place)| {
        let (from, share) = (place as usize, place.fract());
        [Link { to, from, weight: 1.0 - share }, Link { to, from: from + 1, weight: share }]
    });
    Links(links.collect())
}
