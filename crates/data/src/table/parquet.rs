//! The columns of a Parquet file that hold text or numbers, read a page at a time.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use arrow_array::{
    Array, RecordBatch,
    cast::AsArray,
    downcast_integer_array,
    types::{Float32Type, Float64Type},
};
use arrow_schema::DataType;
use parquet::arrow::{
    ProjectionMask,
    arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder},
};

use super::Row;
use crate::{Bytes, Error, Result, unwind::caught};

/// About how much is decoded at a time.
const BATCH_BYTES: u64 = 256 << 10;
/// Writers close a page or a dictionary at 1 MiB, and look at its size every 1,024 values.
const PAGE_BYTES: u64 = 1 << 20;
const PAGE_STRIDE: u64 = 1024;

pub(super) struct Parquet {
    pub(super) memory: Bytes,
    path: PathBuf,
    batches: ParquetRecordBatchReader,
    batch: Option<RecordBatch>,
    at: usize,
    row: u64,
}

/// Whether the file at `path` starts as Parquet does.
pub(crate) fn is_parquet(path: &Path) -> Result<bool> {
    let mut magic = Vec::new();
    File::open(path).and_then(|file| file.take(5).read_to_end(&mut magic)).map_err(Error::io(path))?;
    Ok(magic.starts_with(b"PAR1") && magic.get(4).is_none_or(|byte| !(b' '..=b'~').contains(byte)))
}

impl Parquet {
    pub(super) fn open(path: &Path) -> Result<(Self, Vec<String>)> {
        caught(|| Self::start(path)).unwrap_or_else(|| Err(damaged(path, "its footer is malformed")))
    }

    fn start(path: &Path) -> Result<(Self, Vec<String>)> {
        let file = File::open(path).map_err(Error::io(path))?;
        // Without the writer's Arrow schema, large, dictionary and view strings all come as plain ones.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)
            .map_err(|cause| damaged(path, cause))?;
        let is_plain = |kind: &DataType| {
            kind.is_integer()
                || matches!(kind, DataType::Utf8 | DataType::Boolean | DataType::Float32 | DataType::Float64)
        };
        let fields = builder.schema().fields().iter().enumerate().filter(|(_, field)| is_plain(field.data_type()));
        let (roots, columns): (Vec<_>, Vec<_>) = fields.map(|(root, field)| (root, field.name().clone())).unzip();
        if columns.is_empty() {
            return Err(Error::invalid(path, "has no column of strings or numbers", "check the path"));
        }
        let mask = ProjectionMask::roots(builder.parquet_schema(), roots);

        let (mut row_bytes, mut pages) = (1, Bytes(0));
        for group in builder.metadata().row_groups() {
            let chunks = group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
            let sizes: Vec<_> = chunks.map(|(_, chunk)| Bytes(chunk.uncompressed_size().unsigned_abs())).collect();
            let per_row = |size: Bytes| size.0 / group.num_rows().unsigned_abs().max(1);
            let page = |&size: &Bytes| size.min(Bytes(PAGE_BYTES) + Bytes(per_row(size)) * PAGE_STRIDE as usize);
            row_bytes = row_bytes.max(per_row(sizes.iter().copied().sum()));
            pages = pages.max(sizes.iter().map(page).sum());
        }
        // Of each column: the dictionary, the page in use, and the next page packed and unpacked.
        let memory = pages * 4 + Bytes(BATCH_BYTES) * 4 + Bytes(builder.metadata().memory_size() as u64) * 2;
        let rows = (BATCH_BYTES / row_bytes).clamp(1, 256) as usize;
        let batches =
            builder.with_projection(mask).with_batch_size(rows).build().map_err(|cause| damaged(path, cause))?;
        Ok((Self { memory, path: path.to_owned(), batches, batch: None, at: 0, row: 0 }, columns))
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row>> {
        loop {
            if let Some(batch) = self.batch.as_ref().filter(|batch| self.at < batch.num_rows()) {
                let cells = batch.columns().iter().map(|column| cell(column.as_ref(), self.at)).collect();
                self.at += 1;
                self.row += 1;
                return Ok(Some(Row { line: self.row, cells: Ok(cells) }));
            }
            let next = caught(|| self.batches.next()).ok_or_else(|| damaged(&self.path, "a page is malformed"))?;
            let Some(batch) = next else { return Ok(None) };
            (self.batch, self.at) = (Some(batch.map_err(|cause| damaged(&self.path, cause))?), 0);
        }
    }
}

fn cell(column: &dyn Array, row: usize) -> String {
    if column.is_null(row) {
        return String::new();
    }
    downcast_integer_array!(
        column => column.value(row).to_string(),
        DataType::Utf8 => column.as_string::<i32>().value(row).trim().to_owned(),
        DataType::Boolean => column.as_boolean().value(row).to_string(),
        DataType::Float32 => column.as_primitive::<Float32Type>().value(row).to_string(),
        DataType::Float64 => column.as_primitive::<Float64Type>().value(row).to_string(),
        _ => String::new(),
    )
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(
        path,
        format!("cannot be read as Parquet ({cause})"),
        "download it again, or export it with snappy or zstd",
    )
}
