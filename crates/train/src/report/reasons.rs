//! Skipped samples, in groups of like reasons. There may be millions, with as many reasons.

use std::cmp::Reverse;

use lowburn_data::Skipped;

use super::clip;

pub(super) const MOST_REASONS: usize = 30;
/// The samples of a group that are kept.
const KEPT: usize = 3;

#[derive(Default)]
pub(crate) struct Reasons {
    /// Each with what its reasons have in common.
    groups: Vec<(String, Group)>,
    others: Group,
}

#[derive(Default)]
pub(crate) struct Group {
    /// That of its first sample.
    pub(crate) reason: String,
    pub(crate) count: u64,
    pub(crate) first: Vec<Skipped>,
}

impl Reasons {
    pub(crate) fn add(&mut self, sample: Skipped) {
        // What follows in brackets is the sample's own detail, and so are figures.
        let reason = clip(sample.reason.split(" (").next().unwrap_or_default());
        let gist = reason.replace(|letter: char| letter.is_ascii_digit(), "");
        let place = self.groups.iter().position(|(other, _)| *other == gist).unwrap_or(self.groups.len());
        if place == self.groups.len() && place < MOST_REASONS {
            self.groups.push((gist, Group { reason, ..Group::default() }));
        }
        let group = self.groups.get_mut(place).map_or(&mut self.others, |(_, group)| group);
        group.count += 1;
        if group.first.len() < KEPT {
            group.first.push(sample);
        }
    }

    /// The largest first, and last the one for all reasons beyond the limit.
    pub(crate) fn groups(self) -> Vec<Group> {
        let mut groups: Vec<_> = self.groups.into_iter().map(|(_, group)| group).collect();
        groups.sort_by_key(|group| Reverse(group.count));
        groups.extend((self.others.count > 0).then(|| Group { reason: "other reasons".into(), ..self.others }));
        groups
    }
}
