//! Which samples of a spool a corpus holds, worked out and never stored.

use crate::Key;

/// The samples that are left after each of a series of hold-outs.
#[derive(Clone, Debug, Default)]
pub(super) struct Selection(Vec<Side>);

/// One side of a hold-out, which cuts `total` samples into `held` even stretches and draws one from each.
#[derive(Clone, Copy, Debug)]
pub(super) struct Side {
    pub(super) total: u64,
    pub(super) held: u64,
    pub(super) key: Key,
    pub(super) is_held: bool,
}

impl Selection {
    pub(super) fn then(&self, side: Side) -> Self {
        Self([&self.0[..], &[side]].concat())
    }

    /// How many of the selected samples come before `id`.
    pub(super) fn rank(&self, id: u64) -> u64 {
        self.0.iter().fold(id, |at, side| if side.is_held { side.held_before(at) } else { at - side.held_before(at) })
    }

    pub(super) fn contains(&self, id: u64) -> bool {
        self.rank(id + 1) > self.rank(id)
    }

    /// All that decides the selection, as text.
    pub(super) fn recipe(&self) -> String {
        let sides = self.0.iter().filter(|side| side.held > 0 || side.is_held);
        sides.map(|side| format!(" {} {} {}", side.held, side.key.bits(), side.is_held)).collect()
    }
}

impl Side {
    fn held_before(&self, at: u64) -> u64 {
        if self.held == 0 || at >= self.total {
            return self.held;
        }
        let (total, held) = (u128::from(self.total), u128::from(self.held));
        let begins = |stretch: u128| (stretch * total).div_ceil(held) as u64;
        let stretch = u128::from(at) * held / total;
        let length = begins(stretch + 1) - begins(stretch);
        let drawn = begins(stretch) + self.key.at(stretch as u64).rng().below(length as usize) as u64;
        stretch as u64 + u64::from(drawn < at)
    }
}
