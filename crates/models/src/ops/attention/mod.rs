//! Multi-head attention within each sentence of a [`Packing`](super::packing::Packing).
//!
//! The backward pass computes the scores again, so they are never kept. They exist for only some queries at a time, a few on
//! the CPU and 512 of each sentence on a GPU, so memory grows with the tokens and not with their square.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::Tensor;

use super::{Node, dropout::Mask, kept::Kept, kernel};
use crate::Pass;

/// The classes of distance that MPNet learns a bias for.
pub(crate) const BUCKETS: usize = 32;
/// The weight of key `j` in head `h` is column `h * HEAD_COLUMNS + j` of its query's dropout.
const HEAD_COLUMNS: usize = 1 << 16;

/// `dropout(softmax(q kᵀ / √size + bias)) v`, for each sentence and head.
#[derive(Clone)]
pub(crate) struct Attention {
    pub(crate) heads: usize,
    /// Whether a token sees only itself and those before it.
    pub(crate) causal: bool,
    /// `[BUCKETS, heads]`, by the [`bucket`] of the key's distance from the query.
    pub(crate) bias: Option<Tensor<2>>,
    /// The dropout of the weights. It also says where the sentences are.
    pub(crate) mask: Mask,
}

impl Attention {
    /// Takes the queries, keys and values. They and the result are `[tokens, heads * size]`.
    pub(crate) fn forward(self, inputs: [Tensor<2>; 3], pass: Pass) -> Tensor<2> {
        let mut node = Node::new(pass);
        let inputs = inputs.map(|input| node.input(input));
        let plain = Self { bias: self.bias.map(|bias| node.input(bias)), ..self };
        let kept = inputs.each_ref().map(|input| node.keep(input));
        node.output(plain.apply(&inputs), move |gradient| {
            let (gradients, of_bias) = plain.backward(kept.map(Kept::restore), gradient);
            gradients.into_iter().chain(of_bias).collect()
        })
    }

    /// The same from one matrix that has the queries, the keys and the values side by side.
    pub(crate) fn forward_joined(self, joined: Tensor<2>, pass: Pass) -> Tensor<2> {
        let mut node = Node::new(pass);
        let joined = node.input(joined);
        let (width, kept) = (joined.dims()[1] / 3, node.keep(&joined));
        let parts = move |joined: Tensor<2>| [0, 1, 2].map(|part| joined.clone().narrow(1, part * width, width));
        node.output(self.apply(&parts(joined)), move |gradient| {
            self.backward_joined(parts(kept.restore()), gradient).into()
        })
    }

    fn apply(&self, inputs: &[Tensor<2>; 3]) -> Tensor<2> {
        kernel!(inputs[0], attend(self, inputs.clone()))
    }

    /// The gradients of the queries, keys and values, and that of the bias if there is one.
    fn backward(&self, inputs: [Tensor<2>; 3], gradient: Tensor<2>) -> ([Tensor<2>; 3], Option<Tensor<2>>) {
        kernel!(gradient, gradients(self, inputs, gradient))
    }

    /// The first three of those, side by side.
    fn backward_joined(&self, inputs: [Tensor<2>; 3], gradient: Tensor<2>) -> Tensor<2> {
        kernel!(gradient, joined_gradients(self, inputs, gradient))
    }
}

/// Distances below 8 have a bucket each; from there two buckets share each doubling. Later keys use the second half.
#[inline(always)]
pub(crate) fn bucket(query: usize, key: usize) -> usize {
    let distance = query.abs_diff(key);
    let rank = if distance < 8 { distance } else { (2 + (distance * distance).ilog2() as usize).min(BUCKETS / 2 - 1) };
    if key > query { rank + BUCKETS / 2 } else { rank }
}

mod shapes {
    use super::{Attention, BUCKETS, Tensor};
    use crate::{
        Kernels,
        ops::packing::BAND,
        trace::{self, Call},
    };

    /// What a pass holds beside its `results`: on a GPU that many matrices of `scores`, and on the CPU the results
    /// once more, a head at a time.
    fn temporaries(
        attention: &Attention,
        [tokens, width]: [usize; 2],
        results: usize,
        scores: usize,
    ) -> Vec<Tensor<1>> {
        let packing = &attention.mask.packing;
        // It bounds the first band of any sentences with as many tokens.
        let queries = tokens.min(packing.spans().len() * BAND);
        let (count, elements) = match trace::kernels() {
            Kernels::Cpu => (results, tokens * width),
            Kernels::Gpu => (scores, queries * attention.heads * packing.longest()),
        };
        (0..count).map(|_| Call::default().makes([elements])).collect()
    }

    /// The CPU reads some columns of a matrix where they are.
    fn reading(inputs: &[Tensor<2>]) -> Call {
        let call = inputs.iter().fold(Call::default(), Call::and);
        if trace::kernels() == Kernels::Cpu { call.viewing() } else { call }
    }

    pub(super) fn attend(attention: &Attention, inputs: [Tensor<2>; 3]) -> Tensor<2> {
        let dims = inputs[0].dims();
        let pairs: usize = attention.mask.packing.spans().iter().map(|span| span.len().pow(2)).sum();
        let _temporaries = temporaries(attention, dims, 1, 1);
        reading(&inputs).multiplies(2 * pairs * dims[1]).makes(dims)
    }

    pub(super) fn gradients(
        attention: &Attention,
        inputs: [Tensor<2>; 3],
        gradient: Tensor<2>,
    ) -> ([Tensor<2>; 3], Option<Tensor<2>>) {
        let dims = gradient.dims();
        let _temporaries = temporaries(attention, dims, 3, 2);
        let of_bias =
            |bias: &Tensor<2>| Call::reading(bias).scratch(dims[0] * attention.heads * BUCKETS).makes(bias.dims());
        let gradients = inputs.each_ref().map(|input| Call::reading(input).and(&gradient).makes(dims));
        (gradients, attention.bias.as_ref().map(of_bias))
    }

