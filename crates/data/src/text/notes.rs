//! What a user is told about the files, kept so that it fits however their paths are spelled the next time.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The most notes that are kept. Files with the same remark share one.
const NOTE_LIMIT: usize = 48;

/// The files and folders that the user named.
pub(super) struct Roots(Vec<PathBuf>);

/// Text that began with the path of a root, as that root's number and the rest.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Rooted(Option<usize>, String);

impl Roots {
    pub(super) fn new(paths: &[PathBuf]) -> Self {
        // This drops a separator at the end.
        Self(paths.iter().map(|path| path.components().collect()).collect())
    }

    pub(super) fn paths(&self) -> &[PathBuf] {
        &self.0
    }

    pub(super) fn split(&self, root: usize, text: &str) -> Rooted {
        match text.strip_prefix(&*self.0[root].to_string_lossy()) {
            Some(rest) => Rooted(Some(root), rest.to_owned()),
            None => Rooted::plain(text.to_owned()),
        }
    }

    pub(super) fn join(&self, Rooted(root, rest): &Rooted) -> String {
        root.and_then(|root| self.0.get(root)).map_or_else(|| rest.clone(), |path| format!("{}{rest}", path.display()))
    }
}

impl Rooted {
    pub(super) fn plain(text: String) -> Self {
        Self(None, text)
    }
}

/// Remarks, each with the first file that it applies to and how many more it does.
#[derive(Default)]
pub(super) struct Remarks {
    kept: Vec<(String, Rooted, u64)>,
    left_out: u64,
}

impl Remarks {
    pub(super) fn add(&mut self, file: Rooted, remark: String) {
        if let Some((.., more)) = self.kept.iter_mut().find(|(known, ..)| *known == remark) {
            *more += 1;
        } else if self.kept.len() < NOTE_LIMIT {
            self.kept.push((remark, file, 0));
        } else {
            self.left_out += 1;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = Rooted> {
        let note = |(remark, Rooted(root, file), more): &(String, Rooted, u64)| match more {
            0 => Rooted(*root, format!("{file}: {remark}")),
            more => Rooted(*root, format!("{file} and {more} more: {remark}")),
        };
        let rest = format!("{} more remarks on files are not shown; check a file alone to see its own", self.left_out);
        self.kept.iter().map(note).chain((self.left_out > 0).then(|| Rooted::plain(rest)))
    }
}
