//! A [`ModuleTask`] as the trainer sees it.

use burn::{
    module::Module,
    tensor::{Device, Tensor},
};
use lowburn_data::{Allowance, Key};
use lowburn_models::{Bundle, Cost, Hardware, Kernels, Params, Pass, Stage, execution, ops};

use super::{Input, ModuleTask, locked, seeded};
use crate::{Batch, Error, Inference, Outline, Result, Samples, Scores, Task, plan, step};

/// The samples that are tried alone and in pairs.
const TRIED: usize = 4;
/// How far rounding may move a loss, as a share of it.
const ROUNDING: f64 = 2e-3;

impl<M: Module, S> Task for ModuleTask<M, S> {
    type Sample = S;

    fn outline(&self) -> Outline {
        let mut outline = self.outline_without_tracing();
        let reason = self.reason_for_whole_batch();
        outline.independent = reason.is_none();
        outline.advice.extend(reason.map(|reason| format!("a smaller batch (it cannot be split, because {reason})")));
        outline.advice.push("more and shorter stages".into());
        outline
    }

    fn params(&self) -> &Params {
        &self.layout.params
    }

    fn samples(&self, order: Key, start: u64, _: Allowance) -> Samples<'_, S> {
        self.data.stream(Some(order), start as usize)
    }

    fn stages<'a>(&'a self, batch: Batch<'a, S>) -> Vec<Stage<'a>> {
        assert!(!self.stages.is_empty(), "a `ModuleTask` needs a loss");
        let Batch { samples, totals, key, device } = batch;
        let skeleton = std::rc::Rc::new(self.skeleton_on(device));
        let share = samples.iter().map(&self.weight).sum::<f64>() / totals[0].max(f64::MIN_POSITIVE);
        let stage = |place: usize| {
            let skeleton = skeleton.clone();
            Stage::new(move |tensors, pass| {
                let seed = key.named("stage").at(place as u64).bits();
                let mut output = self.run_stage(place, &skeleton, Input { samples, device, tensors }, pass, seed);
                if place + 1 == self.stages.len() { (output.pop::<1>() * share).into() } else { output }
            })
        };
        (0..self.stages.len()).map(stage).collect()
    }

    fn costs(&self, sizes: &[usize], kernels: Kernels) -> Vec<Cost> {
        // `load` runs two samples at once, to see if they affect each other.
        let sizes = if sizes.len() == 1 && self.reason_for_whole_batch().is_none() { &[sizes[0]; 2] } else { sizes };
        let mut costs = self.traced(sizes, kernels);
        costs.iter_mut().flat_map(|cost| &mut cost.traced).for_each(|traced| traced.draws = false);
        costs
    }

    fn blank(&self, size: usize) -> Option<S> {
        self.sizes.as_ref().map(|sizes| (sizes.blank)(size))
    }

    fn size(&self, sample: &S) -> usize {
        self.sizes.as_ref().map_or(1, |sizes| (sizes.of)(sample))
    }

    fn weights(&self, sample: &S) -> Vec<f64> {
        vec![(self.weight)(sample)]
    }

    fn load(&self, seed: u64, device: &Device) -> Result<()> {
        let (cpu, mut outcome) = (Hardware::cpu(), Ok(()));
        seeded(cpu.device(), seed, || {
            self.layout.take_values((self.make)(cpu.device()), |param, value| match ops::read(value) {
                Ok(values) => param.set(values, device),
                Err(failure) => outcome = Err(failure),
            });
        });
        outcome?;
        if self.reason_for_whole_batch().is_some() { Ok(()) } else { self.check_independence(device) }
    }

    fn evaluate(&self, inference: &Inference) -> Result<Option<Scores>> {
        let Some(data) = &self.validation else { return Ok(None) };
        let (mut sum, mut total) = (0.0, 0.0);
        inference.in_batches(data.stream(None, 0), Some(data.count as u64), |samples| {
            sum += self.summed_loss(&samples, Pass::Evaluate, inference.device)?;
            total += step::totals(self, &samples)[0];
            Ok(())
        })?;
        Ok(Some(Scores::new("loss", sum / total)))
    }
}

