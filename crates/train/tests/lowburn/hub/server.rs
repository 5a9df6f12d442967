//! A stand-in for the hub on the loopback address. It can also be reached as a SOCKS proxy.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
};

use crate::harness::{Sandbox, fixture};

pub const ID: &str = "somebody/tiny";
pub const FIRST_COMMIT: &str = "1111111111111111111111111111111111111111";

#[derive(Clone, Debug)]
pub struct Request {
    pub id: String,
    pub revision: String,
    pub file: String,
    /// With names in lower case.
    pub headers: BTreeMap<String, String>,
    pub through_socks: bool,
}

pub struct Response {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
    /// How much of the body is sent, and whether the connection then stays open in silence.
    ending: Option<(usize, bool)>,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), ending: None }
    }

    pub fn refusal(status: u16, code: &str) -> Self {
        Self::new(status, "").with("X-Error-Code", code)
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn cut_after(self, bytes: usize) -> Self {
        Self { ending: Some((bytes, false)), ..self }
    }

    pub fn stalled_after(self, bytes: usize) -> Self {
        Self { ending: Some((bytes, true)), ..self }
    }
}

/// Turns the usual response to a request into the one that is sent.
type Meddler = Box<dyn FnMut(&Request, Response) -> Response + Send>;

struct State {
    id: String,
    /// Each commit and its files. The last one is `main`.
    commits: Vec<(String, PathBuf)>,
    meddler: Meddler,
    requests: Vec<Request>,
}

pub struct Hub {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Hub {
    /// A hub whose model `id` is the tiny one of `family`.
    pub fn serving(id: &str, family: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = State { id: id.into(), commits: vec![], meddler: Box::new(|_, usual| usual), requests: vec![] };
        let hub = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::new(Mutex::new(state)) };
        hub.push(FIRST_COMMIT, family);
        let state = hub.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(&stream, &state));
            }
        });
        hub
    }

    /// Makes the tiny model of `family` the latest commit.
    pub fn push(&self, commit: &str, family: &str) {
        self.state.lock().unwrap().commits.push((commit.into(), fixture(&format!("text/{family}/model"))));
    }

    pub fn meddle(&self, meddler: impl FnMut(&Request, Response) -> Response + Send + 'static) {
        self.state.lock().unwrap().meddler = Box::new(meddler);
    }

    /// The requests since this was last asked.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    /// A sandbox with a corpus, which knows only this hub, and nothing of the user's caches, token or proxies.
    pub fn sandbox(&self) -> Sandbox {
        let unset = "HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_CACHE \
                     HUGGINGFACE_HUB_CACHE SENTENCE_TRANSFORMERS_HOME HF_HUB_DISABLE_IMPLICIT_TOKEN";
        let here = unset.split(' ').fold(crate::text::with_corpus(4), |here, name| here.with(name, ""));
        here.with("HF_ENDPOINT", &format!("http://{}", self.address))
            .with("HF_HOME", "hf")
            .with("NO_PROXY", "127.0.0.1")
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let request = read_request(stream)?;
    let Response { status, headers, body, ending } = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let usual = state.answer(&request);
        (state.meddler)(&request, usual)
    };
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    write!(stream, "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n{headers}\r\n", body.len())?;
    let (sent, stalls) = ending.unwrap_or((body.len(), false));
    stream.write_all(&body[..sent.min(body.len())])?;
    if stalls {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}

fn read_request(mut stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let through_socks = reader.fill_buf()?.first() == Some(&5);
    if through_socks {
        // The greeting without a password, and the request to connect to an IPv4 address.
        reader.read_exact(&mut [0; 3])?;
        stream.write_all(&[5, 0])?;
        reader.read_exact(&mut [0; 10])?;
        stream.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0])?;
    }
    let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let (id, rest) = first.split(' ').nth(1).unwrap()[1..].split_once("/resolve/").unwrap();
    let (revision, file) = rest.split_once('/').unwrap();
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers = lines.filter_map(header).collect();
    Ok(Request { id: id.into(), revision: revision.into(), file: file.into(), headers, through_socks })
}

impl State {
    fn answer(&self, request: &Request) -> Response {
        if request.id != self.id {
            return Response::refusal(401, "RepoNotFound");
        }
        let is_asked = |(commit, _): &&(String, PathBuf)| ["main", commit].contains(&request.revision.as_str());
        let Some((commit, folder)) = self.commits.iter().rfind(is_asked) else {
            return Response::refusal(404, "RevisionNotFound");
        };
        let start = request.headers.get("range").map(|range| range[6..range.len() - 1].parse::<usize>().unwrap());
        let response = match (fs::read(folder.join(&request.file)), start) {
            (Err(_), _) => Response::refusal(404, "EntryNotFound"),
            (Ok(file), None) => Response::new(200, file),
            (Ok(file), Some(start)) if start >= file.len() => Response::new(416, ""),
            (Ok(file), Some(start)) => {
                let range = format!("bytes {start}-{}/{}", file.len() - 1, file.len());
                Response::new(206, &file[start..]).with("Content-Range", range)
            }
        };
        response.with("X-Repo-Commit", commit)
    }
}