    pub(super) fn joined_gradients(attention: &Attention, inputs: [Tensor<2>; 3], gradient: Tensor<2>) -> Tensor<2> {
        if trace::kernels() == Kernels::Gpu {
            return Tensor::cat(gradients(attention, inputs, gradient).0.into(), 1);
        }
        let dims @ [tokens, width] = gradient.dims();
        let _temporaries = temporaries(attention, dims, 3, 2);
        reading(&inputs).and(&gradient).makes([tokens, 3 * width])
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use burn::tensor::{Device, Int, TensorData, activation::softmax};

    use super::*;
    use crate::ops::{
        packing::Packing,
        testing::{assert_close, on_each_device, random},
    };

    fn reference(attention: &Attention, inputs: [Tensor<2>; 3]) -> Tensor<2> {
        let (heads, width, device) = (attention.heads, inputs[0].dims()[1], inputs[0].device());
        let sentence = |span: &Range<usize>| {
            let (n, size) = (span.len(), width / heads);
            let [q, k, v] =
                inputs.clone().map(|x| x.narrow(0, span.start, n).reshape([n, heads, size]).swap_dims(0, 1));
            let table = |entry: &dyn Fn(usize, usize, usize) -> f32| {
                let entries: Vec<_> = (0..heads * n * n).map(|at| entry(at / (n * n), at / n % n, at % n)).collect();
                Tensor::<3>::from_data(TensorData::new(entries, [heads, n, n]), &device)
            };
            let mut scores = q.matmul(k.transpose()) / (size as f32).sqrt();
            if let Some(bias) = attention.bias.clone() {
                let buckets: Vec<_> = (0..n * n).map(|at| bucket(at / n, at % n) as i32).collect();
                let buckets = Tensor::<1, Int>::from_data(TensorData::new(buckets, [n * n]), &device);
                scores = scores + bias.select(0, buckets).transpose().reshape([heads, n, n]);
            }
            let hidden = table(&|_, query, key| if attention.causal && key > query { -1e9 } else { 0.0 });
            let kept = table(&|head, query, key| attention.mask.row(span.start + query)(head * HEAD_COLUMNS + key));
            (softmax(scores + hidden, 2) * kept).matmul(v).swap_dims(0, 1).reshape([n, width])
        };
        Tensor::cat(attention.mask.packing.spans().iter().map(sentence).collect(), 0)
    }

    on_each_device!(values_and_gradients_match_the_reference, joined_inputs_give_the_same_as_separate_ones);

    fn joined_inputs_give_the_same_as_separate_ones(device: &Device) {
        let packing = Packing::new([(5, 1), (1, 2), (30, 3)]);
        let attention = Attention { heads: 3, causal: false, bias: None, mask: Mask::new(&packing, 1, 0.2) };
        let [queries, keys, values, upstream] = [1, 2, 3, 4].map(|key| random(key, [packing.tokens(), 18], device));
        let inputs = [queries, keys, values];
        let joined = Tensor::cat(inputs.to_vec(), 1);
        let views = [0, 18, 36].map(|start| joined.clone().narrow(1, start, 18));
        assert_close(attention.apply(&views), attention.apply(&inputs), 0.0);
        let expected = Tensor::cat(attention.backward(inputs, upstream.clone()).0.into(), 1);
        assert_close(attention.backward_joined(views, upstream), expected, 0.0);
    }

    fn values_and_gradients_match_the_reference(device: &Device) {
        // The longest sentence takes several blocks of queries, and two bands.
        let packing = Packing::new([(5, 1), (1, 2), (530, 3), (16, 4)]);
        let (dims, cpu) = ([packing.tokens(), 12], Device::flex());
        for (causal, biased, rate) in [(false, false, 0.0), (true, false, 0.2), (false, true, 0.2), (true, true, 0.0)] {
            let on = |device| {
                let bias = biased.then(|| random(5, [BUCKETS, 2], device));
                let attention = Attention { heads: 2, causal, bias, mask: Mask::new(&packing, 1, rate) };
                (attention, [1, 2, 3].map(|key| random(key, dims, device) * 2.0), random(4, dims, device))
            };
            let (attention, inputs, upstream) = on(device);
            let (y, (gradients, bias_gradient)) = (attention.apply(&inputs), attention.backward(inputs, upstream));

            let (attention, inputs, upstream) = on(&cpu);
            let leaf = |tensor: Tensor<2>| tensor.autodiff().require_grad();
            let (attention, inputs) = (Attention { bias: attention.bias.map(leaf), ..attention }, inputs.map(leaf));
            let expected = reference(&attention, inputs.clone());
            let all = (expected.clone() * upstream).sum().backward();
            assert_close(y, expected.inner(), 1e-5);
            assert_eq!(bias_gradient.is_some(), biased);
            for (found, leaf) in gradients.into_iter().chain(bias_gradient).zip(inputs.iter().chain(&attention.bias)) {
                assert_close(found, leaf.grad(&all).unwrap(), 2e-5);
            }
        }
    }

    #[test]
    fn buckets_follow_the_logarithmic_rule() {
        let firsts: Vec<usize> = (1..600).filter(|&query| bucket(query, 0) != bucket(query - 1, 0)).collect();
        assert_eq!(firsts, [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91]);
        assert_eq!([bucket(3, 3), bucket(3, 4), bucket(0, 500)], [0, 17, 31]);
    }
}
