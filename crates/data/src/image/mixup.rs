//! Mixup: each picture of a batch is blended with the one at the mirrored place in that batch.
//!
//! Zhang et al., "mixup: Beyond Empirical Risk Minimization" (2018). A sample decodes its partner itself. That decodes
//! each picture twice, and in return a sample depends on its position alone, however the batch is cut or shared out.

use super::{Image, ImageSet, Transform};
use crate::{Allowance, Bytes, Key, Prefetch, Rng, Skipped};

/// How pictures are blended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mixup {
    alpha: f64,
    batch: usize,
}

/// A picture with another blended in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mixed {
    /// The blend, under the id and the label of the sample whose position this is.
    pub image: Image,
    /// The other picture's id and its share of the blend, unless it cannot be read.
    pub partner: Option<(u64, f32)>,
}

impl Mixup {
    /// The largest `alpha`. By then nearly every blend is half and half.
    pub const MOST: f64 = 4.0;

    /// Each batch of `batch` positions draws one share from Beta(`alpha`, `alpha`). `None` unless `alpha` is above 0
    /// and at most [`Mixup::MOST`].
    pub fn new(alpha: f64, batch: usize) -> Option<Self> {
        (alpha > 0.0 && alpha <= Self::MOST).then_some(Self { alpha, batch: batch.max(1) })
    }

    /// The working memory that blending adds to that of a sample.
    pub fn scratch(&self, transform: &Transform) -> Bytes {
        transform.picture_bytes()
    }

    /// By Jöhnk's method, in logarithms so that a small `alpha` does not underflow.
    fn share(&self, rng: &mut Rng) -> f32 {
        loop {
            let [a, b] = [(); 2].map(|()| (1.0 - rng.unit()).ln() / self.alpha);
            if a.exp() + b.exp() <= 1.0 {
                return (1.0 + (b - a).exp()).recip() as f32;
            }
        }
    }
}

impl ImageSet {
    /// The items of [`ImageSet::stream`] at these `positions`, each blended.
    pub fn stream_mixed(
        &self,
        order: Key,
        positions: impl Iterator<Item = usize> + Send + 'static,
        transform: Transform,
        allowance: Allowance,
        mixup: Mixup,
    ) -> Prefetch<Result<Mixed, Skipped>> {
        let (ids, planner, set) = (self.in_order(Some(order)), self.clone(), self.clone());
        let count = ids.len();
        let jobs = positions.take_while(move |&position| position < count).map(move |position| {
            let first = position / mixup.batch * mixup.batch;
            let pair = [ids[position], ids[ids.len().min(first + mixup.batch) - 1 - (position - first)]];
            let [own, other] = pair.map(|id| planner.scratch(id, &transform));
            ((pair, first), own.max(other) + mixup.scratch(&transform))
        });
        Prefetch::new(jobs, allowance, move |([own, other], first)| {
            let mut image = set.decode(own, &transform, Some(order))?;
            // A partner that fails is listed at its own position.
            let Ok(other) = set.decode(other, &transform, Some(order)) else {
                return Ok(Mixed { image, partner: None });
            };
            let share = mixup.share(&mut order.named("mixup").at(first as u64).rng());
            for (level, &theirs) in image.pixels.data.iter_mut().zip(&other.pixels.data) {
                *level = (f32::from(*level) * (1.0 - share) + f32::from(theirs) * share + 0.5) as u8;
            }
            Ok(Mixed { image, partner: Some((other.id, share)) })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_have_the_mean_and_the_variance_of_the_beta_distribution() {
        for alpha in [0.01, 0.2, 0.8, 4.0] {
            let (mixup, mut rng) = (Mixup::new(alpha, 8).unwrap(), Key::new(1).rng());
            let shares: Vec<_> = (0..20_000).map(|_| f64::from(mixup.share(&mut rng)) - 0.5).collect();
            let [mean, variance] =
                [1, 2].map(|power| shares.iter().map(|share| share.powi(power)).sum::<f64>() / 20_000.0);
            assert!(
                mean.abs() < 0.01 && (variance * 4.0 * (2.0 * alpha + 1.0) - 1.0).abs() < 0.03,
                "{alpha}: {mean}, {variance}"
            );
        }
    }
}
