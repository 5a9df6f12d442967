//! Where a model comes from: a folder, a run folder, the Hugging Face hub, or nowhere (random weights).

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use super::{WeightsFile, checkpoint::open_checkpoint};
use crate::{Error, Result};

/// Far above any configuration file, and low enough that parsing one cannot break a budget.
const MOST_JSON_BYTES: u64 = 16 << 20;
const RESTORE: &str = "restore the file, or delete it and fetch it again";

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
    /// `name` is `scratch:ARCHITECTURE`, a model folder, a run folder or a hub id. An id may end in `@REVISION`, and may
    /// lack its owner where timm or sentence-transformers allows that. The hub is not asked until a file is, and then a
    /// process keeps to one commit. `announce` is told of downloads and retries.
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

    /// A name that stays this very model: that of a model on the hub gets `@` and its commit.
    pub fn exact_name(&self) -> Result<String> {
        #[cfg(feature = "hub")]
        if let Place::Hub(repository) = &self.place
            && let Some(name) = repository.exact_name()?
        {
            return Ok(name);
        }
        Ok(self.name.clone())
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
            Place::Hub(repository)
                if Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_))) =>
            {
                repository.file(name)
            }
            // A model's own files name other files, and must not reach outside the cache.
            #[cfg(feature = "hub")]
            Place::Hub(_) => Err(Error::invalid(
                &self.name,
                format!("it names the file `{name}` outside itself"),
                "use another model",
            )),
        }
    }

    /// The parsed content of a file that the model must have.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.optional_json(name)?.ok_or_else(|| self.lacks(name))
    }

    #[doc(hidden)]
    pub fn optional_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(path) = self.file(name)? else {
            #[cfg(feature = "hub")]
            if let Place::Hub(repository) = &self.place {
                return Ok(repository.built_in_json(name)?.and_then(|json| serde_json::from_value(json).ok()));
            }
            return Ok(None);
        };
        let bytes = read_limited(&path, MOST_JSON_BYTES)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let damaged = |cause| Error::invalid(&path, format!("it is not the JSON that was expected ({cause})"), RESTORE);
        serde_json::from_slice(text).map_err(damaged)
    }

    /// Opens `model.safetensors`, else `pytorch_model.bin`. Either may be in shards.
    pub fn weights(&self) -> Result<WeightsFile> {
        open_checkpoint(self, str::to_owned)
    }

    pub(crate) fn lacks(&self, what: &str) -> Error {
        #[cfg(feature = "hub")]
        if let Place::Hub(repository) = &self.place
            && let Some(error) = repository.not_cached(what)
        {
            return error;
        }
        Error::invalid(&self.name, format!("it has no {what}"), "copy the whole model folder, or choose another model")
    }
}

/// The whole of a model's file, unless it has more than `most` bytes.
pub(crate) fn read_limited(path: &Path, most: u64) -> Result<Vec<u8>> {
    refuse_lfs_pointer(path)?;
    if fs::metadata(path).map_err(Error::io(path))?.len() > most {
        return Err(Error::invalid(path, format!("it is over the limit of {} MiB", most >> 20), RESTORE));
    }
    fs::read(path).map_err(Error::io(path))
}

/// A clone that was made without Git LFS has a few lines of text in place of each large file.
pub(super) fn refuse_lfs_pointer(path: &Path) -> Result<()> {
    const POINTER: &[u8] = b"version https://";
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(POINTER.len() as u64).read_to_end(&mut start))
        .map_err(Error::io(path))?;
    if start == POINTER {
        return Err(Error::invalid(path, "it is a Git LFS pointer, not the file itself", "run `git lfs pull`"));
    }
    Ok(())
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
