//! The optimizer's pass over memory on the CPU.

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{Adam, EPSILON, MOMENTUM, Update};
use crate::{
    Result,
    ops::cpu::{GRAIN, Host, vectorised},
};

pub(super) fn sums_of_squares(tensors: Vec<Tensor<1>>) -> Result<Vec<f32>> {
    Ok(tensors.into_iter().map(sum_of_squares).collect())
}

pub(super) fn adamw(batch: Vec<[Tensor<1>; 4]>, adam: Adam) -> Vec<[Tensor<1>; 4]> {
    batch.into_iter().map(|tensors| adamw_step(tensors, adam)).collect()
}

pub(super) fn sgd(batch: Vec<[Tensor<1>; 3]>, update: Update) -> Vec<[Tensor<1>; 3]> {
    batch.into_iter().map(|tensors| sgd_step(tensors, update)).collect()
}

fn sum_of_squares(x: Tensor<1>) -> f32 {
    const LANES: usize = 64;
    let part = |x: &[f32]| {
        let (mut sums, (whole, rest)) = ([0.0f32; LANES], x.as_chunks::<LANES>());
        vectorised(
            #[inline(always)]
            || {
                for x in whole {
                    (0..LANES).for_each(|lane| sums[lane] += x[lane] * x[lane]);
                }
            },
        );
        sums.into_iter().chain(rest.iter().map(|x| x * x)).map(f64::from).sum::<f64>()
    };
    let parts: Vec<f64> = Host::new(x).par_chunks(GRAIN).map(part).collect();
    parts.iter().sum::<f64>() as f32
}

fn adamw_step(tensors: [Tensor<1>; 4], adam: Adam) -> [Tensor<1>; 4] {
    let mut hosts = tensors.map(Host::new);
    let [weight, gradient, mean, square] = hosts.each_mut().map(|host| host.par_chunks_mut(GRAIN));
    (weight, gradient, mean, square).into_par_iter().for_each(|(weight, gradient, mean, square)| {
        vectorised(
            #[inline(always)]
            move || {
                for (((weight, gradient), mean), square) in weight.iter_mut().zip(gradient).zip(mean).zip(square) {
                    let gradient = std::mem::take(gradient) * adam.scale;
                    *mean = flush(*mean + (gradient - *mean) * adam.blend[0]);
                    *square = flush(*square + (gradient * gradient - *square) * adam.blend[1]);
                    *weight = *weight * adam.keep - *mean / (square.sqrt() * adam.boost + EPSILON) * adam.rate;
                }
            },
        );
    });
    hosts.map(Host::into_tensor)
}

fn sgd_step(tensors: [Tensor<1>; 3], update: Update) -> [Tensor<1>; 3] {
    let [scale, decay, rate] = [update.scale, update.decay, update.rate].map(|value| value as f32);
    let mut hosts = tensors.map(Host::new);
    let [weight, gradient, velocity] = hosts.each_mut().map(|host| host.par_chunks_mut(GRAIN));
    (weight, gradient, velocity).into_par_iter().for_each(|(weight, gradient, velocity)| {
        vectorised(
            #[inline(always)]
            move || {
                for ((weight, gradient), velocity) in weight.iter_mut().zip(gradient).zip(velocity) {
                    *velocity = flush(*velocity * MOMENTUM + std::mem::take(gradient) * scale + *weight * decay);
                    *weight -= *velocity * rate;
                }
            },
        );
    });
    hosts.map(Host::into_tensor)
}

/// The moments of a weight that gets no gradient (a rare word's embedding) decay into the subnormal range, where
/// arithmetic is a hundred times slower. This far below epsilon they cannot move a weight.
#[inline(always)]
fn flush(moment: f32) -> f32 {
    if moment.abs() < 1e-30 { 0.0 } else { moment }
}
