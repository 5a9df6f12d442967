//! A contrastive loss, in which every sample meets every other, on slices of the batch.

use lowburn_train::{
    Batch, Bytes, Error, Outline, Samples, Task,
    burn::tensor::{
        Distribution, Tensor, TensorData,
        activation::{log_softmax, tanh},
    },
    data::{Allowance, Key},
    models::{Bundle, Params, Stage, ops::Linear},
};

use super::{assert_same_at_any_budget, trainer};
use crate::harness::Sandbox;

const BATCH: usize = 200;
const WIDTHS: [usize; 3] = [8, 8192, 16];

/// Pulls the two halves of each sample's vector together, and apart from the other samples'.
struct Contrastive {
    params: Params,
    layers: [Linear; 2],
    /// Something that a stage must not do.
    misdeed: fn(Tensor<2>) -> Tensor<2>,
}

impl Contrastive {
    fn new(misdeed: fn(Tensor<2>) -> Tensor<2>) -> Self {
        let mut params = Params::default();
        let layers = [0, 1].map(|at| Linear::new(&mut params, &at.to_string(), WIDTHS[at], WIDTHS[at + 1]));
        Self { params, layers, misdeed }
    }
}

impl Task for Contrastive {
    type Sample = [f32; WIDTHS[0]];

    fn outline(&self) -> Outline {
        // The last batch is short.
        Outline::new("contrastive", 5 * BATCH as u64 / 2, Bytes(32))
    }

    fn params(&self) -> &Params {
        &self.params
    }

    fn samples(&self, order: Key, start: u64, _: Allowance) -> Samples<'_, Self::Sample> {
        let sample =
            move |place| std::array::from_fn(|at| order.at(place).at(at as u64).rng().between(-1.0, 1.0) as f32);
        Box::new((start..self.outline().samples).map(move |place| Ok(Ok(sample(place)))))
    }

    fn stages<'a>(&'a self, batch: Batch<'a, Self::Sample>) -> Vec<Stage<'a>> {
        let Batch { samples, totals, device, .. } = batch;
        let embed = Stage::new(move |_, pass| {
            let x = Tensor::from_data(TensorData::new(samples.concat(), [samples.len(), WIDTHS[0]]), device);
            self.layers[1].forward(tanh(self.layers[0].forward((self.misdeed)(x), pass)), pass)
        });
        let contrast = Stage::meeting(|rows, _| {
            let [count, width] = rows.dims();
            let scores = rows.clone().narrow(1, 0, width / 2).matmul(rows.narrow(1, width / 2, width / 2).transpose());
            let own = Tensor::eye(count, device);
            (log_softmax(scores, 1) * own).sum().reshape([1, 1]) / -(count as f64)
        });
        let share = move |mut loss: Bundle, _| loss.pop::<2>().reshape([1]) * (samples.len() as f64 / totals[0]);
        vec![embed, contrast, Stage::new(share)]
    }
}

#[test]
fn slices_that_meet_give_the_whole_batch_its_gradient() {
    let here = Sandbox::new();
    assert!(assert_same_at_any_budget(&Contrastive::new(|x| x), BATCH, &here) < BATCH / 4);
    let [tight, ample] = ["tight", "ample"].map(|run| here.curve(run, "loss")[0]);
    assert!((tight - ample).abs() < 1e-5 && (ample - (BATCH as f64).ln()).abs() < 0.2, "{tight} and {ample}");
}

#[test]
fn a_stage_that_reads_values_or_draws_unkeyed_numbers_is_refused() {
    let reads = Contrastive::new(|x| x.clone() / x.max().into_scalar::<f32>());
    let draws = Contrastive::new(|x| x.random_like(Distribution::Default) + x);
    for (task, remedy) in [(reads, "state the costs in `Task::costs`"), (draws, "Draw from the batch's key")] {
        let (here, trainer) = (Sandbox::new(), trainer(BATCH, Bytes::gib(16)));
        let refusal = trainer.train(&task, &here.path("run")).unwrap_err();
        assert!(matches!(&refusal, Error::Usage(cause) if cause.contains(remedy)), "{refusal}");
        assert!(!trainer.plan(&task).fits && !here.path("run").exists());
    }
}
