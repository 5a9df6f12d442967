//! The roster of a task whose training and validation data are views of one index, or of one each.

use std::{iter, path::Path};

use lowburn_data::{
    Skipped,
    roster::{Lineup, Listed, Member},
};

use super::{Changes, Role, Roster, Row};
use crate::{
    Result,
    tasks::{note, split::list_held_out},
};

pub(crate) struct Views<'a, S> {
    pub(crate) train: &'a S,
    pub(crate) validation: Option<&'a S>,
    /// Whether `validation` has an index of its own.
    pub(crate) apart: bool,
    pub(crate) fingerprint: String,
    /// What gives labels their meaning, and so must not change.
    pub(crate) labels: String,
}

/// The views that a run began with, in today's indexes.
pub(crate) struct LinedUp<S> {
    pub(crate) train: S,
    pub(crate) validation: Option<S>,
    /// The fingerprint that they had then.
    pub(crate) fingerprint: String,
    /// The samples that have gone or come since.
    pub(crate) left_out: Vec<Skipped>,
}

impl<S: Listed> Views<'_, S> {
    /// Writes the roster and `held-out.csv` of the run in `folder`.
    pub(crate) fn record(&self, folder: &Path) -> Result<()> {
        let held_out = self.validation.filter(|_| !self.apart).into_iter();
        let held_out = held_out.flat_map(|set| set.members().filter(|member| set.has(member.id)));
        list_held_out(folder, ["source"], held_out.map(|member| Ok([member.source])))?;
        Roster::record(folder, self.fingerprint.clone(), self.basis(), |add| {
            for (index, set) in self.indexes().enumerate() {
                set.members().for_each(|member| add(Row::new(index, self.role(index, member.id), member)));
            }
            true
        })
    }

    /// The views of the run in `folder`, if they are not these. It is an error if more than a few samples differ.
    pub(crate) fn line_up(&self, folder: &Path, unit: &str) -> Result<Option<LinedUp<S>>> {
        let Some(roster) = Roster::open(folder).filter(|roster| roster.fingerprint != self.fingerprint) else {
            return Ok(None);
        };
        let (mut changes, mut left_out) = (Changes::default(), Vec::new());
        let (mut train, mut validation) = (Lineup::default(), Lineup::default());
        for (index, set) in self.indexes().enumerate() {
            let list = |add: &mut dyn FnMut(Member)| set.members().for_each(add);
            changes.compare(&roster, index, list, |Row(_, role, then, _, source), now| {
                let lineup = match role {
                    Role::Train => &mut train,
                    Role::Validation => &mut validation,
                    Role::Unused => return,
                };
                let now = now.ok_or_else(|| Skipped::new(source, "it has gone or changed since the run began"));
                left_out.extend(now.clone().err());
                lineup.push(then, now);
            })?;
        }
        let has_changed = changes.lost.count + changes.added.count > 0;
        match changes.are_few() && roster.basis == self.basis() {
            false if has_changed => return Err(changes.refusal(&roster, unit)),
            false => return Ok(None),
            true if has_changed => note(format!("warning: {}; it goes on without those", changes.describe(unit))),
            true => {}
        }
        left_out.extend(changes.latecomers());
        let source = self.indexes().last().unwrap_or(self.train);
        let validation = (!validation.is_empty()).then(|| source.lined_up(validation));
        Ok(Some(LinedUp { train: self.train.lined_up(train), validation, fingerprint: roster.fingerprint, left_out }))
    }

    fn indexes(&self) -> impl Iterator<Item = &S> {
        iter::once(self.train).chain(self.validation.filter(|_| self.apart))
    }

    fn role(&self, index: usize, id: u32) -> Role {
        if index == 0 && self.train.has(id) {
            Role::Train
        } else if index == usize::from(self.apart) && self.validation.is_some_and(|set| set.has(id)) {
            Role::Validation
        } else {
            Role::Unused
        }
    }

    fn basis(&self) -> String {
        format!("{} indexes, {}", self.indexes().count(), self.labels)
    }
}
