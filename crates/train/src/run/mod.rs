//! The run folder: who may write to it, and the files that describe the run.

mod checkpoint;
pub(crate) mod checksums;
mod events;
mod logs;
mod model;
mod state;
mod summary;
mod waiting;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use checkpoint::Checkpoints;
pub(crate) use logs::{Logs, Mentions, StepLine};
#[cfg(feature = "cli")]
pub(crate) use logs::{METRICS, SKIPPED, as_text};
use lowburn_data::{
    Error as FileError,
    durable::{self, Lock},
};
use model::{LAST_MODEL, MODEL};
use serde::{Deserialize, Serialize};
pub(crate) use state::{Best, State};
pub use summary::{Memory, Summary};

use crate::{Outline, Result, Trainer, system};

/// The version of `summary.json` and of checkpoints.
pub(crate) const FORMAT_VERSION: u32 = 1;
pub(crate) const CONFIG: &str = "config.toml";
pub(crate) const REPORT: &str = "report.html";
pub(crate) const HELD_OUT: &str = "held-out.csv";
const IDENTITY: &str = "checkpoint/run.json";
/// What only a finished or interrupted run has.
const RESULTS: [&str; 3] = ["summary.json", REPORT, LAST_MODEL];
const OURS: [&str; 7] = [CONFIG, logs::METRICS, logs::SKIPPED, logs::EVENTS, HELD_OUT, MODEL, "checkpoint"];
/// Settings that `--resume` may change. The paths may too, since the data is known by its fingerprint.
pub(crate) const CHANGEABLE: [&str; 12] = [
    "memory",
    "spill",
    "device",
    "threads",
    "epochs",
    "max_steps",
    "patience",
    "checkpoint_every",
    "strict",
    "data",
    "val",
    "labels",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    New,
    Resume,
}

/// What a run is of, besides its settings.
#[derive(Serialize, Deserialize)]
struct Identity {
    format_version: u32,
    task: String,
    samples: u64,
    fingerprint: String,
}

/// A run folder that this process alone may write to. Of a job's processes, all but the leader only read it.
pub(crate) struct Folder {
    path: PathBuf,
    /// The system drops the lock with the process, however that ends.
    _lock: Option<File>,
}

impl Folder {
    /// Refuses a folder whose files a run would overwrite.
    pub(crate) fn check(path: &Path, opening: Opening) -> Result<()> {
        let is_run = path.join(CONFIG).is_file();
        let (cause, remedy) = match OURS.iter().chain(&RESULTS).find(|name| path.join(name).exists()) {
            _ if is_run && opening == Opening::Resume => return Ok(()),
            _ if is_run => ("it already holds a run".into(), "add --resume to go on with it, or choose another --out"),
            Some(name) => (format!("it already has a `{name}` that is not part of a run"), "choose another --out"),
            None => return Ok(()),
        };
        Err(FileError::invalid(path, cause, remedy).into())
    }

    /// Locks the folder, and checks that any run in it is this one.
    pub(crate) fn claim(path: &Path, opening: Opening, trainer: &Trainer, outline: &Outline) -> Result<Self> {
        if !trainer.team.leads() {
            return Ok(Self { path: path.to_owned(), _lock: None });
        }
        Self::check(path, opening)?;
        fs::create_dir_all(path).map_err(FileError::io(path))?;
        let lock = File::options().create(true).write(true).truncate(false).open(path.join(".lock"));
        let lock = lock.map_err(FileError::io(path))?;
        match durable::try_lock(&lock).map_err(FileError::io(path))? {
            Lock::Taken => {}
            Lock::Busy => {
                let remedy = "wait for it to end, or choose another --out";
                return Err(FileError::invalid(path, "another run is using this folder", remedy).into());
            }
            Lock::Unsupported => {
                trainer.console.note("warning: this file system has no locks, so start no second run in this folder");
            }
        }
        Self::check(path, opening)?;
        let folder = Self { path: path.to_owned(), _lock: Some(lock) };
        if path.join(CONFIG).is_file() {
            folder.compare(trainer, outline)?;
            folder.settle_models()?;
        }
        Ok(folder)
    }

    fn compare(&self, trainer: &Trainer, outline: &Outline) -> Result<()> {
        let differs = |what: String| Err(cannot_resume(&self.path, what));
        let identity = self.path.join(IDENTITY);
        let identity: Option<Identity> = identity.exists().then(|| read_versioned(&identity)).transpose()?;
        if let Some(then) = identity.as_ref().filter(|then| then.task != outline.name) {
            return differs(format!("it is a run of the task {}", then.task));
        }
        let path = self.path.join(CONFIG);
        let then = fs::read_to_string(&path).map_err(FileError::io(&path))?.parse::<toml::Table>();
        let then = then.map_err(|cause| FileError::invalid(&path, cause.message(), "restore the file"))?;
        let now = settings_table(trainer)?;
        // Settings that a later release adds are absent from an older run, and are not a difference.
        for (key, was) in then.iter().filter(|(key, _)| !CHANGEABLE.contains(&key.as_str())) {
            if now.get(key) != Some(was) {
                let is = now.get(key).map_or("not set".into(), ToString::to_string);
                return differs(format!("--{} was {was} and is now {is}", key.replace('_', "-")));
            }
        }
        match identity {
            Some(then) if then.fingerprint != outline.fingerprint => differs(format!(
                "the data or its split is not the same ({} {} to train on then, {} now)",
                then.samples, outline.unit, outline.samples
            )),
            _ => Ok(()),
        }
    }

