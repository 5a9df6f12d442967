//! Parquet shards in the Hugging Face layout.
//!
//! A row can be reached only by decoding its page, which may hold a thousand pictures, and shards are often sorted by
//! class. So each shard's pictures are copied once to a spool in the cache, from which they are read in any order.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Cursor, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    builder::{Builder, Label},
    classes::Blanks,
    headers::RECIPE,
    index::Place,
    options::Options,
    shard_columns::{Columns, Labels},
    shard_file::{Cells, Shard},
    store::{Store, remove_older_entries},
};
use crate::{
    Bytes, Error, Result,
    cache::{self, Stamp},
    pixels::{DecodeError, Header},
};

/// The most characters that are kept of the file name in a row.
const NAME_CHARS: usize = 255;
/// Room for decoding the pictures of a shard that is not read, whose sizes are therefore unknown.
const UNSEEN_PICTURES: Bytes = Bytes::mib(128);
/// Stands in for the header of such a picture: one pixel, upright.
const UNSEEN_HEADER: [u32; 6] = [1, 1, 1, 1, 0, 0];

/// What the list beside a spool says of one row, as a line of JSON.
#[derive(Serialize, Deserialize)]
struct Row {
    name: Option<String>,
    /// The class, or the text that stands for none.
    class: Option<String>,
    /// The header, or the reason that there is none. Only pictures with a header are in the spool.
    picture: Result<[u32; 6], String>,
    /// What reading the shard took up to this row.
    memory: Bytes,
}

/// Adds the rows of the shard at `path`, which is called `within` inside the data set.
pub(super) fn read(store: &Store, options: &Options, path: &Path, within: &str, index: &mut Builder) -> Result<()> {
    let shard = Shard::open(store, path)?;
    let columns = Columns::choose(&shard, within, options)?;
    index.understood(columns.describe(&shard, index.is_labelled()));
    let chosen: Vec<_> = [columns.image].into_iter().chain(columns.label_column()).collect();
    let (spool, list) = cache_entry(&shard.file, &chosen)?;
    let mut adder =
        Adder { shard: &shard, columns: &columns, options, within, spool: &spool, index, count: 0, offset: 0 };
    if !cache::is_sealed(&[&spool, &list]) {
        let pages = shard.page_memory(&chosen)?;
        if options.page_memory.is_some_and(|allowed| pages > allowed) {
            return adder.add_unread(pages);
        }
        remove_older_entries(&spool);
        let copy =
            |pictures: &mut File| cache::publish(&list, |rows| copy(&shard, &columns, pages, [pictures, rows], &spool));
        cache::publish(&spool, copy)?;
        cache::seal(&[&spool, &list])?;
    }
    rows(&list).map_err(Error::io(&list))?.try_for_each(|row| adder.add(row.map_err(Error::io(&list))?))
}

/// Whether `path` is a sound Parquet file of something other than pictures.
pub(super) fn lacks_pictures(store: &Store, path: &Path) -> bool {
    Shard::open(store, path).is_ok_and(|shard| shard.picture_columns().is_empty())
}

/// Adds the rows of one shard to the index, in order.
struct Adder<'a> {
    shard: &'a Shard<'a>,
    columns: &'a Columns,
    options: &'a Options,
    within: &'a str,
    spool: &'a Path,
    index: &'a mut Builder,
    /// The rows so far, and where the next picture starts in the spool.
    count: u64,
    offset: u64,
}

