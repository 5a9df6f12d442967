//! Reads the pictures and the labels of one Parquet file, a row at a time.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use arrow_array::{
    Array, ArrayRef,
    cast::AsArray,
    downcast_integer_array,
    types::{Decimal128Type, Float16Type, Float32Type, Float64Type},
};
use arrow_schema::DataType;
use parquet::arrow::{
    ProjectionMask,
    arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
};
use serde_json::Value;

use super::store::Store;
use crate::{Bytes, Error, Result, table::largest_page, unwind::caught};

pub(super) struct Shard<'a> {
    pub(super) path: &'a Path,
    /// The same, unless the shard lies in an archive.
    pub(super) file: PathBuf,
    metadata: ArrowReaderMetadata,
    /// Hugging Face's description of each column.
    features: Value,
}

/// What one row holds.
#[derive(Default)]
pub(super) struct Cells<'a> {
    pub(super) bytes: Option<&'a [u8]>,
    pub(super) name: Option<&'a str>,
    /// The class, or the text that stands for none.
    pub(super) label: Option<String>,
}

impl<'a> Shard<'a> {
    pub(super) fn open(store: &Store, path: &'a Path) -> Result<Self> {
        let on_disk = store.on_disk(path)?;
        let file = File::open(&on_disk).map_err(Error::io(path))?;
        // Without the writer's Arrow schema, large, dictionary and view types all come as plain ones.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = caught(|| ArrowReaderMetadata::load(&file, options))
            .ok_or_else(|| damaged(path, "its footer is malformed"))?;
        let metadata = metadata.map_err(|cause| damaged(path, cause))?;
        // Writers keep the description beside the Arrow schema, or only inside it.
        let with_schema = ArrowReaderMetadata::try_new(metadata.metadata().clone(), ArrowReaderOptions::new()).ok();
        let description =
            with_schema.and_then(|all| serde_json::from_str(all.schema().metadata().get("huggingface")?).ok());
        let features = description.map_or(Value::Null, |description: Value| description["info"]["features"].clone());
        Ok(Self { path, file: on_disk, metadata, features })
    }

    pub(super) fn columns(&self) -> Vec<&str> {
        self.metadata.schema().fields().iter().map(|field| field.name().as_str()).collect()
    }

    fn columns_where(&self, fits: impl Fn(usize, &DataType) -> bool) -> Vec<usize> {
        let fields = self.metadata.schema().fields();
        (0..fields.len()).filter(|&column| fits(column, fields[column].data_type())).collect()
    }

    pub(super) fn picture_columns(&self) -> Vec<usize> {
        self.columns_where(|column, kind| match kind {
            DataType::Struct(fields) => fields.find("bytes").is_some(),
            kind => *kind == DataType::Binary && !self.is_text(column),
        })
    }

    /// The columns of text, numbers or truth values.
    pub(super) fn plain_columns(&self) -> Vec<usize> {
        self.columns_where(|column, kind| match kind {
            DataType::Utf8 | DataType::Boolean | DataType::Decimal128(..) => true,
            DataType::Binary => self.is_text(column),
            kind => kind.is_integer() || kind.is_floating(),
        })
    }

    /// Whether a column is of a type that more often holds a measurement or a hash than a class.
    pub(super) fn is_rarely_a_label(&self, column: usize) -> bool {
        let kind = self.metadata.schema().field(column).data_type();
        matches!(kind, DataType::Float16 | DataType::Float32 | DataType::Decimal128(..) | DataType::Binary)
    }

