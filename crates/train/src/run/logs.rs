//! The files that grow as a run goes: `metrics.jsonl` and `skipped.csv`. A resumed run cuts them back to its
//! checkpoint.

use std::{
    borrow::Cow,
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use lowburn_data::{Bytes, Error as FileError, Key, Skipped};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Error, Result, Scores, Trainer};

pub(crate) const METRICS: &str = "metrics.jsonl";
pub(crate) const SKIPPED: &str = "skipped.csv";
/// Skipped samples that are named on standard error. All are in `skipped.csv`.
const MENTIONED: u64 = 10;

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
    pub(crate) lr: f64,
    pub(crate) seconds: f64,
    pub(crate) peak_bytes: Bytes,
}

/// How far the logs had come at a checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Marks {
    metrics_bytes: u64,
    skipped_bytes: u64,
    pub(crate) skipped: u64,
    /// Hashes of the samples that failed after indexing. They fail again in each epoch, and are listed once.
    failed: BTreeSet<u64>,
}

pub(crate) struct Logs<'a> {
    trainer: &'a Trainer,
    metrics: Log,
    skipped: Log,
    marks: RefCell<Marks>,
}

impl<'a> Logs<'a> {
    /// Opens the logs at `marks`. If they are new, `indexed` are listed first.
    pub(crate) fn open(
        folder: &Path,
        trainer: &'a Trainer,
        marks: &Marks,
        mut indexed: impl Iterator<Item = Skipped>,
    ) -> Result<Self> {
        let metrics = Log::open(folder.join(METRICS), marks.metrics_bytes)?;
        let skipped = Log::open(folder.join(SKIPPED), marks.skipped_bytes)?;
        let logs = Self { trainer, metrics, skipped, marks: RefCell::new(marks.clone()) };
        if logs.skipped.len()? == 0 {
            logs.skipped.append(b"source,reason\n")?;
            logs.marks.replace_with(|marks| Marks { skipped: 0, failed: BTreeSet::new(), ..*marks });
            indexed.try_for_each(|skipped| logs.list(&skipped))?;
        }
        if let count @ 1.. = logs.marks.borrow().skipped {
            trainer.console.note(format!("{count} skipped in all; see {}", logs.skipped.path.display()));
        }
        Ok(logs)
    }

    pub(crate) fn step(&self, line: &StepLine) -> Result<()> {
        self.metrics.append_json(line)
    }

    pub(crate) fn evaluation(&self, step: u64, epoch: u64, samples: u64, scores: &Scores) -> Result<()> {
        self.metrics.append_json(&json!({ "step": step, "epoch": epoch, "samples": samples, "eval": scores.values }))
    }

    /// Records a sample that failed after indexing.
    pub(crate) fn skip(&self, skipped: Skipped) -> Result<()> {
        let new = self.marks.borrow_mut().failed.insert(Key::new(0).named(&skipped.source).bits());
        if new { self.list(&skipped) } else { Ok(()) }
    }

    fn list(&self, skipped: &Skipped) -> Result<()> {
        let mut row = csv::Writer::from_writer(Vec::new());
        let written = row.write_record([&skipped.source, &skipped.reason].map(|cell| as_text(cell).into_owned()));
        written.map_err(io::Error::from).and_then(|()| row.flush()).map_err(FileError::io(&self.skipped.path))?;
        self.skipped.append(row.get_ref())?;
        self.marks.borrow_mut().skipped += 1;
        Self::mention(self.trainer, skipped, self.marks.borrow().skipped)
    }

    /// Tells the user of skipped sample number `number`, or fails if the settings are strict.
    pub(crate) fn mention(trainer: &Trainer, skipped: &Skipped, number: u64) -> Result<()> {
        if trainer.settings.strict {
            return Err(Error::Strict(skipped.clone()));
        } else if number <= MENTIONED {
            trainer.console.note(format!("Skipped {}: {}", skipped.source, skipped.reason));
        }
        Ok(())
    }

    /// Syncs the logs to the disk, and says how far they have come.
    pub(crate) fn mark(&self) -> Result<Marks> {
        let [metrics_bytes, skipped_bytes] = [&self.metrics, &self.skipped].map(Log::sync);
        Ok(Marks { metrics_bytes: metrics_bytes?, skipped_bytes: skipped_bytes?, ..self.marks.borrow().clone() })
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
}

impl Log {
    /// Opens the file, cut to at most `len` bytes.
    fn open(path: PathBuf, len: u64) -> Result<Self> {
        let open = || {
            let mut file = File::options().create(true).read(true).write(true).truncate(false).open(&path)?;
            file.set_len(len.min(file.metadata()?.len()))?;
            // Only a file that someone has shortened can end in the middle of a line.
            let mut last = [b'\n'];
            if file.seek(SeekFrom::End(-1)).is_ok() && file.read(&mut last)? == 1 && last != [b'\n'] {
                file.write_all(b"\n")?;
            }
            Ok(file)
        };
        Ok(Self { file: open().map_err(FileError::io(&path))?, path })
    }

    fn append(&self, bytes: &[u8]) -> Result<()> {
        Ok((&self.file).write_all(bytes).map_err(FileError::io(&self.path))?)
    }

    fn append_json(&self, line: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(line).map_err(|cause| FileError::io(&self.path)(cause.into()))?;
        self.append((line + "\n").as_bytes())
    }

    fn len(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(FileError::io(&self.path))?.len())
    }

    fn sync(&self) -> Result<u64> {
        self.file.sync_all().map_err(FileError::io(&self.path))?;
        self.len()
    }
}
