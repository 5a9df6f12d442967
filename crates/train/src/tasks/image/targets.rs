//! What the model is taught to answer: labels that may be smoothed, blended and weighed by their classes.

use burn::tensor::Device;
use lowburn_data::image::ImageSet;
use lowburn_models::{Stage, vision::loss};

use super::{Example, Options};

pub(super) struct Targets {
    classes: usize,
    is_multi_label: bool,
    smoothing: f32,
    is_mixed: bool,
    /// With `--balance`, what each class counts; for multiple labels, what a yes to it counts.
    weights: Option<Vec<f32>>,
}

impl Targets {
    pub(super) fn new(options: &Options, set: &ImageSet, classes: usize) -> Self {
        let (is_multi_label, counts, all) = (options.data.multi_label, set.counts(), set.len() as f32);
        let present = counts.iter().filter(|&&count| count > 0).count() as f32;
        let weight = |&count: &u64| match count as f32 {
            0.0 => 1.0,
            count if is_multi_label => (all - count).max(1.0) / count,
            count => all / (present * count),
        };
        Self {
            classes,
            is_multi_label,
            smoothing: options.label_smoothing.unwrap_or(0.0) as f32,
            is_mixed: options.mixup.is_some_and(|alpha| alpha > 0.0),
            weights: options.balance.then(|| counts.iter().map(weight).collect()),
        }
    }

    /// What `example` adds to the divisor of the loss, as in PyTorch's losses.
    pub(super) fn divisor(&self, example: &Example) -> f64 {
        match &self.weights {
            _ if self.is_multi_label => self.classes as f64,
            Some(weights) => {
                example.labels.iter().map(|&(class, share)| f64::from(weights[class as usize] * share)).sum()
            }
            None => 1.0,
        }
    }

    pub(super) fn loss<'a>(&'a self, examples: &'a [Example], divisor: f64, device: &'a Device) -> Stage<'a> {
        if self.is_multi_label {
            let answers = move |sample: usize| {
                let shares = self.shares(&examples[sample], 2);
                let rest = shares.iter().map(|share| 1.0 - share).collect();
                [self.weighed(shares), rest]
            };
            loss::of_each_class(answers, divisor, device)
        } else if self.smoothing > 0.0 || self.is_mixed || self.weights.is_some() {
            loss::of_shares(move |sample| self.weighed(self.shares(&examples[sample], self.classes)), divisor, device)
        } else {
            loss::of_labels(examples.iter().map(Example::label).collect(), divisor)
        }
    }

    /// Each class's share of `example`, with the smoothing spread over this many `answers`.
    fn shares(&self, example: &Example, answers: usize) -> Vec<f32> {
        let mut shares = vec![self.smoothing / answers as f32; self.classes];
        example.labels.iter().for_each(|&(class, share)| shares[class as usize] += (1.0 - self.smoothing) * share);
        shares
    }

    fn weighed(&self, mut shares: Vec<f32>) -> Vec<f32> {
        shares.iter_mut().zip(self.weights.iter().flatten()).for_each(|(share, weight)| *share *= weight);
        shares
    }
}