    /// Whether a binary column holds text, as older writers store it. The footer has each group's greatest value, and
    /// the file of a picture never starts with printable text.
    fn is_text(&self, column: usize) -> bool {
        let (schema, groups) = (self.metadata.parquet_schema(), self.metadata.metadata().row_groups());
        let leaf = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == column);
        let greatest = groups.iter().filter_map(|group| group.columns().get(leaf?)?.statistics()?.max_bytes_opt());
        let is_printable = |value: &[u8]| str::from_utf8(value).is_ok_and(|text| !text.contains(char::is_control));
        let verdicts: Vec<_> = greatest.filter(|value| !value.is_empty()).map(is_printable).collect();
        !verdicts.is_empty() && !verdicts.contains(&false)
    }

    pub(super) fn class_names(&self, column: usize) -> Option<&Vec<Value>> {
        self.features[self.metadata.schema().field(column).name()]["names"].as_array()
    }

    pub(super) fn row_count(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows().unsigned_abs()
    }

    /// What the footer takes once it is read.
    pub(super) fn footer_memory(&self) -> Bytes {
        Bytes(self.metadata.metadata().memory_size() as u64) * 2
    }

    /// What reading the `chosen` columns holds. The footer does not tell how large pages are, but their headers do.
    pub(super) fn page_memory(&self, chosen: &[usize]) -> Result<Bytes> {
        let file = File::open(&self.file).map_err(Error::io(self.path))?;
        let (mask, mut most) = (self.mask(chosen), Bytes(0));
        for group in self.metadata.metadata().row_groups() {
            let mut held = Bytes(0);
            for (_, chunk) in group.columns().iter().enumerate().filter(|&(leaf, _)| mask.leaf_included(leaf)) {
                let pages = largest_page(&file, chunk).map_err(|cause| damaged(self.path, cause))?;
                held = held + pages.dictionary + pages.data;
            }
            most = most.max(held);
        }
        // A page as stored and unpacked, beside the page before it or the decoded dictionary.
        Ok(most * 3)
    }

    fn mask(&self, columns: &[usize]) -> ProjectionMask {
        ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied())
    }

    /// Shows `each` the cells of every row in the columns `image` and `label`, of which one at least must be given.
    pub(super) fn read(
        &self,
        image: Option<usize>,
        label: Option<usize>,
        mut each: impl FnMut(Cells) -> Result<()>,
    ) -> Result<()> {
        let file = File::open(&self.file).map_err(Error::io(self.path))?;
        let chosen: Vec<_> = image.into_iter().chain(label).collect();
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone());
        // A projection keeps the columns in the order of the file.
        let place = |column: usize| chosen.iter().filter(|&&other| other < column).count();
        let read = || {
            let batches = builder.with_projection(self.mask(&chosen)).with_batch_size(1).build();
            for batch in batches.map_err(|cause| damaged(self.path, cause))? {
                let batch = batch.map_err(|cause| damaged(self.path, cause))?;
                let (bytes, name) = image.map(|image| picture_in(batch.column(place(image)))).unwrap_or_default();
                let label = label.map(|label| self.label_in(batch.column(place(label)), label)).transpose()?.flatten();
                each(Cells { bytes, name, label })?;
            }
            Ok(())
        };
        caught(read).unwrap_or_else(|| Err(damaged(self.path, "a page is malformed")))
    }

    /// The text of a cell of the column `label`; for a number, the name that the schema has for it.
    fn label_in(&self, cell: &ArrayRef, label: usize) -> Result<Option<String>> {
        if cell.is_null(0) {
            return Ok(None);
        }
        let cell = cell.as_ref();
        let text = downcast_integer_array!(
            cell => cell.value(0).to_string(),
            DataType::Boolean => cell.as_boolean().value(0).to_string(),
            DataType::Float16 => cell.as_primitive::<Float16Type>().value(0).to_string(),
            DataType::Float32 => cell.as_primitive::<Float32Type>().value(0).to_string(),
            DataType::Float64 => cell.as_primitive::<Float64Type>().value(0).to_string(),
            DataType::Decimal128(..) => cell.as_primitive::<Decimal128Type>().value_as_string(0),
            DataType::Binary => String::from_utf8_lossy(cell.as_binary::<i32>().value(0)).into_owned(),
            _ => cell.as_string::<i32>().value(0).to_owned(),
        );
        let Some(names) = self.class_names(label).filter(|_| cell.data_type().is_integer()) else {
            return Ok(Some(text));
        };
        match text.parse().ok().and_then(|number: usize| names.get(number)?.as_str()) {
            Some(name) => Ok(Some(name.to_owned())),
            None if text == "-1" => Ok(None),
            None => {
                let cause = format!("has the label {text}, and its schema names only {} classes", names.len());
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

fn damaged(path: &Path, cause: impl ToString) -> Error {
    Error::invalid(path, format!("cannot be read as Parquet ({})", cause.to_string()), "copy or download it again")
}
