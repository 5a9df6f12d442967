//! Cross-entropy and the Lovász-softmax loss of one frame's voxels, with their gradient, on the host.
//!
//! Berman, Rannen Triki and Blaschko, "The Lovász-Softmax loss" (2018). It needs a sort for each class, which is why
//! it runs on the host for every device.

use rayon::prelude::*;

use crate::ops::cpu::{row::exp, vectorised};

/// The logit of free space where no Gaussian reaches. The other classes have zero there.
const FREE_LOGIT: f32 = 4.0;
/// What a free voxel counts in the cross-entropy, where an occupied one counts 1.
const FREE_WEIGHT: f32 = 0.5;
/// The classes that are sorted at the same time, each in a list of its own.
const SORTS: usize = 4;

/// What one frame's voxels, which are `[x][y][z]`, should be. The last class is free space.
#[derive(Clone, Copy)]
pub(crate) struct Labels<'a> {
    pub(crate) classes: &'a [u8],
    pub(crate) scored: &'a [bool],
    pub(crate) class_count: usize,
}

impl Labels<'_> {
    #[inline]
    fn weight(&self, class: u8) -> f32 {
        if usize::from(class) + 1 == self.class_count { FREE_WEIGHT } else { 1.0 }
    }

    /// What the frame adds to the divisor of the cross-entropy.
    pub(crate) fn total_weight(&self) -> f64 {
        (0..self.scored.len())
            .filter(|&voxel| self.scored[voxel])
            .map(|voxel| f64::from(self.weight(self.classes[voxel])))
            .sum()
    }
}

/// The floats that [`differentiate`] takes besides the logits.
pub(super) fn scratch(voxels: usize, classes: usize) -> usize {
    voxels * (classes + 2 * SORTS + 3)
}

/// The likeliest class of each voxel, `[x][y][z]`, from `logits` that are `[x][y][class][z]`.
pub(super) fn classify(logits: &[f32], classes: usize, layers: usize) -> Vec<u8> {
    let mut found = vec![0; logits.len() / classes];
    let columns = found.par_chunks_mut(layers).zip(logits.par_chunks(classes * layers));
    columns.with_min_len(256).for_each(|(found, column)| {
        for (z, found) in found.iter_mut().enumerate() {
            let free = (classes - 1, column[(classes - 1) * layers + z] + FREE_LOGIT);
            let others = (0..classes - 1).map(|class| (class, column[class * layers + z]));
            *found = others.fold(free, |best, next| if next.1 > best.1 { next } else { best }).0 as u8;
        }
    });
    found
}

