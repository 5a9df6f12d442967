//! Checkpoints: `checkpoint/step-N/`, each written aside and renamed into place, with a checksum for every file.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use burn::tensor::Device;
use lowburn_data::Error as FileError;
use lowburn_models::{
    Params,
    weights::{self, WeightsFile},
};

use super::{State, read_versioned, remove, replace_folder, settle_folder, write_json};
use crate::{Result, console::Console};

const STATE: &str = "state.json";
const TENSORS: [&str; 2] = ["weights.safetensors", "optimizer.safetensors"];
const CHECKSUMS: &str = "checksums.json";
/// The newest, and one to fall back on.
const KEPT: usize = 2;

/// A run's `checkpoint` folder.
pub(crate) struct Checkpoints(pub(super) PathBuf);

impl Checkpoints {
    pub(crate) fn save(&self, state: &State, weights: &Params, optimizer: &Params) -> Result<()> {
        replace_folder(&self.folder(state.step), |folder| {
            for (name, params) in TENSORS.iter().zip([weights, optimizer]) {
                weights::save(&folder.join(name), params.iter())?;
            }
            write_json(&folder.join(STATE), state)?;
            write_json(&folder.join(CHECKSUMS), &checksums(folder).map_err(FileError::io(folder))?)
        })?;
        // Any that are newer than this one were found damaged when the run resumed.
        let (newer, older): (Vec<u64>, Vec<u64>) = self.steps()?.into_iter().partition(|&step| step > state.step);
        newer.iter().chain(older.iter().skip(KEPT)).try_for_each(|&step| remove(&self.folder(step)))
    }

    /// Loads the newest checkpoint that is intact. `None` if none was ever saved.
    pub(crate) fn load(
        &self,
        weights: &Params,
        optimizer: &Params,
        device: &Device,
        console: &Console,
    ) -> Result<Option<State>> {
        let steps = self.steps()?;
        for folder in steps.iter().map(|&step| self.folder(step)) {
            if let Err(cause) = verify(&folder) {
                console.note(format!("warning: the checkpoint {} is damaged ({cause})", folder.display()));
                continue;
            }
            let state = read_versioned(&folder.join(STATE))?;
            for (name, params) in TENSORS.iter().zip([weights, optimizer]) {
                let mut file = WeightsFile::open(&folder.join(name))?;
                params.iter().try_for_each(|param| file.load(param.name(), param, device))?;
            }
            return Ok(Some(state));
        }
        if steps.is_empty() {
            return Ok(None);
        }
        let remedy = "restore one from a copy, or delete this folder to resume from the first step";
        Err(FileError::invalid(&self.0, "every checkpoint is damaged", remedy).into())
    }

    fn folder(&self, step: u64) -> PathBuf {
        self.0.join(format!("step-{step:08}"))
    }

    /// The steps that have a checkpoint, newest first. Clears away what a killed save left behind.
    fn steps(&self) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(&self.0) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(FileError::io(&self.0))?,
        };
        let step = |entry: &fs::DirEntry| entry.path().file_stem()?.to_str()?.strip_prefix("step-")?.parse().ok();
        let mut steps: Vec<u64> = entries.iter().filter_map(step).collect();
        steps.sort_unstable_by(|a, b| b.cmp(a));
        steps.dedup();
        steps.iter().try_for_each(|&step| settle_folder(&self.folder(step)))?;
        steps.retain(|&step| self.folder(step).is_dir());
        Ok(steps)
    }
}

fn checksums(folder: &Path) -> io::Result<BTreeMap<String, u32>> {
    let checksum = |name: &str| {
        let mut sum = crc32c::Crc32cWriter::new(io::sink());
        io::copy(&mut io::BufReader::with_capacity(1 << 18, File::open(folder.join(name))?), &mut sum)?;
        Ok((name.to_owned(), sum.crc32c()))
    };
    TENSORS.into_iter().chain([STATE]).map(checksum).collect()
}

fn verify(folder: &Path) -> io::Result<()> {
    let expected: BTreeMap<String, u32> = serde_json::from_slice(&fs::read(folder.join(CHECKSUMS))?)?;
    match checksums(folder)?.into_iter().find(|(name, sum)| expected.get(name) != Some(sum)) {
        Some((name, _)) => Err(io::Error::other(format!("{name} does not match its checksum"))),
        None => Ok(()),
    }
}
