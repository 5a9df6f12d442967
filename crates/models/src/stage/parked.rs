//! Bundles that wait for their next stage, on the device or in a slower tier.

use burn::tensor::{Device, Shape};

use super::{Bundle, Shared, bundle::Entry, unranked};
use crate::{
    Hardware,
    ops::norm::Norm,
    store::{Arriving, Held, Tier},
};

/// A plain bundle, wherever it is. Clones share its tensors.
#[derive(Clone, Debug, Default)]
pub struct Parked(Vec<(Held, Option<Norm>)>);

/// Where bundles wait.
#[derive(Clone, Copy, Debug)]
pub struct Parking<'a> {
    /// Where they are used.
    pub hardware: &'a Hardware,
    /// Without one, they stay on the device.
    pub tier: Option<&'a Tier>,
}

/// A parked bundle whose tensors have been asked for.
struct Requested(Parked, Vec<Option<Arriving>>);

impl Parking<'_> {
    /// Parks `bundle`. In a tier, its memory on the device is free on return unless something else holds it.
    pub fn park(&self, bundle: Bundle) -> Parked {
        let parked = self.start_parking(bundle);
        self.wait();
        parked
    }

    /// The bundle on the device.
    pub fn fetch(&self, parked: Parked) -> Bundle {
        parked.request().arrive(self.hardware.device())
    }

    /// Runs `work` on each of `inputs` with its number, and parks the results.
    ///
    /// While one runs, the next input is read and the last result is written. So the device holds two inputs and two
    /// results at most.
    pub fn each(&self, inputs: Vec<Parked>, mut work: impl FnMut(usize, Bundle) -> Bundle) -> Vec<Parked> {
        let mut inputs = inputs.into_iter();
        let mut next = inputs.next().map(Parked::request);
        let mut results = Vec::new();
        while let Some(requested) = next {
            let input = requested.arrive(self.hardware.device());
            next = inputs.next().map(Parked::request);
            let result = work(results.len(), input);
            self.wait();
            results.push(self.start_parking(result));
            self.hardware.make_room();
        }
        self.wait();
        results
    }

    fn start_parking(&self, bundle: Bundle) -> Parked {
        let park = |Entry { tensor, norm, stored, .. }| match self.tier {
            Some(tier) => (Held::Away(stored.unwrap_or_else(|| tier.keep(tensor))), norm),
            None => (Held::OnDevice(tensor), norm),
        };
        Parked(bundle.0.into_iter().map(park).collect())
    }

    fn wait(&self) {
        self.tier.inspect(|tier| tier.wait());
    }
}

impl Parked {
    /// The tensors of both, in order. [`Bundle::split_at`] parts them again.
    #[must_use]
    pub fn joined(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// The number of tensors.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Takes the last `count` tensors, or all if there are fewer.
    pub(super) fn split_off(&mut self, count: usize) -> Self {
        Self(self.0.split_off(self.0.len().saturating_sub(count)))
    }

    pub(super) fn shape(&self, place: usize) -> Shape {
        match &self.0[place].0 {
            Held::OnDevice(tensor) => tensor.shape(),
            Held::Away(stored) => stored.shape().clone(),
        }
    }

    /// Makes the tensor at `place` the result of a meeting.
    pub(super) fn share(&mut self, place: usize, shared: Shared) {
        match shared {
            Shared::Norm(norm) => self.0[place].1 = Some(norm),
            Shared::Value(value) => self.0[place] = (Held::OnDevice(unranked(value)), None),
        }
    }

    fn request(self) -> Requested {
        let request = |(held, _): &(Held, _)| match held {
            Held::OnDevice(_) => None,
            Held::Away(stored) => Some(stored.request()),
        };
        let arriving = self.0.iter().map(request).collect();
        Requested(self, arriving)
    }
}

impl Requested {
    fn arrive(self, device: &Device) -> Bundle {
        let entry = |((held, norm), arriving): ((Held, _), Option<Arriving>)| match (held, arriving) {
            (Held::Away(stored), Some(arriving)) => {
                Entry { tensor: arriving.into_tensor(device), norm, stored: Some(stored), kept: None }
            }
            (held, _) => Entry { tensor: held.fetch(device), norm, stored: None, kept: None },
        };
        Bundle(self.0.0.into_iter().zip(self.1).map(entry).collect())
    }
}
