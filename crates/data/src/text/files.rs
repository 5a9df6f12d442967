//! Finds the files of a corpus, and opens each as what its content shows it to be.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use flate2::bufread::GzDecoder;

use super::{Split, columns, style::HEAD};
use crate::{
    Bytes, Error, Result,
    encoding::Decoded,
    table::{Table, is_parquet},
};

const TABLE_EXTENSIONS: [&str; 6] = ["csv", "tsv", "psv", "jsonl", "ndjson", "json"];
const ARCHIVE_EXTENSIONS: [&str; 4] = ["gz", "gzip", "zst", "zstd"];

/// How a file came to be part of the corpus.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Found {
    Named,
    InFolder,
}

/// Visits each file of `paths`, those of a folder in order of name.
pub(super) fn walk(paths: &[PathBuf], visit: &mut dyn FnMut(&Path, Found) -> Result<()>) -> Result<()> {
    for path in paths {
        let kind = fs::metadata(path).map_err(Error::io(path))?;
        if kind.is_dir() {
            walk_folder(path, &mut Vec::new(), visit)?;
        } else if kind.is_file() {
            visit(path, Found::Named)?;
        } else {
            return Err(Error::invalid(path, "is a pipe or a device", "save the text to a file first"));
        }
    }
    Ok(())
}

fn walk_folder(
    folder: &Path,
    above: &mut Vec<PathBuf>,
    visit: &mut dyn FnMut(&Path, Found) -> Result<()>,
) -> Result<()> {
    let real = fs::canonicalize(folder).map_err(Error::io(folder))?;
    if above.contains(&real) {
        return Ok(());
    }
    above.push(real);
    let entries = fs::read_dir(folder).map_err(Error::io(folder))?;
    let mut names: Vec<_> =
        entries.map(|entry| Ok(entry?.file_name())).collect::<Result<_, _>>().map_err(Error::io(folder))?;
    names.sort_unstable();
    for name in names.iter().filter(|name| !is_clutter(&name.to_string_lossy().to_lowercase())) {
        let path = folder.join(name);
        let kind = fs::metadata(&path).map_err(Error::io(&path))?;
        if kind.is_dir() {
            walk_folder(&path, above, visit)?;
        } else if kind.is_file() {
            visit(&path, Found::InFolder)?;
        }
    }
    above.pop();
    Ok(())
}

/// What systems, editors and publishers leave beside the data.
fn is_clutter(name: &str) -> bool {
    name.starts_with('.')
        || matches!(name, "@eadir" | "$recycle.bin" | "system volume information")
        || name.starts_with("~$")
        || matches!(
            name,
            "__macosx" | "thumbs.db" | "desktop.ini" | "_success" | "dataset_info.json" | "dataset_infos.json"
        )
        || matches!(name.split('.').next(), Some("readme" | "license" | "licence"))
}

/// An open file.
pub(super) struct Input {
    pub(super) content: Content,
    /// What reading it takes beyond the buffers that any file needs.
    pub(super) memory: Bytes,
}

pub(super) enum Content {
    Text(Box<Decoded>),
    Table(Box<Table>),
}

impl Input {
    pub(super) fn open(path: &Path, split: Split, column: Option<&str>) -> Result<Self> {
        let known = columns::known_names(column);
        let from_table =
            |table: Table, window| Self { memory: table.memory() + window, content: Content::Table(Box::new(table)) };
        if is_parquet(path)? {
            return Ok(from_table(Table::open(path, &known)?, Bytes(0)));
        }
        let (source, window) = unpacked(path).map_err(Error::io(path))?;
        let mut text = Decoded::new(path, source)?;
        let head = text.peek(HEAD)?;
        let head = head[..head.floor_char_boundary(HEAD)].trim();
        let may_be_table = split == Split::Auto || column.is_some();
        if !head.is_empty() && (has_table_extension(path) || (may_be_table && is_table(head, &known))) {
            return Ok(from_table(Table::from_text(text, &known)?, window));
        }
        Ok(Self { content: Content::Text(Box::new(text)), memory: window })
    }
}

/// The bytes of a file or of the archive that it is, and the memory that unpacking takes.
fn unpacked(path: &Path) -> std::io::Result<(Box<dyn Read + Send>, Bytes)> {
    let mut file = BufReader::with_capacity(32 << 10, File::open(path)?);
    let window = match *file.fill_buf()? {
        [0x1f, 0x8b, ..] => return Ok((Box::new(Members(Some(GzDecoder::new(file)))), Bytes(0))),
        // RFC 8878, 3.1.1.1: the window is the whole content of a single segment, or else has a byte of its own.
        ref head @ [0x28, 0xb5, 0x2f, 0xfd, flags, ..] if flags & 0x20 != 0 => {
            zstd::zstd_safe::get_frame_content_size(head).ok().flatten().unwrap_or(0)
        }
        [0x28, 0xb5, 0x2f, 0xfd, _, size, ..] => (8 + u64::from(size & 7)) << (7 + (size >> 3)),
        // A frame to skip, as parallel compressors write first. Their highest ordinary level has this window.
        [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Bytes::mib(8).0,
        _ => return Ok((Box::new(file), Bytes(0))),
    };
    Ok((Box::new(zstd::Decoder::with_buffer(file)?), Bytes(window) + Bytes::kib(512)))
}

/// The members of a gzip file as one stream. Unlike flate2's own reader of those, it allows padding after a member.
struct Members(Option<GzDecoder<BufReader<File>>>);

impl Read for Members {
    fn read(&mut self, to: &mut [u8]) -> std::io::Result<usize> {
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

fn has_table_extension(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let extension = name.rsplit('.').find(|part| !ARCHIVE_EXTENSIONS.contains(part));
    name.contains('.') && extension.is_some_and(|extension| TABLE_EXTENSIONS.contains(&extension))
}

/// Whether text under another extension is JSON Lines, has a header, or has the same tabs on every line.
fn is_table(head: &str, known: &[&str]) -> bool {
    let first = head.lines().next().unwrap_or_default();
    let is_json = first.starts_with("{\"") && (first.ends_with('}') || first.len() == head.len());
    let names = first.split(['\t', ',', ';', '|']).map(|name| name.trim_matches(['"', ' ']));
    let is_header = names.filter(|name| known.iter().any(|known| known.eq_ignore_ascii_case(name))).count() > 1;
    let tabs = |line: &str| line.trim().matches('\t').count();
    let lines: Vec<_> = head.lines().filter(|line| !line.trim().is_empty()).map(tabs).collect();
    // The last line may be cut short.
    let has_tabs = lines.len() > 2 && lines[0] > 0 && lines[..lines.len() - 1].iter().all(|&count| count == lines[0]);
    is_json || is_header || has_tabs
}