impl Adder<'_> {
    fn add(&mut self, row: Row) -> Result<()> {
        let (index, path, start) = (&mut *self.index, self.shard.path, self.offset);
        (self.count, self.offset) = (self.count + 1, start + row.spooled_bytes());
        index.needs(row.memory + self.shard.footer_memory());
        let number = self.count;
        let name = row.name.as_ref().map_or(format!("row {number}"), |name| format!("row {number} ({name})"));
        let source = || format!("{}, {name}", path.display());
        let label = match &self.columns.labels {
            Some(Labels::Partition(value)) => value,
            _ => row.class.as_deref().unwrap_or_default(),
        };
        // The names in a schema are classes, whatever they say.
        let is_named = self.columns.label_column().is_some_and(|column| self.shard.class_names(column).is_some());
        index.has_typed_labels |= !is_named;
        let class = Blanks::among([].into_iter(), is_named || self.options.exact_labels).class_in(label);
        let class = class.or_else(|reason| self.options.multi_label.then_some("").ok_or(reason));
        match (class, row.picture.map(Header::from_words)) {
            (Err(reason), _) if index.is_labelled() => index.leave_out(source(), reason),
            (class, Ok(Some(header))) => {
                let place = Place::Shard { shard: path.to_owned(), spool: self.spool.to_owned() };
                index.add(
                    place,
                    self.within,
                    &name,
                    start,
                    header,
                    Label { class: class.ok(), split: self.columns.split },
                )?;
            }
            (_, Ok(None)) => return Err(Error::invalid(self.spool, "is damaged", "delete it, and it is made again")),
            (_, Err(reason)) => index.reject(source(), reason),
        }
        Ok(())
    }

    /// Counts the rows and their classes without touching the `pages` of pictures, so that a plan can name its minimum.
    fn add_unread(&mut self, pages: Bytes) -> Result<()> {
        let shard = self.shard;
        self.index.note(format!("{}: its pages take {pages} to read, which the budget lacks", shard.path.display()));
        let row = |class| Row { name: None, class, picture: Ok(UNSEEN_HEADER), memory: pages + UNSEEN_PICTURES };
        match self.columns.label_column() {
            Some(label) => shard.read(None, Some(label), |cells| self.add(row(cells.label))),
            None => (0..shard.row_count()).try_for_each(|_| self.add(row(None))),
        }
    }
}

impl Row {
    fn spooled_bytes(&self) -> u64 {
        self.picture.as_ref().ok().and_then(|&words| Header::from_words(words)).map_or(0, |h| h.file_bytes().0)
    }
}

/// The spool and its list. Their names start with a hash of the shard's path, and go on with one of its state.
fn cache_entry(shard: &Path, columns: &[usize]) -> Result<(PathBuf, PathBuf)> {
    let real = fs::canonicalize(shard).map_err(Error::io(shard))?;
    let mut stamp = Stamp::new(&format!("{RECIPE}, columns {columns:?}"));
    stamp.file(shard)?;
    let name = format!("{:016x}-{}", xxh3_64(real.as_os_str().as_encoded_bytes()), stamp.name());
    let entry = cache::folder("images")?.join(name);
    Ok((entry.with_extension("spool"), entry.with_extension("rows")))
}

fn rows(list: &Path) -> io::Result<impl Iterator<Item = io::Result<Row>>> {
    Ok(BufReader::new(File::open(list)?).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
}

/// Copies the pictures to the first of `files`, which becomes `spool`, and describes each row in the second.
fn copy(shard: &Shard, columns: &Columns, pages: Bytes, files: [&mut File; 2], spool: &Path) -> Result<()> {
    let [mut pictures, mut rows] = files.map(BufWriter::new);
    shard.read(Some(columns.image), columns.label_column(), |Cells { bytes, name, label }| {
        // A row without bytes refers to a file.
        let linked = name.filter(|_| bytes.is_none()).map(|name| shard.path.with_file_name("").join(name));
        let header = match &linked {
            Some(file) if file.is_file() => Header::of_file(file),
            Some(_) => Err(DecodeError::Io(io::ErrorKind::NotFound.into())),
            None => Header::read(Cursor::new(bytes.unwrap_or_default())),
        };
        match &linked {
            _ if header.is_err() => Ok(()),
            Some(file) => File::open(file).and_then(|mut file| io::copy(&mut file, &mut pictures)).map(drop),
            None => pictures.write_all(bytes.unwrap_or_default()),
        }
        .map_err(Error::io(spool))?;
        let row = Row {
            name: name.map(|name| name.chars().take(NAME_CHARS).collect()),
            class: label,
            picture: header.map(Header::to_words).map_err(|reason| reason.to_string()),
            memory: pages + Bytes(3) * bytes.map_or(0, <[u8]>::len),
        };
        let written = serde_json::to_writer(&mut rows, &row).map_err(io::Error::from);
        written.and_then(|()| writeln!(rows)).map_err(Error::io(spool))
    })?;
    pictures.flush().and_then(|()| rows.flush()).map_err(Error::io(spool))
}
