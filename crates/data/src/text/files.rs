//! Finds the files of a corpus.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{Error, Result};

const TABLE_EXTENSIONS: [&str; 6] = ["csv", "tsv", "psv", "jsonl", "ndjson", "json"];
const ARCHIVE_EXTENSIONS: [&str; 6] = ["zip", "tar", "tgz", "tbz2", "txz", "tzst"];
const PACKED_EXTENSIONS: [&str; 7] = ["gz", "gzip", "zst", "zstd", "bz2", "bzip2", "xz"];

/// How a file came to be part of the corpus.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Found {
    Named,
    InFolder,
    /// In a folder of nothing but archives. Beside other files an archive is often the download that they came from.
    AmongArchives,
    /// A link in a folder that leads nowhere.
    Dangling,
}

type Visit<'a> = &'a mut dyn FnMut(&Path, Found) -> Result<()>;

/// Visits each file of `paths`, those of a folder in order of name.
pub(super) fn walk(paths: &[PathBuf], visit: Visit) -> Result<()> {
    for path in paths {
        let kind = fs::metadata(path).map_err(Error::io(path))?;
        if kind.is_dir() {
            let mut only_archives = None;
            walk_folder(path, &mut Vec::new(), &mut |file, found| {
                if only_archives.is_none() {
                    only_archives = Some(has_extension(file, &ARCHIVE_EXTENSIONS) && holds_only_archives(path)?);
                }
                visit(
                    file,
                    if found == Found::InFolder && only_archives == Some(true) { Found::AmongArchives } else { found },
                )
            })?;
        } else if kind.is_file() {
            visit(path, Found::Named)?;
        } else {
            return Err(Error::invalid(path, "is a pipe or a device", "save the text to a file first"));
        }
    }
    Ok(())
}

fn holds_only_archives(folder: &Path) -> Result<bool> {
    let mut only_archives = true;
    walk_folder(folder, &mut Vec::new(), &mut |file, _| {
        only_archives &= has_extension(file, &ARCHIVE_EXTENSIONS);
        Ok(())
    })?;
    Ok(only_archives)
}

fn walk_folder(folder: &Path, above: &mut Vec<PathBuf>, visit: Visit) -> Result<()> {
    let real = fs::canonicalize(folder).map_err(Error::io(folder))?;
    if above.contains(&real) {
        return Ok(());
    }
    above.push(real);
    let entries = fs::read_dir(folder).map_err(Error::io(folder))?;
    let mut names: Vec<_> =
        entries.map(|entry| Ok(entry?.file_name())).collect::<Result<_, _>>().map_err(Error::io(folder))?;
    names.sort_unstable();
    for name in names.iter().filter(|name| !is_clutter(&name.to_string_lossy())) {
        let path = folder.join(name);
        match fs::metadata(&path) {
            Ok(kind) if kind.is_dir() => walk_folder(&path, above, visit)?,
            Ok(kind) if kind.is_file() => visit(&path, Found::InFolder)?,
            Ok(_) => {}
            Err(_) if path.is_symlink() => visit(&path, Found::Dangling)?,
            Err(cause) => return Err(Error::io(&path)(cause)),
        }
    }
    above.pop();
    Ok(())
}

/// What systems, editors and publishers leave beside the data.
pub(super) fn is_clutter(name: &str) -> bool {
    let name = &*name.to_lowercase();
    name.starts_with('.')
        || matches!(name, "@eadir" | "$recycle.bin" | "system volume information")
        || name.starts_with("~$")
        || matches!(
            name,
            "__macosx" | "thumbs.db" | "desktop.ini" | "_success" | "dataset_info.json" | "dataset_infos.json"
        )
        || matches!(name.split('.').next(), Some("readme" | "license" | "licence"))
}

pub(super) fn has_table_extension(path: &Path) -> bool {
    has_extension(path, &TABLE_EXTENSIONS)
}

/// Whether the last extension of `path`, that of its compression aside, is one of `extensions`.
fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let extension = name.rsplit('.').find(|part| !PACKED_EXTENSIONS.contains(part));
    name.contains('.') && extension.is_some_and(|extension| extensions.contains(&extension))
}
