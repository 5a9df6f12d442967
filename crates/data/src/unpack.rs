//! Takes the compression off a file, and tells by the content what is under it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::GzDecoder;
use lzma_rust2::XzReader;
use zip::ZipArchive;

use crate::{Bytes, Error, Result, cache, signature::SAVE_AS_TEXT};

/// The largest window of zstd or xz that is unpacked. zstd's own program has the same limit.
const WINDOW_LIMIT: Bytes = Bytes::mib(128);
/// What a decoder takes beside its window.
const DECODER: Bytes = Bytes::kib(512);
/// What the listing of a zip archive takes for each file, beside its name.
const ZIP_ENTRY: Bytes = Bytes(512);
const BUFFER: usize = 32 << 10;

pub(crate) type Stream = Box<dyn Read + Send>;
pub(crate) type Zip = ZipArchive<BufReader<File>>;

/// A file without its gzip, zstd, bzip2 or xz.
pub(crate) struct Unpacked {
    pub(crate) path: PathBuf,
    pub(crate) form: Form,
    /// What unpacking takes.
    pub(crate) memory: Bytes,
}

pub(crate) enum Form {
    /// Text, or nothing known.
    Other(Stream),
    Tar(Stream),
    Zip(Zip),
    Workbook(Zip),
    Parquet(File),
}

impl Unpacked {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::io(path))?;
        Self::new(path, Box::new(file.try_clone().map_err(Error::io(path))?), Some(file))
    }

    /// As [`Self::open`], for a file inside an archive. `path` names it in errors.
    pub(crate) fn from_stream(path: &Path, stream: Stream) -> Result<Self> {
        Self::new(path, stream, None)
    }

    fn new(path: &Path, stream: Stream, mut file: Option<File>) -> Result<Self> {
        let mut bytes = started(path, stream)?;
        let mut memory = Bytes(0);
        if let Some(packing) = Packing::of(bytes.buffer()) {
            memory = packing.memory(path, bytes.buffer())?;
            bytes = started(path, packing.decoder(bytes, memory).map_err(Error::io(path))?)?;
            file = None;
        }
        let head = bytes.buffer();
        let form = if starts_parquet(head) {
            Form::Parquet(file.map_or_else(|| copied(path, bytes), Ok)?)
        } else if head.starts_with(b"PK\x03\x04") {
            let zip = zip(path, file.map_or_else(|| copied(path, bytes), Ok)?)?;
            memory = memory + zip.file_names_raw().map(|name| ZIP_ENTRY + Bytes(name.len() as u64) * 2).sum();
            zip_form(path, zip)?
        } else if head.get(257..263).is_some_and(|mark| mark == b"ustar\0" || mark == b"ustar ") {
            Form::Tar(Box::new(bytes))
        } else {
            Form::Other(Box::new(bytes))
        };
        Ok(Self { path: path.to_owned(), form, memory })
    }
}

/// Whether `head` is how a Parquet file starts.
pub(crate) fn starts_parquet(head: &[u8]) -> bool {
    head.starts_with(b"PAR1") && head.get(4).is_none_or(|byte| !(b' '..=b'~').contains(byte))
}

/// A file in the cache that has no name, and so goes when it is closed.
pub(crate) fn scratch_file() -> Result<File> {
    let folder = cache::folder("unpacked")?;
    tempfile::tempfile_in(&folder).map_err(Error::io(&folder))
}

/// `stream` with its first bytes in the buffer.
fn started(path: &Path, stream: Stream) -> Result<BufReader<Stream>> {
    let mut bytes = BufReader::with_capacity(BUFFER, stream);
    match bytes.fill_buf() {
        Ok(_) => Ok(bytes),
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
            Err(Error::invalid(path, "is a truncated archive", "copy or download it again"))
        }
        Err(cause) => Err(Error::io(path)(cause)),
    }
}

/// Parquet and zip are read from their end, which a stream does not allow.
fn copied(path: &Path, mut bytes: impl Read) -> Result<File> {
    let mut file = scratch_file()?;
    io::copy(&mut bytes, &mut file).and_then(|_| file.rewind()).map_err(Error::io(path))?;
    Ok(file)
}

