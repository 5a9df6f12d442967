//! Entries under construction. The writer holds a lock on its draft, so a draft without one was left by a dead process.

use std::{
    collections::BTreeSet,
    fs::{self, DirEntry, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tempfile::NamedTempFile;

const PREFIX: &str = ".draft";
/// Where no lock can tell, a draft that nobody has written to for this long is taken as abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 3600);

/// A new, locked draft in `folder`.
pub(super) fn begin(folder: &Path) -> io::Result<NamedTempFile> {
    let draft = tempfile::Builder::new().prefix(PREFIX).tempfile_in(folder)?;
    // Some file systems have no locks, and age decides there.
    let _ = draft.as_file().try_lock();
    Ok(draft)
}

/// Removes the abandoned drafts in `folder`, the first time that this process uses it.
pub(super) fn clear_once(folder: &Path) {
    static CLEARED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if CLEARED.lock().unwrap_or_else(PoisonError::into_inner).insert(folder.to_owned()) {
        clear(folder);
    }
}

fn clear(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let drafts = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    for path in drafts.filter(|draft| is_abandoned(draft).unwrap_or(false)).map(|draft| draft.path()) {
        // What cannot be removed costs only disk space.
        let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    }
}

fn is_abandoned(draft: &DirEntry) -> io::Result<bool> {
    let facts = fs::metadata(draft.path())?;
    let is_old = facts.modified()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
    // An empty draft may be about to get its lock.
    if facts.is_dir() || facts.len() == 0 {
        return Ok(is_old);
    }
    Ok(match File::options().write(true).open(draft.path())?.try_lock() {
        Ok(()) => true,
        Err(TryLockError::WouldBlock) => false,
        Err(TryLockError::Error(_)) => is_old,
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_drafts_that_nobody_is_writing_are_cleared() {
        let folder = tempfile::tempdir().unwrap();
        let mut alive = begin(folder.path()).unwrap();
        alive.write_all(b"half").unwrap();
        let [dead, just_made, entry] = [".draftdead", ".draftnew", "entry"].map(|name| folder.path().join(name));
        for (path, content) in [(&dead, "half"), (&just_made, ""), (&entry, "whole")] {
            fs::write(path, content).unwrap();
        }
        clear(folder.path());
        assert_eq!([alive.path(), &dead, &just_made, &entry].map(Path::exists), [true, false, true, true]);
    }
}
