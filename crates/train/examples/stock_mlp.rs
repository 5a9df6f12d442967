//! Trains a perceptron of stock Burn layers inside a budget. It tells five spirals apart.
//!
//! `cargo run --release -p lowburn-train --no-default-features --example stock_mlp -- [FOLDER] [BUDGET] [STEPS]`

use lowburn_train::{
    Allocator, Bytes, DataSet, ModuleTask, Settings, Trainer,
    burn::{
        self,
        module::Module,
        nn::{Linear, LinearConfig, loss::CrossEntropyLossConfig},
        tensor::{Device, Tensor, TensorData, activation::relu},
    },
    data::Key,
};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

const ARMS: usize = 5;
const WIDTHS: [usize; 4] = [2, 256, 256, ARMS];

#[derive(Module, Debug)]
struct Perceptron {
    layers: Vec<Linear>,
}

fn perceptron(device: &Device) -> Perceptron {
    Perceptron { layers: WIDTHS.windows(2).map(|pair| LinearConfig::new(pair[0], pair[1]).init(device)).collect() }
}

/// Points, each with its arm.
fn spirals(name: &'static str, count: usize) -> DataSet<([f32; 2], i32)> {
    DataSet::new(count, Bytes(12), move |number| {
        let (mut random, arm) = (Key::new(0).named(name).at(number as u64).rng(), number % ARMS);
        let radius = random.between(0.1, 2.0);
        let angle = 1.5 * radius + std::f64::consts::TAU * arm as f64 / ARMS as f64 + random.between(-0.3, 0.3);
        Ok(([radius * angle.cos(), radius * angle.sin()].map(|along| along as f32), arm as i32))
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let task = ModuleTask::new("spirals", perceptron, spirals("train", 20_000))
        .validated_on(spirals("validation", 2_000))
        .stage(|model, input| {
            let points = input.samples.iter().flat_map(|(point, _)| *point).collect();
            let points = Tensor::<2>::from_data(TensorData::new(points, [input.samples.len(), 2]), input.device);
            relu(model.layers[0].forward(points))
        })
        .stage(|model, mut input| relu(model.layers[1].forward(input.tensors.pop::<2>())))
        .loss(|model, mut input| {
            let arms: Vec<i32> = input.samples.iter().map(|(_, arm)| *arm).collect();
            let scores = model.layers[2].forward(input.tensors.pop());
            CrossEntropyLossConfig::new().init(input.device).forward(scores, Tensor::from_data(&arms[..], input.device))
        });

    let argument = |place| std::env::args().nth(place);
    let temporary = tempfile::tempdir()?;
    let folder = argument(1).map_or(temporary.path().into(), std::path::PathBuf::from);
    let mut settings = Settings::default();
    settings.memory = Some(argument(2).unwrap_or("96MiB".into()).parse()?);
    settings.max_steps = Some(argument(3).map_or(Ok(30), |steps| steps.parse())?);
    (settings.batch_size, settings.lr, settings.threads) = (4096, 0.01, Some(2));
    (settings.device, settings.schedule) = ("cpu".parse()?, lowburn_train::Schedule::Constant);

    // It goes on from the folder's last checkpoint, if there is one.
    let summary = Trainer::new(settings)?.resume(&task, &folder).map_err(|error| error.to_string())?;
    println!("loss {:.4} with a peak of {}", summary.loss.unwrap_or(f64::NAN), summary.memory.peak_bytes);
    Ok(())
}
