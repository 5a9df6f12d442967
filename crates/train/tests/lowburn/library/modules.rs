//! Stock Burn modules whose layers would let the budget change the result.

use lowburn_train::{
    Bytes, DataSet, Input, ModuleTask, Task,
    burn::{
        self,
        module::Module,
        nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Linear, LinearConfig},
        tensor::{Device, Tensor, TensorData, activation::tanh},
    },
    data::{Allowance, Key},
    models::{Hardware, ops},
};

use super::{STEPS, assert_same_at_any_budget, trainer};
use crate::harness::Sandbox;

const BATCH: usize = 512;
const WIDTH: usize = 1024;

type Point = [f32; 4];

#[derive(Module, Debug)]
struct Stock {
    first: Linear,
    norm: BatchNorm,
    dropout: Dropout,
    last: Linear,
}

fn stock(device: &Device) -> Stock {
    Stock {
        first: LinearConfig::new(4, WIDTH).init(device),
        norm: BatchNormConfig::new(WIDTH).init(device),
        dropout: DropoutConfig::new(0.3).init(),
        last: LinearConfig::new(WIDTH, 1).init(device),
    }
}

fn with_frozen_norm(device: &Device) -> Stock {
    let model = stock(device);
    Stock { norm: model.norm.freeze(), ..model }
}

fn with_neither(device: &Device) -> Stock {
    Stock { dropout: DropoutConfig::new(0.0).init(), ..with_frozen_norm(device) }
}

fn points(input: &Input<Point>) -> Tensor<2> {
    Tensor::from_data(TensorData::new(input.samples.concat(), [input.samples.len(), 4]), input.device)
}

/// `reduce` makes the loss of the samples' squared errors.
fn task(make: fn(&Device) -> Stock, reduce: fn(Tensor<2>) -> Tensor<1>) -> ModuleTask<Stock, Point> {
    let point = |number| std::array::from_fn(|at| Key::new(number as u64).at(at as u64).rng().between(0.0, 2.0) as f32);
    let data = || DataSet::new(1200, Bytes(16), move |number| Ok(point(number)));
    ModuleTask::new("stock", make, data())
        .validated_on(data())
        .stage(|model, input| model.norm.forward(model.first.forward(points(&input))))
        .stage(|model, mut input| model.dropout.forward(tanh(input.tensors.pop::<2>())))
        .stage(|_, mut input| tanh(input.tensors.pop::<2>() * 0.1))
        .loss(move |model, mut input| {
            reduce((model.last.forward(input.tensors.pop()) - points(&input).narrow(1, 0, 1)).square())
        })
}

#[test]
fn batch_norm_and_dropout_keep_the_batch_whole_and_are_replayed_exactly() {
    for make in [stock, with_frozen_norm] {
        let (here, task) = (Sandbox::new(), task(make, Tensor::mean));
        assert_eq!(assert_same_at_any_budget(&task, BATCH, &here), BATCH);
        assert!(task.outline().advice[0].contains("it cannot be split"));
    }
}

#[test]
fn running_statistics_move_once_in_a_step_and_frozen_layers_never() {
    let here = Sandbox::new();
    // With no weights before it that could move, the layer's input has the same mean in every step.
    let fixed = |device: &Device| {
        let model = stock(device);
        Stock { first: model.first.no_grad(), ..model }
    };
    let task = task(fixed, Tensor::mean);
    let minimum = trainer(1200, Bytes::gib(16)).plan(&task).minimum_bytes;
    assert!(!trainer(1200, minimum).train(&task, &here.path("run")).unwrap().plan.recomputed.is_empty());

    let cpu = Hardware::cpu();
    let model = task.trained(cpu.device());
    let all: Vec<f32> =
        task.samples(Key::new(0), 0, Allowance::new(1, 1, Bytes(0))).flatten().flatten().flatten().collect();
    let mean = model.first.forward(Tensor::<2>::from_data(TensorData::new(all, [1200, 4]), cpu.device())).mean_dim(0);
    let expected = ops::read(mean * (1.0 - 0.9f32.powi(STEPS as i32))).unwrap();
    let found = ops::read(model.norm.running_mean.value()).unwrap();
    assert!(
        found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4),
        "{:?} for {:?}",
        &found[..3],
        &expected[..3]
    );
    assert_eq!(here.tensors("run/model/model.safetensors")["norm.running_mean"], found);
}

#[test]
fn independent_samples_are_split() {
    assert!(assert_same_at_any_budget(&task(with_neither, Tensor::mean), BATCH, &Sandbox::new()) < BATCH / 4);
}

#[test]
fn a_loss_that_is_no_mean_of_samples_is_refused_until_the_batch_is_whole() {
    for reduce in [Tensor::sum, Tensor::max] {
        let (here, task) = (Sandbox::new(), task(with_neither, reduce));
        let refusal = trainer(BATCH, Bytes::gib(16)).train(&task, &here.path("run")).unwrap_err().to_string();
        assert!(refusal.contains("together") && refusal.contains("call `whole_batch`"), "{refusal}");
        assert_eq!(trainer(BATCH, Bytes(1)).plan(&task.whole_batch()).micro_batch, BATCH);
    }
}
