//! The files that grow as a run goes: `metrics.jsonl`, `skipped.csv` and TensorBoard's events. A resumed run cuts them
//! back to its checkpoint.

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use lowburn_data::{Bytes, Error as FileError, Key, Skipped};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::events;
use crate::{Error, Result, Scores, Trainer};

pub(crate) const METRICS: &str = "metrics.jsonl";
pub(crate) const SKIPPED: &str = "skipped.csv";
/// TensorBoard reads the files that have `tfevents` in their names.
pub(super) const EVENTS: &str = "events.out.tfevents.lowburn";
/// The most skipped samples that are named on standard error. All are in `skipped.csv`.
const MENTIONED: usize = 10;
/// The most failed samples that are remembered. It is above the number that may go away before a run stops.
const REMEMBERED: usize = 1 << 14;

/// One step's line of `metrics.jsonl`. A step whose samples all failed has no loss.
#[derive(Serialize)]
pub(crate) struct StepLine {
    pub(crate) step: u64,
    pub(crate) epoch: u64,
    pub(crate) samples: u64,
    #[serde(flatten)]
    pub(crate) counts: BTreeMap<String, u64>,
    pub(crate) loss: Option<f64>,
    pub(crate) grad_norm: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) loss_scale: Option<f64>,
    pub(crate) lr: f64,
    pub(crate) seconds: f64,
    pub(crate) peak_bytes: Bytes,
}

/// How far the logs had come at a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Marks {
    metrics_bytes: u64,
    skipped_bytes: u64,
    events_bytes: u64,
    pub(crate) skipped: u64,
    /// Hashes of the samples that failed after indexing. They fail again in each epoch, and are listed once.
    failed: BTreeSet<u64>,
}

pub(crate) struct Logs<'a> {
    trainer: &'a Trainer,
    /// The leader's. The other processes only keep track of the samples that fail.
    files: Option<Files>,
    marks: RefCell<Marks>,
    mentions: Mentions,
}

struct Files {
    metrics: Log,
    skipped: Log,
    events: Log,
}

impl<'a> Logs<'a> {
    /// Opens the logs at `marks`. If they are new, `indexed` are listed first.
    pub(crate) fn open(
        folder: &Path,
        trainer: &'a Trainer,
        marks: &Marks,
        mut indexed: impl Iterator<Item = Skipped>,
    ) -> Result<Self> {
        let open = || -> Result<Files> {
            let metrics = Log::of_lines(folder.join(METRICS), marks.metrics_bytes)?;
            let skipped = Log::of_lines(folder.join(SKIPPED), marks.skipped_bytes)?;
            Ok(Files { metrics, skipped, events: Log::of_events(folder.join(EVENTS), marks.events_bytes)? })
        };
        let files = trainer.team.leads().then(open).transpose()?;
        let logs = Self { trainer, files, marks: RefCell::new(marks.clone()), mentions: Mentions::default() };
        let Some(Files { skipped, .. }) = &logs.files else { return Ok(logs) };
        if skipped.len()? == 0 {
            skipped.append(b"source,reason\n")?;
            logs.marks.replace_with(|marks| Marks { skipped: 0, failed: BTreeSet::new(), ..*marks });
            indexed.try_for_each(|skipped| logs.list(&skipped))?;
        }
        if let count @ 1.. = logs.marks.borrow().skipped {
            trainer.console.note(format!("{count} skipped in all; see {}", skipped.path.display()));
        }
        Ok(logs)
    }

    pub(crate) fn step(&self, line: &StepLine) -> Result<()> {
        let Some(files) = &self.files else { return Ok(()) };
        let numbers = [
            ("train/loss", line.loss),
            ("train/grad_norm", line.grad_norm),
            ("train/lr", Some(line.lr)),
            ("train/seconds", Some(line.seconds)),
            ("memory/peak_mib", Some(line.peak_bytes.0 as f64 / Bytes::mib(1).0 as f64)),
        ];
        let numbers = numbers.into_iter().filter_map(|(tag, number)| Some((tag.into(), number?)));
        files.events.append(&events::scalars(line.step, numbers))?;
        files.metrics.append_json(line)
    }

    pub(crate) fn evaluation(&self, step: u64, epoch: u64, samples: u64, scores: &Scores) -> Result<()> {
        let Some(files) = &self.files else { return Ok(()) };
        let numbers = scores.values.iter().filter_map(|(name, score)| Some((format!("eval/{name}"), score.as_f64()?)));
        files.events.append(&events::scalars(step, numbers))?;
        files.metrics.append_json(&json!({ "step": step, "epoch": epoch, "samples": samples, "eval": scores.values }))
    }

    /// Records a sample that failed after indexing. Once too many have for each to be remembered, only those of the
    /// first pass over the data are listed, since a later pass would repeat them.
    pub(crate) fn skip(&self, skipped: Skipped, is_first_pass: bool) -> Result<()> {
        if self.trainer.settings.strict {
            return Err(Error::Strict(skipped));
        }
        let is_new = match &mut self.marks.borrow_mut().failed {
            failed if failed.len() < REMEMBERED => failed.insert(hash(&skipped)),
            failed => is_first_pass && !failed.contains(&hash(&skipped)),
        };
        if is_new { self.list(&skipped) } else { Ok(()) }
    }

