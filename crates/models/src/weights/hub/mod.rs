//! Models on the Hugging Face hub.
//!
//! A process asks the hub once which commit a name stands for, and takes every file from that commit. Files that
//! Python's `huggingface_hub` has already fetched are used where they lie.
//!
//! The `hf-hub` crate (1.0) is not used: it starts a cut download again from byte 0, does not retry or time out a body
//! that stalls, remembers any 404 that names a commit, and ignores `HF_HUB_OFFLINE`. It also needs Tokio and Xet.

mod cache;
mod client;
mod download;
mod environment;
mod timm;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use cache::{Entry, Snapshot};
use client::{Client, Failure};
pub use download::is_downloading;
use serde_json::Value;

use crate::{Error, Result};

const MAIN: &str = "main";
/// Every model has this file, so the answer for it tells a missing file from a missing model.
const CONFIG: &str = "config.json";

/// One model on the hub, as the user named it.
#[derive(Clone, Debug)]
pub(super) struct Repository {
    name: String,
    /// The ids that the name may stand for, the likeliest first.
    ids: Vec<String>,
    revision: String,
    announce: fn(&str),
}

/// The commit that a process uses of a model.
struct Pinned {
    id: String,
    snapshot: Snapshot,
    /// Why the hub cannot be asked, if it cannot.
    offline: Option<String>,
    /// Files that this process goes without, though nothing says that the commit lacks them.
    doubted: Mutex<BTreeSet<String>>,
}

impl Repository {
    /// `None` unless `name` reads as `[owner/]name[@revision]`, and not as a path into a local folder.
    pub(super) fn new(name: &str, announce: fn(&str)) -> Option<Self> {
        let plain = name.strip_prefix("hf-hub:").or(name.strip_prefix("hf_hub:")).unwrap_or(name);
        let (id, revision) = plain.split_once('@').unwrap_or((plain, MAIN));
        if id.split('/').count() > 2 || !id.split('/').chain(revision.split('/')).all(is_word) {
            return None;
        }
        let ids = match timm::hub_id(id) {
            _ if id.contains('/') => vec![id.to_owned()],
            Some(id) => vec![id],
            // The hub knows only its oldest models, such as bert-base-uncased, without an owner.
            None => vec![id.to_owned(), format!("sentence-transformers/{id}")],
        };
        Some(Self { name: name.to_owned(), ids, revision: revision.to_owned(), announce })
    }

    /// The name with `@` and the commit in use, if it names no revision and the commit is known.
    pub(super) fn exact_name(&self) -> Result<Option<String>> {
        let pinned = self.pinned()?;
        let commit = pinned.snapshot.commit().filter(|&commit| commit != MAIN && !self.name.contains('@'));
        Ok(commit.map(|commit| format!("{}@{commit}", self.name)))
    }

