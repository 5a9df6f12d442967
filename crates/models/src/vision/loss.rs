//! The stages from a classifier's logits, `[count, classes]`, to their share of a batch's loss.

use burn::tensor::{
    Device, Int, Tensor, TensorData,
    activation::{log_sigmoid, log_softmax},
};

use crate::{Bundle, Stage, ops::upload_with};

/// The sum of the cross-entropies with `labels`, divided by `divisor`.
pub fn of_labels<'a>(labels: Vec<u32>, divisor: f64) -> Stage<'a> {
    Stage::new(move |mut input: Bundle, _| {
        let logits = input.pop::<2>();
        let labels = Tensor::<2, Int>::from_data(TensorData::new(labels.clone(), [labels.len(), 1]), &logits.device());
        log_softmax(logits, 1).gather(1, labels).sum() / -divisor
    })
    .named("loss")
}

/// The same for targets that are spread over the classes. `target` gives what each class of a sample counts.
pub fn of_shares<'a>(target: impl Fn(usize) -> Vec<f32> + 'a, divisor: f64, device: &'a Device) -> Stage<'a> {
    Stage::new(move |mut input: Bundle, _| {
        let logits = input.pop::<2>();
        (table(logits.dims(), device, &target) * log_softmax(logits, 1)).sum() / -divisor
    })
    .named("loss")
}

/// The sum of the binary cross-entropies of all classes, divided by `divisor`. `target` gives what a yes to each class
/// of a sample counts, and what a no does.
pub fn of_each_class<'a>(target: impl Fn(usize) -> [Vec<f32>; 2] + 'a, divisor: f64, device: &'a Device) -> Stage<'a> {
    Stage::new(move |mut input: Bundle, _| {
        let logits = input.pop::<2>();
        let [yes, no] = [0, 1].map(|answer| table(logits.dims(), device, |sample| target(sample)[answer].clone()));
        (yes * log_sigmoid(logits.clone()) + no * log_sigmoid(-logits)).sum() / -divisor
    })
    .named("loss")
}

fn table(dims: [usize; 2], device: &Device, row: impl Fn(usize) -> Vec<f32>) -> Tensor<2> {
    upload_with(dims, device, || TensorData::new((0..dims[0]).flat_map(row).collect(), dims))
}
