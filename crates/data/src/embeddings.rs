//! Embeddings on their way to a file, a batch at a time.

use std::{
    fs::File,
    io::{self, BufWriter},
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use npyz::{NpyWriter, WriteOptions, WriterBuilder};
use parquet::{
    arrow::ArrowWriter,
    file::properties::{EnabledStatistics, WriterProperties},
};

use crate::{Bytes, Draft, Error, Result};

/// The values in a row group of Parquet, which is held until it is full.
const GROUP_VALUES: usize = 1 << 20;
/// Long names fill a row group sooner.
const GROUP_BYTES: usize = GROUP_VALUES * size_of::<f32>();

/// Writes embeddings to a `.npy` or `.parquet` file without knowing how many will come.
///
/// The file appears, whole, at [`Self::finish`]. Dropping the writer before that leaves nothing behind.
pub struct EmbeddingWriter {
    path: PathBuf,
    dimension: usize,
    sink: Sink,
    draft: Draft,
}

enum Sink {
    /// An array of `f32` with shape `[rows, dimension]`.
    Npy(NpyWriter<f32, BufWriter<File>>),
    /// A column `embedding` of lists of `dimension` floats, and perhaps one of names.
    Parquet { writer: Box<ArrowWriter<File>>, schema: SchemaRef, item: FieldRef },
}

impl EmbeddingWriter {
    /// The most memory that a writer takes, beside a copy of the rows of one call.
    pub const MEMORY: Bytes = Bytes::mib(12);

    /// Starts a file of rows with `dimension` values, in the format that the extension of `path` names.
    pub fn create(path: &Path, dimension: usize) -> Result<Self> {
        Self::start(path, dimension, None)
    }

    /// Like [`Self::create`], for [`Self::write_named`]. Parquet keeps the rows' names in `column`; `.npy` drops them.
    pub fn create_named(path: &Path, dimension: usize, column: &str) -> Result<Self> {
        Self::start(path, dimension, Some(column))
    }

    fn start(path: &Path, dimension: usize, column: Option<&str>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if extension != "npy" && extension != "parquet" {
            return Err(Error::invalid(
                path,
                "has no extension that embeddings can take",
                "end it in .npy or .parquet",
            ));
        } else if !(1..=GROUP_VALUES).contains(&dimension) {
            return Err(Error::invalid(path, format!("cannot hold rows of {dimension} values"), "check the model"));
        }
        let draft = Draft::create(path)?;
        let file = draft.file().try_clone().map_err(Error::io(path))?;
        let sink = if extension == "npy" { Sink::npy(file, dimension) } else { Sink::parquet(file, dimension, column) };
        Ok(Self { path: path.to_owned(), dimension, sink: sink.map_err(Error::io(path))?, draft })
    }

    /// Appends whole rows, laid end to end.
    pub fn write(&mut self, rows: &[f32]) -> Result<()> {
        self.append(rows, None)
    }

    /// Appends one row for each of `names`, to a writer from [`Self::create_named`].
    pub fn write_named(&mut self, rows: &[f32], names: &[String]) -> Result<()> {
        self.append(rows, Some(names))
    }

    fn append(&mut self, rows: &[f32], names: Option<&[String]>) -> Result<()> {
        if !rows.len().is_multiple_of(self.dimension) {
            let cause = format!("{} values do not make rows of {}", rows.len(), self.dimension);
            return Err(Error::invalid(&self.path, cause, "pass whole rows"));
        }
        self.sink.write(rows, names, self.dimension).map_err(Error::io(&self.path))
    }

    /// Completes the file and puts it in place of any that was there.
    pub fn finish(self) -> Result<()> {
        let closed = match self.sink {
            Sink::Npy(writer) => writer.finish(),
            Sink::Parquet { writer, .. } => writer.close().map(drop).map_err(io::Error::from),
        };
        closed.map_err(Error::io(&self.path))?;
        self.draft.finish()
    }
}

impl Sink {
    fn npy(file: File, dimension: usize) -> io::Result<Self> {
        WriteOptions::new().default_dtype().writer(BufWriter::new(file)).begin_2d(dimension as u64).map(Self::Npy)
    }

    fn parquet(file: File, dimension: usize, names: Option<&str>) -> io::Result<Self> {
        let item = Arc::new(Field::new_list_field(DataType::Float32, false));
        let mut columns = vec![Field::new("embedding", DataType::FixedSizeList(item.clone(), dimension as i32), false)];
        columns.extend(names.map(|name| Field::new(name, DataType::Utf8, false)));
        let schema = Arc::new(Schema::new(columns));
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

    fn write(&mut self, rows: &[f32], names: Option<&[String]>, dimension: usize) -> io::Result<()> {
        match self {
            Self::Npy(writer) => writer.extend(rows.iter().copied()),
            Self::Parquet { writer, schema, item } => {
                let values = Arc::new(Float32Array::from(rows.to_vec()));
                let lists = FixedSizeListArray::try_new(item.clone(), dimension as i32, values, None);
                let mut columns: Vec<ArrayRef> = vec![Arc::new(lists.map_err(io::Error::other)?)];
                columns.extend(names.map(|names| Arc::new(StringArray::from_iter_values(names)) as ArrayRef));
                writer.write(&RecordBatch::try_new(schema.clone(), columns).map_err(io::Error::other)?)?;
                if names.is_some() && writer.in_progress_size() > GROUP_BYTES {
                    writer.flush()?;
                }
                Ok(())
            }
        }
    }
}