/// Returns `factors[0]` times the weighted sum of the cross-entropies plus `factors[1]` times the mean Lovász loss of
/// the classes that are present, and writes the gradient of that over `logits`, which are `[x][y][class][z]`.
pub(super) fn differentiate(
    logits: &mut [f32],
    [_, rows, layers]: [usize; 3],
    labels: Labels,
    factors: [f32; 2],
) -> f64 {
    let (classes, slab) = (labels.class_count, rows * layers);
    // Where in `logits` each scored voxel's first class is, and its label; and where each x starts in those lists.
    let count = labels.scored.iter().filter(|&&scored| scored).count();
    let (mut places, mut truth, mut starts) = (Vec::with_capacity(count), Vec::with_capacity(count), vec![0]);
    for (column, (scored, own)) in labels.scored.chunks(layers).zip(labels.classes.chunks(layers)).enumerate() {
        for z in (0..layers).filter(|&z| scored[z]) {
            places.push(column * classes * layers + z);
            truth.push(own[z]);
        }
        starts.extend(((column + 1) % rows == 0).then_some(places.len()));
    }

    let entropies = logits.par_chunks_mut(slab * classes).enumerate().map(|(x, logits)| {
        let (mut row, mut sum) = (vec![0.0; classes], 0.0);
        vectorised(
            #[inline(always)]
            || {
                for index in starts[x]..starts[x + 1] {
                    let logits = &mut logits[places[index] - x * slab * classes..];
                    logits[(classes - 1) * layers] += FREE_LOGIT;
                    let (own, mut largest, mut total) = (logits[usize::from(truth[index]) * layers], f32::MIN, 0.0);
                    for (class, logit) in row[..classes].iter_mut().enumerate() {
                        *logit = logits[class * layers];
                        largest = if *logit > largest { *logit } else { largest };
                    }
                    for logit in &mut row {
                        *logit = exp(*logit - largest);
                    }
                    for share in &row[..classes] {
                        total += share;
                    }
                    sum += f64::from(labels.weight(truth[index]) * (largest - own + total.ln()));
                    for (class, share) in row[..classes].iter().enumerate() {
                        logits[class * layers] = share * total.recip();
                    }
                }
            },
        );
        sum
    });
    let entropy: f64 = entropies.collect::<Vec<f64>>().into_iter().sum();

    let present: Vec<usize> = (0..classes).filter(|&class| truth.contains(&(class as u8))).collect();
    let (probabilities, share) = (&*logits, factors[1] / present.len().max(1) as f32);
    let one = |&class: &usize| {
        let probabilities = places.iter().map(|place| probabilities[place + class * layers]).collect();
        lovasz(probabilities, |index| usize::from(truth[index]) == class)
    };
    let found: Vec<_> = present.chunks(SORTS).flat_map(|some| some.par_iter().map(one).collect::<Vec<_>>()).collect();

    logits.par_chunks_mut(slab * classes).enumerate().for_each(|(x, logits)| {
        let (mut index, mut slopes) = (starts[x], vec![0.0; classes]);
        let mut probabilities = vec![0.0; classes * layers];
        for (y, column) in logits.chunks_mut(classes * layers).enumerate() {
            probabilities.copy_from_slice(column);
            column.fill(0.0);
            while index < starts[x + 1] && places[index] < (x * rows + y + 1) * classes * layers {
                let z = places[index] - (x * rows + y) * classes * layers;
                let (own, mut mean) = (factors[0] * labels.weight(truth[index]), 0.0);
                for (place, &class) in present.iter().enumerate() {
                    slopes[class] = share * found[place].1[index];
                    mean += slopes[class] * probabilities[class * layers + z];
                }
                for (class, slope) in slopes.iter().enumerate() {
                    column[class * layers + z] = probabilities[class * layers + z] * (slope - mean + own);
                }
                column[usize::from(truth[index]) * layers + z] -= own;
                index += 1;
            }
        }
    });
    f64::from(factors[0]) * entropy + f64::from(share) * found.iter().map(|(loss, _)| loss).sum::<f64>()
}

