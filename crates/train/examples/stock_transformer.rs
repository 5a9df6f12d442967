//! Trains Burn's stock transformer, dropout included, inside a budget. It learns to add one to every token.
//!
//! `cargo run --release -p lowburn-train --no-default-features --example stock_transformer -- [FOLDER] [BUDGET] [STEPS]`

use lowburn_train::{
    Allocator, Bytes, DataSet, Input, ModuleTask, Settings, Trainer,
    burn::{
        self,
        module::Module,
        nn::{Embedding, EmbeddingConfig, Linear, LinearConfig, PositionalEncoding, PositionalEncodingConfig},
        nn::{loss::CrossEntropyLossConfig, transformer::*},
        tensor::{Device, Int, Tensor, TensorData},
    },
    data::Key,
};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

const TOKENS: usize = 50;
const LENGTH: usize = 64;
const WIDTH: usize = 64;
const LAYERS: usize = 3;

#[derive(Module, Debug)]
struct Tagger {
    embedding: Embedding,
    positions: PositionalEncoding,
    encoder: TransformerEncoder,
    head: Linear,
}

fn tagger(device: &Device) -> Tagger {
    Tagger {
        embedding: EmbeddingConfig::new(TOKENS, WIDTH).init(device),
        positions: PositionalEncodingConfig::new(WIDTH).with_max_sequence_size(LENGTH).init(device),
        encoder: TransformerEncoderConfig::new(WIDTH, 2 * WIDTH, 4, LAYERS).init(device),
        head: LinearConfig::new(WIDTH, TOKENS).init(device),
    }
}

fn tokens(input: &Input<[i32; LENGTH]>) -> Tensor<2, Int> {
    Tensor::from_data(TensorData::new(input.samples.concat(), [input.samples.len(), LENGTH]), input.device)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let data = DataSet::new(100, Bytes(4 * LENGTH as u64), |number| {
        let mut random = Key::new(0).at(number as u64).rng();
        Ok([(); LENGTH].map(|()| random.below(TOKENS - 1) as i32))
    });
    let mut task = ModuleTask::new("successor", tagger, data)
        .stage(|model, input| model.positions.forward(model.embedding.forward(tokens(&input))));
    for layer in 0..LAYERS {
        task = task.stage(move |model, mut input| model.encoder.layers[layer].forward(input.tensors.pop(), None, None));
    }
    let task = task.loss(|model, mut input| {
        let scores = model.head.forward(input.tensors.pop::<3>()).flatten(0, 1);
        CrossEntropyLossConfig::new().init(input.device).forward(scores, (tokens(&input) + 1).flatten(0, 1))
    });

    let argument = |place| std::env::args().nth(place);
    let temporary = tempfile::tempdir()?;
    let folder = argument(1).map_or(temporary.path().into(), std::path::PathBuf::from);
    let mut settings = Settings::default();
    settings.memory = Some(argument(2).unwrap_or("128MiB".into()).parse()?);
    settings.max_steps = Some(argument(3).map_or(Ok(20), |steps| steps.parse())?);
    (settings.batch_size, settings.lr, settings.threads) = (16, 0.005, Some(2));
    (settings.device, settings.schedule) = ("cpu".parse()?, lowburn_train::Schedule::Constant);

    // It goes on from the folder's last checkpoint, if there is one.
    let summary = Trainer::new(settings)?.resume(&task, &folder).map_err(|error| error.to_string())?;
    println!("loss {:.4} with a peak of {}", summary.loss.unwrap_or(f64::NAN), summary.memory.peak_bytes);
    Ok(())
}
