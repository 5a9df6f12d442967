//! What has come and gone since a roster was written.

use lowburn_data::{Error as FileError, Skipped, roster::Member};

use super::{Roster, Row};
use crate::{
    Error, Result,
    training::{MOST_LOST, is_few},
};

/// The most sources in one message.
const NAMED: usize = 5;

#[derive(Default)]
pub(crate) struct Changes {
    /// The members of the roster.
    known: u64,
    pub(crate) lost: Sources,
    pub(crate) added: Sources,
}

/// A count of members, and as many of their sources as a run could go on without.
#[derive(Default)]
pub(crate) struct Sources {
    pub(crate) count: u64,
    first: Vec<String>,
}

/// A member of today's index, and whether a row has claimed it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    key: u64,
    id: u32,
    is_claimed: bool,
}

impl Changes {
    /// Compares one `index` of the roster with the members that `list` hands over. `each` is shown every row of it,
    /// with the id that its member has now.
    pub(crate) fn compare(
        &mut self,
        roster: &Roster,
        index: usize,
        list: impl Fn(&mut dyn FnMut(Member)),
        mut each: impl FnMut(Row, Option<u32>),
    ) -> Result<()> {
        let mut candidates = Vec::new();
        list(&mut |member| candidates.push(Candidate { key: member.key, id: member.id, is_claimed: false }));
        candidates.sort_unstable();
        roster.each_row(|row| {
            let Row(row_index, _, _, key, ref source) = row;
            if row_index != index {
                return;
            }
            self.known += 1;
            let now = claim(&mut candidates, key);
            if now.is_none() {
                self.lost.push(source.clone());
            }
            if self.lost.count <= MOST_LOST {
                each(row, now);
            }
        })?;
        candidates.retain(|candidate| !candidate.is_claimed);
        candidates.sort_unstable_by_key(|candidate| candidate.id);
        list(&mut |member| {
            if candidates.binary_search_by_key(&member.id, |candidate| candidate.id).is_ok() {
                self.added.push(member.source);
            }
        });
        Ok(())
    }

    /// Whether the run can go on as the same run.
    pub(crate) fn are_few(&self) -> bool {
        // Nothing is missing for what is added, so even the smallest data set may gain five files.
        is_few(self.lost.count, self.known) && is_few(self.added.count, self.known.max(15))
    }

    /// The changes in words, counted in `unit`.
    pub(crate) fn describe(&self, unit: &str) -> String {
        let parts = [(&self.lost, "gone or changed"), (&self.added, "new")];
        let parts = parts.iter().filter(|(sources, _)| sources.count > 0);
        let parts: Vec<_> =
            parts.map(|(sources, what)| format!("{} {what} ({})", sources.count, sources.some())).collect();
        format!("the run began with {} {unit}, and now finds {}", self.known, parts.join(" and "))
    }

    pub(crate) fn refusal(&self, roster: &Roster, unit: &str) -> Error {
        let cause = format!("cannot resume, because the data is not the same: {}", self.describe(unit));
        let remedy = "put the data back as it was, or start a new run with this one as its --model";
        FileError::invalid(&roster.folder, cause, remedy).into()
    }

    /// The members that came too late for this run.
    pub(crate) fn latecomers(&self) -> impl Iterator<Item = Skipped> {
        self.added.first.iter().map(|source| Skipped::new(source, "it is new or changed since the run began"))
    }
}

/// The id of the first unclaimed candidate with this key. Members with equal keys are so matched in their order.
fn claim(candidates: &mut [Candidate], key: u64) -> Option<u32> {
    let at = candidates.partition_point(|other| other.key < key || other.key == key && other.is_claimed);
    let candidate = candidates.get_mut(at).filter(|candidate| candidate.key == key)?;
    candidate.is_claimed = true;
    Some(candidate.id)
}

impl Sources {
    fn push(&mut self, source: String) {
        self.count += 1;
        self.first.extend((self.count <= MOST_LOST).then_some(source));
    }

    fn some(&self) -> String {
        let more = if self.first.len() > NAMED { " and more" } else { "" };
        self.first[..self.first.len().min(NAMED)].join(", ") + more
    }
}
