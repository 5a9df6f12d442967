//! Embeddings on their way to a file, a batch at a time.

use std::{
    fs::{self, File},
    io::{self, BufWriter},
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow_array::{FixedSizeListArray, Float32Array, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use npyz::{NpyWriter, WriteOptions, WriterBuilder};
use parquet::{
    arrow::ArrowWriter,
    file::properties::{EnabledStatistics, WriterProperties},
};
use tempfile::NamedTempFile;

use crate::{Bytes, Error, Result};

/// The values in a row group of Parquet, which is held until it is full.
const GROUP_VALUES: usize = 1 << 20;

/// Writes embeddings to a `.npy` or `.parquet` file without knowing how many will come.
///
/// The file appears, whole, at [`Self::finish`]. Dropping the writer before that leaves nothing behind.
pub struct EmbeddingWriter {
    path: PathBuf,
    dimension: usize,
    sink: Sink,
    draft: NamedTempFile,
}

enum Sink {
    /// An array of `f32` with shape `[rows, dimension]`.
    Npy(NpyWriter<f32, BufWriter<File>>),
    /// A column `embedding` of lists of `dimension` floats.
    Parquet { writer: Box<ArrowWriter<File>>, schema: SchemaRef, item: FieldRef },
}

impl EmbeddingWriter {
    /// The most memory that a writer takes, beside a copy of the rows of one call.
    pub const MEMORY: Bytes = Bytes::mib(12);

    /// Starts a file of rows with `dimension` values, in the format that the extension of `path` names.
    pub fn create(path: &Path, dimension: usize) -> Result<Self> {
        let start = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => Sink::npy,
            Some("parquet") => Sink::parquet,
            _ => {
                return Err(Error::invalid(
                    path,
                    "has no extension that embeddings can take",
                    "end it in .npy or .parquet",
                ));
            }
        };
        if path.is_dir() {
            return Err(Error::invalid(path, "is a folder", "name a file"));
        } else if !(1..=GROUP_VALUES).contains(&dimension) {
            return Err(Error::invalid(path, format!("cannot hold rows of {dimension} values"), "check the model"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let create = || {
            fs::create_dir_all(folder)?;
            // Made by hand, the draft gets ordinary permissions and not those of a temporary file.
            let draft = tempfile::Builder::new().prefix(".draft").make_in(folder, |path| File::create_new(path))?;
            Ok(Self { path: path.to_owned(), dimension, sink: start(draft.as_file().try_clone()?, dimension)?, draft })
        };
        create().map_err(Error::io(path))
    }

    /// Appends whole rows, laid end to end.
    pub fn write(&mut self, rows: &[f32]) -> Result<()> {
        if !rows.len().is_multiple_of(self.dimension) {
            let cause = format!("{} values do not make rows of {}", rows.len(), self.dimension);
            return Err(Error::invalid(&self.path, cause, "pass whole rows"));
        }
        self.sink.write(rows, self.dimension).map_err(Error::io(&self.path))
    }

    /// Completes the file and puts it in place of any that was there.
    pub fn finish(self) -> Result<()> {
        let Self { path, sink, draft, .. } = self;
        let finish = || {
            match sink {
                Sink::Npy(writer) => writer.finish()?,
                Sink::Parquet { writer, .. } => drop(writer.close()?),
            }
            draft.as_file().sync_all()?;
            draft.persist(&path).map(drop).map_err(|failure| failure.error)
        };
        finish().map_err(Error::io(&path))
    }
}

impl Sink {
    fn npy(file: File, dimension: usize) -> io::Result<Self> {
        WriteOptions::new().default_dtype().writer(BufWriter::new(file)).begin_2d(dimension as u64).map(Self::Npy)
    }

    fn parquet(file: File, dimension: usize) -> io::Result<Self> {
        let item = Arc::new(Field::new_list_field(DataType::Float32, false));
        let column = Field::new("embedding", DataType::FixedSizeList(item.clone(), dimension as i32), false);
        let schema = Arc::new(Schema::new(vec![column]));
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_max_row_group_row_count(Some(GROUP_VALUES / dimension))
            .build();
        Ok(Self::Parquet {
            writer: Box::new(ArrowWriter::try_new(file, schema.clone(), Some(properties))?),
            schema,
            item,
        })
    }

    fn write(&mut self, rows: &[f32], dimension: usize) -> io::Result<()> {
        match self {
            Self::Npy(writer) => writer.extend(rows.iter().copied()),
            Self::Parquet { writer, schema, item } => {
                let values = Arc::new(Float32Array::from(rows.to_vec()));
                let batch = FixedSizeListArray::try_new(item.clone(), dimension as i32, values, None)
                    .and_then(|column| RecordBatch::try_new(schema.clone(), vec![Arc::new(column)]));
                Ok(writer.write(&batch.map_err(io::Error::other)?)?)
            }
        }
    }
}