    pub(super) fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let pinned = self.pinned()?;
        match pinned.snapshot.find(name) {
            Entry::Present(path) => return Ok(Some(path)),
            Entry::Absent => return Ok(None),
            Entry::Unknown => {}
        }
        let mut doubted = pinned.doubted.lock().unwrap_or_else(PoisonError::into_inner);
        if doubted.contains(name) {
            return Ok(None);
        }
        // Offline, Python's libraries too take a file that they never fetched for one that does not exist.
        if pinned.offline.is_none() {
            match download::fetch(&pinned.id, &pinned.snapshot, name, self.announce) {
                Ok(path) => return Ok(Some(path)),
                Err(Failure::NoFile) => pinned.snapshot.mark_absent(name),
                Err(Failure::NotFound) if name != CONFIG => (self.announce)(&format!(
                    "{}: the server did not find {name}, so this run goes without it",
                    pinned.id
                )),
                Err(failure) => return Err(self.explain(name, failure)),
            }
        }
        doubted.insert(name.to_owned());
        Ok(None)
    }

    /// What stands in for a JSON file that is not in the cache. timm never fetches the configuration of its own models.
    pub(super) fn built_in_json(&self, name: &str) -> Result<Option<Value>> {
        Ok(timm::config(&self.pinned()?.id).filter(|_| name == CONFIG))
    }

    /// The error for a model that lacks `what` only because the hub cannot be asked.
    pub(super) fn not_cached(&self, what: &str) -> Option<Error> {
        let cause = self.pinned().ok()?.offline.clone()?;
        Some(self.explain(what, Failure::Lasting(cause)))
    }

    fn pinned(&self) -> Result<Arc<Pinned>> {
        static PINNED: Mutex<BTreeMap<String, Arc<Pinned>>> = Mutex::new(BTreeMap::new());
        let mut all = PINNED.lock().unwrap_or_else(PoisonError::into_inner);
        if !all.contains_key(&self.name) {
            let pinned = self.pin()?;
            if !self.name.contains(&pinned.id) {
                (self.announce)(&format!("Taking {} for {}", self.name, pinned.id));
            }
            all.insert(self.name.clone(), Arc::new(pinned));
        }
        Ok(all[&self.name].clone())
    }

    fn pin(&self) -> Result<Pinned> {
        if let Some((id, cached)) = self.ids.iter().find_map(|id| Some((id, Snapshot::latest(id, &self.revision)?))) {
            return Ok(self.refresh(id, cached));
        }
        for id in &self.ids {
            match client::with_retries(self.announce, || self.ask_commit(id)) {
                Ok(commit) => return Ok(Pinned::new(id, Snapshot::record(id, &self.revision, &commit), None)),
                Err(Failure::NoModel | Failure::NotFound) => {}
                Err(failure) => return Err(self.explain(CONFIG, failure)),
            }
        }
        Err(self.explain(CONFIG, Failure::NoModel))
    }

    /// The hub's commit of a model that is cached. Since the cache will do, the hub gets one try.
    fn refresh(&self, id: &str, cached: Snapshot) -> Pinned {
        match self.ask_commit(id) {
            Ok(commit) => {
                if let Some(earlier) = cached.commit().filter(|&earlier| earlier != commit && commit != MAIN) {
                    (self.announce)(&format!("{id} has changed on the hub; the earlier model is {id}@{earlier}"));
                }
                Pinned::new(id, Snapshot::record(id, &self.revision, &commit), None)
            }
            Err(failure) => {
                if environment::offline_switch().is_none() {
                    (self.announce)(&format!("Using the cached {id} without asking the hub ({failure})"));
                }
                Pinned::new(id, cached, Some(failure.to_string()))
            }
        }
    }

    /// A mirror that names no commits has the revision stand for one.
    fn ask_commit(&self, id: &str) -> Result<String, Failure> {
        let commit = Client::for_questions()?.commit(id, &self.revision, CONFIG)?;
        Ok(commit.filter(|commit| is_word(commit)).unwrap_or_else(|| self.revision.replace('/', "%2F")))
    }

    fn explain(&self, file: &str, failure: Failure) -> Error {
        let has_token = environment::token().is_some();
        let (cause, remedy) = match failure {
            Failure::NoModel | Failure::NotFound | Failure::NoFile => (
                format!("there is no such folder, and the hub shows no model {}", self.ids.join(" or ")),
                if has_token {
                    "check the spelling (owner/name) and that your token may read it, or give a model folder".into()
                } else {
                    "check the spelling (owner/name), run `hf auth login` or set HF_TOKEN for a private model, or give \
                     a model folder"
                        .into()
                },
            ),
            Failure::NoRevision => {
                (format!("it has no revision {}", self.revision), "name a branch, a tag or a commit after the @".into())
            }
            Failure::Gated => {
                let page = format!("{}/{}", environment::endpoint(), self.ids[0]);
                let token = if has_token { "with the account of your token" } else { "and run `hf auth login`" };
                ("it is a gated model".into(), format!("accept its terms at {page} {token}"))
            }
            Failure::Disk(path, cause) => return Error::Io { path, cause },
            Failure::Passing { .. } | Failure::Lasting(_) => (
                format!("could not fetch {file} from the hub ({failure})"),
                "check the network, or download the model elsewhere and give its folder to --model".into(),
            ),
        };
        Error::Invalid { path: self.name.clone().into(), cause, remedy }
    }
}

impl Pinned {
    fn new(id: &str, snapshot: Snapshot, offline: Option<String>) -> Self {
        Self { id: id.to_owned(), snapshot, offline, doubted: Mutex::default() }
    }
}

/// Whether `part` can be an owner, a name, a branch or a commit. Such a word is safe in a path and in a URL.
fn is_word(part: &str) -> bool {
    part.starts_with(|first: char| first.is_ascii_alphanumeric())
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
