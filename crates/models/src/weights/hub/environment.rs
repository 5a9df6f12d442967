//! The environment variables and the token file of `huggingface_hub`.

use std::{env, fs, path::PathBuf, time::Duration};

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn endpoint() -> String {
    variable("HF_ENDPOINT").map_or_else(|| "https://huggingface.co".into(), |url| url.trim_end_matches('/').into())
}

/// The variable that forbids asking the hub, if one does.
pub(super) fn offline_switch() -> Option<&'static str> {
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        .into_iter()
        .find(|name| variable(name).is_some())
        .filter(|name| is_on(name))
}

/// The token of the environment, else the one that `hf auth login` has stored.
pub(super) fn token() -> Option<String> {
    let stored = || fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok();
    let token = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(stored)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

/// The seconds of silence that the variable `name` allows.
pub(super) fn patience(name: &str) -> Duration {
    let seconds = variable(name).and_then(|text| text.trim().parse::<u32>().ok()).filter(|&seconds| seconds > 0);
    seconds.map_or(PATIENCE, |seconds| Duration::from_secs(seconds.into()))
}

/// The folders that Python's libraries download into.
pub(super) fn python_caches() -> impl Iterator<Item = PathBuf> {
    let hub = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| Some(home()?.join("hub")));
    hub.into_iter().chain(path("SENTENCE_TRANSFORMERS_HOME"))
}

fn home() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// A variable that holds a path, which may start with `~`.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(dirs::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
