//! The optimizer's pass over memory on a GPU, several tensors in a launch. An update allocates nothing, so it cannot run
//! out of memory half-way.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::{Adam, BATCH, EPSILON, MOMENTUM, Update};
use crate::{
    Result,
    ops::gpu::{
        self, Buffer, Grid, launch,
        row::{self, UNITS},
    },
};

/// The elements that one cube squares and adds up.
const CHUNK: usize = 1 << 14;
/// Keeps the numbers of a launch's units within 32 bits.
const MOST_ELEMENTS: usize = 1 << 31;

pub(super) fn sums_of_squares(tensors: Vec<Tensor<1>>) -> Result<Vec<f32>> {
    let tensors: Vec<[Buffer; 1]> = tensors.into_iter().map(|tensor| [Buffer::new(tensor)]).collect();
    let chunks = |[x]: &[Buffer; 1]| x.len().div_ceil(CHUNK);
    let sums = tensors[0][0].zeros([tensors.iter().map(chunks).sum::<usize>()]);
    let mut done = 0;
    for group in groups(&tensors) {
        let (mut terms, mut cubes) = (SequenceArg::new(), 0);
        for tensor in group {
            terms.push(TermLaunch::new(tensor[0].arg(), cubes, tensor[0].len()));
            cubes += chunks(tensor);
        }
        launch!(row::grid(&sums, cubes), add_squares(terms, sums.arg(), done, cubes));
        done += cubes;
    }
    let mut sums = gpu::read(sums.into_tensor::<1>())?.into_iter().map(f64::from);
    Ok(tensors.iter().map(|tensor| sums.by_ref().take(chunks(tensor)).sum::<f64>() as f32).collect())
}

pub(super) fn adamw(batch: Vec<[Tensor<1>; 4]>, adam: Adam) -> Vec<[Tensor<1>; 4]> {
    let slot = |[weight, gradient, mean, square]: [BufferArg; 4], first| {
        AdamSlotLaunch::new(weight, gradient, mean, square, first)
    };
    in_place(batch, |group| {
        let rule = AdamRuleLaunch::new(adam.scale, adam.keep, adam.blend[0], adam.blend[1], adam.rate, adam.boost);
        let (grid, slots) = end_to_end(group, slot);
        launch!(grid, adamw_step(slots.into_iter().collect(), rule));
    })
}

pub(super) fn sgd(batch: Vec<[Tensor<1>; 3]>, update: Update) -> Vec<[Tensor<1>; 3]> {
    let slot =
        |[weight, gradient, velocity]: [BufferArg; 3], first| SgdSlotLaunch::new(weight, gradient, velocity, first);
    let [scale, decay, rate] = [update.scale, update.decay, update.rate].map(|value| value as f32);
    in_place(batch, |group| {
        let (grid, slots) = end_to_end(group, slot);
        launch!(grid, sgd_step(slots.into_iter().collect(), scale, decay, rate));
    })
}

fn in_place<const N: usize>(batch: Vec<[Tensor<1>; N]>, launch: impl Fn(&[[Buffer; N]])) -> Vec<[Tensor<1>; N]> {
    let batch: Vec<_> = batch.into_iter().map(|tensors| tensors.map(Buffer::owned)).collect();
    groups(&batch).for_each(launch);
    batch.into_iter().map(|buffers| buffers.map(Buffer::into_tensor)).collect()
}

/// Cuts `all` into launches. Each has as many as the device can bind or else one, since each count is a kernel to compile.
fn groups<const N: usize>(all: &[[Buffer; N]]) -> impl Iterator<Item = &[[Buffer; N]]> {
    let most = 1 << ((all[0][0].most_bindings() - 1) / N).clamp(1, BATCH).ilog2();
    all.chunks(most).flat_map(move |group| {
        let fits = group.iter().map(|buffers| buffers[0].len()).sum::<usize>() <= MOST_ELEMENTS;
        group.chunks(if fits && group.len() == most { most } else { 1 })
    })
}

