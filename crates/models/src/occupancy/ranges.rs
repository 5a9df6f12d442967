//! The range of each pixel, from what a street is like: level ground, and upright things that stand on it.
//!
//! The range of the ground follows from the calibration, and an upright surface has the range of its foot. So the
//! network need only say which of the two a pixel shows, and correct the rest. It learns that from far fewer frames
//! than it would the ranges themselves. After Badino, Franke and Pfeiffer, "The Stixel World" (2009).

use burn::tensor::{Tensor, activation::sigmoid};

use super::{
    Config,
    frame::Rig,
    layers::{linear, unflatten},
};
use crate::{Init, Params, Pass, ops::Linear};

/// The ranges along each side of a pixel of the features.
const FINENESS: usize = 2;
/// For each range: a correction of the ground's, whether the surface is upright, and a last correction.
const OUTPUTS: usize = 3;
/// The second is multiplied by this, since a tall wall must carry its range through many pixels.
const UPRIGHT_GAIN: f32 = 8.0;

#[derive(Clone, Debug)]
pub(super) struct RangeHead {
    linear: Linear,
    /// In revision 1 the layer gives the range itself, and one for each pixel.
    is_direct: bool,
}

impl RangeHead {
    pub(super) fn new(params: &mut Params, config: &Config) -> Self {
        let is_direct = config.revision == 1;
        let outputs = if is_direct { 1 } else { OUTPUTS * FINENESS * FINENESS };
        Self {
            linear: linear(params, "pyramid.range", [config.channels(), outputs], 0.05, Init::Constant(0.0)),
            is_direct,
        }
    }

    /// The logarithms of the ranges, `[images, height, width, 1]`, from the `features` of the pixels of `map`.
    pub(super) fn forward(&self, features: Tensor<2>, map: [usize; 3], rig: &Rig, pass: Pass) -> Tensor<4> {
        let outputs = self.linear.forward(features, pass);
        if self.is_direct {
            return unflatten(outputs, map);
        }
        let [images, height, width] = map;
        let fine @ [_, rows, columns] = [images, height * FINENESS, width * FINENESS];
        // Each pixel's outputs become a small square of the finer map.
        let [of_ground, upright, last] = [0, 1, 2].map(|output| {
            let squares = outputs.clone().narrow(1, output * FINENESS * FINENESS, FINENESS * FINENESS);
            squares.reshape([images * height, width, FINENESS, FINENESS]).swap_dims(1, 2).reshape(fine)
        });
        let ground = rig.ground_ranges([rows, columns], &outputs.device()).reshape(fine) + of_ground;
        (carried_up(ground, sigmoid(upright * UPRIGHT_GAIN)) + last).unsqueeze_dim(3)
    }
}

/// From the bottom row of `[images, rows, columns]` up, each element takes the `share` from the result below it, and
/// the rest from its `own` value. Each round doubles the rows that are taken in.
fn carried_up(own: Tensor<3>, mut share: Tensor<3>) -> Tensor<3> {
    let [images, rows, columns] = own.dims();
    let zeros = |count: usize| Tensor::<3>::zeros([images, count, columns], &own.device());
    let from_below = |x: &Tensor<3>, by: usize| Tensor::cat(vec![x.clone().narrow(1, by, rows - by), zeros(by)], 1);
    // Nothing lies below the bottom row.
    share = Tensor::cat(vec![share.narrow(1, 0, rows - 1), zeros(1)], 1);
    let mut result = own.clone() - own.clone() * share.clone();
    for by in std::iter::successors(Some(1), |by| Some(2 * by)).take_while(|&by| by < rows) {
        result = from_below(&result, by) * share.clone() + result;
        if 2 * by < rows {
            share = from_below(&share, by) * share;
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::ops::{read, testing::random};

    #[test]
    fn the_doubling_gives_what_a_walk_up_each_column_does() {
        for rows in [2, 7, 8, 9] {
            let [own, share] = [1, 2].map(|key| sigmoid(random(key, [1, rows, 3], &Device::flex()) * 3.0));
            let found = read(carried_up(own.clone(), share.clone())).unwrap();
            let (mut expected, share) = (read(own).unwrap(), read(share).unwrap());
            for at in (0..3 * (rows - 1)).rev() {
                expected[at] += share[at] * (expected[at + 3] - expected[at]);
            }
            assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-6), "{rows}");
        }
    }
}
