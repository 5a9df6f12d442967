//! Trains a model of your own inside a budget: a perceptron that learns the surface `sin(3x) cos(3y)`.
//!
//! `cargo run --release -p lowburn-train --no-default-features --example own_model -- [DEVICE] [BUDGET]`

use lowburn_train::{
    Allocator, Batch, Bytes, Outline, Samples, Settings, Task, Trainer,
    burn::tensor::{Tensor, TensorData, activation::relu},
    data::{Allowance, Key},
    models::{Bundle, Cost, Kernels, Params, Stage, ops::Linear},
};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

const POINTS: u64 = 1 << 17;
const WIDTHS: [usize; 5] = [2, 128, 128, 128, 1];

struct Surface {
    params: Params,
    layers: Vec<Linear>,
}

impl Task for Surface {
    /// x, y and the height there.
    type Sample = [f32; 3];

    fn outline(&self) -> Outline {
        Outline::new("surface", POINTS, Bytes(12))
    }

    fn params(&self) -> &Params {
        &self.params
    }

    fn samples(&self, order: Key, start: u64, _: Allowance) -> Samples<'_, [f32; 3]> {
        Box::new((start..POINTS).map(move |place| {
            let mut random = order.at(place).rng();
            let [x, y] = [(); 2].map(|()| random.between(-1.0, 1.0) as f32);
            Ok(Ok([x, y, (3.0 * x).sin() * (3.0 * y).cos()]))
        }))
    }

    /// The trainer may split the batch, and may run any stage again instead of keeping its activations.
    fn stages<'a>(&'a self, batch: Batch<'a, [f32; 3]>) -> Vec<Stage<'a>> {
        let Batch { samples, totals, device, .. } = batch;
        let points = move || Tensor::<2>::from_data(TensorData::new(samples.concat(), [samples.len(), 3]), device);
        let mut stages = vec![Stage::new(move |_, pass| self.layers[0].forward(points().narrow(1, 0, 2), pass))];
        for layer in &self.layers[1..] {
            stages.push(Stage::new(|mut input: Bundle, pass| layer.forward(relu(input.pop()), pass)));
        }
        stages.push(Stage::new(move |mut input: Bundle, _| {
            let error = input.pop::<2>() - points().narrow(1, 2, 1); // [samples, 1]
            error.square().sum() / totals[0]
        }));
        stages
    }

    /// One cost for each stage, counted in floats.
    fn costs(&self, sizes: &[usize], _: Kernels) -> Vec<Cost> {
        let layer = |(index, widths): (usize, &[usize])| {
            let [input, output] = [widths[0], widths[1]].map(|width| sizes.len() * width);
            let cost = Cost::new(format!("layer {index}"), output).saves(input).scratch(input, 2 * input);
            cost.multiplies((input * widths[1]) as f64)
        };
        let loss = Cost::new("loss", 1).saves(sizes.len()).scratch(5 * sizes.len(), 3 * sizes.len());
        WIDTHS.windows(2).enumerate().map(layer).chain([loss]).collect()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place, default: &str| std::env::args().nth(place).unwrap_or_else(|| default.into());
    let mut settings = Settings::default();
    settings.device = argument(1, "cpu").parse()?;
    settings.memory = Some(argument(2, "80MiB").parse()?);
    (settings.batch_size, settings.lr, settings.threads) = (4096, 0.01, Some(2));

    let mut params = Params::default();
    let layer = |index: usize| Linear::new(&mut params, &format!("layers.{index}"), WIDTHS[index], WIDTHS[index + 1]);
    let layers = (0..WIDTHS.len() - 1).map(layer).collect();

    let folder = tempfile::tempdir()?;
    let summary = Trainer::new(settings)?.train(&Surface { params, layers }, folder.path())?;
    println!("loss {:.4} with a peak of {}", summary.loss.unwrap_or(f64::NAN), summary.memory.peak_bytes);
    Ok(())
}
