//! Finds the tables and the folders of sensor files among the paths that the user gave.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use super::options::Options;
use crate::{Error, Result};

/// A folder of tables is known by this one.
const MAIN_TABLE: &str = "sample_data.json";
const LIDARSEG_TABLE: &str = "lidarseg.json";

/// Where the parts of one data set lie.
pub(super) struct Layout {
    /// The version folder.
    pub tables: PathBuf,
    /// Its name, such as `v1.0-mini`.
    pub version: String,
    /// The folders that the tables' file names may be relative to, in the order given.
    pub roots: Vec<PathBuf>,
    /// `lidarseg.json`, which is a download of its own and often lies under another root.
    pub lidarseg: Option<PathBuf>,
}

impl Layout {
    pub fn find(paths: &[PathBuf], options: &Options) -> Result<Self> {
        let (mut roots, mut versions) = (Vec::new(), Vec::new());
        for path in paths {
            let folders = subfolders(path)?;
            roots.push(root_of(path)?);
            let own = path.join(MAIN_TABLE).is_file();
            // The tables may also lie right beside the sensor files.
            roots.extend((own && !folders.is_empty()).then(|| path.clone()));
            let found = if own { vec![path.clone()] } else { folders };
            for folder in found.into_iter().filter(|folder| folder.join(MAIN_TABLE).is_file()) {
                if !versions.iter().any(|known: &PathBuf| same_folder(known, &folder)) {
                    versions.push(folder);
                }
            }
        }
        let first = paths.first().map_or(Path::new("."), PathBuf::as_path);
        let tables = choose(first, versions, options.version.as_deref())?;
        let version = name_of(&tables);
        if let Some(labels) = &options.labels {
            subfolders(labels)?;
            roots.push(root_of(labels)?);
        }
        // The last root first, as that is the one of `--labels`.
        let mut homes = roots.iter().rev().map(|root| root.join(&version)).chain([tables.clone()]);
        let lidarseg = homes.find_map(|folder| Some(folder.join(LIDARSEG_TABLE)).filter(|table| table.is_file()));
        Ok(Self { tables, version, roots, lidarseg })
    }

    pub fn table(&self, name: &str) -> PathBuf {
        self.tables.join(name).with_extension("json")
    }

    /// Whether lidarseg's table or its files lie under `path`.
    pub fn has_lidarseg_in(&self, path: &Path) -> bool {
        root_of(path)
            .is_ok_and(|root| root.join("lidarseg").is_dir() || root.join(&self.version).join(LIDARSEG_TABLE).is_file())
    }

    /// The folders on disk that may hold what the tables place in `folder`.
    pub fn places(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
        // Lyft's download keeps its tables in `train_data`, and what they call `images` in `train_images`.
        let renamed = self.version.strip_suffix("_data").map(|part| format!("{part}_{folder}"));
        let names = [Some(folder.to_owned()), renamed].into_iter().flatten();
        names.flat_map(|name| self.roots.iter().map(move |root| root.join(&name))).filter(|place| place.is_dir())
    }
}

fn choose(first: &Path, versions: Vec<PathBuf>, wanted: Option<&str>) -> Result<PathBuf> {
    if versions.is_empty() {
        let cause = format!("no nuScenes tables here: neither this folder nor one directly in it has {MAIN_TABLE}");
        return Err(Error::invalid(first, cause, "give --data the folder that holds v1.0-mini or v1.0-trainval"));
    }
    let is_wanted = |folder: &&PathBuf| {
        wanted.is_none_or(|wanted| name_of(folder) == wanted || same_folder(folder, Path::new(wanted)))
    };
    let cause = match (&versions.iter().filter(is_wanted).collect::<Vec<_>>()[..], wanted) {
        ([only], _) => return Ok((*only).clone()),
        ([], Some(wanted)) => format!("no folder of tables is called `{wanted}`; there is"),
        _ => "there are several folders of tables:".to_owned(),
    };
    let list = versions.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(", ");
    Err(Error::invalid(first, format!("{cause} {list}"), "pick one with --tables, by its name or its path"))
}

/// `path`, or its parent where it is a version folder or lidarseg's own.
fn root_of(path: &Path) -> Result<PathBuf> {
    let is_version = path.join(MAIN_TABLE).is_file() || path.join(LIDARSEG_TABLE).is_file();
    if !is_version && (!path.ends_with("lidarseg") || path.join("lidarseg").is_dir()) {
        return Ok(path.to_owned());
    }
    let full = path::absolute(path).map_err(Error::io(path))?;
    Ok(full.parent().filter(|_| full.file_name().is_some()).map_or_else(|| full.join(".."), Path::to_owned))
}

fn subfolders(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Err(Error::invalid(
            path,
            "this is a file",
            "give the folder that holds it, unpacked if it is an archive",
        ));
    }
    let entries = fs::read_dir(path).map_err(Error::io(path))?.flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()));
    let mut folders: Vec<_> = folders.map(|entry| entry.path()).collect();
    folders.sort();
    Ok(folders)
}

fn name_of(folder: &Path) -> String {
    // `.` has no name until it is resolved.
    let name = folder.file_name().map(ToOwned::to_owned);
    let name = name.or_else(|| Some(fs::canonicalize(folder).ok()?.file_name()?.to_owned()));
    name.unwrap_or_default().to_string_lossy().into_owned()
}

fn same_folder(a: &Path, b: &Path) -> bool {
    matches!((fs::canonicalize(a), fs::canonicalize(b)), (Ok(a), Ok(b)) if a == b)
}
