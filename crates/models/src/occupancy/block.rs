//! One refinement of the Gaussians: look through the cameras, confer with the neighbours, change every property.

use burn::tensor::Tensor;

use super::{
    Config,
    lattice::{GEOMETRY, LAYERS, Lattice},
    layers::{Mixer, layer_norm, linear},
};
use crate::{
    Init, Params, Pass,
    ops::{
        Linear,
        layer_norm::LayerNorm,
        sample::{Level, Probes, sample},
    },
};

/// The key points of a Gaussian.
const POINTS: usize = 3;
/// Runs of image channels that weigh the key points each in their own way.
const GROUPS: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Block {
    embed: Linear,
    query: LayerNorm,
    offsets: Linear,
    /// One for each level.
    weights: Vec<Linear>,
    seen: Linear,
    gate: Linear,
    exchange: Mixer,
    mlp: Mixer,
    last: LayerNorm,
    refine: Linear,
}

impl Block {
    pub(super) fn new(params: &mut Params, number: usize, config: &Config, levels: usize) -> Self {
        let (width, properties, zero) = (config.width, LAYERS * (GEOMETRY + config.classes.len()), Init::Constant(0.0));
        let name = |part: &str| format!("blocks.{number}.{part}");
        let share = ((POINTS * levels) as f32).recip();
        let weights = |params: &mut Params, level: usize| {
            let sizes = [width, LAYERS * POINTS * GROUPS];
            linear(params, &name(&format!("weights{level}")), sizes, 0.3 * share, Init::Constant(share))
        };
        Self {
            embed: linear(params, &name("embed"), [properties, width], 0.2, zero),
            query: layer_norm(params, &name("query"), width),
            offsets: linear(params, &name("offsets"), [width, LAYERS * POINTS * 3], 0.05, Init::Uniform(1.0)),
            weights: (0..levels).map(|level| weights(params, level)).collect(),
            seen: linear(params, &name("seen"), [LAYERS * config.channels(), width], 0.5, zero),
            gate: linear(params, &name("gate"), [width, width], 0.5, Init::Constant(1.0)),
            exchange: Mixer::new(params, &name("exchange"), [width, width], 3),
            mlp: Mixer::new(params, &name("mlp"), [width, 2 * width], 1),
            last: layer_norm(params, &name("last"), width),
            refine: linear(params, &name("refine"), [width, properties], 0.05, zero),
        }
    }

    /// Takes and returns the columns' features and the Gaussians' properties.
    pub(super) fn forward(
        &self,
        lattice: &Lattice,
        [x, properties]: [Tensor<2>; 2],
        levels: Vec<Tensor<4>>,
        projections: Tensor<3>,
        pass: Pass,
    ) -> [Tensor<2>; 2] {
        let ([columns, _], dims @ [count, _]) = (x.dims(), properties.dims());
        let by_column = |rows: Tensor<2>| rows.clone().reshape([columns, LAYERS * rows.dims()[1]]);
        let x = x + self.embed.forward(by_column(properties.clone()), pass);

        let query = self.query.forward(x.clone(), pass);
        let offsets = self.offsets.forward(query.clone(), pass).reshape([count, POINTS, 3]) * (0.5 * lattice.pitch[0]);
        let points = offsets + lattice.means(properties.clone()).reshape([count, 1, 3]);
        let level = |(features, weights): (Tensor<4>, &Linear)| Level {
            features,
            weights: weights.forward(query.clone(), pass).reshape([count, POINTS, GROUPS]),
        };
        let seen = sample(Probes { points, projections }, levels.into_iter().zip(&self.weights).map(level).collect());
        let x = x + self.seen.forward(by_column(seen), pass) * self.gate.forward(query, pass);

        let map = [columns / lattice.columns(), lattice.shape[0], lattice.shape[1]];
        let x = self.mlp.forward(self.exchange.forward(x, map, pass), map, pass);
        let change = self.refine.forward(self.last.forward(x.clone(), pass), pass);
        [x, properties + change.reshape(dims)]
    }
}
