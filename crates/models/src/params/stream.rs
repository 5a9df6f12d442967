//! A frozen weight that is in no memory at all: each use reads it from the file that the model came in.

use std::{fmt, ops::Range, sync::OnceLock};

use burn::tensor::{Device, Tensor};

use crate::{Error, Result, store};

/// Gives a range of a weight's elements. The range is whole rows.
pub(crate) type Origin = Box<dyn Fn(Range<usize>) -> Result<Vec<f32>> + Send + Sync + std::panic::RefUnwindSafe>;

pub(super) struct Stream {
    device: Device,
    pub(super) origin: Option<Origin>,
    /// As in a [`Tier`](store::Tier), a read that fails gives NaN, and its cause is kept for the end of the step.
    failure: OnceLock<Error>,
}

impl Stream {
    pub(super) fn new(device: &Device) -> Self {
        Self { device: device.clone(), origin: None, failure: OnceLock::new() }
    }

    /// The elements of `parts`, one after the other.
    pub(super) fn fetch(&self, parts: impl Iterator<Item = Range<usize>>) -> Tensor<1> {
        let origin = self.origin.as_ref().expect("a weight is loaded before it is used");
        let read = |part: Range<usize>| {
            origin(part.clone()).unwrap_or_else(|failure| {
                _ = self.failure.set(failure);
                vec![f32::NAN; part.len()]
            })
        };
        let joined = parts.map(read).reduce(|mut all, part| {
            all.extend(part);
            all
        });
        let values = joined.unwrap_or_default();
        let shape = [values.len()].into();
        store::to_device(values, shape, &self.device)
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.failure.get() {
            Some(Error::Invalid { path, cause, .. }) => {
                Err(Error::invalid(path, cause, "restore the file, which a run with frozen weights goes on reading"))
            }
            Some(other) => Err(Error::invalid("the model's weights", other, "restore them")),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a weight in its file")
    }
}
