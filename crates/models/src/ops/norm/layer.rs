//! BatchNorm as a layer: a meeting of the batch's samples.

use std::ops::Range;

use burn::tensor::{Shape, Tensor};

use super::{Norm, Trend, affine, gradient_sums, input_gradient, merge, sample_moments, trend};
use crate::{
    Init, Param, Params, Pass,
    stage::{Meeting, Outcome, Peers, Shared, ranked, summed, unranked},
};

/// Normalises each channel of [`Maps`](crate::ops::maps::Maps) that have no norm pending.
#[derive(Clone, Debug)]
pub(crate) struct BatchNorm {
    pub(crate) weight: Param,
    pub(crate) bias: Param,
    pub(crate) running_mean: Param,
    pub(crate) running_var: Param,
    /// Whether a ReLU follows.
    pub(crate) rectifies: bool,
    /// Whether training takes the statistics from the batch.
    is_live: bool,
}

impl BatchNorm {
    /// `gain` is the initial weight.
    pub(crate) fn new(params: &mut Params, name: &str, channels: usize, gain: f32) -> Self {
        Self {
            weight: params.weight(format!("{name}.weight"), &[channels], Init::Constant(gain)),
            bias: params.weight(format!("{name}.bias"), &[channels], Init::Constant(0.0)),
            running_mean: params.state(format!("{name}.running_mean"), &[channels], Init::Constant(0.0)),
            running_var: params.state(format!("{name}.running_var"), &[channels], Init::Constant(1.0)),
            rectifies: false,
            is_live: true,
        }
    }

    /// The same layer, followed by a ReLU.
    pub(crate) fn and_relu(self) -> Self {
        Self { rectifies: true, ..self }
    }

    /// The same layer. Unless `is_live` it uses its running statistics in training too; its weights still learn.
    pub(crate) fn live(&self, is_live: bool) -> Self {
        Self { is_live, ..self.clone() }
    }

    /// Each channel's mean and variance over the batch, from which new running statistics are proposed.
    fn statistics(&self, rows: Tensor<2>, values: f32) -> [Tensor<1>; 2] {
        let running = [self.running_mean.value(), self.running_var.value()];
        let [mean, variance, running_mean, running_var] = merge(rows, running, values / (values - 1.0));
        self.running_mean.propose(running_mean);
        self.running_var.propose(running_var);
        [mean, variance]
    }
}

impl Meeting for BatchNorm {
    fn rows(&self, z: &Tensor<1>, pass: Pass) -> Option<Tensor<2>> {
        (self.is_live && pass.trains()).then(|| sample_moments(ranked(z.clone())))
    }

    fn meet(&self, rows: Option<Tensor<2>>, shape: &Shape, _: Pass, _: bool) -> Box<dyn Outcome> {
        let values = rows.as_ref().map_or(0, |rows| rows.dims()[0] * shape[1] * shape[2]) as f32;
        // A channel with a single value has no variance, so it uses the running statistics and leaves them alone.
        let (share, [mean, variance]) = match rows.filter(|_| values > 1.0) {
            Some(rows) => (values.recip(), self.statistics(rows, values)),
            None => (0.0, [self.running_mean.value(), self.running_var.value()]),
        };
        let [scale, shift, inverse_deviation] =
            affine(mean.clone(), variance, [self.weight.value(), self.bias.value()]);
        let norm = Norm { scale, shift, mean, rectifies: self.rectifies };
        Box::new(Fitted { layer: self.clone(), norm, inverse_deviation, share, sums: None, trend: None })
    }
}

/// A layer on one batch.
#[derive(Clone)]
struct Fitted {
    layer: BatchNorm,
    norm: Norm,
    inverse_deviation: Tensor<1>,
    /// What each value counts in its channel's statistics; zero if they are the running ones.
    share: f32,
    /// The [`gradient_sums`] of the slices so far.
    sums: Option<[Tensor<1>; 2]>,
    trend: Option<Trend>,
}

impl Outcome for Fitted {
    fn shared(&self) -> Shared {
        Shared::Norm(self.norm.clone())
    }

    fn tally(&mut self, z: &Tensor<1>, gradient: &Tensor<1>) {
        let (sum, moment) = gradient_sums(ranked(z.clone()), &self.norm, ranked(gradient.clone()));
        self.sums = Some(match self.sums.take() {
            Some([sums, moments]) => [sums + sum, moments + moment],
            None => [sum, moment],
        });
    }

    fn conclude(&mut self) {
        let [sum, moment] = self.sums.take().expect("a slice was tallied");
        let (trend, weight_gradient) = trend([sum.clone(), moment], self.inverse_deviation.clone(), self.share);
        self.layer.bias.add_gradient(sum);
        self.layer.weight.add_gradient(weight_gradient);
        self.trend = Some(trend);
    }

    fn conclude_among(&mut self, peers: &dyn Peers) {
        let own = Tensor::cat(self.sums.clone().expect("a slice was tallied").into(), 0);
        self.conclude();
        let (all, [channels]) = (summed(own, peers), self.inverse_deviation.dims());
        let sums = [0, channels].map(|start| all.clone().narrow(0, start, channels));
        self.trend = Some(trend(sums, self.inverse_deviation.clone(), self.share).0);
    }

    fn repeated(&self) -> Option<Box<dyn Outcome>> {
        Some(Box::new(Self { sums: None, trend: None, ..self.clone() }))
    }

    fn input_gradient(&self, z: Tensor<1>, gradient: Tensor<1>, _: Range<usize>) -> Tensor<1> {
        let trend = self.trend.clone().expect("the meeting was concluded");
        unranked(input_gradient(ranked(z), &self.norm, ranked(gradient), trend))
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::ops::testing::{assert_close, random};

    #[test]
    fn a_single_value_uses_the_running_statistics_and_leaves_them() {
        let (mut params, device) = (Params::default(), Device::flex());
        let layer = BatchNorm::new(&mut params, "bn", 4, 1.0);
        params.initialise(0, &device);
        let z = unranked(random(1, [1, 1, 1, 4], &device));
        let outcome = layer.meet(layer.rows(&z, Pass::Train), &z.shape(), Pass::Train, false);
        let Shared::Norm(norm) = outcome.shared() else { panic!("it gives a norm") };
        assert_close(norm.scale, Tensor::ones([4], &device), 1e-5);
        assert!(layer.running_mean.change().is_none() && layer.running_var.change().is_none());
    }
}