    /// Writes `config.toml`, which from then on marks the folder as a run's.
    pub(crate) fn record_settings(&self, trainer: &Trainer, outline: &Outline) -> Result<()> {
        write_whole(&self.path.join(CONFIG), settings_table(trainer)?.to_string().as_bytes())?;
        let (task, fingerprint) = (outline.name.clone(), outline.fingerprint.clone());
        let identity = Identity { format_version: FORMAT_VERSION, task, samples: outline.samples, fingerprint };
        write_json(&self.path.join(IDENTITY), &identity)?;
        RESULTS.iter().try_for_each(|name| remove(&self.path.join(name)))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn checkpoints(&self) -> Checkpoints {
        Checkpoints(self.path.join("checkpoint"))
    }
}

/// The task of the run in `folder`, if it holds one.
#[cfg(feature = "cli")]
pub(crate) fn task_of(folder: &Path) -> Option<String> {
    read_versioned::<Identity>(&folder.join(IDENTITY)).ok().map(|identity| identity.task)
}

pub(crate) fn cannot_resume(folder: &Path, difference: String) -> crate::Error {
    let remedy = "resume with the same data and settings, or start a new run in another --out";
    FileError::invalid(folder, format!("cannot resume, because {difference}"), remedy).into()
}

pub(crate) fn settings_table(trainer: &Trainer) -> Result<toml::Table> {
    let mut table = toml::Table::try_from(&trainer.settings).map_err(|cause| crate::Error::Usage(cause.to_string()))?;
    table.extend(trainer.task_settings.clone());
    Ok(table)
}

/// Fills `path.new`, then swaps it in.
fn replace_folder(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    swap_folder(&draft_folder(path, fill)?, path).map_err(FileError::io(path))?;
    remove(&path.with_extension("old"))
}

/// Fills `path.new`, and returns it.
fn draft_folder(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let new = path.with_extension("new");
    settle_folder(path)?;
    fs::create_dir_all(&new).map_err(FileError::io(&new))?;
    // Removing the draft gives back the space, which matters if the disk was full.
    fill(&new).inspect_err(|_| drop(remove(&new)))?;
    system::sync_folder(&new);
    Ok(new)
}

/// No system can rename over a full folder, so the one at `path` steps aside first, to `path.old`.
fn swap_folder(new: &Path, path: &Path) -> io::Result<()> {
    if path.exists() {
        system::rename(path, &path.with_extension("old"))?;
    }
    system::rename(new, path)?;
    system::sync_folder(path.parent().unwrap_or(path));
    Ok(())
}

/// Undoes or ends a [`replace_folder`] that was cut off.
fn settle_folder(path: &Path) -> Result<()> {
    let old = path.with_extension("old");
    if old.exists() && !path.exists() {
        system::rename(&old, path).map_err(FileError::io(path))?;
    }
    remove(&old).and(remove(&path.with_extension("new")))
}

/// Removes a file or a folder, if it is there.
fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(FileError::io(path)(cause).into()),
        _ => Ok(()),
    }
}

/// Writes `path` whole or not at all, making its folder if need be.
pub(crate) fn write_with(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".new");
    let (draft, failed) = (Path::new(&draft), || FileError::io(path));
    fs::create_dir_all(path.parent().unwrap_or(path)).map_err(failed())?;
    let mut file = io::BufWriter::new(File::create(draft).map_err(failed())?);
    let written = write(&mut file).and_then(|()| {
        let file = file.into_inner().map_err(io::IntoInnerError::into_error);
        Ok(file.and_then(|file| durable::sync(&file)).and_then(|()| system::rename(draft, path)).map_err(failed())?)
    });
    written.inspect_err(|_| drop(remove(draft)))
}

pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(path, |file| Ok(file.write_all(bytes).map_err(FileError::io(path))?))
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value).map_err(|cause| FileError::io(path)(cause.into()))?;
    write_whole(path, (text + "\n").as_bytes())
}

/// Reads a JSON file that has a `format_version`, unless a later release wrote it.
pub(crate) fn read_versioned<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let damaged = |cause| FileError::invalid(path, format!("it is damaged ({cause})"), "restore it from a copy");
    let value: serde_json::Value =
        serde_json::from_slice(&fs::read(path).map_err(FileError::io(path))?).map_err(damaged)?;
    if let Some(version) = value["format_version"].as_u64().filter(|&version| version > FORMAT_VERSION.into()) {
        let cause = format!("it has format version {version}, and this release reads up to {FORMAT_VERSION}");
        return Err(FileError::invalid(path, cause, "upgrade lowburn").into());
    }
    Ok(serde_json::from_value(value).map_err(damaged)?)
}