impl<M: Module, S> ModuleTask<M, S> {
    fn outline_without_tracing(&self) -> Outline {
        let sets = || [&self.data].into_iter().chain(&self.validation);
        let sample_bytes = sets().map(|set| set.sample_bytes).max().unwrap_or_default();
        let mut outline = Outline::new(&self.name, self.data.count as u64, sample_bytes);
        outline.resident_bytes = sets().map(|set| set.bytes()).sum();
        outline.largest_size = self.sizes.as_ref().map_or(1, |sizes| sizes.largest);
        outline
    }

    fn traced(&self, sizes: &[usize], kernels: Kernels) -> Vec<Cost> {
        plan::trace(self, sizes, self.outline_without_tracing().largest_size, kernels)
    }

    fn reason_for_whole_batch(&self) -> Option<String> {
        if self.is_whole {
            return Some("it is declared whole".into());
        }
        if let Some(layer) = self.layout.live_layers().next() {
            return Some(format!("`{layer}` takes statistics of the batch"));
        }
        let draws = || {
            let costs = self.traced(&[self.outline_without_tracing().largest_size], Kernels::Cpu);
            costs.iter().flat_map(|cost| &cost.traced).any(|traced| traced.draws)
        };
        self.draws.get_or_init(draws).then(|| "the model has dropout or draws other random numbers".into())
    }

    /// A skeleton whose constants are on `device`.
    fn skeleton_on(&self, device: &Device) -> M {
        let (on_cpu, last) = &mut *locked(&self.skeletons);
        let moved = || on_cpu.valid().to_device(device);
        if execution::is_tracing() {
            return moved();
        }
        last.take_if(|(used, _)| used != device);
        last.get_or_insert_with(|| (device.clone(), moved())).1.clone()
    }

    fn run_stage(&self, place: usize, skeleton: &M, input: Input<S>, pass: Pass, seed: u64) -> Bundle {
        let Input { samples, device, tensors } = input;
        // Unlike `clone`, this gives the run a running state of its own.
        let own = skeleton.valid();
        let module = self.layout.bind(own.clone(), pass, device);
        // Burn's layers train when their input is on the graph.
        let on_graph = if pass.trains() { device.clone().autodiff() } else { device.clone() };
        let forward = |tensors| (self.stages[place])(&module, Input { samples, device: &on_graph, tensors });
        let run = || match pass {
            Pass::Train => tensors.through_graph(forward),
            _ => forward(tensors),
        };
        if execution::is_tracing() {
            return run();
        }
        let output = seeded(device, seed, run);
        for (state, value) in self.layout.updates(own, device) {
            let updater = *locked(&self.updaters).entry(state.name().to_owned()).or_insert(place);
            assert!(updater == place, "two stages update `{}`; use its layer in one stage only", state.name());
            state.propose(value);
        }
        output
    }

    /// Each sample's loss times its weight, summed.
    fn summed_loss(&self, samples: &[S], pass: Pass, device: &Device) -> Result<f64> {
        let stages = self.stages(Batch { samples, totals: &[1.0], key: Key::new(0), device });
        let loss: Tensor<1> = Stage::chain(&stages, pass).pop();
        Ok(ops::read(loss)?.into_iter().map(f64::from).sum())
    }

    /// Refuses a model whose loss on two samples is not made of the loss on each.
    fn check_independence(&self, device: &Device) -> Result<()> {
        let samples: Vec<S> = self.data.stream(Some(Key::new(0)), 0).flatten().flatten().take(TRIED).collect();
        for pair in samples.chunks_exact(2) {
            let loss = |samples| self.summed_loss(samples, Pass::Train, device);
            let (together, apart) = (loss(pair)?, loss(&pair[..1])? + loss(&pair[1..])?);
            if (together - apart).abs() > ROUNDING * together.abs().max(apart.abs()) + 1e-6 {
                return Err(Error::Usage(format!(
                    "two samples have a loss of {together:.5} together and {apart:.5} apart, so splitting the batch \
                     would change the result. Return the mean loss, mask any padding and state `weighted_by`; or, if \
                     samples are meant to affect each other, call `whole_batch`"
                )));
            }
        }
        Ok(())
    }
}