    /// Whether this sample is remembered to have failed before.
    pub(crate) fn has_listed(&self, skipped: &Skipped) -> bool {
        self.marks.borrow().failed.contains(&hash(skipped))
    }

    fn list(&self, skipped: &Skipped) -> Result<()> {
        let Some(files) = &self.files else { return Ok(()) };
        let mut row = csv::Writer::from_writer(Vec::new());
        let written = row.write_record([&skipped.source, &skipped.reason].map(|cell| as_text(cell).into_owned()));
        written.map_err(io::Error::from).and_then(|()| row.flush()).map_err(FileError::io(&files.skipped.path))?;
        files.skipped.append(row.get_ref())?;
        self.marks.borrow_mut().skipped += 1;
        self.mentions.add(self.trainer, skipped)
    }

    /// Syncs the logs to the disk, and says how far they have come.
    pub(crate) fn mark(&self) -> Result<Marks> {
        let Some(files) = &self.files else { return Ok(self.marks.borrow().clone()) };
        let (metrics_bytes, skipped_bytes, events_bytes) =
            (files.metrics.sync()?, files.skipped.sync()?, files.events.sync()?);
        Ok(Marks { metrics_bytes, skipped_bytes, events_bytes, ..self.marks.borrow().clone() })
    }
}

fn hash(skipped: &Skipped) -> u64 {
    // A resumed run has the absolute paths of its `config.toml`.
    Key::new(0).named(&std::path::absolute(&skipped.source).unwrap_or_default().to_string_lossy()).bits()
}

/// The reasons for skipping that the user has been told of, each by its first sample.
#[derive(Default)]
pub(crate) struct Mentions(RefCell<BTreeSet<String>>);

impl Mentions {
    /// Fails if the settings are strict.
    pub(crate) fn add(&self, trainer: &Trainer, skipped: &Skipped) -> Result<()> {
        let mut reasons = self.0.borrow_mut();
        if trainer.settings.strict {
            return Err(Error::Strict(skipped.clone()));
        } else if reasons.len() < MENTIONED && reasons.insert(skipped.reason.clone()) {
            trainer.console.note(format!("Skipped {}: {}", skipped.source, skipped.reason));
        }
        Ok(())
    }
}

/// A CSV cell that a spreadsheet shows as text: what it would run as a formula gets an apostrophe in front.
pub(crate) fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula =
        cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && !cell.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula { format!("'{cell}").into() } else { cell.into() }
}

/// A file that is only appended to. Each entry is one write, so a reader never sees half of one.
struct Log {
    path: PathBuf,
    file: File,
    /// Why an entry could not be written. The log then lags behind the run, and no checkpoint may vouch for it.
    failure: Cell<Option<io::ErrorKind>>,
}

impl Log {
    /// Opens the file, cut to at most `len` bytes.
    fn open(path: PathBuf, len: u64) -> Result<Self> {
        let open = || {
            let mut file = File::options().create(true).read(true).write(true).truncate(false).open(&path)?;
            file.set_len(len.min(file.metadata()?.len()))?;
            file.seek(SeekFrom::End(0))?;
            Ok(file)
        };
        Ok(Self { file: open().map_err(FileError::io(&path))?, path, failure: Cell::new(None) })
    }

    /// Only a file that someone has shortened can end in the middle of a line. That line is ended.
    fn of_lines(path: PathBuf, len: u64) -> Result<Self> {
        let (mut log, mut last) = (Self::open(path, len)?, [b'\n']);
        if log.file.seek(SeekFrom::End(-1)).is_ok() {
            log.file.read_exact(&mut last).map_err(FileError::io(&log.path))?;
        }
        if last != [b'\n'] {
            log.append(b"\n")?;
        }
        Ok(log)
    }

    /// No reader gets past half a record, so a file that someone has shortened starts again.
    fn of_events(path: PathBuf, len: u64) -> Result<Self> {
        let is_whole = path.metadata().is_ok_and(|file| file.len() >= len);
        let log = Self::open(path, if is_whole { len } else { 0 })?;
        if log.len()? == 0 {
            log.append(&events::header())?;
        }
        Ok(log)
    }

    fn append(&self, bytes: &[u8]) -> Result<()> {
        let written = (&self.file).write_all(bytes).inspect_err(|cause| self.failure.set(Some(cause.kind())));
        Ok(written.map_err(FileError::io(&self.path))?)
    }

    fn append_json(&self, line: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(line).map_err(|cause| FileError::io(&self.path)(cause.into()))?;
        self.append((line + "\n").as_bytes())
    }

    fn len(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(FileError::io(&self.path))?.len())
    }

    fn sync(&self) -> Result<u64> {
        if let Some(kind) = self.failure.get() {
            return Err(FileError::io(&self.path)(kind.into()).into());
        }
        lowburn_data::durable::sync(&self.file).map_err(FileError::io(&self.path))?;
        self.len()
    }
}
