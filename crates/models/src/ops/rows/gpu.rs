//! The sparse product on a GPU: a unit for each element of the target rows that have links.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::Link;
use crate::ops::gpu::{Buffer, Grid, launch};

pub(super) fn add(target: Tensor<2>, source: Tensor<2>, links: &[Link]) -> Tensor<2> {
    let (width, target, source) = (target.dims()[1], Buffer::owned(target), Buffer::new(source));
    let mut links = links.to_vec();
    links.sort_by_key(|link| link.to);
    let (mut runs, mut end) = (Vec::new(), 0);
    for run in links.chunk_by(|a, b| a.to == b.to) {
        runs.extend([run[0].to, end, end + run.len()].map(|number| number as u32));
        end += run.len();
    }
    let terms: Vec<u32> = links.iter().flat_map(|link| [link.from as u32, link.weight.to_bits()]).collect();
    let (count, runs, terms) = (runs.len() / 3 * width, target.table(&runs), target.table(&terms));
    launch!(Grid::units(&target, count), add_runs(target.arg(), source.arg(), runs.arg(), terms.arg(), width, count));
    target.into_tensor()
}

/// A run is a target row and the range of its terms. A term is a source row and the bits of its weight.
#[cube(launch)]
fn add_runs(target: &mut [f32], source: &[f32], runs: &[u32], terms: &[u32], width: usize, count: usize) {
    if ABSOLUTE_POS < count {
        let (run, column) = (3 * (ABSOLUTE_POS / width), ABSOLUTE_POS % width);
        let at = runs[run] as usize * width + column;
        let mut sum = target[at];
        for term in runs[run + 1] as usize..runs[run + 2] as usize {
            sum += f32::reinterpret(terms[2 * term + 1]) * source[terms[2 * term] as usize * width + column];
        }
        target[at] = sum;
    }
}
