//! What is on this machine of a model on the hub.
//!
//! Our cache is laid out as Python's, so that one piece of code reads both:
//!
//! ```text
//! models--OWNER--NAME/refs/REVISION           its commits, the latest first (Python keeps one)
//!                     snapshots/COMMIT/FILE
//!                     .no_exist/COMMIT/FILE   the hub has said that the commit lacks this file
//!                     files/, absent/         the same two from lowburn 0.1, which recorded no commit
//! ```

use std::{
    fs, iter,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{MAIN, environment};
use crate::weights::checkpoint::NAMES;

/// The files of one commit, across all caches.
pub(super) struct Snapshot {
    /// The model's folder in our cache.
    own: PathBuf,
    commit: Option<String>,
    /// Pairs of a folder of files and a folder of marks for absent ones.
    places: Vec<[PathBuf; 2]>,
    /// Python's list of all of the commit's files, under `files`.
    listing: Value,
}

pub(super) enum Entry {
    Present(PathBuf),
    Absent,
    Unknown,
}

impl Snapshot {
    /// The snapshot of `commit`, which `revision` is noted to stand for.
    pub(super) fn record(id: &str, revision: &str, commit: &str) -> Self {
        let snapshot = Self::at(id, Some(commit));
        let earlier = commits(&snapshot.own, revision);
        if earlier.first().is_none_or(|latest| latest != commit) {
            let all: Vec<&str> =
                iter::once(commit).chain(earlier.iter().map(|c| &**c).filter(|&c| c != commit)).collect();
            note(&snapshot.own.join("refs").join(revision), &all.join("\n"));
        }
        snapshot
    }

    /// The latest cached snapshot of `revision`. One with weights comes first, since `plan` and a download that was cut
    /// leave one without.
    pub(super) fn latest(id: &str, revision: &str) -> Option<Self> {
        let ours = commits(&own_folder(id), revision).into_iter().chain([revision.to_owned()]);
        let mut known: Vec<Self> = ours.map(|commit| Self::at(id, Some(&commit))).collect();
        let pythons: Vec<String> = python_folders(id).flat_map(|folder| commits(&folder, revision)).collect();
        if revision == MAIN && own_folder(id).join("files").is_dir() {
            known.push(Self::of_first_release(id, pythons.first()));
        }
        known.extend(pythons.iter().map(|commit| Self::at(id, Some(commit))));
        known.retain(|snapshot| snapshot.places.iter().any(|[files, _]| files.is_dir()));
        let has_weights = |snapshot: &Self| NAMES.iter().any(|name| matches!(snapshot.find(name), Entry::Present(_)));
        let best = known.iter().position(has_weights).unwrap_or(0);
        known.into_iter().nth(best)
    }

    fn at(id: &str, commit: Option<&str>) -> Self {
        let mut snapshot =
            Self { own: own_folder(id), commit: commit.map(String::from), places: Vec::new(), listing: Value::Null };
        for (folder, commit) in iter::once(own_folder(id)).chain(python_folders(id)).zip(commit.into_iter().cycle()) {
            snapshot.places.push(["snapshots", ".no_exist"].map(|kind| folder.join(kind).join(commit)));
            if let Ok(tree) = fs::read(folder.join("trees").join(format!("{commit}.json"))) {
                snapshot.listing = serde_json::from_slice(&tree).unwrap_or_default();
            }
        }
        snapshot
    }

    /// The first release fetched only what Python's cache lacked, so its files go with those of Python's commit.
    fn of_first_release(id: &str, pythons: Option<&String>) -> Self {
        let mut snapshot = Self::at(id, pythons.map(|commit| &**commit));
        snapshot.places.insert(0, ["files", "absent"].map(|kind| snapshot.own.join(kind)));
        Self { commit: None, ..snapshot }
    }

    pub(super) fn commit(&self) -> Option<&str> {
        self.commit.as_deref()
    }

    pub(super) fn find(&self, name: &str) -> Entry {
        if let Some(path) = self.places.iter().map(|[files, _]| files.join(name)).find(|path| path.is_file()) {
            return Entry::Present(path);
        }
        let marked = self.places.iter().any(|[_, marks]| marks.join(name).is_file());
        let unlisted = self.listing["files"].as_object().is_some_and(|files| !files.contains_key(name));
        if marked || unlisted { Entry::Absent } else { Entry::Unknown }
    }

    /// Where a download of `name` belongs.
    pub(super) fn destination(&self, name: &str) -> PathBuf {
        self.places[0][0].join(name)
    }

    /// The folder of the model's unfinished downloads.
    pub(super) fn drafts(&self) -> PathBuf {
        self.own.join("drafts")
    }

    pub(super) fn mark_absent(&self, name: &str) {
        note(&self.places[0][1].join(name), "");
    }
}

fn own_folder(id: &str) -> PathBuf {
    crate::cache_folder().join("hub").join(folder_name(id))
}

fn python_folders(id: &str) -> impl Iterator<Item = PathBuf> {
    environment::python_caches().map(move |cache| cache.join(folder_name(id)))
}

fn folder_name(id: &str) -> String {
    format!("models--{}", id.replace('/', "--"))
}

fn commits(folder: &Path, revision: &str) -> Vec<String> {
    let list = fs::read_to_string(folder.join("refs").join(revision)).unwrap_or_default();
    list.split_whitespace().map(String::from).collect()
}

/// Writes down what the hub can be asked again, so a failure costs only that question.
fn note(path: &Path, content: &str) {
    _ = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
}
