//! The projection onto a vocabulary and the cross-entropy, fused so that tokens x vocabulary never exists.
//!
//! Tokens go through a chunk at a time. A chunk's logits turn into their own gradient in place, and that goes back
//! through the projection at once, so nothing is kept for a backward pass and nothing is computed twice.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::Tensor;

use super::{Linear, Node, kernel, linear::Onto};
use crate::Pass;

/// Enough rows for the products to run at full speed.
const MOST_TOKENS: usize = 384;
/// Logits in a chunk: 128 MiB, which is 134 tokens of the largest vocabularies.
const MOST_LOGITS: usize = 1 << 25;

/// The most tokens in a chunk.
pub(crate) fn chunk(vocabulary: usize) -> usize {
    (MOST_LOGITS / vocabulary).clamp(1, MOST_TOKENS)
}

/// The sum over the rows of `x` of the cross-entropy between `projection(x)` and `labels`, divided by `divisor`.
///
/// If `pass` records, the projection's gradients are added here and now. The result must therefore be the loss itself,
/// or a term of a sum that is: nothing may scale it afterwards.
pub(crate) fn projected_loss(projection: &Linear, x: Tensor<2>, labels: &[u32], divisor: f64, pass: Pass) -> Tensor<1> {
    let mut node = Node::new(pass);
    let (x, vocabulary, scale) = (node.input(x), projection.bias.elements(), divisor.recip() as f32);
    assert!(x.dims()[0] == labels.len() && labels.iter().all(|&label| (label as usize) < vocabulary));
    let size = labels.len().div_ceil(labels.len().div_ceil(chunk(vocabulary)));
    let (mut losses, mut gradients) = (Vec::new(), Vec::new());
    for (index, labels) in labels.chunks(size).enumerate() {
        let x = x.clone().narrow(0, index * size, labels.len());
        let (loss, gradient) = kernel!(x, cross_entropy(projection.apply(&x), labels, scale));
        losses.push(loss);
        if node.records() {
            gradients.push(projection.backward(&x, &gradient, Onto::Zero));
        }
    }
    node.output(Tensor::cat(losses, 0).sum() * scale, move |_| Tensor::cat(gradients, 0).into())
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Int, TensorData, activation::log_softmax};

    use super::*;
    use crate::{
        Param, Params,
        ops::testing::{assert_close, on_each_device, random},
    };

    fn reference(projection: &Linear, x: Tensor<2>, labels: &[u32], divisor: f64) -> Tensor<1> {
        let labels = Tensor::<2, Int>::from_data(TensorData::new(labels.to_vec(), [labels.len(), 1]), &x.device());
        log_softmax(projection.forward(x, Pass::Record), 1).gather(1, labels).sum() / -divisor
    }

    on_each_device!(chunks_give_the_loss_and_gradients_of_the_whole);

    fn chunks_give_the_loss_and_gradients_of_the_whole(device: &Device) {
        let mut params = Params::default();
        let projection = Linear::new(&mut params, "vocabulary", 12, 301);
        params.initialise(0, device);
        // The second spread leaves most probabilities, those of the labels among them, below the smallest float.
        for (tokens, spread) in [(2 * MOST_TOKENS + 5, 3.0), (7, 300.0)] {
            let labels: Vec<u32> = (0..tokens as u32).map(|n| n * 37 % 301).collect();
            let run = |loss: &dyn Fn(Tensor<2>) -> Tensor<1>| {
                let x = (random(1, [tokens, 12], device) * spread).autodiff().require_grad();
                let loss = loss(x.clone());
                let mut all = vec![x.grad(&loss.backward()).unwrap().flatten(0, 1), loss.inner()];
                all.extend(params.iter().map(Param::take_gradient));
                all
            };
            let found = run(&|x| projected_loss(&projection, x, &labels, 900.0, Pass::Record));
            let expected = run(&|x| reference(&projection, x, &labels, 900.0));
            found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected, 5e-5));
        }
    }
}
