//! Samples that can be fetched by their number.

use std::sync::Arc;

use lowburn_data::{Bytes, Key, Skipped};

use crate::Samples;

type Fetch<S> = dyn Fn(usize) -> Result<S, Skipped> + Send + Sync;

/// The samples of a [`ModuleTask`](crate::ModuleTask). They are fetched one at a time, so they need not fit in memory.
pub struct DataSet<S> {
    pub(super) count: usize,
    pub(super) sample_bytes: Bytes,
    pub(super) resident_bytes: Bytes,
    fetch: Arc<Fetch<S>>,
}

impl<S> DataSet<S> {
    /// `count` samples of at most `sample_bytes` each. `fetch` must give the same sample for a number each time. If it
    /// fails, the sample is skipped and listed in `skipped.csv`.
    pub fn new(
        count: usize,
        sample_bytes: Bytes,
        fetch: impl Fn(usize) -> Result<S, Skipped> + Send + Sync + 'static,
    ) -> Self {
        Self { count, sample_bytes, resident_bytes: Bytes(0), fetch: Arc::new(fetch) }
    }

    /// States what `fetch` holds in memory all along, such as a table. On the CPU it counts against the budget.
    #[must_use]
    pub fn holding(self, bytes: Bytes) -> Self {
        Self { resident_bytes: bytes, ..self }
    }

    /// All that it takes on the host, besides samples.
    pub(super) fn bytes(&self) -> Bytes {
        self.resident_bytes + Bytes(size_of::<usize>() as u64) * self.count
    }

    /// From position `start` on, shuffled by `order` if there is one.
    pub(super) fn stream(&self, order: Option<Key>, start: usize) -> Samples<'_, S> {
        let mut numbers: Vec<usize> = (0..self.count).collect();
        if let Some(order) = order {
            order.rng().shuffle(&mut numbers);
        }
        Box::new(numbers.into_iter().skip(start).map(|number| Ok((self.fetch)(number))))
    }
}
