//! The files in a zip or tar archive, one after the other, with nothing written to the disk.
//!
//! The `zip` and `tar` crates lend a file only while its archive is borrowed. So a thread holds the archive and sends
//! each file's bytes, which lets a reader own its stream.

use std::{
    fmt::Display,
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
    sync::mpsc::{self, IntoIter, Receiver, SyncSender},
    thread,
};

use super::files::is_clutter;
use crate::{
    Bytes, Error, Result,
    unpack::{Stream, Zip},
};

const CHUNK: u64 = 64 << 10;
/// The thread's stack and decoder, and the chunks that are under way.
pub(super) const MEMORY: Bytes = Bytes::mib(1);

/// A file's path, as if its archive were a folder, and its bytes.
type Member = (PathBuf, Result<Stream>);
/// Drop the bytes of one before asking for the next.
pub(super) type Members = IntoIter<Member>;

/// The files in order of name, as those of a folder are.
pub(super) fn of_zip(path: &Path, mut zip: Zip) -> Members {
    Courier::start(path, move |courier| {
        let place = |index: usize| Some((courier.place(&zip.name_for_index(index)?.ok()?)?, index));
        let mut places: Vec<_> = (0..zip.len()).filter_map(place).collect();
        places.sort_unstable();
        places.into_iter().try_for_each(|(place, index)| match zip.by_index(index) {
            Ok(file) if file.is_dir() => Some(()),
            Ok(file) if file.is_symlink() => courier.refuse(place, "is a link"),
            Ok(file) => courier.deliver(place, file.size(), file),
            Err(cause) => courier.refuse(place, format!("cannot be unpacked ({cause})")),
        });
    })
}

/// The files in the order in which they are stored.
pub(super) fn of_tar(path: &Path, bytes: Stream) -> Members {
    Courier::start(path, move |courier| {
        if let Err(cause) = send_tar(courier, bytes) {
            let cause = format!("is a tar archive that breaks off or is damaged ({cause})");
            courier.send(
                courier.archive.clone(),
                Err(Error::invalid(&courier.archive, cause, "copy or download it again")),
            );
        }
    })
}

fn send_tar(courier: &Courier, bytes: Stream) -> io::Result<()> {
    let mut archive = tar::Archive::new(bytes);
    for file in archive.entries()? {
        let file = file?;
        let Some(place) = courier.place(&String::from_utf8_lossy(&file.path_bytes())) else { continue };
        let sent = match file.header().entry_type() {
            kind if kind.is_file() || kind.is_gnu_sparse() => courier.deliver(place, file.size(), file),
            kind if kind.is_symlink() || kind.is_hard_link() => courier.refuse(place, "is a link"),
            _ => Some(()),
        };
        if sent.is_none() {
            return Ok(());
        }
    }
    // The checksum of the compression comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// The thread's end. Its methods give `None` once no more files are wanted.
struct Courier {
    archive: PathBuf,
    members: SyncSender<Member>,
}

impl Courier {
    fn start(path: &Path, work: impl FnOnce(&Self) + Send + 'static) -> Members {
        let (members, receiver) = mpsc::sync_channel(1);
        let courier = Self { archive: path.to_owned(), members: members.clone() };
        if let Err(cause) = thread::Builder::new().spawn(move || work(&courier)) {
            drop(members.send((path.to_owned(), Err(Error::io(path)(cause)))));
        }
        receiver.into_iter()
    }

    /// The path of the file that the archive calls `name`, unless it is clutter.
    fn place(&self, name: &str) -> Option<PathBuf> {
        let parts = || name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | ".."));
        (!parts().any(is_clutter)).then(|| parts().fold(self.archive.clone(), |path, part| path.join(part)))
    }

    fn send(&self, place: PathBuf, bytes: Result<Stream>) -> Option<()> {
        self.members.send((place, bytes)).ok()
    }

    fn refuse(&self, place: PathBuf, cause: impl Display) -> Option<()> {
        let error = Error::invalid(&place, cause, "unpack the archive, and name the folder");
        self.send(place, Err(error))
    }

    /// Sends the `size` bytes of `file`, or as many as are wanted.
    fn deliver(&self, place: PathBuf, size: u64, mut file: impl Read) -> Option<()> {
        let (chunks, receiver) = mpsc::sync_channel(1);
        self.send(place, Ok(Box::new(Received { chunks: receiver, chunk: Cursor::default() })))?;
        let mut sent = 0;
        loop {
            let mut chunk = Vec::new();
            let read = file.by_ref().take(CHUNK).read_to_end(&mut chunk);
            sent += chunk.len() as u64;
            if !chunk.is_empty() && chunks.send(Ok(chunk)).is_err() {
                return Some(());
            }
            let fault = match read {
                Ok(0) if sent < size => io::ErrorKind::UnexpectedEof.into(),
                Ok(0) => return Some(()),
                Ok(_) => continue,
                Err(cause) => cause,
            };
            drop(chunks.send(Err(fault)));
            return Some(());
        }
    }
}

/// The reader's end of one file.
struct Received {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
}

impl Read for Received {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = Cursor::new(self.chunks.recv().unwrap_or(Ok(Vec::new()))?);
        }
        self.chunk.read(to)
    }
}
