//! Which samples of a spool a corpus holds, worked out and never stored.

use std::sync::Arc;

use super::spool::{List, Spool};
use crate::{Key, Result, hold_out::bound};

/// The samples that are left after each of a series of hold-outs, and whether it is the held-out side that is left.
#[derive(Clone, Debug, Default)]
pub(super) struct Selection(Vec<(Rule, bool)>);

/// Which of the samples that come to a hold-out it holds out.
#[derive(Clone, Debug)]
pub(super) enum Rule {
    /// Cuts `total` samples into `held` even stretches, and draws one from each.
    Position { total: u64, held: u64, key: Key },
    /// Those whose text draws a number under `below`. `before` counts them up to each block, and up to the end.
    Content { key: Key, below: u64, before: Arc<[u64]> },
}

impl Selection {
    pub(super) fn then(&self, rule: &Rule, is_held: bool) -> Self {
        Self([&self.0[..], &[(rule.clone(), is_held)]].concat())
    }

    /// How many of the selected samples come before `block`, which may be the one past the last.
    pub(super) fn rank(&self, spool: &Spool, block: usize) -> u64 {
        self.0.iter().fold(spool.ids(block).start, |at, (rule, is_held)| rule.rank(at, block, *is_held))
    }

    /// The selected samples, with their ids, among the `lines` of `block`.
    pub(super) fn of<'a>(&self, spool: &Spool, block: usize, lines: &'a str) -> Vec<(u64, &'a str)> {
        let mut samples: Vec<_> = spool.ids(block).zip(lines.split_terminator('\n')).collect();
        let mut first = spool.ids(block).start;
        for (rule, is_held) in &self.0 {
            let mut places = first..;
            samples.retain(|(_, text)| places.next().is_some_and(|at| rule.holds_out(at, text) == *is_held));
            first = rule.rank(first, block, *is_held);
        }
        samples
    }

    /// The rule that holds out about `fraction` of this selection by their text, and leaves neither side empty.
    pub(super) fn by_content(&self, spool: &Spool, fraction: f64, key: Key) -> Result<Rule> {
        let wanted = bound(fraction);
        let (before, [lowest, highest]) = self.count_draws(spool, key, wanted)?;
        let below = if fraction > 0.0 && lowest < highest { wanted.clamp(lowest + 1, highest) } else { 0 };
        let before = if below == wanted { before } else { self.count_draws(spool, key, below)?.0 };
        Ok(Rule::Content { key, below, before: before.into() })
    }

    /// The running count of draws under `below`, block by block, and the lowest and the highest draw.
    fn count_draws(&self, spool: &Spool, key: Key, below: u64) -> Result<(Vec<u64>, [u64; 2])> {
        let (mut before, mut held, mut range) = (vec![0], 0, [u64::MAX, 0]);
        for block in 0..spool.blocks(List::Samples) {
            for (_, text) in self.of(spool, block, &spool.read(List::Samples, block)?) {
                let drawn = draw(key, text);
                held += u64::from(drawn < below);
                range = [range[0].min(drawn), range[1].max(drawn)];
            }
            before.push(held);
        }
        Ok((before, range))
    }

    /// All that decides the selection, as text.
    pub(super) fn recipe(&self) -> String {
        let part = |(rule, is_held): &(Rule, bool)| match rule {
            Rule::Position { held: 0, .. } if !is_held => String::new(),
            Rule::Position { held, key, .. } => format!(" {held} {} {is_held}", key.bits()),
            Rule::Content { key, below, .. } => format!(" below {below} {} {is_held}", key.bits()),
        };
        self.0.iter().map(part).collect()
    }
}

impl Rule {
    /// How many samples of one side come before `block`, where `at` of both sides do.
    fn rank(&self, at: u64, block: usize, is_held: bool) -> u64 {
        let held = match self {
            &Self::Position { total, held, key } => drawn_before(at, total, held, key),
            Self::Content { before, .. } => before[block],
        };
        if is_held { held } else { at - held }
    }

    fn holds_out(&self, at: u64, text: &str) -> bool {
        match *self {
            Self::Position { total, held, key } => {
                drawn_before(at + 1, total, held, key) > drawn_before(at, total, held, key)
            }
            Self::Content { key, below, .. } => draw(key, text) < below,
        }
    }
}

/// A row draws by its first text, so that an anchor is on one side with all of its matches.
fn draw(key: Key, row: &str) -> u64 {
    key.named(row.split('\t').next().unwrap_or(row)).bits()
}

/// How many of the samples that [`Rule::Position`] draws come before `at`.
fn drawn_before(at: u64, total: u64, held: u64, key: Key) -> u64 {
    if held == 0 || at >= total {
        return held;
    }
    let (total, held) = (u128::from(total), u128::from(held));
    let begins = |stretch: u128| (stretch * total).div_ceil(held) as u64;
    let stretch = u128::from(at) * held / total;
    let length = begins(stretch + 1) - begins(stretch);
    let drawn = begins(stretch) + key.at(stretch as u64).rng().below(length as usize) as u64;
    stretch as u64 + u64::from(drawn < at)
}
