//! Where a model comes from: a folder, a run folder, the Hugging Face hub, or nowhere (random weights).

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use super::WeightsFile;
use crate::{Error, Result};

/// Far above any configuration file, and low enough that parsing one cannot break a budget.
const MOST_JSON_BYTES: u64 = 16 << 20;

/// A model as `--model` names it.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    Scratch,
    Folder(PathBuf),
    #[cfg(feature = "hub")]
    Hub(super::hub::Repository),
}

impl Source {
    /// `name` is `scratch:ARCHITECTURE`, a model folder, a run folder or a hub id. Nothing is downloaded until a file
    /// is asked for; `announce` is told when one is.
    pub fn open(name: &str, announce: fn(&str)) -> Result<Self> {
        let path = Path::new(name);
        let place = if name.starts_with("scratch:") {
            Place::Scratch
        } else if path.is_dir() {
            Place::Folder(model_folder(path)?)
        } else if path.exists() {
            return Err(Error::invalid(path, "this is a file", "name the folder that holds the model's config.json"));
        } else {
            Self::remote(name, announce).ok_or_else(|| {
                let remedy = "name a model folder, a run folder, or a hub id such as timm/resnet18.a1_in1k";
                Error::invalid(path, "there is no such folder", remedy)
            })?
        };
        Ok(Self { name: name.to_owned(), place })
    }

    #[cfg(feature = "hub")]
    fn remote(name: &str, announce: fn(&str)) -> Option<Place> {
        super::hub::Repository::new(name, announce).map(Place::Hub)
    }

    #[cfg(not(feature = "hub"))]
    fn remote(_: &str, _: fn(&str)) -> Option<Place> {
        None
    }

    /// The name that it was opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The architecture after `scratch:`, if the weights are random.
    pub fn scratch(&self) -> Option<&str> {
        self.name.strip_prefix("scratch:")
    }

    /// The local path of the model's file `name`, if it has one.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        match &self.place {
            Place::Scratch => Ok(None),
            Place::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            #[cfg(feature = "hub")]
            Place::Hub(repository) => repository.file(name),
        }
    }

    /// The parsed content of a file that the model must have.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.optional_json(name)?.ok_or_else(|| self.lacks(name))
    }

    pub(crate) fn optional_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(path) = self.file(name)? else { return Ok(None) };
        let damaged = |cause: String| Error::invalid(&path, cause, "restore the file, or delete it and fetch it again");
        if fs::metadata(&path).map_err(Error::io(&path))?.len() > MOST_JSON_BYTES {
            return Err(damaged(format!("it is over the limit of {} MiB", MOST_JSON_BYTES >> 20)));
        }
        let bytes = fs::read(&path).map_err(Error::io(&path))?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(text).map_err(|cause| damaged(format!("it is not the JSON that was expected ({cause})")))
    }

    /// Opens `model.safetensors`, else `pytorch_model.bin`.
    pub fn weights(&self) -> Result<WeightsFile> {
        for name in ["model.safetensors", "pytorch_model.bin"] {
            if let Some(path) = self.file(name)? {
                return WeightsFile::open(&path);
            }
        }
        Err(self.lacks("weights (model.safetensors or pytorch_model.bin)"))
    }

    pub(crate) fn lacks(&self, what: &str) -> Error {
        Error::invalid(&self.name, format!("it has no {what}"), "copy the whole model folder, or choose another model")
    }
}

/// A run folder stands for the model inside it.
fn model_folder(path: &Path) -> Result<PathBuf> {
    if path.join("config.json").exists() {
        Ok(path.to_owned())
    } else if path.join("model").is_dir() {
        Ok(path.join("model"))
    } else if path.join("config.toml").exists() {
        Err(Error::invalid(path, "this run has not saved a model yet", "finish it with --resume"))
    } else {
        Ok(path.to_owned())
    }
}
