//! Slices of a batch whose samples meet: each unit of stages runs on all slices before the next one starts.

use burn::tensor::Tensor;
use lowburn_models::{
    Pass, Stage,
    execution::{Parked, Parking, Sweep},
};

use super::{
    Passed, Slice,
    chain::{self, Ending},
};
use crate::plan::{Action, Sweeps, Unit};

/// A bundle for each slice.
type Bundles = Vec<Parked>;

/// What a unit holds for its backward pass.
enum Kept {
    /// Stages in which no samples meet are run again from these.
    Inputs(Bundles),
    Sweep(Sweep),
}

struct Sweeper<'a, 'b> {
    units: &'a [Unit],
    slices: &'a [Slice<'b>],
    parking: Parking<'a>,
    loss_scale: f32,
    /// Each slice's share of the loss.
    shares: Vec<Tensor<1>>,
}

/// Runs `slices` forward and backward, and returns their shares of the loss.
pub(super) fn run(
    sweeps: &Sweeps,
    slices: &[Slice],
    loss_scale: f32,
    parking: Parking,
    passed: Passed,
) -> Vec<Tensor<1>> {
    let mut sweeper = Sweeper { units: &sweeps.units, slices, parking, loss_scale, shares: Vec::new() };
    let empty = || vec![Parked::default(); slices.len()];
    let (mut current, mut gradients) = (empty(), empty());
    let mut held = Vec::new();
    let mut kept = Vec::new();
    for &action in &sweeps.actions {
        current = match action {
            Action::Forward(unit) => sweeper.forward(unit, current),
            Action::Record(unit) => {
                let (outputs, tape) = sweeper.record(unit, current);
                kept.push(tape);
                outputs
            }
            Action::Backward(unit) => {
                drop(current);
                gradients = sweeper.backward(unit, kept.pop().expect("a unit is recorded first"), gradients);
                passed(sweeps.units[unit].stages.start);
                empty()
            }
            Action::Hold { .. } => {
                held.push(current.clone());
                current
            }
            Action::Restore => held.pop().expect("a schedule restores what it held"),
        };
    }
    sweeper.shares
}

impl<'a, 'b> Sweeper<'a, 'b> {
    fn forward(&self, unit: usize, inputs: Bundles) -> Bundles {
        if self.units[unit].meets {
            return Sweep::forward(&self.copies(unit), inputs, Pass::Train, self.parking).0;
        }
        self.parking.each(inputs, |slice, input| {
            self.stages(unit, slice).iter().fold(input, |bundle, stage| {
                self.parking.hardware.make_room();
                stage.forward(bundle, Pass::Train)
            })
        })
    }

    fn record(&self, unit: usize, inputs: Bundles) -> (Bundles, Kept) {
        if self.units[unit].meets {
            let (outputs, sweep) = Sweep::forward(&self.copies(unit), inputs, Pass::Record, self.parking);
            return (outputs, Kept::Sweep(sweep));
        }
        // Nothing waits for the last unit's output, so it runs only once, for its backward pass.
        let outputs = if self.is_last(unit) { Vec::new() } else { self.forward(unit, inputs.clone()) };
        (outputs, Kept::Inputs(inputs))
    }

    fn backward(&mut self, unit: usize, kept: Kept, gradients: Bundles) -> Bundles {
        let inputs = match kept {
            Kept::Sweep(sweep) => return sweep.backward(&self.copies(unit), gradients, self.parking),
            Kept::Inputs(inputs) => inputs,
        };
        let (count, parking) = (inputs[0].count(), self.parking);
        let pairs = inputs.into_iter().zip(gradients).map(|(input, gradient)| input.joined(gradient)).collect();
        parking.each(pairs, |slice, pair| {
            let (input, gradient) = pair.split_at(count);
            let ending =
                if self.is_last(unit) { Ending::Loss { scale: self.loss_scale } } else { Ending::Gradient(gradient) };
            let outcome =
                chain::run(self.stages(unit, slice), &self.slices[slice].actions[unit], input, ending, parking, &drop);
            self.shares.extend(outcome.loss);
            outcome.gradient
        })
    }

    fn stages(&self, unit: usize, slice: usize) -> &'a [Stage<'b>] {
        &self.slices[slice].stages[self.units[unit].stages.clone()]
    }

    /// Each slice's copy of the one stage of `unit`.
    fn copies(&self, unit: usize) -> Vec<&'a Stage<'b>> {
        (0..self.slices.len()).map(|slice| &self.stages(unit, slice)[0]).collect()
    }

    fn is_last(&self, unit: usize) -> bool {
        unit + 1 == self.units.len()
    }
}
