//! Against sentence-transformers, by the figures that `scripts/text_reference.py` has written.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use lowburn_models::{
    Bundle, Hardware, Param, Pass, Stage,
    bert::{Config, Encoder, Example, Tsdae},
    burn::tensor::Tensor,
    ops,
    weights::{Source, WeightsFile},
};
use serde::Deserialize;

use super::embeddings;
use crate::harness::{Sandbox, Tensors, fixture, quoted, relative_error};

const TOLERANCE: f64 = 1e-4;

#[derive(Deserialize)]
struct Expected {
    model: String,
    clean: Vec<String>,
    ids: Vec<Vec<u32>>,
    embeddings: Vec<Vec<f32>>,
    /// Only for the families that sentence-transformers can make a decoder of.
    noisy: Option<Vec<String>>,
    loss: Option<f64>,
}

struct Case {
    folder: PathBuf,
    expected: Expected,
    source: Source,
    encoder: Arc<Encoder>,
}

impl Case {
    /// The committed cases, or those under `LOWBURN_TEXT_CASES`.
    fn all() -> impl Iterator<Item = Self> {
        let root = env::var_os("LOWBURN_TEXT_CASES").map_or_else(|| fixture("text"), PathBuf::from);
        fs::read_dir(root).unwrap().map(|entry| Self::open(&entry.unwrap().path(), 0.0))
    }

    fn open(folder: &Path, dropout: f64) -> Self {
        let mut expected: Expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
        if expected.model == "model" {
            expected.model = folder.join("model").display().to_string();
        }
        let source = Source::open(&expected.model, |_| {}).unwrap();
        let mut config = Config::open(&source).unwrap();
        (config.dropout, config.attention_dropout) = (dropout, dropout);
        let encoder = Arc::new(Encoder::open(&source, config).unwrap());
        Self { folder: folder.to_owned(), expected, source, encoder }
    }

    fn tokenize(&self, texts: &[String]) -> Vec<Vec<u32>> {
        let config = self.encoder.config();
        let encode = |text| self.encoder.tokenizer().encode(&format!("{}{text}", config.prompt()), config.max_tokens());
        texts.iter().map(|text| encode(text).ids).collect()
    }

    fn tsdae(&self) -> Tsdae {
        let tsdae = Tsdae::new(self.encoder.clone());
        tsdae.load(&self.source, 0, Hardware::cpu().device()).unwrap();
        tsdae
    }

    /// The loss on `noisy`. With `Pass::Record` it leaves the gradients in the parameters.
    fn loss(&self, tsdae: &Tsdae, noisy: &[String], pass: Pass) -> f64 {
        let (noisy, cpu) = (self.tokenize(noisy), Hardware::cpu());
        let examples: Vec<_> = noisy
            .iter()
            .zip(&self.expected.ids)
            .zip(0..)
            .map(|((noisy, clean), key)| Example { noisy, clean, key })
            .collect();
        let targets = examples.iter().map(|example| example.clean.len() - 1).sum::<usize>();
        let stages = tsdae.stages(&examples, targets as f64, cpu.device());
        let mut tapes = Vec::new();
        let record = |input, stage: &Stage| {
            let (output, tape) = stage.record(input);
            tapes.push(tape);
            output
        };
        let mut output =
            if pass.records() { stages.iter().fold(Bundle::default(), record) } else { Stage::chain(&stages, pass) };
        tapes
            .into_iter()
            .rfold(Tensor::<1>::ones([1], cpu.device()).into(), |gradients, tape| tape.backward(gradients));
        ops::read(output.pop::<1>()).unwrap()[0].into()
    }
}

fn gradient(param: &Param) -> Vec<f32> {
    ops::read(param.gradient::<1>().unwrap()).unwrap()
}

#[test]
fn every_family_gives_the_same_tokens() {
    for case in Case::all() {
        assert_eq!(case.tokenize(&case.expected.clean), case.expected.ids, "{}", case.expected.model);
    }
}

