//! The cross-entropy of picking each anchor's match among all candidates of the batch.

use std::collections::HashMap;

use rayon::prelude::*;

use super::{Marks, Units};
use crate::ops::cpu::gemm::{Operand, Target, multiply};

/// The anchors whose scores exist at once.
pub(super) const BLOCK: usize = 192;

/// The candidates that are not wrong answers for an anchor, though they belong to other samples.
struct Duplicates<'a> {
    marks: &'a [Marks],
    /// The candidates that have each text.
    places: HashMap<u64, Vec<usize>>,
    /// The texts that match the anchors of each group.
    matches: HashMap<u64, Vec<u64>>,
}

impl<'a> Duplicates<'a> {
    fn new(marks: &'a [Marks]) -> Self {
        let mut found = Self { marks, places: HashMap::new(), matches: HashMap::new() };
        for (sample, Marks { group, hashes, .. }) in marks.iter().enumerate() {
            found.matches.entry(*group).or_default().push(hashes[1]);
            for (column, hash) in hashes[1..].iter().enumerate() {
                found.places.entry(*hash).or_default().push(column * marks.len() + sample);
            }
        }
        for texts in found.matches.values_mut() {
            texts.sort_unstable();
            texts.dedup();
        }
        found
    }

    /// The other candidates whose text is the anchor's own, or a match of its group.
    fn of(&self, anchor: usize) -> impl Iterator<Item = usize> {
        let Marks { group, hashes, .. } = &self.marks[anchor];
        let texts = self.matches[group].iter().chain(&hashes[..1]);
        texts.filter_map(|text| self.places.get(text)).flatten().copied().filter(move |&place| place != anchor)
    }
}

/// The mean loss of the anchors. Writes the `gradient` of each of `units`.
pub(super) fn differentiate(units: &Units, marks: &[Marks], scale: f32, gradient: &mut [f32]) -> f64 {
    let (count, width, duplicates) = (marks.len(), units.width, Duplicates::new(marks));
    let (anchors, candidates) = units.values.split_at(count * width);
    let (of_anchors, of_candidates) = gradient.split_at_mut(count * width);
    let choices = candidates.len() / width;
    let candidates = Operand::matrix(candidates, [choices, width]);

    let (mut sum, mut scores) = (0.0, Vec::new());
    for (block, (anchors, of_anchors)) in
        anchors.chunks(BLOCK * width).zip(of_anchors.chunks_mut(BLOCK * width)).enumerate()
    {
        let height = anchors.len() / width;
        let anchors = Operand::matrix(anchors, [height, width]);
        scores.resize(height * choices, 0.0);
        multiply(anchors, candidates.t(), Target::rows(&mut scores, choices), None);
        let losses = scores.par_chunks_mut(choices).enumerate().map(|(row, cosines)| {
            let anchor = block * BLOCK + row;
            duplicates.of(anchor).for_each(|place| cosines[place] = f32::NEG_INFINITY);
            pick(cosines, anchor, scale, scale / count as f32)
        });
        sum += losses.collect::<Vec<_>>().into_iter().sum::<f64>();
        let of_cosines = Operand::matrix(&scores, [height, choices]);
        multiply(of_cosines, candidates, Target::rows(of_anchors, width), None);
        multiply(of_cosines.t(), anchors, Target::rows(of_candidates, width).adding(true), None);
    }
    sum / count as f64
}

/// The loss of picking `right` by `cosines`, which become its gradient times `factor` over `scale`.
fn pick(cosines: &mut [f32], right: usize, scale: f32, factor: f32) -> f64 {
    let (own, most) = (cosines[right], cosines.iter().copied().fold(f32::NEG_INFINITY, f32::max));
    cosines.iter_mut().for_each(|cosine| *cosine = (scale * (*cosine - most)).exp());
    // The others are summed apart, so that a small loss and its gradient keep their digits.
    let own_weight = f64::from(std::mem::take(&mut cosines[right]));
    let others: f64 = cosines.iter().map(|&weight| f64::from(weight)).sum();
    cosines[right] = -others as f32;
    let share = factor / (own_weight + others) as f32;
    cosines.iter_mut().for_each(|weight| *weight *= share);
    (own_weight + others).ln() - f64::from(scale * (own - most))
}
