//! The optimizer's state, and one step of it over all parameters.

use lowburn_models::{
    Init, Param, Params,
    ops::{Moments, Update},
};

use crate::{OptimizerKind, Settings, Task};

pub(crate) struct Optimizer {
    /// Declared like a model's parameters, so that the same code plans, saves and loads them.
    pub(crate) state: Params,
    weights: Vec<(Param, Moments)>,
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
        Self { state, weights }
    }

    /// The tensors that it keeps for each weight.
    pub(crate) fn moments_per_weight(&self) -> usize {
        self.state.iter().count() / self.weights.len().max(1)
    }

    /// Applies the gradients, whose norm is `norm`, and the running statistics that the step proposed.
    pub(crate) fn step(&self, task: &impl Task, settings: &Settings, step: u64, rate: f64, norm: f64) {
        let rule = |(weight, _): &(Param, Moments)| (task.rate_factor(weight.name()), task.decays(weight));
        for weights in self.weights.chunk_by(|a, b| rule(a) == rule(b)) {
            let (factor, decays) = rule(&weights[0]);
            let mut update = Update::new(step, rate * factor);
            update.decay = if decays { settings.weight_decay } else { 0.0 };
            if settings.clip > 0.0 {
                // As `torch.nn.utils.clip_grad_norm_`.
                update.scale = (settings.clip / (norm + 1e-6)).min(1.0);
            }
            update.apply_all(weights.iter().map(|(weight, moments)| (weight, moments)));
        }
        task.params().iter().for_each(Update::commit);
        task.params().update_averages(step);
    }
}
