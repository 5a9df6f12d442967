//! Reads a parameter's block while the one before it is in use.
//!
//! Every step asks for blocks in the same order, so no model has to announce anything: the block that followed the
//! last two before is the one to read next. Two are needed, since the backward pass meets the same blocks in reverse.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use super::{Arriving, Place, Stored};

/// Where one block is now. It is zeros if it has never been written.
#[derive(Debug, Default)]
pub(super) struct Home(Mutex<Option<Stored>>);

impl Home {
    pub(super) fn get(&self) -> Option<Stored> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn set(&self, stored: Option<Stored>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = stored;
    }
}

/// It holds one block's memory at most.
#[derive(Default)]
pub(super) struct ReadAhead {
    /// The addresses of the last two homes that were read.
    last: [usize; 2],
    followers: HashMap<[usize; 2], Weak<Home>>,
    pending: Option<(Weak<Place>, Arriving)>,
}

impl ReadAhead {
    /// The block in `home`, if it has been written.
    pub(super) fn read(&mut self, home: &Arc<Home>) -> Option<Vec<f32>> {
        self.followers.insert(self.last, Arc::downgrade(home));
        self.last = [self.last[1], Arc::as_ptr(home).addr()];
        let values =
            home.get().map(|stored| self.take_pending(&stored).unwrap_or_else(|| stored.request()).into_values());

        let next = self.followers.get(&self.last).and_then(Weak::upgrade).and_then(|home| home.get());
        self.pending = next.map(|stored| (Arc::downgrade(&stored.place), stored.request()));
        values
    }

    /// The read that is under way, if it is of `stored`. A block that was written meanwhile has another place.
    fn take_pending(&mut self, stored: &Stored) -> Option<Arriving> {
        let (place, arriving) = self.pending.take()?;
        (place.as_ptr() == Arc::as_ptr(&stored.place)).then_some(arriving)
    }
}

impl fmt::Debug for ReadAhead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReadAhead")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ops::cpu::Host, store::Tier};

    #[test]
    fn from_the_second_round_on_each_block_is_read_early_and_never_stale() {
        let folder = tempfile::tempdir().unwrap();
        let (tier, mut ahead) = (Tier::disk(folder.path()).unwrap(), ReadAhead::default());
        let homes = [(); 3].map(|()| Arc::<Home>::default());
        let write = |block: usize, value: f32| homes[block].set(Some(tier.write(Host::from_vec(vec![value], [1]))));
        (0..3).for_each(|block| write(block, block as f32));

        for (turn, block) in [0, 1, 2, 2, 1, 0].into_iter().cycle().take(20).enumerate() {
            let wanted = Arc::as_ptr(&homes[block].get().unwrap().place);
            assert_eq!(ahead.pending.as_ref().is_some_and(|(place, _)| place.as_ptr() == wanted), turn >= 8, "{turn}");
            assert_eq!(ahead.read(&homes[block]), Some(vec![block as f32]));
        }
        write(2, 9.0);
        assert_eq!(ahead.read(&homes[2]), Some(vec![9.0]));
    }
}
