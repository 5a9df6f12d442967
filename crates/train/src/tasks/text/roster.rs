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

/// Where a corpus comes from.
pub(super) struct Origin {
    paths: Vec<PathBuf>,
    /// The sum of the keys of the files that were there before it was read.
    files: u64,
}

impl Origin {
    pub(super) fn new(paths: &[PathBuf]) -> Self {
        let mut files = 0u64;
        Corpus::each_file(paths, &mut |file| files = files.wrapping_add(file.key));
        Self { paths: paths.into(), files }
    }

    /// Gives the run in `folder` its roster, unless the files are no longer those from which `whole` was read.
    pub(super) fn record(&self, folder: &Path, whole: &Corpus) -> Result<()> {
        let entry = std::path::absolute(whole.cache_entry()).unwrap_or_default().to_string_lossy().into_owned();
        Roster::record(folder, whole.fingerprint(), entry, |add| self.list(add))
    }

    /// Hands over the files as they are now, and returns whether they are still the same.
    fn list(&self, add: &mut dyn FnMut(Row)) -> bool {
        let mut files = 0u64;
        Corpus::each_file(&self.paths, &mut |file| {
            files = files.wrapping_add(file.key);
            add(Row::new(0, Role::Train, file));
        });
        files == self.files
    }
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn files_that_went_away_after_they_were_read_give_no_roster() {
        let folder = tempfile::tempdir().unwrap();
        let [file, away] = ["corpus.txt", "away"].map(|name| folder.path().join(name));
        fs::create_dir(folder.path().join("checkpoint")).unwrap();
        fs::write(&file, "One sentence.\nAnd another.\n").unwrap();
        let origin = Origin::new(std::slice::from_ref(&file));
        for (from, to, is_recorded) in [(&file, &away, false), (&away, &file, true)] {
            fs::rename(from, to).unwrap();
            Roster::record(folder.path(), String::new(), String::new(), |add| origin.list(add)).unwrap();
            assert_eq!(Roster::open(folder.path()).is_some(), is_recorded);
        }
    }
}
