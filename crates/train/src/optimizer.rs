//! The optimizer's state, and one step of it over all parameters.

use std::path::Path;

use burn::tensor::Device;
use lowburn_models::{
    Init, Param, Params,
    ops::{Moments, Update},
    weights::{self, WeightsFile},
};

use crate::{OptimizerKind, Result, Settings, Task, Trainer, step::Measured, team::Division};

pub(crate) struct Optimizer {
    /// Declared like a model's parameters, so that the same code plans, saves and loads them.
    pub(crate) state: Params,
    weights: Vec<(Param, Moments)>,
    /// Among several processes, which has which moments. Those in `state` then never have values.
    pub(crate) division: Option<Division>,
}

impl Optimizer {
    pub(crate) fn new(kind: OptimizerKind, params: &Params) -> Self {
        let mut state = Params::default();
        let moments = |weight: &Param| {
            let mut moment =
                |name| state.state(format!("{}.{name}", weight.name()), weight.shape(), Init::Constant(0.0));
            let moments = match kind {
                OptimizerKind::AdamW => Moments::AdamW(["exp_avg", "exp_avg_sq"].map(moment)),
                OptimizerKind::Sgd => Moments::Sgd(moment("momentum_buffer")),
            };
            (weight.clone(), moments)
        };
        let weights = params.iter().filter(|param| param.is_weight()).map(moments).collect();
        Self { state, weights, division: None }
    }

    /// The same, with its work and its moments divided among the processes of `trainer`.
    pub(crate) fn divided(self, task: &impl Task, trainer: &Trainer) -> Self {
        Self { division: Division::new(trainer.team, task, &trainer.hardware, &self.state, &self.weights), ..self }
    }

    /// This process's part of the state.
    pub(crate) fn held(&self) -> &Params {
        self.division.as_ref().map_or(&self.state, |division| &division.held)
    }

    /// Writes the whole state. Any other processes must [contribute](Optimizer::contribute).
    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        match &self.division {
            Some(division) => division.save(path, &self.state),
            None => Ok(weights::save(path, self.state.iter())?),
        }
    }

    /// Sends this process's moments to the one that is saving.
    pub(crate) fn contribute(&self) -> Result<()> {
        self.division.iter().try_for_each(|division| division.contribute(&self.state))
    }

    pub(crate) fn load(&self, path: &Path, device: &Device) -> Result<()> {
        let mut file = WeightsFile::open(path)?;
        match &self.division {
            Some(division) => division.load(&mut file, &self.state),
            None => Ok(self.state.iter().try_for_each(|param| file.load(param.name(), param, device))?),
        }
    }

    /// The tensors that it keeps for each weight.
    pub(crate) fn moments_per_weight(&self) -> usize {
        self.state.iter().count() / self.weights.len().max(1)
    }

    /// Applies the gradients that were `measured`, and the running statistics that the step proposed.
    pub(crate) fn step(&self, task: &impl Task, settings: &Settings, step: u64, rate: f64, measured: Measured) {
        let rule = |(weight, _): &(Param, Moments)| (task.rate_factor(weight.name()), task.decays(weight));
        for weights in self.weights.chunk_by(|a, b| rule(a) == rule(b)) {
            let (factor, decays) = rule(&weights[0]);
            let mut update = Update::new(step, rate * factor);
            update.decay = if decays { settings.weight_decay } else { 0.0 };
            if settings.clip > 0.0 {
                // As `torch.nn.utils.clip_grad_norm_`.
                update.scale = (settings.clip / (measured.gradient_norm + 1e-6)).min(1.0);
            }
            update.scale /= measured.loss_scale;
            match &self.division {
                Some(division) => weights.iter().for_each(|(weight, _)| division.update(update, weight)),
                None => update.apply_all(weights.iter().map(|(weight, moments)| (weight, moments))),
            }
        }
        self.division.iter().for_each(Division::spread_weights);
        task.params().iter().for_each(Update::commit);
        task.params().update_averages(step);
    }
}
