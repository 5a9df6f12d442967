//! Streaming a data set as an earlier listing had it, after a few files have come or gone.
//!
//! An epoch's order and each sample's augmentation follow from ids, and one lost file changes every id after it. So a
//! run keeps the list of [`Member`]s that it began with. Later it finds each again by its key, and makes a [`Lineup`].

use std::collections::BTreeMap;

use crate::Skipped;

/// One sample of an index, or one file of a corpus.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its number in this index.
    pub id: u32,
    /// Stands for it in any index of the same data, wherever that has been moved.
    pub key: u64,
    /// Where it is.
    pub source: String,
}

/// A view of an index whose samples can be listed, and put back in an earlier order.
pub trait Listed: Sized {
    /// Every sample of the index, in this view or not, by rising id.
    fn members(&self) -> impl Iterator<Item = Member>;

    /// Whether the sample `id` is in this view.
    fn has(&self, id: u32) -> bool;

    /// A view of the same index that streams as the earlier view did. A lost sample keeps its position, and is skipped.
    fn lined_up(&self, lineup: Lineup) -> Self;
}

/// The samples of an earlier view, each with the id that it has now.
#[derive(Debug, Default)]
pub struct Lineup {
    then: Vec<u32>,
    now: Vec<u32>,
    lost: BTreeMap<u32, Skipped>,
}

impl Lineup {
    /// Adds the sample that had the id `then`, which must be above those before it.
    pub fn push(&mut self, then: u32, now: Result<u32, Skipped>) {
        self.then.push(then);
        self.now.push(now.unwrap_or_else(|lost| {
            self.lost.insert(then, lost);
            u32::MAX
        }));
    }

    /// The number of samples, lost ones included.
    pub fn len(&self) -> usize {
        self.then.len()
    }

    /// Whether it has no sample.
    pub fn is_empty(&self) -> bool {
        self.then.is_empty()
    }
}

#[cfg(feature = "pixels")]
impl Lineup {
    /// The ids that a view of `own` streams. An empty lineup changes nothing.
    pub(crate) fn ids<'a>(&'a self, own: &'a [u32]) -> &'a [u32] {
        if self.is_empty() { own } else { &self.then }
    }

    /// Where one of [`Self::ids`] is in the index now.
    pub(crate) fn find(&self, id: u32) -> Result<u32, Skipped> {
        match self.lost.get(&id) {
            Some(lost) => Err(lost.clone()),
            None => Ok(self.then.binary_search(&id).map_or(id, |at| self.now[at])),
        }
    }

    /// The ids, as they are now, of the samples that are still there.
    pub(crate) fn present(&self) -> Vec<u32> {
        let mut present: Vec<u32> = self.now.iter().copied().filter(|&id| id != u32::MAX).collect();
        present.sort_unstable();
        present
    }
}
