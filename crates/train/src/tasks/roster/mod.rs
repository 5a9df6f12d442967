//! The list of the samples that a run began with, by which it resumes after a few files have come or gone.
//!
//! `checkpoint/roster.jsonl` has a [`Row`] a line, and `checkpoint/roster.json` describes it.

mod changes;
#[cfg(any(feature = "image", feature = "occupancy"))]
mod views;

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

pub(crate) use changes::Changes;
use lowburn_data::{Error as FileError, roster::Member};
use serde::{Deserialize, Serialize};
#[cfg(any(feature = "image", feature = "occupancy"))]
pub(crate) use views::Views;

use crate::{
    Result,
    run::{FORMAT_VERSION, checksums, read_versioned, write_json, write_with},
};

const DESCRIPTION: &str = "checkpoint/roster.json";
const ROWS: &str = "checkpoint/roster.jsonl";

/// What the run does with a member.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Train,
    Validation,
    Unused,
}

/// A member as the run first saw it: its index (0 for `--data`, 1 for `--val`), role, id, key and source.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row(pub(crate) usize, pub(crate) Role, pub(crate) u32, pub(crate) u64, pub(crate) String);

impl Row {
    pub(crate) fn new(index: usize, role: Role, member: Member) -> Self {
        Self(index, role, member.id, member.key, member.source)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Roster {
    format_version: u32,
    /// Of the data that the rows list.
    pub(crate) fingerprint: String,
    /// What else the task needs in order to go on with that data.
    pub(crate) basis: String,
    /// Of the rows' file.
    checksum: u32,
    #[serde(skip)]
    folder: PathBuf,
}

impl Roster {
    /// Gives the run in `folder` a roster of the rows that `list` hands over, unless it has one. `list` returns
    /// whether they are to be trusted.
    pub(crate) fn record(
        folder: &Path,
        fingerprint: String,
        basis: String,
        list: impl FnOnce(&mut dyn FnMut(Row)) -> bool,
    ) -> Result<()> {
        if Self::is_in(folder) {
            return Ok(());
        }
        let (path, mut is_trusted) = (folder.join(ROWS), false);
        write_with(&path, |file| {
            let mut written = io::Result::Ok(());
            is_trusted = list(&mut |row| {
                if written.is_ok() {
                    written = serde_json::to_writer(&mut *file, &row).map_err(Into::into).and_then(|()| writeln!(file));
                }
            });
            Ok(written.map_err(FileError::io(&path))?)
        })?;
        if !is_trusted {
            return Ok(());
        }
        let checksum = checksums::of_file(&path).map_err(FileError::io(&path))?;
        let roster = Self { format_version: FORMAT_VERSION, fingerprint, basis, checksum, folder: folder.into() };
        write_json(&folder.join(DESCRIPTION), &roster)
    }

    pub(crate) fn is_in(folder: &Path) -> bool {
        folder.join(DESCRIPTION).exists()
    }

    /// The roster of the run in `folder`, if it has a sound one. Without it, only the very same data can be resumed.
    pub(crate) fn open(folder: &Path) -> Option<Self> {
        let roster = Self { folder: folder.into(), ..read_versioned(&folder.join(DESCRIPTION)).ok()? };
        (checksums::of_file(&folder.join(ROWS)).ok()? == roster.checksum).then_some(roster)
    }

    fn each_row(&self, mut each: impl FnMut(Row)) -> Result<()> {
        let path = self.folder.join(ROWS);
        let mut read = || -> io::Result<()> {
            for line in BufReader::new(File::open(&path)?).lines() {
                each(serde_json::from_str(&line?)?);
            }
            Ok(())
        };
        Ok(read().map_err(FileError::io(&path))?)
    }
}
