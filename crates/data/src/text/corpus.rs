//! The sentences of any number of files.

use std::{fmt, path::PathBuf, sync::Arc};

use xxhash_rust::xxh3::xxh3_128;

use super::{
    CorpusOptions, Sentence, index,
    notes::{Rooted, Roots},
    roles::Kind,
    selection::{Rule, Selection},
    spool::{List, Spool},
    stream::Stream,
};
use crate::{Bytes, Error, Key, Result, Skipped};

/// The sentences of any number of files, indexed and ready to stream. Clones share the index.
#[derive(Clone)]
pub struct Corpus {
    pub(super) spool: Arc<Spool>,
    selection: Selection,
    /// The paths as they were named this time.
    pub(super) roots: Arc<Roots>,
    notes: Arc<[String]>,
}

impl Corpus {
    /// Reads files, folders and archives of text, CSV, JSON, Excel and Parquet, or finds them in the cache.
    ///
    /// It is an error if they hold no sentence.
    pub fn open(paths: &[PathBuf], options: &CorpusOptions) -> Result<Self> {
        Self::of(paths, options, Kind::Sentences)
    }

    pub(super) fn of(paths: &[PathBuf], options: &CorpusOptions, kind: Kind) -> Result<Self> {
        let roots = Roots::new(paths);
        Ok(Self::whole(index::spool(&roots, options, kind)?, roots))
    }

    pub(super) fn whole(spool: Spool, roots: Roots) -> Self {
        let notes = spool.summary.notes.iter().map(|note| roots.join(note)).collect();
        Self { spool: Arc::new(spool), selection: Selection::default(), roots: Arc::new(roots), notes }
    }

    /// The number of sentences.
    pub fn len(&self) -> u64 {
        self.selection.rank(&self.spool, self.spool.blocks(List::Samples))
    }

    /// Whether there is no sentence, as may be after [`Self::hold_out`].
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What a user should hear about how the files were read: the split, columns, header and encoding of each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// How many sentences of the files were cut to [`SENTENCE_LIMIT`](super::SENTENCE_LIMIT).
    pub fn cut_count(&self) -> u64 {
        self.spool.summary.cut
    }

    /// How many items [`Self::skipped`] gives.
    pub fn skipped_count(&self) -> u64 {
        self.spool.summary.skips
    }

    /// All that was left out of the files, read back from the cache. Both parts of a hold-out give the same list.
    pub fn skipped(&self) -> impl Iterator<Item = Skipped> + Send + use<> {
        let (spool, roots) = (self.spool.clone(), self.roots.clone());
        (0..spool.blocks(List::Skips)).flat_map(move |block| {
            let parse = |line: &str| {
                let (source, reason): (Rooted, String) =
                    serde_json::from_str(line).map_err(|cause| spool.damaged(cause))?;
                Ok(Skipped { source: roots.join(&source), reason })
            };
            let skips: Result<Vec<_>> =
                spool.read(List::Skips, block).and_then(|lines| lines.lines().map(parse).collect());
            skips.unwrap_or_else(|error| vec![Skipped::new(spool.path.display(), error)])
        })
    }

    /// Names these sentences in this order, whatever files they came from. Equal fingerprints give equal streams.
    pub fn fingerprint(&self) -> String {
        let recipe = format!("{}{}", self.spool.summary.fingerprint, self.selection.recipe());
        format!("{:032x}", xxh3_128(recipe.as_bytes()))
    }

    /// The most memory that the indexing pass, the index and one stream take.
    pub fn memory(&self) -> Bytes {
        // While the index grows by doubling, the old and the new copy take up to three times its size.
        index::BUFFERS + self.spool.summary.reader + self.spool.index_bytes() * 3 + Stream::memory(&self.spool)
    }

    /// Splits into the sentences to train on and those held out: `fraction` of them, but no more than `at_most`.
    ///
    /// The held-out ones are drawn evenly from start to end. Any fraction above 0 holds out at least one sentence,
    /// and at least one is left to train on.
    pub fn hold_out(&self, fraction: f64, at_most: u64, key: Key) -> (Self, Self) {
        let total = self.len();
        let wanted = ((total as f64 * fraction).round() as u64).max(u64::from(fraction > 0.0));
        let held = wanted.min(at_most).min(total.saturating_sub(1));
        self.sides(&Rule::Position { total, held, key })
    }

    /// As [`Self::hold_out`], but each sentence is held out with the chance `fraction`, drawn from `key` and its own
    /// text. So copies stay together, and adding sentences moves no other across, unless a side would have been empty
    /// and was given one.
    pub fn hold_out_by_content(&self, fraction: f64, key: Key) -> Result<(Self, Self)> {
        Ok(self.sides(&self.selection.by_content(&self.spool, fraction, key)?))
    }

    fn sides(&self, rule: &Rule) -> (Self, Self) {
        let side = |is_held| Self { selection: self.selection.then(rule, is_held), ..self.clone() };
        (side(false), side(true))
    }

    /// `count` sentences, drawn evenly from start to end, or all if there are fewer.
    pub fn at_most(&self, count: u64, key: Key) -> Self {
        if self.len() > count { self.hold_out(1.0, count, key).1 } else { self.clone() }
    }

    /// Each sentence once, from position `start` on, without reading what comes before it.
    ///
    /// With a key, the order is a shuffle across all files that depends only on the key and the sentences. With
    /// `None` it is file order. The stream ends after an error.
    pub fn stream(&self, order: Option<Key>, start: u64) -> impl Iterator<Item = Result<Sentence>> + Send + use<> {
        Stream::new(self.spool.clone(), self.selection.clone(), order, start)
    }

    pub(super) fn damaged(&self) -> Error {
        self.spool.damaged("a row lacks a field")
    }
}

impl fmt::Debug for Corpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Corpus").field("len", &self.len()).field("cache", &self.spool.path).finish_non_exhaustive()
    }
}
