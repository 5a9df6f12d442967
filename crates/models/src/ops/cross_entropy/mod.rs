//! The projection onto a vocabulary and the cross-entropy, fused so that tokens x vocabulary never exists.
//!
//! Tokens go through a chunk at a time, and a chunk's logits turn into their own gradient in place. Where the result is
//! known to be the step's loss, that gradient goes back through the projection at once, so nothing is kept and nothing
//! is computed twice. Otherwise the backward pass makes the logits again.

mod blocks;
mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use std::ops::Range;

use burn::tensor::Tensor;

use super::{Linear, Node, kernel, linear::Onto};
use crate::{Pass, stage::Upstream, trace};

/// Enough rows for the products to run at full speed.
const MOST_TOKENS: usize = 384;
/// Logits in a chunk: 128 MiB, which is 134 tokens of the largest vocabularies.
const MOST_LOGITS: usize = 1 << 25;

/// The sum over the rows of `x` of the cross-entropy between `projection(x)` and `labels`, divided by `divisor`.
pub(crate) fn projected_loss(
    projection: &Linear,
    x: Tensor<2>,
    labels: &[u32],
    divisor: f64,
    (pass, upstream): (Pass, Upstream),
) -> Tensor<1> {
    let mut node = Node::new(pass);
    let x = node.input(x);
    assert!(x.dims()[0] == labels.len() && labels.iter().all(|&label| (label as usize) < projection.bias.elements()));
    let job = Job { projection: projection.clone(), x, labels: labels.to_vec(), scale: divisor.recip() as f32 };
    if let (true, Upstream::Known(upstream)) = (node.records(), upstream) {
        let (loss, gradient) = job.run(Learning::FromKnown(upstream));
        return node.output(loss, move |_| gradient.into_iter().collect());
    }
    let (loss, _) = job.run(Learning::Nothing);
    node.output(loss, move |upstream| job.run(Learning::From(upstream)).1.into_iter().collect())
}

struct Job {
    projection: Linear,
    x: Tensor<2>,
    labels: Vec<u32>,
    scale: f32,
}

/// The gradient of the loss, if the projection is to learn from it.
enum Learning {
    Nothing,
    FromKnown(f32),
    From(Tensor<1>),
}

impl Job {
    /// The loss. If the projection learns, its gradients are added, and that of `x` is returned too.
    fn run(&self, learning: Learning) -> (Tensor<1>, Option<Tensor<2>>) {
        if self.projection.weight.blocks().len() == 1 { self.at_once(learning) } else { self.by_blocks(learning) }
    }

    /// [`Job::run`], with the whole vocabulary on the device.
    fn at_once(&self, learning: Learning) -> (Tensor<1>, Option<Tensor<2>>) {
        let (mut losses, mut gradients) = (Vec::new(), Vec::new());
        let scale = if let Learning::FromKnown(upstream) = learning { upstream * self.scale } else { self.scale };
        for tokens in self.chunks() {
            let x = self.rows(tokens.clone());
            let (loss, gradient) = cross_entropy(self.projection.apply(&x), &self.labels[tokens], scale);
            losses.push(loss);
            let gradient = match &learning {
                Learning::Nothing => continue,
                Learning::FromKnown(_) => gradient,
                Learning::From(upstream) => gradient * upstream.clone().unsqueeze(),
            };
            self.projection.learn(x, &gradient);
            gradients.push(self.projection.input_gradient(gradient, Onto::Zero));
        }
        (Tensor::cat(losses, 0).sum() * self.scale, (!gradients.is_empty()).then(|| Tensor::cat(gradients, 0)))
    }

    /// The tokens, in nearly equal runs whose logits are not too many.
    fn chunks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (tokens, words) = (self.labels.len(), self.projection.weight.blocks()[0].len() / self.x.dims()[1]);
        let most = (MOST_LOGITS / words).clamp(1, MOST_TOKENS);
        // Fewer tokens may come in larger chunks, so a trace takes the largest that there can be.
        let size = if trace::is_on() { most } else { tokens.div_ceil(tokens.div_ceil(most)) };
        (0..tokens).step_by(size).map(move |start| start..tokens.min(start + size))
    }

    fn rows(&self, tokens: Range<usize>) -> Tensor<2> {
        self.x.clone().narrow(0, tokens.start, tokens.len())
    }
}

