//! Activations that wait: the newest stay on the device while there is room, and the oldest go to the slower tier.
//!
//! A step uses its activations like a stack. What is soon used up, such as every gradient, is then never written.

use std::{
    cell::RefCell,
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use burn::tensor::{Device, Shape, Tensor};

use super::{Arriving, Stored, Tier};

/// Some room on the device, in front of a slower tier.
#[derive(Debug)]
pub struct Shelf<'a> {
    tier: &'a Tier,
    room: u64,
    taken: Arc<AtomicU64>,
    /// Oldest first. Some have been used up since.
    queue: RefCell<VecDeque<Weak<Slot>>>,
}

/// A plain tensor of any rank, wherever it is. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Held(Arc<Slot>);

#[derive(Debug)]
struct Slot {
    shape: Shape,
    spot: Mutex<Spot>,
}

#[derive(Debug)]
enum Spot {
    OnDevice { tensor: Box<Tensor<1>>, _claim: Option<Claim> },
    Away(Stored),
}

/// Bytes of a shelf's room, until it is dropped.
#[derive(Debug)]
struct Claim {
    bytes: u64,
    taken: Arc<AtomicU64>,
}

/// A held tensor that has been asked for. With it comes the copy that goes on waiting, if there is one.
pub(crate) enum Coming {
    Here(Tensor<1>, Option<Held>),
    OnItsWay(Arriving, Held),
}

impl<'a> Shelf<'a> {
    /// With no `room`, every tensor goes straight to `tier`.
    pub fn new(tier: &'a Tier, room: u64) -> Self {
        Self { tier, room, taken: Arc::default(), queue: RefCell::default() }
    }

    /// Until [`Shelf::wait`], the tensors that had to give way may still take their memory.
    pub(crate) fn put(&self, tensor: Tensor<1>) -> Held {
        let bytes = (tensor.shape().num_elements() * size_of::<f32>()) as u64;
        self.taken.fetch_add(bytes, Ordering::Relaxed);
        let held = Held::new(tensor, Some(Claim { bytes, taken: self.taken.clone() }));
        let mut queue = self.queue.borrow_mut();
        queue.push_back(Arc::downgrade(&held.0));
        while self.taken.load(Ordering::Relaxed) > self.room {
            let oldest = queue.pop_front().expect("only tensors in the queue take room");
            oldest.upgrade().inspect(|slot| slot.move_to(self.tier));
        }
        held
    }

    /// Waits for the writes that are under way.
    pub(crate) fn wait(&self) {
        self.tier.wait();
    }
}

impl Held {
    /// One that stays on its device.
    pub(crate) fn on_device(tensor: Tensor<1>) -> Self {
        Self::new(tensor, None)
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.0.shape
    }

    /// Starts to bring it to the device. The last holder of one that is there gets the tensor for itself, to write over.
    pub(crate) fn request(self) -> Coming {
        let is_last = Arc::strong_count(&self.0) == 1;
        match &*self.0.spot() {
            Spot::OnDevice { tensor, .. } => Coming::Here(Tensor::clone(tensor), (!is_last).then(|| self.clone())),
            Spot::Away(stored) => Coming::OnItsWay(stored.request(), self.clone()),
        }
    }

    fn new(tensor: Tensor<1>, claim: Option<Claim>) -> Self {
        let shape = tensor.shape();
        Self(Arc::new(Slot { shape, spot: Mutex::new(Spot::OnDevice { tensor: Box::new(tensor), _claim: claim }) }))
    }
}

impl Coming {
    pub(crate) fn arrive(self, device: &Device) -> (Tensor<1>, Option<Held>) {
        match self {
            Self::Here(tensor, held) => (tensor, held),
            Self::OnItsWay(arriving, held) => (arriving.into_tensor(device), Some(held)),
        }
    }
}

impl Slot {
    fn spot(&self) -> MutexGuard<'_, Spot> {
        self.spot.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn move_to(&self, tier: &Tier) {
        let mut spot = self.spot();
        if let Spot::OnDevice { tensor, .. } = &*spot {
            *spot = Spot::Away(tier.keep(Tensor::clone(tensor)));
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ops::{
        cpu::Host,
        testing::{cases, numbers},
    };

    fn is_near(held: &Held) -> bool {
        matches!(*held.0.spot(), Spot::OnDevice { .. })
    }

    #[test]
    fn what_is_used_up_in_time_pushes_nothing_out_and_may_be_written_over() {
        let tier = Tier::host();
        let shelf = Shelf::new(&tier, 80);
        let put = || shelf.put(Host::from_vec(vec![1.0; 10], [10]).into_tensor());
        let lasting = put();
        for _ in 0..5 {
            let (tensor, copy) = put().request().arrive(&Device::flex());
            assert!(copy.is_none() && Host::new(tensor).is_unshared() && is_near(&lasting));
        }
        let newer = [put(), put()];
        assert!(!is_near(&lasting) && newer.iter().all(is_near));
    }

    proptest! {
        #![proptest_config(cases(30))]

        #[test]
        fn every_tensor_comes_back_and_only_the_newest_take_the_room(
            room in 0u64..3000,
            moves in prop::collection::vec((1usize..300, any::<prop::sample::Index>(), any::<bool>()), 1..40),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let tier = Tier::disk(folder.path()).unwrap();
            let (shelf, mut all) = (Shelf::new(&tier, room), Vec::new());
            for (key, (len, index, frees)) in moves.into_iter().enumerate() {
                let values = numbers(key as u64, len);
                all.push((shelf.put(Host::from_vec(values.clone(), [len]).into_tensor()), values));
                let near = all.iter().filter(|(held, _)| is_near(held)).map(|(_, values)| 4 * values.len() as u64);
                prop_assert!(near.sum::<u64>() <= room && all.is_sorted_by_key(|(held, _)| is_near(held)));
                if frees {
                    let (held, values) = all.remove(index.index(all.len()));
                    prop_assert_eq!(Host::new(held.request().arrive(&Device::flex()).0).to_vec(), values);
                }
            }
        }
    }
}
