//! Parquet shards in the Hugging Face layout.
//!
//! A row can be reached only by decoding its page, which may hold a thousand pictures, and shards are often sorted by
//! class. So each shard's pictures are copied once to a spool in the cache, from which they are read in any order.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Cursor, Write},
    path::{Path, PathBuf},
};

use arrow_array::{Array, ArrayRef, cast::AsArray, downcast_integer_array, types::Float64Type};
use arrow_schema::DataType;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    },
    column::page::Page,
    errors::ParquetError,
    file::serialized_reader::SerializedPageReader,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Split,
    headers::RECIPE,
    index::{Builder, Label, Place},
    names::{LABEL_COLUMNS, class_in, quote},
};
use crate::{
    Bytes, Error, Result,
    cache::{self, Stamp},
    pixels::{DecodeError, Header},
    table::same_name,
    unwind::caught,
};

const IMAGE_COLUMNS: &[&str] = &["image", "img", "picture", "photo"];
/// The most characters that are kept of the file name in a row.
const NAME_CHARS: usize = 255;

/// What the list beside a spool says of one row, as a line of JSON.
#[derive(Serialize, Deserialize)]
struct Row {
    name: Option<String>,
    class: Option<String>,
    /// The header, or the reason that there is none. Only pictures with a header are in the spool.
    picture: Result<[u32; 6], String>,
    /// What reading the shard took up to this row.
    memory: Bytes,
}

/// Adds the rows of the shard at `path`, which is called `within` inside the data set.
pub(super) fn read(path: &Path, within: &str, index: &mut Builder) -> Result<()> {
    let shard = Shard::open(path)?;
    let columns = || quote(&shard.columns());
    let Some(image) = shard.image_column() else {
        let cause = format!("none of its columns ({}) holds pictures", columns());
        return Err(Error::invalid(path, cause, "store each picture's file in a binary column named `image`"));
    };
    let (label, split) = (shard.label_column(), Split::mentioned(within.as_ref()).unwrap_or(Split::Train));
    match label.map(|label| shard.columns()[label]) {
        _ if !index.is_labelled() => {}
        None if split == Split::Test => {}
        None => {
            let cause = format!("none of its columns ({}) is clearly the label", columns());
            return Err(Error::invalid(path, cause, "put each picture's class in a column named `label`"));
        }
        Some("label") => {}
        Some(column) => index.note(format!("the Parquet column `{column}` is taken as the label")),
    }
    let (spool, list) = cache_entry(path)?;
    if !cache::is_sealed(&[&spool, &list]) {
        remove_older_entries(&spool);
        let copy =
            |pictures: &mut File| cache::publish(&list, |rows| shard.spool(image, label, pictures, rows, &spool));
        caught(|| cache::publish(&spool, copy)).unwrap_or_else(|| Err(damaged(path, "a page is malformed")))?;
        cache::seal(&[&spool, &list])?;
    }

    let mut offset = 0;
    for (number, row) in (1u64..).zip(rows(&list).map_err(Error::io(&list))?) {
        let row = row.map_err(Error::io(&list))?;
        index.needs(row.memory + Bytes(shard.metadata.metadata().memory_size() as u64) * 2);
        let name = row.name.as_ref().map_or(format!("row {number}"), |name| format!("row {number} ({name})"));
        let (start, source) = (offset, || format!("{}, {name}", path.display()));
        offset += row.spooled_bytes();
        match row.picture.map(Header::from_words) {
            _ if row.class.is_none() && index.is_labelled() => index.leave_out(source(), "it has no label"),
            Ok(Some(header)) => {
                let place = Place::Shard { shard: path.to_owned(), spool: spool.clone() };
                index.add(place, within, &name, start, header, Label { class: row.class.as_deref(), split })?;
            }
            Ok(None) => return Err(Error::invalid(&list, "is damaged", "delete it, and it is made again")),
            Err(reason) => index.reject(source(), reason),
        }
    }
    Ok(())
}

/// Whether `path` is a sound Parquet file of something other than pictures.
pub(super) fn lacks_pictures(path: &Path) -> bool {
    Shard::open(path).is_ok_and(|shard| shard.image_column().is_none())
}

impl Row {
    fn spooled_bytes(&self) -> u64 {
        self.picture.as_ref().ok().and_then(|&words| Header::from_words(words)).map_or(0, |h| h.file_bytes().0)
    }
}

