//! A file of results that appears whole or not at all.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::{Error, Result, durable};

/// As many symbolic links in a row as Linux follows.
const MOST_LINKS: usize = 40;

/// A file that is written under a name of its own, and takes its real name at [`Self::finish`].
///
/// Dropping it before that leaves nothing behind. Of two drafts of one path, the one that finishes last stays.
#[derive(Debug)]
pub struct Draft {
    /// As the user named it.
    path: PathBuf,
    target: PathBuf,
    file: NamedTempFile,
}

impl Draft {
    /// Starts a file for `path`, making its folder if need be. A symbolic link stays, and its target is replaced.
    pub fn create(path: &Path) -> Result<Self> {
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => return Err(Error::invalid(path, "is a folder", "name a file")),
            Ok(found) if !found.is_file() => return Err(Error::invalid(path, "is a pipe or a device", "name a file")),
            _ => {}
        }
        let target = behind_links(path)?;
        let file = file_beside(&target).map_err(Error::io(path))?;
        Ok(Self { path: path.to_owned(), target, file })
    }

    /// Writes `bytes` to `path`, whole or not at all.
    pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
        let mut draft = Self::create(path)?;
        draft.write_all(bytes).map_err(Error::io(path))?;
        draft.finish()
    }

    /// The open file, for writers that seek or that want a handle of their own.
    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Puts the file in place of any that was there.
    pub fn finish(self) -> Result<()> {
        durable::persist(self.file, &self.target).map_err(Error::io(&self.path))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file().flush()
    }
}

/// Where `path` leads, whether or not a file is there yet.
fn behind_links(path: &Path) -> Result<PathBuf> {
    let mut target = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(next) = fs::read_link(&target) else { return Ok(target) };
        target.pop();
        target.push(next);
    }
    Err(Error::invalid(path, "is a symbolic link in a loop", "remove it, or name another file"))
}

fn file_beside(target: &Path) -> io::Result<NamedTempFile> {
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // Made by hand, the draft gets ordinary permissions and not those of a temporary file.
    tempfile::Builder::new().prefix(".draft").make_in(folder, |path| File::create_new(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drafts_of_one_path_do_not_mix_and_a_dropped_one_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rows.csv");
        let mut drafts = [(); 3].map(|()| Draft::create(&path).unwrap());
        for _ in 0..2 {
            drafts.iter_mut().zip(b"abc").for_each(|(draft, &letter)| draft.write_all(&[letter]).unwrap());
        }
        assert!(!path.exists());
        let [first, second, dropped] = drafts;
        first.finish().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"aa");
        second.finish().unwrap();
        drop(dropped);
        assert_eq!(fs::read(&path).unwrap(), b"bb");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    #[cfg(unix)]
    fn links_are_followed_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for (link, target) in [("first", "second"), ("second", "deep/rows.csv"), ("loop", "loop")] {
            std::os::unix::fs::symlink(target, path(link)).unwrap();
        }
        for content in [b"new", b"two"] {
            Draft::save(&path("first"), content).unwrap();
            assert!(path("first").is_symlink() && path("second").is_symlink());
            assert_eq!(fs::read(path("deep/rows.csv")).unwrap(), content);
        }
        assert!(Draft::create(&path("loop")).unwrap_err().to_string().contains("in a loop"));
    }
}
