//! Downloads from the Hugging Face hub.
//!
//! The `hf-hub` crate would bring an async runtime or ignore the system's certificates, and all that is needed here is
//! one GET for each file. Files that Python's `huggingface_hub` has already fetched are used where they lie.

use std::{
    env, fs, io,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use serde_json::Value;
use ureq::{
    Agent,
    tls::{RootCerts, TlsConfig},
};

use crate::{Error, Result};

/// One model on the hub.
#[derive(Clone, Debug)]
pub(super) struct Repository {
    id: String,
    announce: fn(&str),
}

impl Repository {
    /// `None` unless `id` reads as `owner/name` or `name`, and not as a path into a local folder.
    pub(super) fn new(id: &str, announce: fn(&str)) -> Option<Self> {
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let valid = id.split('/').count() <= 2 && id.split('/').all(is_name);
        valid.then(|| Self { id: id.to_owned(), announce })
    }

    pub(super) fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        // A model's own files name other files, and must not reach outside the cache.
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::invalid(
                &self.id,
                format!("it names the file `{name}` outside itself"),
                "use another model",
            ));
        }
        let folder = format!("models--{}", self.id.replace('/', "--"));
        let ours = crate::cache_folder().join("hub").join(&folder);
        let (mut places, mut listing) = (vec![(ours.join("files"), ours.join("absent"))], Value::Null);
        if let Some(theirs) = python_cache().map(|cache| cache.join(&folder))
            && let Ok(commit) = fs::read_to_string(theirs.join("refs").join("main"))
        {
            places.push((theirs.join("snapshots").join(commit.trim()), theirs.join(".no_exist").join(commit.trim())));
            let tree = fs::read(theirs.join("trees").join(format!("{}.json", commit.trim()))).unwrap_or_default();
            listing = serde_json::from_slice(&tree).unwrap_or_default();
        }
        for (files, absent) in &places {
            if files.join(name).is_file() {
                return Ok(Some(files.join(name)));
            } else if absent.join(name).is_file() {
                return Ok(None);
            }
        }
        if listing["files"].as_object().is_some_and(|files| !files.contains_key(name)) {
            return Ok(None);
        }
        let (path, absent) = (places[0].0.join(name), places[0].1.join(name));
        if self.download(name, &path)? {
            return Ok(Some(path));
        }
        // Every model has a config.json, so that file tells a missing file from a missing model.
        if name == "config.json" {
            return Err(self.unknown());
        }
        self.file("config.json")?;
        store(&absent, &mut io::empty()).map_err(Error::io(&absent))?;
        Ok(None)
    }

    /// Whether the hub has the file.
    fn download(&self, name: &str, path: &Path) -> Result<bool> {
        let unreachable = |cause: &dyn std::fmt::Display| {
            let remedy =
                "check the network and the disk, or download the model elsewhere and give its folder to --model";
            Error::invalid(&self.id, format!("could not fetch {name} from the hub ({cause})"), remedy)
        };
        if setting("HF_HUB_OFFLINE").is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase())) {
            return Err(unreachable(&"HF_HUB_OFFLINE is set"));
        }
        let agent: Agent = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(20)))
            .timeout_recv_response(Some(Duration::from_secs(300)))
            .timeout_recv_body(Some(Duration::from_secs(6 * 3600)))
            .build()
            .into();
        let endpoint = setting("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let mut request = agent.get(format!("{}/{}/resolve/main/{name}", endpoint.trim_end_matches('/'), self.id));
        if let Some(token) = setting("HF_TOKEN") {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        let mut response = request.call().map_err(|cause| unreachable(&cause))?;
        match response.status().as_u16() {
            200 => {}
            404 => return Ok(false),
            401 | 403 => return Err(self.unknown()),
            _ => return Err(unreachable(&response.status())),
        }
        if let Some(size) = response.body().content_length().filter(|&size| size >= 1 << 20) {
            (self.announce)(&format!("Downloading {name} of {} ({} MiB)", self.id, size >> 20));
        }
        store(path, &mut response.body_mut().as_reader()).map_err(|cause| unreachable(&cause))?;
        Ok(true)
    }

    fn unknown(&self) -> Error {
        let remedy = "check the spelling (owner/name), set HF_TOKEN for a private model, or give a model folder";
        Error::invalid(&self.id, "there is no such folder, and the hub has no such public model", remedy)
    }
}

/// Writes `path` whole or not at all.
fn store(path: &Path, content: &mut impl io::Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(content, &mut draft)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

fn python_cache() -> Option<PathBuf> {
    let home = || setting("HF_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cache/huggingface")));
    setting("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")))
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
