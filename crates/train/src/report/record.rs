//! What a run left in its folder, read back.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use lowburn_data::{Bytes, Error as FileError};
use serde_json::Value;

use super::{clip, plain, series::Curves};
use crate::{
    Result,
    run::{CONFIG, METRICS},
};

/// The settings that decide which samples are scored, besides `data` and `val`.
const CHOOSING_VALIDATION: [&str; 8] =
    ["val_fraction", "val_seed", "val_by", "val_scenes", "max_samples", "max_frames", "labels", "voxel_size"];
/// The settings that decide what a loss on plain text is taken over. The model brings the tokenizer.
const SHAPING_TOKENS: [&str; 4] = ["model", "max_tokens", "lowercase", "noise"];

pub(super) struct Record {
    /// Its folder, as the user named it.
    pub(super) name: String,
    pub(super) settings: toml::Table,
    /// Null while the run is under way, and after it was killed.
    pub(super) summary: Value,
    pub(super) curves: Curves,
}

impl Record {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let [config, metrics, summary] = [CONFIG, METRICS, "summary.json"].map(|name| folder.join(name));
        let damaged = |path: &Path, cause: &str| {
            FileError::invalid(path, format!("it is damaged ({cause})"), "restore it, or leave this run out")
        };
        let settings = lowburn_data::read_text(&config)?.parse::<toml::Table>();
        let settings = settings.map_err(|cause| damaged(&config, cause.message()))?;
        let summary = match if_there(File::open(&summary)).map_err(FileError::io(&summary))? {
            Some(file) => serde_json::from_reader(io::BufReader::new(file))
                .map_err(|cause| damaged(&summary, &cause.to_string()))?,
            None => Value::Null,
        };
        let curves = if_there(Curves::read(&metrics)).map_err(FileError::io(&metrics))?.unwrap_or_default();
        Ok(Self { name: clip(&folder.display().to_string()), settings, summary, curves })
    }

    /// The validation scores of the saved model. Whole numbers are counts, not scores.
    pub(super) fn scores(&self) -> impl Iterator<Item = (&str, f64)> {
        let all = self.summary["eval"].as_object().into_iter().flatten();
        all.filter_map(|(name, score)| Some((name.as_str(), score.as_f64().filter(|_| score.is_f64())?)))
    }

    pub(super) fn score(&self, name: &str) -> Option<f64> {
        self.scores().find(|(own, _)| *own == name).map(|(_, score)| score)
    }

    /// The summary has only the peak since the last `--resume`.
    pub(super) fn peak(&self) -> Option<Bytes> {
        let logged = self.curves.peak.spans.iter().map(|span| span.high as u64);
        logged.chain(self.summary["memory"]["peak_bytes"].as_u64()).max().map(Bytes)
    }

    /// A setting as a cell of a table. Paths inside the working folder are shown from there.
    pub(super) fn setting(&self, name: &str) -> Option<String> {
        let text = plain(self.settings.get(name)?);
        let here = fs::canonicalize(".").map(|here| here.join("").display().to_string()).unwrap_or_default();
        Some(match text.parse::<Bytes>() {
            Ok(budget) if name == "memory" => budget.to_string(),
            _ if here.len() > 1 => clip(&text.replace(&here, "")),
            _ => clip(&text),
        })
    }

    /// The same for two runs that were scored on the same samples, in the same way.
    pub(super) fn validation(&self) -> String {
        let has = |name: &str| self.settings.contains_key(name);
        let files = if has("val") { "val" } else { "data" };
        let seed_chooses = has("max_samples") || (has("val_fraction") && !has("val_seed"));
        let is_text_loss = self.summary["task"] == "text" && self.score("loss").is_some();
        let names = [files].into_iter().chain(CHOOSING_VALIDATION).chain(seed_chooses.then_some("seed"));
        let names = names.chain(SHAPING_TOKENS.into_iter().filter(|_| is_text_loss));
        let settings: Vec<_> = names.map(|name| self.settings.get(name).map(plain)).collect();
        format!("{} {} {settings:?}", self.summary["task"], self.summary["eval"]["samples"])
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = &str> {
        let own = self.summary["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
        (self.summary["finished"] != true).then_some("it has not finished").into_iter().chain(own)
    }
}

fn if_there<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}
