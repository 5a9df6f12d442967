//! One file's download. It grows as a draft, which a later try or a later process goes on with.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{
    cache::Snapshot,
    client::{Client, Failure, Reply, with_retries},
};
use crate::weights::disk;

/// Smaller files come too quickly to mention.
const ANNOUNCED_BYTES: u64 = 1 << 20;

static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

struct Download<'a> {
    client: Client,
    id: &'a str,
    commit: &'a str,
    name: &'a str,
    draft: PathBuf,
    /// The most bytes that the draft has held.
    furthest: u64,
    announce: fn(&str),
}

/// Whether a thread of this process is waiting for a file of the hub. A signal handler may ask.
pub fn is_downloading() -> bool {
    UNDER_WAY.load(Relaxed) > 0
}

/// Fetches the file `name` of `snapshot` into our cache.
pub(super) fn fetch(id: &str, snapshot: &Snapshot, name: &str, announce: fn(&str)) -> Result<PathBuf, Failure> {
    UNDER_WAY.fetch_add(1, Relaxed);
    let result = fetch_alone(id, snapshot, name, announce);
    UNDER_WAY.fetch_sub(1, Relaxed);
    result
}

fn fetch_alone(id: &str, snapshot: &Snapshot, name: &str, announce: fn(&str)) -> Result<PathBuf, Failure> {
    let commit = snapshot.commit().expect("a snapshot that the hub was asked for has a commit");
    let drafts = snapshot.drafts();
    let _lock = lock(&drafts, || announce(&format!("Waiting for another process that is downloading {id}")))?;
    let destination = snapshot.destination(name);
    if destination.is_file() {
        return Ok(destination);
    }
    let prefix = format!("{commit}--");
    remove_drafts(&drafts, |draft| !draft.starts_with(&prefix));
    let draft = drafts.join(prefix + &name.replace('/', "--"));
    let mut download = Download { client: Client::for_downloads()?, id, commit, name, draft, furthest: 0, announce };
    with_retries(announce, || download.go_on())?;

    let folder = destination.parent().unwrap_or(&destination);
    fs::create_dir_all(folder).map_err(on_disk(folder))?;
    with_retries(
        |_| {},
        || match fs::rename(&download.draft, &destination) {
            // Without locks, another process may have finished the same draft.
            Err(_) if destination.is_file() => Ok(()),
            // A virus scanner holds a new file for a while.
            Err(cause) if cfg!(windows) => Err(Failure::passing(cause)),
            renamed => renamed.map_err(on_disk(&destination)),
        },
    )?;
    Ok(destination)
}

impl Download<'_> {
    /// One try at completing the draft.
    fn go_on(&mut self) -> Result<(), Failure> {
        let held = fs::metadata(&self.draft).map_or(0, |draft| draft.len());
        let mut reply = self.client.get(self.id, self.commit, self.name, held)?;
        let Some((start, size)) = span(&reply).filter(|&(start, _)| start <= held) else {
            self.discard();
            return Err(Failure::passing("it cannot go on where the download was cut"));
        };
        if let Some(size) = size.filter(|&size| size >= ANNOUNCED_BYTES && self.furthest == 0) {
            let rest = if start > 0 { format!(", of which {} MiB are here", start >> 20) } else { String::new() };
            (self.announce)(&format!("Downloading {} of {} ({} MiB{rest})", self.name, self.id, size >> 20));
        }
        let file = File::options().create(true).read(true).write(true).truncate(start == 0).open(&self.draft);
        let mut file = file.map_err(on_disk(&self.draft))?;
        let broke = copy(&mut reply, &mut file, start).map_err(on_disk(&self.draft))?;
        let end = file.stream_position().map_err(on_disk(&self.draft))?;
        let advanced = end > self.furthest.max(held);
        self.furthest = self.furthest.max(end);
        if is_web_page(&mut file).map_err(on_disk(&self.draft))? {
            self.discard();
            return Err(Failure::web_page());
        }
        let short = size.filter(|&size| size != end).map(|size| format!("{end} bytes came in place of {size}"));
        match broke.or(short) {
            Some(cause) => Err(Failure::Passing { cause, pause: None, advanced }),
            None => disk::sync(&file).map_err(on_disk(&self.draft)),
        }
    }

    fn discard(&self) {
        _ = fs::remove_file(&self.draft);
    }
}

/// Where the reply's body starts in the file, and the file's size if it is stated. `None` if the range was refused.
fn span(reply: &Reply) -> Option<(u64, Option<u64>)> {
    if reply.response.status() == 200 {
        return Some((0, reply.linked_size.or(reply.response.body().content_length())));
    }
    let (range, size) = reply.header("content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()))
}

/// Writes the reply's body from `start` on, and returns why it broke off, if it did. An error is the disk's.
fn copy(reply: &mut Reply, file: &mut File, start: u64) -> io::Result<Option<String>> {
    file.seek(SeekFrom::Start(start))?;
    let mut body = reply.response.body_mut().as_reader();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match body.read(&mut buffer) {
            Ok(0) => return Ok(None),
            Ok(count) => file.write_all(&buffer[..count])?,
            Err(cause) => return Ok(Some(cause.to_string())),
        }
    }
}

fn is_web_page(file: &mut File) -> io::Result<bool> {
    let mut start = Vec::new();
    file.rewind()?;
    file.take(64).read_to_end(&mut start)?;
    let start = start.trim_ascii_start().to_ascii_lowercase();
    Ok(start.starts_with(b"<!doctype html") || start.starts_with(b"<html"))
}

/// Takes the lock on a model's downloads, where the file system has locks. Without one, two processes write the same
/// bytes to the same places.
fn lock(drafts: &Path, on_wait: impl FnOnce()) -> Result<File, Failure> {
    fs::create_dir_all(drafts).map_err(on_disk(drafts))?;
    let path = drafts.with_extension("lock");
    // In a shared cache the file may be another user's.
    let file = File::options().create(true).append(true).read(true).open(&path).or_else(|_| File::open(&path));
    let file = file.map_err(on_disk(&path))?;
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        on_wait();
        _ = file.lock();
    }
    Ok(file)
}

fn remove_drafts(drafts: &Path, is_stale: impl Fn(&str) -> bool) {
    for entry in fs::read_dir(drafts).into_iter().flatten().flatten() {
        if is_stale(&entry.file_name().to_string_lossy()) {
            _ = fs::remove_file(entry.path());
        }
    }
}

fn on_disk(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |cause| Failure::Disk(path.to_owned(), cause)
}