/// The case `format-1` is a model that the first release trained and saved.
#[test]
fn embeddings_agree_on_import_and_after_export() {
    for Case { expected, .. } in Case::all() {
        let (here, model) = (Sandbox::new(), quoted(Path::new(&expected.model)));
        here.write("lines.txt", expected.clean.join("\n"));
        let step = "--lr 0 --optimizer sgd --max-tokens 8 --max-steps 1 --no-eval";
        here.run(&format!("train text --data lines.txt --model {model} {step} --out run")).ok();
        for model in [&*model, "run"] {
            here.run(&format!("predict {model} --data lines.txt --out found.npy")).ok();
            let found = embeddings(&here, "found.npy", expected.embeddings[0].len());
            assert_eq!(found.len(), expected.embeddings.len());
            let errors = found.iter().flatten().zip(expected.embeddings.iter().flatten()).map(|(a, b)| (a - b).abs());
            let error = errors.max_by(f32::total_cmp).unwrap();
            println!("{model}: embeddings differ by {error:.1e}");
            assert!(f64::from(error) < TOLERANCE);
        }
    }
}

#[test]
fn the_loss_and_the_gradients_agree() {
    let mut compared = 0;
    for case in Case::all() {
        let Some((noisy, expected)) = case.expected.noisy.as_ref().zip(case.expected.loss) else { continue };
        let tsdae = case.tsdae();
        let [mut decoder, mut gradients] = ["decoder", "gradients"]
            .map(|name| WeightsFile::open(&case.folder.join(format!("{name}.safetensors"))).unwrap());
        for param in tsdae.params().iter().filter(|param| param.name().starts_with("decoder.")) {
            decoder.load(param.name(), param, Hardware::cpu().device()).unwrap();
        }
        let loss = case.loss(&tsdae, noisy, Pass::Record);

        let weights = || tsdae.params().iter().filter(|param| param.is_weight());
        let found: Tensors = weights().map(|param| (param.name().into(), gradient(param))).collect();
        let theirs = weights().map(|param| (param.name().into(), gradients.read(param.name(), param.shape()).unwrap()));
        let error = relative_error(&found, &theirs.collect());
        println!("{}: a loss of {loss} for {expected}, and gradients differ by {error:.1e}", case.expected.model);
        assert!((loss - expected).abs() < TOLERANCE && error < TOLERANCE);
        compared += 1;
    }
    assert!(compared > 0);
}

#[test]
fn the_decoder_starts_from_the_masked_language_models_head() {
    let case = Case::open(&fixture("text/bert"), 0.0);
    let (tsdae, mut theirs) = (case.tsdae(), WeightsFile::open(&case.folder.join("decoder.safetensors")).unwrap());
    let head: Vec<_> = tsdae.params().iter().filter(|param| param.name().starts_with("decoder.head")).collect();
    assert_eq!(head.len(), 5);
    for param in head {
        assert!(ops::read(param.value::<1>()).unwrap() == theirs.read(param.name(), param.shape()).unwrap());
    }
}

#[test]
fn the_first_format_keeps_its_decoder() {
    let case = Case::open(&fixture("text/format-1"), 0.0);
    assert!(case.tsdae().is_trained_in(&case.source).unwrap());
}

/// No peer draws our dropout, or has a decoder for these families. So each weight is moved along its own gradient.
#[test]
fn with_dropout_the_gradients_are_the_slopes_of_the_loss() {
    for family in ["distilbert", "mpnet"] {
        let case = Case::open(&fixture(&format!("text/{family}")), 0.2);
        let (tsdae, noisy, cpu) = (case.tsdae(), &case.expected.clean, Hardware::cpu());
        let loss = case.loss(&tsdae, noisy, Pass::Record);
        assert!(loss == case.loss(&tsdae, noisy, Pass::Train) && loss != case.loss(&tsdae, noisy, Pass::Evaluate));
        for param in tsdae.params().iter().filter(|param| param.is_weight()) {
            let (value, gradient) = (ops::read(param.value::<1>()).unwrap(), gradient(param));
            let norm = gradient.iter().map(|slope| slope * slope).sum::<f32>().sqrt();
            let [above, below, _] = [0.003, -0.003, 0.0].map(|step| {
                param
                    .set(value.iter().zip(&gradient).map(|(x, slope)| x + step * slope / norm).collect(), cpu.device());
                if step == 0.0 { loss } else { case.loss(&tsdae, noisy, Pass::Train) }
            });
            let (slope, norm) = ((above - below) / 0.006, f64::from(norm));
            assert!((slope - norm).abs() < 0.01 * norm + 2e-4, "{family}, {}: {slope} for {norm}", param.name());
        }
    }
}