/// The spool and its list. Their names start with a hash of the shard's path, and go on with one of its state.
fn cache_entry(shard: &Path) -> Result<(PathBuf, PathBuf)> {
    let real = fs::canonicalize(shard).map_err(Error::io(shard))?;
    let mut stamp = Stamp::new(RECIPE);
    stamp.file(shard)?;
    let name = format!("{:016x}-{}", xxh3_64(real.as_os_str().as_encoded_bytes()), stamp.name());
    let entry = cache::folder("images")?.join(name);
    Ok((entry.with_extension("spool"), entry.with_extension("rows")))
}

/// Frees the disk space of the spools of earlier states of the same shard, as far as the system lets it.
fn remove_older_entries(spool: &Path) {
    let key = |path: &Path| Some(path.file_stem()?.to_str()?.split_once('-')?.0.to_owned());
    for entry in spool.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten() {
        if key(&entry.path()) == key(spool) && entry.path().file_stem() != spool.file_stem() {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn rows(list: &Path) -> io::Result<impl Iterator<Item = io::Result<Row>>> {
    Ok(BufReader::new(File::open(list)?).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
}

fn damaged(path: &Path, cause: impl ToString) -> Error {
    Error::invalid(path, format!("cannot be read as Parquet ({})", cause.to_string()), "copy or download it again")
}

struct Shard<'a> {
    path: &'a Path,
    metadata: ArrowReaderMetadata,
    /// Hugging Face's description of each column.
    features: Value,
}

impl<'a> Shard<'a> {
    fn open(path: &'a Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::io(path))?;
        // Without the writer's Arrow schema, large, dictionary and view types all come as plain ones.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = ArrowReaderMetadata::load(&file, options).map_err(|cause| damaged(path, cause))?;
        // Writers keep the description beside the Arrow schema, or only inside it.
        let with_schema = ArrowReaderMetadata::try_new(metadata.metadata().clone(), ArrowReaderOptions::new()).ok();
        let description =
            with_schema.and_then(|all| serde_json::from_str(all.schema().metadata().get("huggingface")?).ok());
        let features = description.map_or(Value::Null, |description: Value| description["info"]["features"].clone());
        Ok(Self { path, metadata, features })
    }

    fn columns(&self) -> Vec<&str> {
        self.metadata.schema().fields().iter().map(|field| field.name().as_str()).collect()
    }

    fn columns_where(&self, fits: impl Fn(&DataType) -> bool) -> Vec<usize> {
        let fields = self.metadata.schema().fields();
        (0..fields.len()).filter(|&column| fits(fields[column].data_type())).collect()
    }

    /// The one of `candidates` with the earliest of `names`, or else the only one.
    fn choose(&self, candidates: &[usize], names: &[&str]) -> Option<usize> {
        let columns = self.columns();
        let named = names.iter().find_map(|name| candidates.iter().find(|&&column| same_name(columns[column], name)));
        named.or(candidates.first().filter(|_| candidates.len() == 1)).copied()
    }

    fn image_column(&self) -> Option<usize> {
        let holds_bytes = |kind: &DataType| match kind {
            DataType::Struct(fields) => fields.find("bytes").is_some() && fields.find("path").is_some(),
            kind => *kind == DataType::Binary,
        };
        self.choose(&self.columns_where(holds_bytes), IMAGE_COLUMNS)
    }

    fn label_column(&self) -> Option<usize> {
        let is_plain = |kind: &DataType| matches!(kind, DataType::Utf8 | DataType::Boolean | DataType::Float64);
        let plain = self.columns_where(|kind| kind.is_integer() || is_plain(kind));
        let described: Vec<_> = plain.iter().copied().filter(|&column| self.class_names(column).is_some()).collect();
        self.choose(&described, LABEL_COLUMNS).or_else(|| self.choose(&plain, LABEL_COLUMNS))
    }

    fn class_names(&self, column: usize) -> Option<&Vec<Value>> {
        self.features[self.metadata.schema().field(column).name()]["names"].as_array()
    }

    /// Copies the pictures to `pictures`, which becomes the file `spool`, and describes each row in `rows`.
    fn spool(
        &self,
        image: usize,
        label: Option<usize>,
        pictures: &mut File,
        rows: &mut File,
        spool: &Path,
    ) -> Result<()> {
        let file = File::open(self.path).map_err(Error::io(self.path))?;
        let chosen = ProjectionMask::roots(self.metadata.parquet_schema(), [image].into_iter().chain(label));
        let pages = self.page_memory(&file, &chosen).map_err(|cause| damaged(self.path, cause))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone());
        let batches = builder.with_projection(chosen).with_batch_size(1).build();
        let (mut pictures, mut rows) = (BufWriter::new(pictures), BufWriter::new(rows));
        // A projection keeps the columns in the order of the file.
        let image_at = usize::from(label.is_some_and(|label| label < image));
        for batch in batches.map_err(|cause| damaged(self.path, cause))? {
            let batch = batch.map_err(|cause| damaged(self.path, cause))?;
            let (bytes, name) = picture_in(batch.column(image_at));
            let class = label.map_or(Ok(None), |label| self.class_of(batch.column(1 - image_at), label))?;
            // A row without bytes refers to a file.
            let linked = name.filter(|_| bytes.is_none()).map(|name| self.path.with_file_name("").join(name));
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
                class,
                picture: header.map(Header::to_words).map_err(|reason| reason.to_string()),
                memory: pages + Bytes(3) * bytes.map_or(0, <[u8]>::len),
            };
            let written = serde_json::to_writer(&mut rows, &row).map_err(io::Error::from);
            written.and_then(|()| writeln!(rows)).map_err(Error::io(spool))?;
        }
        pictures.flush().and_then(|()| rows.flush()).map_err(Error::io(spool))
    }

    /// What the reader holds of the `chosen` columns. The footer does not tell how large pages are, so they are read.
    fn page_memory(&self, file: &File, chosen: &ProjectionMask) -> Result<Bytes, ParquetError> {
        let (file, mut most) = (std::sync::Arc::new(file.try_clone()?), 0);
        for group in self.metadata.metadata().row_groups() {
            let mut held = 0;
            for (_, chunk) in group.columns().iter().enumerate().filter(|&(leaf, _)| chosen.leaf_included(leaf)) {
                let (mut dictionary, mut largest) = (0, 0);
                for page in SerializedPageReader::new(file.clone(), chunk, group.num_rows() as usize, None)? {
                    match page? {
                        Page::DictionaryPage { buf, .. } => dictionary = buf.len(),
                        page => largest = largest.max(page.buffer().len()),
                    }
                }
                held += dictionary + largest;
            }
            most = most.max(held);
        }
        // A page as stored and unpacked, beside the page before it or the decoded dictionary.
        Ok(Bytes(3) * most)
    }

    /// The class in a cell of the column `label`.
    fn class_of(&self, cell: &ArrayRef, label: usize) -> Result<Option<String>> {
        if cell.is_null(0) {
            return Ok(None);
        }
        let cell = cell.as_ref();
        let text = downcast_integer_array!(
            cell => cell.value(0).to_string(),
            DataType::Boolean => cell.as_boolean().value(0).to_string(),
            DataType::Float64 => cell.as_primitive::<Float64Type>().value(0).to_string().replace("NaN", ""),
            _ => cell.as_string::<i32>().value(0).to_owned(),
        );
        let (Some(class), names) = (class_in(&text), self.class_names(label)) else { return Ok(None) };
        let Some(names) = names.filter(|_| cell.data_type().is_integer()) else { return Ok(Some(text)) };
        match class.parse().ok().and_then(|number: usize| names.get(number)?.as_str()) {
            Some(name) => Ok(Some(name.to_owned())),
            None => {
                let cause = format!("has the label {class}, and its schema names only {} classes", names.len());
                Err(Error::invalid(self.path, cause, "write it again with all the names, and -1 for no label"))
            }
        }
    }
}

/// The bytes and the file name in a cell of the picture column.
fn picture_in(cell: &ArrayRef) -> (Option<&[u8]>, Option<&str>) {
    let (bytes, name) = match cell.as_struct_opt() {
        _ if cell.is_null(0) => (None, None),
        Some(fields) => (fields.column_by_name("bytes"), fields.column_by_name("path")),
        None => (Some(cell), None),
    };
    (
        bytes.and_then(|bytes| bytes.as_binary_opt::<i32>()?.iter().next()?),
        name.and_then(|name| name.as_string_opt::<i32>()?.iter().next()?).filter(|name| !name.is_empty()),
    )
}