/// Each row's loss, and in place of the logits, `scale` times their gradient.
fn cross_entropy(logits: Tensor<2>, labels: &[u32], scale: f32) -> (Tensor<1>, Tensor<2>) {
    kernel!(logits, cross_entropy(logits, labels, scale))
}

mod shapes {
    use super::Tensor;
    use crate::trace::Call;

    pub(super) fn cross_entropy(logits: Tensor<2>, labels: &[u32], _: f32) -> (Tensor<1>, Tensor<2>) {
        (Call::default().makes([labels.len()]), Call::default().overwrites(logits))
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Int, TensorData, activation::log_softmax};

    use super::*;
    use crate::{
        Param, Params,
        ops::testing::{assert_close, on_each_device, random},
        store::{BLOCK, Tier},
    };

    fn reference(projection: &Linear, x: Tensor<2>, labels: &[u32], divisor: f64) -> Tensor<1> {
        let labels = Tensor::<2, Int>::from_data(TensorData::new(labels.to_vec(), [labels.len(), 1]), &x.device());
        log_softmax(projection.forward(x, Pass::Record), 1).gather(1, labels).sum() / -divisor
    }

    /// The gradient of `x`, the loss, and the parameters' gradients.
    fn differentiate(params: &Params, x: Tensor<2>, loss: impl Fn(Tensor<2>) -> Tensor<1>) -> Vec<Tensor<1>> {
        let x = x.autodiff().require_grad();
        let loss = loss(x.clone());
        let mut all = vec![x.grad(&loss.backward()).unwrap().flatten(0, 1), loss.inner()];
        all.extend(params.iter().map(|param| param.gradient().unwrap()));
        params.iter().for_each(Param::discard);
        all
    }

    /// As the step's loss, and as a term that is scaled afterwards.
    fn check(params: &Params, projection: &Linear, x: Tensor<2>, labels: &[u32]) {
        for (upstream, factor) in [(Upstream::Known(4.0), 4.0), (Upstream::Unknown, -2.5)] {
            let ours = |x| projected_loss(projection, x, labels, 900.0, (Pass::Record, upstream)) * factor;
            let found = differentiate(params, x.clone(), ours);
            let expected = differentiate(params, x.clone(), |x| reference(projection, x, labels, 900.0) * factor);
            found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected, 5e-5));
        }
    }

    on_each_device!(chunks_give_the_loss_and_gradients_of_the_whole, so_do_blocks_of_the_vocabulary);

    fn chunks_give_the_loss_and_gradients_of_the_whole(device: &Device) {
        let mut params = Params::default();
        let projection = Linear::new(&mut params, "vocabulary", 12, 301);
        params.initialise(0, device);
        // The second spread leaves most probabilities, those of the labels among them, below the smallest float.
        for (tokens, spread) in [(2 * MOST_TOKENS + 5, 3.0), (7, 300.0)] {
            let labels: Vec<u32> = (0..tokens as u32).map(|n| n * 37 % 301).collect();
            check(&params, &projection, random(1, [tokens, 12], device) * spread, &labels);
        }
    }

    fn so_do_blocks_of_the_vocabulary(device: &Device) {
        let (width, mut params) = (2048, Params::default());
        let words = BLOCK / width + 100;
        let projection = Linear::new(&mut params, "vocabulary", width, words);
        projection.weight.keep_in(&Tier::host(), device);
        params.initialise(0, device);
        assert_eq!(projection.weight.blocks().len(), 2);
        check(&params, &projection, random(1, [4, width], device) * 5.0, &[0, 7, words as u32 - 100, words as u32 - 1]);
    }

    #[test]
    fn a_recorded_loss_touches_no_gradient_before_its_backward_pass() {
        let (mut params, device) = (Params::default(), Device::flex());
        let projection = Linear::new(&mut params, "vocabulary", 4, 9);
        params.initialise(0, &device);
        let loss =
            projected_loss(&projection, random(1, [2, 4], &device), &[1, 2], 2.0, (Pass::Record, Upstream::Unknown));
        assert!(params.iter().all(|param| param.gradient::<1>().is_none()));
        drop(loss.backward());
        assert!(params.iter().all(|param| param.gradient::<1>().is_some()));
    }
}