/// The Lovász extension of one class's Jaccard loss, and its gradient in place of the `probabilities`.
fn lovasz(mut probabilities: Vec<f32>, is_member: impl Fn(usize) -> bool) -> (f64, Vec<f32>) {
    let (mut members, mut least) = (0, f32::INFINITY);
    for (_, probability) in probabilities.iter().enumerate().filter(|(index, _)| is_member(*index)) {
        (members, least) = (members + 1, least.min(1.0 - probability));
    }
    // Once every member is counted as missed the loss is 1 and stays so. Smaller errors need not be sorted.
    let mut order = Vec::with_capacity(probabilities.len());
    for (index, probability) in probabilities.iter_mut().enumerate() {
        let error = (f32::from(is_member(index)) - std::mem::take(probability)).abs();
        if error >= least {
            // The bits of a positive float sort as it does.
            order.push(u64::from(error.to_bits()) << 32 | (index as u64) << 1 | u64::from(is_member(index)));
        }
    }
    order.sort_unstable();
    let (mut hits, mut union, mut before, mut loss) = (f64::from(members), f64::from(members), 0.0, 0.0);
    for key in order.into_iter().rev() {
        let (error, index, is_member) = (f32::from_bits((key >> 32) as u32), (key as u32 >> 1) as usize, key & 1 == 1);
        (hits, union) = if is_member { (hits - 1.0, union) } else { (hits, union + 1.0) };
        let jaccard = 1.0 - hits / union;
        let slope = jaccard - std::mem::replace(&mut before, jaccard);
        loss += f64::from(error) * slope;
        probabilities[index] = if is_member { -slope } else { slope } as f32;
    }
    (loss, probabilities)
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Tensor, TensorData, activation::log_softmax};
    use proptest::prelude::*;

    use super::*;
    use crate::{
        ops::{
            read,
            testing::{assert_close, cases, random},
        },
        random::bits,
    };

    /// The paper's algorithm in plain Burn ops, on the scored voxels of `logits`, `[x, y, classes, z]`.
    fn reference(logits: Tensor<4>, labels: Labels, factors: [f32; 2]) -> Tensor<1> {
        let (device, classes) = (Device::flex(), labels.class_count);
        let vector =
            |values: Vec<f32>| Tensor::<1>::from_data(TensorData::new(values.clone(), [values.len()]), &device);
        let scored: Vec<usize> = (0..labels.scored.len()).filter(|&voxel| labels.scored[voxel]).collect();
        let rows = logits
            .swap_dims(2, 3)
            .flatten::<2>(0, 2)
            .select(0, vector(scored.iter().map(|&at| at as f32).collect()).int());
        let logs = log_softmax(
            rows + vector((1..=classes).map(|n| f32::from(n == classes) * FREE_LOGIT).collect()).unsqueeze(),
            1,
        );
        let weights = vector(scored.iter().map(|&voxel| labels.weight(labels.classes[voxel])).collect());
        let (mut entropy, mut jaccards) = (Tensor::zeros([1], &device), Vec::new());
        for class in
            (0..classes).filter(|&class| scored.iter().any(|&voxel| usize::from(labels.classes[voxel]) == class))
        {
            let members =
                vector(scored.iter().map(|&voxel| f32::from(usize::from(labels.classes[voxel]) == class)).collect());
            let logs = logs.clone().narrow(1, class, 1).flatten::<1>(0, 1);
            entropy = entropy - (logs.clone() * members.clone() * weights.clone()).sum();
            let errors = (members.clone() - logs.exp()).abs();
            let order = errors.clone().inner().argsort_descending(0);
            let (sorted, total) = (members.clone().select(0, order.clone()), members.sum());
            let jaccard =
                read(-(total.clone() - sorted.clone().cumsum(0)) / (total + (-sorted + 1.0).cumsum(0)) + 1.0).unwrap();
            let slopes = (0..jaccard.len()).map(|at| jaccard[at] - if at == 0 { 0.0 } else { jaccard[at - 1] });
            jaccards.push((errors.select(0, order) * vector(slopes.collect())).sum());
        }
        entropy * factors[0] + Tensor::cat(jaccards, 0).mean() * factors[1]
    }

    proptest! {
        #![proptest_config(cases(20))]

        #[test]
        fn the_loss_and_its_gradient_match_the_reference(
            shape in [1usize..6, 1usize..6, 1usize..7],
            class_count in 2usize..20,
            (key, entropy) in (0u64..1000, 0.0f32..0.02),
        ) {
            let voxels = shape.iter().product::<usize>() as u64;
            let classes: Vec<u8> = (0..voxels).map(|at| (class_count - 1).min(bits(key, at) as usize % 9 * 3) as u8).collect();
            let scored: Vec<bool> = (0..voxels).map(|at| at == 0 || !bits(key + 1, at).is_multiple_of(3)).collect();
            let labels = Labels { classes: &classes, scored: &scored, class_count };
            let dims = [shape[0], shape[1], class_count, shape[2]];
            let logits = random(key, dims, &Device::flex()) * 1.5;

            let mut gradient = read(logits.clone()).unwrap();
            let loss = differentiate(&mut gradient, shape, labels, [entropy, 0.7]);
            let leaf = logits.autodiff().require_grad();
            let expected = reference(leaf.clone(), labels, [entropy, 0.7]);
            let gradient = Tensor::from_data(TensorData::new(gradient, dims), &Device::flex());
            assert_close(gradient, leaf.grad(&expected.clone().backward()).unwrap(), 1e-4);
            prop_assert!((loss as f32 - read(expected).unwrap()[0]).abs() < 1e-4);
        }
    }

    #[test]
    fn a_frame_with_nothing_scored_adds_nothing() {
        let (mut logits, labels) = ([1.0; 12], Labels { classes: &[0; 4], scored: &[false; 4], class_count: 3 });
        assert_eq!((differentiate(&mut logits, [1, 2, 2], labels, [1.0; 2]), logits), (0.0, [0.0; 12]));
    }

    #[test]
    fn space_that_no_gaussian_reaches_is_free() {
        assert_eq!(classify(&[0.0, 1.0, 0.0, 5.0, 0.0, 0.0], 3, 2), [2, 1]);
    }
}
