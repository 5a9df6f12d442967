//! Requests to the hub: redirects, the token, what its refusals mean, and when to try again.

use std::{io, path::PathBuf, thread, time::Duration};

use ureq::{
    Agent, Body,
    http::{Response, Uri},
    tls::{RootCerts, TlsConfig},
};

use super::environment;

const RETRIES: u32 = 5;
/// It doubles with each retry.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The hub counts requests over five minutes, so it never asks for a longer pause.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: usize = 10;

/// Why a request gave no file.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// Another try may work. `pause` is what the server asked for; `advanced` says that this try brought new bytes.
    #[error("{cause}")]
    Passing { cause: String, pause: Option<Duration>, advanced: bool },
    #[error("{0}")]
    Lasting(String),
    #[error("{1}")]
    Disk(PathBuf, io::Error),
    /// The model does not exist, or is private.
    #[error("it shows no such model")]
    NoModel,
    #[error("it has no such revision")]
    NoRevision,
    #[error("the model is gated")]
    Gated,
    /// The hub says that the commit lacks the file.
    #[error("it has no such file")]
    NoFile,
    /// A 404 without a reason, as from a mirror or a proxy. It says nothing lasting about the model.
    #[error("404 Not Found")]
    NotFound,
}

impl Failure {
    pub(super) fn passing(cause: impl ToString) -> Self {
        Self::Passing { cause: cause.to_string(), pause: None, advanced: false }
    }

    pub(super) fn web_page() -> Self {
        Self::Lasting("a web page came in its place, as from a network that wants a login".into())
    }
}

/// The last response to a request, and what the hub said on the way to it.
pub(super) struct Reply {
    pub(super) response: Response<Body>,
    /// The size of a file that another host serves.
    pub(super) linked_size: Option<u64>,
    commit: Option<String>,
    from_hub: bool,
}

pub(super) struct Client(Agent);

impl Client {
    pub(super) fn for_questions() -> Result<Self, Failure> {
        Self::new(environment::patience("HF_HUB_ETAG_TIMEOUT"))
    }

    pub(super) fn for_downloads() -> Result<Self, Failure> {
        Self::new(environment::patience("HF_HUB_DOWNLOAD_TIMEOUT"))
    }

