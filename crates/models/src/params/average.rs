//! Exponential moving averages of a model's parameters, as timm's `ModelEmaV3` keeps them.

use super::{Init, Param, Params, Role};

impl Params {
    /// Gives each parameter that training changes an average, of which a step keeps the share `decay`.
    pub(crate) fn keep_averages(&mut self, decay: f64) {
        let changing: Vec<_> = self.iter().filter(|param| !param.is_frozen()).cloned().collect();
        for param in changing {
            let role = if param.is_weight() { Role::Average } else { Role::State };
            let average = self.declare(format!("{}.average", param.name()), param.shape(), Init::Constant(0.0), role);
            _ = param.0.average.set((average, decay));
        }
    }

    /// Moves the averages towards the values after `step`, from 1. Step 0 sets them to the values.
    ///
    /// The decay warms up as 1 - step^(-2/3). Without that, a short run's average is mostly its first weights.
    #[doc(hidden)]
    pub fn update_averages(&self, step: u64) {
        let most = 1.0 - (step.max(1) as f64).powf(-2.0 / 3.0);
        for (param, (average, decay)) in self.averaged() {
            let kept = decay.min(most);
            for block in param.blocks() {
                let blend = average.block(block.clone()) * kept + param.block(block.clone()) * (1.0 - kept);
                average.put_block(block.start, blend);
            }
        }
    }

    /// Runs `work` with each average in the place of its parameter.
    #[doc(hidden)]
    pub fn with_averages<R>(&self, work: impl FnOnce() -> R) -> R {
        let swap = || {
            for (param, (average, _)) in self.averaged() {
                std::mem::swap(&mut param.slots().value, &mut average.slots().value);
            }
        };
        swap();
        let result = work();
        swap();
        result
    }

    fn averaged(&self) -> impl Iterator<Item = (&Param, &(Param, f64))> {
        self.iter().filter_map(|param| Some((param, param.0.average.get()?)))
    }
}
