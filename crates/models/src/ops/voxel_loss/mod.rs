//! The loss of a grid of voxels: a weighted cross-entropy plus the Lovász-softmax loss.
//!
//! Each frame goes through the decoder, the loss and back at once, so that one grid of logits exists at a time.

mod cpu;

use burn::tensor::{Tensor, TensorData};
pub(crate) use cpu::Labels;

use super::{Node, upload};
use crate::{
    Bundle, Kernels, Pass, Result, Stage, store,
    trace::{self, Call},
};

/// The sum over `frames` of their cross-entropies times `factors[0]` and their Lovász losses times `factors[1]`.
///
/// Each frame has an equal share of the rows of `properties`, which `decode` turns into logits, `[x, y, classes, z]`.
/// It must use no parameters, since its backward pass runs here and now.
pub(crate) fn voxel_loss(
    properties: Tensor<2>,
    decode: impl Fn(Tensor<2>) -> Tensor<4>,
    frames: &[Labels],
    factors: [f32; 2],
    pass: Pass,
) -> Tensor<1> {
    let mut node = Node::new(pass);
    let properties = node.input(properties);
    let rows = properties.dims()[0] / frames.len();
    let decoder = Stage::new(|mut input: Bundle, _| decode(input.pop()));
    let (mut sum, mut gradients) = (0.0, Vec::new());
    for (index, &labels) in frames.iter().enumerate() {
        let (mut logits, tape) = decoder.record(properties.clone().narrow(0, index * rows, rows).into());
        let (loss, gradient) = differentiate(logits.pop(), labels, factors);
        sum += loss;
        gradients.push(tape.backward(gradient.into()).pop::<2>());
    }
    let loss = upload(TensorData::new(vec![sum as f32], [1]), &properties.device());
    let gradient = Tensor::cat(gradients, 0);
    node.output(loss, move |upstream: Tensor<1>| (gradient * upstream.unsqueeze()).into())
}

/// The likeliest class of each voxel, `[x][y][z]`, from `logits`.
pub(crate) fn classify(logits: Tensor<4>) -> Result<Vec<u8>> {
    let [.., classes, layers] = logits.dims();
    Ok(cpu::classify(&store::on_host(logits)?, classes, layers))
}

/// What the loss of one frame takes on the host when the logits are on a GPU.
pub(crate) fn host_bytes(voxels: usize, classes: usize) -> u64 {
    (size_of::<f32>() * (3 * voxels * classes + cpu::scratch(voxels, classes))) as u64
}

/// One frame's loss, and in place of its `logits` their gradient.
fn differentiate(logits: Tensor<4>, labels: Labels, factors: [f32; 2]) -> (f64, Tensor<4>) {
    let ([x, y, classes, z], device) = (logits.dims(), logits.device());
    if trace::is_on() {
        let gradient = match trace::kernels() {
            Kernels::Cpu => Call::default().scratch(cpu::scratch(x * y * z, classes)).overwrites(logits),
            // The gradient may arrive before the logits' buffer is free again.
            Kernels::Gpu => Call::reading(&logits).makes(logits.dims()),
        };
        return (0.0, gradient);
    }
    let mut logits = store::on_host_or_nan(logits);
    let loss = cpu::differentiate(&mut logits, [x, y, z], labels, factors);
    (loss, Bundle::from(logits.into_tensor::<4>()).to_device(&device).pop())
}
