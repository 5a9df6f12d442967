//! `--lora` and `--freeze`, as every task takes them.

use lowburn_models::{Freeze, Param, Params, Tuning};
use serde::{Serialize, Serializer};

use super::{Job, note};
use crate::{Error, Result};

impl<O> Job<O> {
    /// Lets `apply` choose what trains, and tells the user how much that is. `apply` gives the model's parameters.
    pub(crate) fn tune(&self, apply: impl FnOnce(&Tuning) -> Result<Params, String>) -> Result<()> {
        let mut tuning = Tuning::default();
        (tuning.lora, tuning.freeze) = (self.lora.map(|rank| rank as usize), self.freeze.clone());
        let params = apply(&tuning).map_err(Error::Usage)?;
        let [trained, frozen] = [Param::is_weight, Param::is_frozen]
            .map(|is_one| params.iter().filter(|param| is_one(param)).map(Param::elements).sum::<usize>());
        if frozen > 0 {
            note(format!("{trained} weights train, and {frozen} are frozen"));
        }
        Ok(())
    }
}

pub(super) fn as_typed<S: Serializer>(freeze: &Option<Freeze>, serializer: S) -> Result<S::Ok, S::Error> {
    freeze.as_ref().map(Freeze::to_string).serialize(serializer)
}
