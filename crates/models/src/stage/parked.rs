//! Bundles that wait for their next stage, on the device or in a slower tier.

use std::sync::Arc;

use burn::tensor::{Device, Shape, Tensor};

use super::{Bundle, Shared, bundle::Entry, unranked};
use crate::{
    Hardware, Kernels,
    ops::{self, cpu::Host, norm::Norm},
    store::{Coming, Held, Shelf},
};

/// A plain bundle, wherever it is. Clones share its tensors.
#[derive(Clone, Debug, Default)]
pub struct Parked(Vec<(Held, Option<Arc<Norm>>)>);

/// Where bundles wait.
#[derive(Clone, Copy, Debug)]
pub struct Parking<'a> {
    /// Where they are used.
    pub hardware: &'a Hardware,
    /// Without one, they stay on the device.
    pub shelf: Option<&'a Shelf<'a>>,
}

/// A parked bundle whose tensors have been asked for.
struct Requested(Vec<(Coming, Option<Arc<Norm>>)>);

impl Parking<'_> {
    /// Parks `bundle`. On return, a shelf holds no more of the device than its room.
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
    /// While one runs, the next input is read and the last result is written. So beside a shelf's room, the device holds
    /// two inputs and two results at most.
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

    /// Starts to park one tensor.
    pub(super) fn hold(&self, tensor: Tensor<1>) -> Held {
        match self.shelf {
            Some(shelf) => shelf.put(tensor),
            None => Held::on_device(tensor),
        }
    }

    fn start_parking(&self, bundle: Bundle) -> Parked {
        let mut last: Option<(Tensor<1>, Held)> = None;
        let park = |Entry { tensor, norm, held, .. }| {
            let twin = last.take().filter(|(last, _)| are_one(last, &tensor)).map(|(_, held)| held);
            let held = held.or(twin).unwrap_or_else(|| self.hold(tensor.clone()));
            last = Some((tensor, held.clone()));
            (held, norm.map(Arc::new))
        };
        Parked(bundle.0.into_iter().map(park).collect())
    }

    fn wait(&self) {
        self.shelf.inspect(|shelf| shelf.wait());
    }
}

/// Whether both are the same memory on the CPU, as the gradients of the two terms of a sum are.
fn are_one(first: &Tensor<1>, second: &Tensor<1>) -> bool {
    let is_alike = first.shape() == second.shape() && ops::kernels(first) == Kernels::Cpu;
    is_alike && std::ptr::eq(&Host::of(first)[..], &Host::of(second)[..])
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

    pub(super) fn shape(&self, place: usize) -> &Shape {
        self.0[place].0.shape()
    }

    /// Makes the tensor at `place` of each of `slices` the result of a meeting.
    pub(super) fn share(slices: &mut [Self], place: usize, shared: Shared) {
        let entries = slices.iter_mut().map(|slice| &mut slice.0[place]);
        match shared {
            Shared::Norm(norm) => {
                let norm = Arc::new(norm);
                entries.for_each(|entry| entry.1 = Some(norm.clone()));
            }
            Shared::Value(value) => {
                let value = Held::on_device(unranked(value));
                entries.for_each(|entry| *entry = (value.clone(), None));
            }
        }
    }

    fn request(self) -> Requested {
        Requested(self.0.into_iter().map(|(held, norm)| (held.request(), norm)).collect())
    }
}

impl Requested {
    fn arrive(self, device: &Device) -> Bundle {
        let entry = |(coming, norm): (Coming, Option<Arc<Norm>>)| {
            let (tensor, held) = coming.arrive(device);
            Entry { tensor, norm: norm.map(Arc::unwrap_or_clone), held, kept: None }
        };
        Bundle(self.0.into_iter().map(entry).collect())
    }
}