fn zip(path: &Path, file: File) -> Result<Zip> {
    ZipArchive::new(BufReader::new(file)).map_err(|cause| {
        let cause = format!("is a zip archive or an Office document that cannot be opened ({cause})");
        Error::invalid(path, cause, "copy or download it again")
    })
}

fn zip_form(path: &Path, zip: Zip) -> Result<Form> {
    let has = |name: &str| zip.index_for_name(name).is_some();
    if has("xl/workbook.xml") {
        Ok(Form::Workbook(zip))
    } else if has("[Content_Types].xml") || has("mimetype") {
        Err(Error::invalid(path, "is an Office document or an e-book (.docx, .ods, .epub)", SAVE_AS_TEXT))
    } else {
        Ok(Form::Zip(zip))
    }
}

#[derive(Clone, Copy)]
enum Packing {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Packing {
    fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, ..] | [b'B', b'Z', b'h', _, 0x17, 0x72, ..] => {
                Some(Self::Bzip2)
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, _, _, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// What it takes to unpack the file that starts with `head`.
    fn memory(self, path: &Path, head: &[u8]) -> Result<Bytes> {
        let (window, remedy) = match self {
            Self::Gzip => return Ok(Bytes(0)),
            // Four bytes for each of the 900,000 in a block.
            Self::Bzip2 => return Ok(Bytes::mib(4)),
            Self::Xz => (xz_window(head), "unpack it, or pack it again with `xz -9` or less"),
            Self::Zstd => {
                (zstd_window(head), "unpack it with `zstd -d --long=31`, or pack it again with --long=27 or less")
            }
        };
        if window > WINDOW_LIMIT {
            return Err(Error::invalid(path, format!("was packed with a window of more than {WINDOW_LIMIT}"), remedy));
        }
        Ok(window + DECODER)
    }

    fn decoder(self, bytes: BufReader<Stream>, memory: Bytes) -> io::Result<Stream> {
        Ok(match self {
            Self::Gzip => Box::new(GzipMembers(Some(GzDecoder::new(bytes)))),
            Self::Bzip2 => Box::new(MultiBzDecoder::new(bytes)),
            Self::Xz => Box::new(xz(bytes, memory)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(bytes)?),
        })
    }
}

fn xz<R: Read>(bytes: R, memory: Bytes) -> XzReader<R> {
    XzReader::new_mem_limit(bytes, true, (memory.0 >> 10) as u32)
}

/// The least window, from xz's usual 8 MiB up, with which its decoder agrees to start.
fn xz_window(head: &[u8]) -> Bytes {
    let is_refused = |window: Bytes| {
        xz(head, window + DECODER).read(&mut [0]).is_err_and(|cause| cause.kind() == io::ErrorKind::OutOfMemory)
    };
    let mut window = Bytes::mib(8);
    while window <= WINDOW_LIMIT && is_refused(window) {
        window = window * 2;
    }
    window
}

/// RFC 8878, 3.1.1.1: the window is the whole content of a single segment, or else has a byte of its own.
fn zstd_window(head: &[u8]) -> Bytes {
    match *head {
        [0x28, _, _, _, flags, ..] if flags & 0x20 != 0 => {
            Bytes(zstd::zstd_safe::get_frame_content_size(head).ok().flatten().unwrap_or(0))
        }
        [0x28, _, _, _, _, size, ..] => Bytes((8 + u64::from(size & 7)) << (7 + (size >> 3))),
        // A frame to skip, as parallel compressors write first. Their highest ordinary level has this window.
        _ => Bytes::mib(8),
    }
}

/// The members of a gzip file as one stream. Unlike flate2's own reader of those, it allows padding after a member.
struct GzipMembers(Option<GzDecoder<BufReader<Stream>>>);

impl Read for GzipMembers {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(to)?;
            if count > 0 || to.is_empty() {
                return Ok(count);
            }
            let file = member.get_mut();
            while matches!(file.fill_buf()?, [0 | b'\r' | b'\n', ..]) {
                file.consume(1);
            }
            let has_more = !file.fill_buf()?.is_empty();
            self.0 = self.0.take().filter(|_| has_more).map(|done| GzDecoder::new(done.into_inner()));
        }
        Ok(0)
    }
}
