//! The corpus that a run began with. An epoch's order depends on every sentence, so after a file has come or gone only
//! the cached sentences can carry the run on.

use std::path::{Path, PathBuf};

use lowburn_data::{Skipped, roster::Member, text::Corpus};

use crate::{
    Result,
    tasks::{
        note,
        roster::{Changes, Role, Roster, Row},
    },
};

/// Gives the run in `folder` its roster, of the files in `paths` from which `whole` was read.
pub(super) fn record(folder: &Path, paths: &[PathBuf], whole: &Corpus) -> Result<()> {
    let entry = std::path::absolute(whole.cache_entry()).unwrap_or_default().to_string_lossy().into_owned();
    Roster::record(folder, whole.fingerprint(), entry, |add| {
        Corpus::each_file(paths, &mut |file| add(Row::new(0, Role::Train, file)));
    })
}

/// The corpus of the run in `folder`, and the files that came too late for it. `open` reads `paths` as they are now.
pub(super) fn resume(
    folder: &Path,
    paths: &[PathBuf],
    open: impl FnOnce() -> Result<Corpus>,
) -> Result<(Corpus, Vec<Skipped>)> {
    let Some(roster) = Roster::open(folder) else { return Ok((open()?, Vec::new())) };
    let mut changes = Changes::default();
    changes.compare(&roster, 0, |add: &mut dyn FnMut(Member)| Corpus::each_file(paths, add), |_, _| ())?;
    let has_changed = changes.lost.count + changes.added.count > 0;
    let is_the_runs = |corpus: &Corpus| corpus.fingerprint() == roster.fingerprint;
    if has_changed
        && changes.are_few()
        && let Some(cached) = Corpus::from_cache(Path::new(&roster.basis), paths).filter(is_the_runs)
    {
        note(format!("warning: {}; it goes on with its own sentences, from the cache", changes.describe("files")));
        return Ok((cached, changes.latecomers().collect()));
    }
    // Files that were renamed or compressed may still give the same sentences.
    let corpus = open()?;
    if has_changed && !is_the_runs(&corpus) { Err(changes.refusal(&roster, "files")) } else { Ok((corpus, Vec::new())) }
}