/// A unit for each element of `group`, and for each of its members the `slot` of its buffers and its first unit.
fn end_to_end<const N: usize, S>(group: &[[Buffer; N]], slot: impl Fn([BufferArg; N], usize) -> S) -> (Grid, Vec<S>) {
    let (mut slots, mut units) = (Vec::new(), 0);
    for buffers in group {
        slots.push(slot(buffers.each_ref().map(Buffer::arg), units));
        // So that each tensor starts on a whole line of the cache.
        units += buffers[0].len().next_multiple_of(32);
    }
    (Grid::units(&group[0][0], units), slots)
}

/// A tensor of `len` elements, whose chunks belong to the cubes from `first` on.
#[derive(CubeType, CubeLaunch)]
struct Term {
    x: Box<[f32]>,
    first: usize,
    len: usize,
}

/// It adds to `sums`. CubeCL would take a kernel that only writes them to have mended an earlier launch that failed.
#[cube(launch)]
fn add_squares(terms: &Sequence<Term>, sums: &mut [f32], done: usize, cubes: usize) {
    let mut sum = 0.0f32;
    #[unroll]
    for index in 0..terms.len().comptime() {
        let term = terms.index(index);
        if CUBE_POS >= term.first {
            let start = (CUBE_POS - term.first) * CHUNK;
            for at in range_stepped(start + UNIT_POS as usize, min(start + CHUNK, term.len), UNITS) {
                sum += term.x[at] * term.x[at];
            }
        }
    }
    let total = row::join(sum, false);
    if UNIT_POS == 0 && CUBE_POS < cubes {
        sums[done + CUBE_POS] += total;
    }
}

/// [`Adam`], as a kernel takes it.
#[derive(CubeType, CubeLaunch)]
struct AdamRule {
    scale: f32,
    keep: f32,
    mean_blend: f32,
    square_blend: f32,
    rate: f32,
    boost: f32,
}

#[derive(CubeType, CubeLaunch)]
struct AdamSlot {
    weight: Box<[f32]>,
    gradient: Box<[f32]>,
    mean: Box<[f32]>,
    square: Box<[f32]>,
    first: usize,
}

#[cube(launch)]
fn adamw_step(slots: &mut Sequence<AdamSlot>, rule: &AdamRule) {
    #[unroll]
    for index in 0..slots.len().comptime() {
        let slot = slots.index_mut(index);
        let at = ABSOLUTE_POS - slot.first;
        if ABSOLUTE_POS >= slot.first && at < slot.weight.len() {
            let scaled = slot.gradient[at] * rule.scale;
            let first = slot.mean[at] + (scaled - slot.mean[at]) * rule.mean_blend;
            let second = slot.square[at] + (scaled * scaled - slot.square[at]) * rule.square_blend;
            let weight = slot.weight[at] * rule.keep - first / (second.sqrt() * rule.boost + EPSILON) * rule.rate;
            slot.weight[at] = weight;
            slot.gradient[at] = 0.0;
            slot.mean[at] = first;
            slot.square[at] = second;
        }
    }
}

#[derive(CubeType, CubeLaunch)]
struct SgdSlot {
    weight: Box<[f32]>,
    gradient: Box<[f32]>,
    velocity: Box<[f32]>,
    first: usize,
}

#[cube(launch)]
fn sgd_step(slots: &mut Sequence<SgdSlot>, scale: f32, decay: f32, rate: f32) {
    #[unroll]
    for index in 0..slots.len().comptime() {
        let slot = slots.index_mut(index);
        let at = ABSOLUTE_POS - slot.first;
        if ABSOLUTE_POS >= slot.first && at < slot.weight.len() {
            let weight = slot.weight[at];
            let speed = slot.velocity[at] * MOMENTUM + slot.gradient[at] * scale + weight * decay;
            slot.weight[at] = weight - speed * rate;
            slot.gradient[at] = 0.0;
            slot.velocity[at] = speed;
        }
    }
}
