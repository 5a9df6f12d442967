//! The jobs that both sides run.

use std::{collections::HashSet, fs, path::PathBuf};

use anyhow::Result;
use lowburn_data::{image, pixels, text};

use crate::{
    Part,
    measure::{Bench, Trace},
};

pub(crate) struct Job {
    pub(crate) name: &'static str,
    pub(crate) part: Part,
    pub(crate) peer: &'static str,
    pub(crate) batch: usize,
    /// The steps that are not timed, and all steps.
    pub(crate) warm_up: usize,
    steps: usize,
    kind: Kind,
    /// Flags for both sides in the timed runs.
    precision: &'static str,
}

enum Kind {
    /// With `tight`, we get that budget and the peer gets gradient checkpointing.
    Image {
        model: &'static str,
        size: usize,
        tight: Option<&'static str>,
    },
    Text {
        model: &'static str,
    },
    /// We get 1 GiB, and the peer caches its gradients.
    Pairs,
    Decoder,
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Ours,
    Theirs,
}

const fn image(name: &'static str, model: &'static str) -> Job {
    let kind = Kind::Image { model, size: 224, tight: None };
    Job { name, part: Part::Image, peer: "timm", batch: 16, warm_up: 2, steps: 5, kind, precision: "" }
}

const fn text(name: &'static str, model: &'static str, steps: usize) -> Job {
    Job {
        name,
        part: Part::Text,
        peer: "sentence-transformers",
        batch: 16,
        warm_up: 2,
        steps,
        kind: Kind::Text { model },
        precision: "",
    }
}

const MINI_LM: &str = "sentence-transformers/all-MiniLM-L6-v2";
const BF16: &str = "--precision bf16";

pub(crate) const ALL: &[Job] = &[
    image("ResNet-18, batch 16", "timm/resnet18.a1_in1k"),
    image("ResNet-50, batch 16", "timm/resnet50.a1_in1k"),
    Job { peer: "timm, autocast", precision: BF16, ..image("ResNet-50, batch 16, bf16", "timm/resnet50.a1_in1k") },
    // A step's time does not depend on the weights, so these need no download.
    image("ViT-B/16, batch 16", "scratch:vit_base_patch16_224"),
    image("ConvNeXt-T, batch 16", "scratch:convnext_tiny"),
    image("EfficientNet-B0, batch 16", "scratch:efficientnet_b0"),
    Job {
        name: "ResNet-50, batch 128, 244 px, 4 GiB",
        part: Part::Image,
        peer: "timm, checkpointing",
        batch: 128,
        warm_up: 1,
        steps: 2,
        kind: Kind::Image { model: "timm/resnet50.a1_in1k", size: 244, tight: Some("4GiB") },
        precision: "",
    },
    text("TSDAE, MiniLM", MINI_LM, 12),
    text("TSDAE, bert-base", "google-bert/bert-base-uncased", 7),
    Job {
        peer: "sentence-transformers, autocast",
        precision: BF16,
        ..text("TSDAE, bert-base, bf16", "google-bert/bert-base-uncased", 7)
    },
    Job {
        peer: "sentence-transformers, cached",
        batch: 4096,
        warm_up: 0,
        kind: Kind::Pairs,
        ..text("Contrastive, MiniLM, batch 4,096, 1 GiB", MINI_LM, 1)
    },
    Job {
        name: "Gaussian decoder, 25,600 Gaussians",
        part: Part::Occupancy,
        peer: "plain PyTorch",
        batch: 1,
        warm_up: 1,
        steps: 4,
        kind: Kind::Decoder,
        precision: "",
    },
];

pub(crate) fn photos(bench: &Bench) -> Result<PathBuf> {
    bench.data("flowers/train", |folder| image::generate(folder, 5, 52, 280, 0))
}

pub(crate) fn sentences(bench: &Bench) -> Result<PathBuf> {
    bench.data("banking77/train.csv", |path| text::generate(path, 2000, 0))
}

/// A table of `count` pairs of distinct sentences. Banking77 is sorted by class, so its neighbours do match.
fn pairs(bench: &Bench, count: usize) -> Result<PathBuf> {
    let source = bench.data("banking77/train.csv", |path| text::generate(path, 2000, 0))?;
    let corpus = text::Corpus::open(&[source], &text::CorpusOptions::default())?;
    let sentences: Vec<String> = corpus.stream(None, 0).map(|sentence| Ok(sentence?.text)).collect::<Result<_>>()?;
    let mut seen = HashSet::new();
    let distinct: Vec<_> = sentences.iter().filter(|&sentence| seen.insert(sentence)).collect();
    let row = |pair: &[&String]| format!("{}\n", serde_json::json!({ "anchor": pair[0], "positive": pair[1] }));
    let path = bench.path(&format!("pairs-{count}.jsonl"));
    fs::write(&path, distinct.chunks_exact(2).cycle().take(count).map(row).collect::<String>())?;
    Ok(path)
}

