//! Syncing, renaming and locking files, on file systems that do these badly or not at all.
//!
//! Network shares and FUSE mounts may have no sync and no locks, and Windows refuses to rename what a virus scanner
//! has open. None of that is a reason to end a run.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::Path,
    thread,
    time::Duration,
};

use tempfile::NamedTempFile;

const RENAME_TRIES: u32 = 50;
const RENAME_PAUSE: Duration = Duration::from_millis(100);

/// What came of asking for a file's lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// It is this process's until the file is closed.
    Taken,
    /// Another process has it.
    Busy,
    /// The file system has no locks.
    Unsupported,
}

/// Takes the lock of `file`, without waiting.
pub fn try_lock(file: &File) -> io::Result<Lock> {
    lock_from(file.try_lock())
}

fn lock_from(answer: Result<(), TryLockError>) -> io::Result<Lock> {
    match answer {
        Ok(()) => Ok(Lock::Taken),
        Err(TryLockError::WouldBlock) => Ok(Lock::Busy),
        Err(TryLockError::Error(cause)) if is_unsupported(&cause) => Ok(Lock::Unsupported),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Makes `file` survive a power cut, on file systems that can. A disk that is full or failing is still an error.
pub fn sync(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|cause| if is_unsupported(&cause) { Ok(()) } else { Err(cause) })
}

/// Renames a file or a folder, replacing a file at `to`. While another program holds either, it tries for 5 seconds.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    patiently(is_in_use, || fs::rename(from, to))
}

/// Syncs `draft`, and puts it in place of `to`. A draft that cannot be put there is removed.
pub fn persist(mut draft: NamedTempFile, to: &Path) -> io::Result<()> {
    sync(draft.as_file())?;
    // `NamedTempFile::persist` hands Windows the paths as they are, so it fails on those of over 260 characters.
    rename(draft.path(), to)?;
    draft.disable_cleanup(true);
    Ok(())
}

/// Whether Windows refused because another program has the file open, or a file in the folder.
pub fn is_in_use(cause: &io::Error) -> bool {
    // ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION and ERROR_LOCK_VIOLATION.
    cfg!(windows) && matches!(cause.raw_os_error(), Some(5 | 32 | 33))
}

fn patiently(will_pass: fn(&io::Error) -> bool, mut attempt: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    for _ in 0..RENAME_TRIES {
        match attempt() {
            Err(cause) if will_pass(&cause) => thread::sleep(RENAME_PAUSE),
            result => return result,
        }
    }
    attempt()
}

fn is_unsupported(cause: &io::Error) -> bool {
    #[cfg(unix)]
    const CODES: &[i32] = &[libc::ENOLCK, libc::ENOTSUP, libc::ENOTTY, libc::EINVAL];
    // ERROR_INVALID_FUNCTION and ERROR_NOT_SUPPORTED.
    #[cfg(not(unix))]
    const CODES: &[i32] = &[1, 50];
    cause.kind() == io::ErrorKind::Unsupported || cause.raw_os_error().is_some_and(|code| CODES.contains(&code))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_lock_is_busy_until_its_file_is_closed() {
        let first = NamedTempFile::new().unwrap();
        let second = first.reopen().unwrap();
        assert_eq!(try_lock(first.as_file()).unwrap(), Lock::Taken);
        assert_eq!(try_lock(&second).unwrap(), Lock::Busy);
        drop(first);
        assert_eq!(try_lock(&second).unwrap(), Lock::Taken);
    }

    #[test]
    #[cfg(unix)]
    fn a_file_system_without_locks_is_no_error_and_a_failing_one_is() {
        let answer = |code| lock_from(Err(TryLockError::Error(io::Error::from_raw_os_error(code))));
        for code in [libc::ENOLCK, libc::ENOTSUP, libc::ENOSYS] {
            assert_eq!(answer(code).unwrap(), Lock::Unsupported);
        }
        assert!(answer(libc::EIO).is_err() && answer(libc::ENOSPC).is_err());
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn what_cannot_be_synced_is_no_error() {
        let (_reader, writer) = io::pipe().unwrap();
        let pipe = File::from(std::os::fd::OwnedFd::from(writer));
        assert!(pipe.sync_all().is_err());
        sync(&pipe).unwrap();
    }

    #[test]
    fn only_a_failure_that_will_pass_is_tried_again() {
        let is_busy = |cause: &io::Error| cause.kind() == io::ErrorKind::ResourceBusy;
        let run = |mut failures: Vec<io::ErrorKind>| {
            patiently(is_busy, || failures.pop().map_or(Ok(()), |kind| Err(kind.into())))
        };
        assert!(run(vec![io::ErrorKind::ResourceBusy; 2]).is_ok());
        assert!(run(vec![io::ErrorKind::NotFound]).is_err());
    }

    #[test]
    fn a_draft_replaces_its_file_or_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        for content in ["first", "second"] {
            let mut draft = NamedTempFile::new_in(&folder).unwrap();
            draft.write_all(content.as_bytes()).unwrap();
            persist(draft, &path).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
        assert!(persist(NamedTempFile::new_in(&folder).unwrap(), &folder.path().join("absent/file")).is_err());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