    fn new(patience: Duration) -> Result<Self, Failure> {
        if let Some(switch) = environment::offline_switch() {
            return Err(Failure::Lasting(format!("{switch} is set")));
        }
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .user_agent(concat!("lowburn/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // The commit is in the headers of a redirect, so redirects are followed here.
            .max_redirects(0)
            .timeout_resolve(Some(patience))
            .timeout_connect(Some(patience))
            .timeout_per_read(Some(patience))
            .timeout_per_write(Some(patience));
        Ok(Self(config.build().into()))
    }

    /// The commit that `revision` stands for, if the server names it when asked for `file`.
    pub(super) fn commit(&self, id: &str, revision: &str, file: &str) -> Result<Option<String>, Failure> {
        let reply = self.follow(&file_url(id, &revision.replace('/', "%2F"), file), 0)?;
        match reply.check() {
            Ok(()) | Err(Failure::NoFile) => Ok(reply.commit),
            Err(failure) => Err(failure),
        }
    }

    /// Asks for `file` from byte `start` on. The status of the reply is 200, 206 or 416.
    pub(super) fn get(&self, id: &str, commit: &str, file: &str, start: u64) -> Result<Reply, Failure> {
        let reply = self.follow(&file_url(id, commit, file), start)?;
        reply.check().map(|()| reply)
    }

    fn follow(&self, url: &str, start: u64) -> Result<Reply, Failure> {
        let hub = origin(url)?;
        let mut url = url.to_owned();
        let mut commit = None;
        let mut linked_size = None;
        for _ in 0..=MOST_REDIRECTS {
            let here = origin(&url)?;
            let response = self.send(&url, start, here == hub)?;
            commit = commit.or_else(|| header(&response, "x-repo-commit").map(String::from));
            linked_size = linked_size.or_else(|| header(&response, "x-linked-size")?.parse().ok());
            url = match header(&response, "location").filter(|_| response.status().is_redirection()) {
                Some(path) if path.starts_with('/') => format!("{here}{path}"),
                Some(location) => location.to_owned(),
                None => return Ok(Reply { response, linked_size, commit, from_hub: here == hub }),
            };
        }
        Err(Failure::Lasting("it redirects without end".into()))
    }

    /// Only the hub itself gets the token, and not the hosts that it redirects to.
    fn send(&self, url: &str, start: u64, to_hub: bool) -> Result<Response<Body>, Failure> {
        let mut request = self.0.get(url).header("Accept-Encoding", "identity");
        if let Some(token) = environment::token().filter(|_| to_hub) {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("Range", format!("bytes={start}-"));
        }
        request.call().map_err(|cause| match cause {
            // A certificate that is not trusted comes as invalid data.
            ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::InvalidData => Failure::Lasting(cause.to_string()),
            ureq::Error::Io(_)
            | ureq::Error::Timeout(_)
            | ureq::Error::Protocol(_)
            | ureq::Error::HostNotFound
            | ureq::Error::ConnectionFailed => Failure::passing(cause),
            _ => Failure::Lasting(cause.to_string()),
        })
    }
}

impl Reply {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        header(&self.response, name)
    }

    fn check(&self) -> Result<(), Failure> {
        let status = self.response.status();
        let is_page = self.header("content-type").is_some_and(|kind| kind.starts_with("text/html"));
        Err(match (status.as_u16(), self.header("x-error-code").unwrap_or_default()) {
            (200, _) if is_page => Failure::web_page(),
            (200 | 206 | 416, _) => return Ok(()),
            (_, "EntryNotFound") => Failure::NoFile,
            (_, "RevisionNotFound") => Failure::NoRevision,
            (_, "GatedRepo") => Failure::Gated,
            (_, "RepoNotFound") => Failure::NoModel,
            (401 | 403, _) if self.from_hub => Failure::NoModel,
            (404, _) if self.from_hub => Failure::NotFound,
            (408 | 429 | 500.., _) => {
                Failure::Passing { cause: status.to_string(), pause: self.pause(), advanced: false }
            }
            _ => Failure::Lasting(status.to_string()),
        })
    }

    /// From `Retry-After: 5`, or after too many requests from `RateLimit: "resolvers";r=0;t=5`.
    fn pause(&self) -> Option<Duration> {
        let limit = self.header("ratelimit").filter(|_| self.response.status() == 429);
        let until_reset = || limit?.split(';').find_map(|part| part.trim().strip_prefix("t="));
        self.header("retry-after").or_else(until_reset)?.trim().parse().ok().map(Duration::from_secs)
    }
}

/// Runs `attempt` until it succeeds, fails for good, or has failed six times in a row without advancing.
pub(super) fn with_retries<T>(
    announce: fn(&str),
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut failures = 0;
    loop {
        let (cause, asked, advanced) = match attempt() {
            Err(Failure::Passing { cause, pause, advanced }) => (cause, pause, advanced),
            result => return result,
        };
        if advanced {
            failures = 0;
        }
        let pause = asked.unwrap_or(FIRST_PAUSE * (1 << failures));
        if failures == RETRIES || pause > LONGEST_PAUSE {
            return Err(Failure::Lasting(cause));
        }
        announce(&format!("The hub failed ({cause}); trying again in {} s", pause.as_secs_f32()));
        thread::sleep(pause);
        failures += 1;
    }
}

fn file_url(id: &str, revision: &str, file: &str) -> String {
    let escape = |byte: u8| match byte {
        b'/' | b'.' | b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("{}/{id}/resolve/{revision}/{}", environment::endpoint(), file.bytes().map(escape).collect::<String>())
}

/// The scheme, the host and the port of `url`.
fn origin(url: &str) -> Result<String, Failure> {
    let origin = |uri: Uri| Some(format!("{}://{}", uri.scheme()?, uri.authority()?));
    url.parse().ok().and_then(origin).ok_or_else(|| Failure::Lasting(format!("{url} is not a whole web address")))
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