/// As PNG, since the two sides' JPEG decoders differ by a level here and there.
fn one_of_each_class(bench: &Bench) -> Result<PathBuf> {
    for class in fs::read_dir(photos(bench)?)? {
        let class = class?;
        let Some(first) = class.path().read_dir()?.flatten().map(|file| file.path()).min() else { continue };
        let folder = bench.path("one-batch").join(class.file_name());
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("first.png"), pixels::decode(&fs::read(first)?)?.to_png())?;
    }
    Ok(bench.path("one-batch"))
}

fn decode(bench: &Bench, side: Side, steps: usize) -> Result<Trace> {
    let flags = format!("--gaussians 25600 --steps {steps}");
    match side {
        Side::Ours => bench.decoder(&flags),
        Side::Theirs => bench.peer("decoder.py", &flags, "".as_ref()),
    }
}

impl Job {
    /// Each side's loss on one batch, from the same weights. It also leaves the model that [`Job::run`] starts from.
    pub(crate) fn losses(&self, bench: &Bench) -> Result<[f64; 2]> {
        let traces = match self.kind {
            Kind::Image { model, size, .. } => {
                // A step at a rate of zero gives a model whose new head both sides can load.
                let flags = format!("--data DATA --image-size {size} --batch-size 5");
                let still = format!("image {flags} --model {model} --batch-norm frozen --lr 0 --max-steps 1");
                bench.train(&still, &photos(bench)?, "start")?;
                let batch = one_of_each_class(bench)?;
                let flags = format!("{flags} --model start/model --no-augment");
                [
                    bench.train(&format!("image {flags} --max-steps 1"), &batch, "run")?,
                    bench.peer("image.py", &format!("{flags} --steps 1"), &batch)?,
                ]
            }
            Kind::Text { model } => {
                let batch = bench.generated("one-batch.txt", |path| text::generate(path, self.batch, 0))?;
                let flags = format!("--data DATA --batch-size {} --noise 0 --dropout 0 --lr 0", self.batch);
                // The peer takes the decoder's random weights from the model that this run leaves.
                [
                    bench.train(
                        &format!("text {flags} --model {model} --pooling cls --max-steps 1"),
                        &batch,
                        "start",
                    )?,
                    bench.peer("text.py", &format!("{flags} --model start/model --steps 1"), &batch)?,
                ]
            }
            Kind::Pairs => {
                let (batch, flags) =
                    (pairs(bench, 48)?, format!("--data DATA --model {MINI_LM} --batch-size 48 --dropout 0"));
                [
                    bench.train(&format!("text {flags} --loss contrastive --max-steps 1"), &batch, "run")?,
                    bench.peer("pairs.py", &format!("{flags} --mini-batch 16 --steps 1"), &batch)?,
                ]
            }
            Kind::Decoder => [decode(bench, Side::Ours, 1)?, decode(bench, Side::Theirs, 1)?],
        };
        Ok(traces.map(|trace| trace.losses[0]))
    }

    pub(crate) fn run(&self, bench: &Bench, side: Side) -> Result<Trace> {
        let (task, data, flags, ours, theirs) = match self.kind {
            Kind::Image { size, tight, .. } => {
                let ours = tight.map_or(String::new(), |budget| format!("--memory {budget}"));
                let theirs = tight.map_or("", |_| "--checkpointing");
                ("image", photos(bench)?, format!("--model start/model --image-size {size}"), ours, theirs)
            }
            Kind::Text { model } => ("text", sentences(bench)?, format!("--model {model}"), "--pooling cls".into(), ""),
            Kind::Pairs => {
                let (flags, ours) = (format!("--model {MINI_LM} --max-tokens 64"), "--loss contrastive --memory 1GiB");
                ("text", pairs(bench, self.batch)?, flags, ours.into(), "")
            }
            Kind::Decoder => return decode(bench, side, self.steps),
        };
        let (flags, steps) =
            (format!("--data DATA --batch-size {} {flags} {}", self.batch, self.precision), self.steps);
        let script = if matches!(self.kind, Kind::Pairs) { "pairs" } else { task };
        match side {
            Side::Ours => bench.train(&format!("{task} {flags} {ours} --max-steps {steps}"), &data, "run"),
            Side::Theirs => bench.peer(&format!("{script}.py"), &format!("{flags} {theirs} --steps {steps}"), &data),
        }
    }
}
