//! The columns of a Parquet file that hold text or numbers, read a page at a time.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use arrow_array::RecordBatch;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder},
    },
    basic::Compression,
    file::metadata::RowGroupMetaData,
};

use super::{
    leaves::{Leaf, leaves},
    pages::largest_page,
    row::{COLUMN_LIMIT, Columns, Row, too_wide},
};
use crate::{Bytes, Error, Result, unpack::starts_parquet, unwind::caught};

/// About how much is decoded at a time.
const BATCH_BYTES: u64 = 256 << 10;
/// A batch is taken to hold no more of a column than this many of its average rows, and a MiB.
const SKEW: usize = 1024;

pub(super) struct Parquet {
    pub(super) memory: Bytes,
    path: PathBuf,
    leaves: Vec<Leaf>,
    batches: ParquetRecordBatchReader,
    batch: Option<RecordBatch>,
    at: usize,
    row: u64,
}

/// Whether the file at `path` starts as Parquet does.
pub(crate) fn is_parquet(path: &Path) -> Result<bool> {
    let mut magic = Vec::new();
    File::open(path).and_then(|file| file.take(5).read_to_end(&mut magic)).map_err(Error::io(path))?;
    Ok(starts_parquet(&magic))
}

impl Parquet {
    pub(super) fn open(path: &Path, file: File, known: &[&str]) -> Result<Self> {
        caught(|| Self::start(path, file, known)).unwrap_or_else(|| Err(damaged(path, "its footer is malformed")))
    }

    fn start(path: &Path, file: File, known: &[&str]) -> Result<Self> {
        // Without the writer's Arrow schema, large, dictionary and view strings all come as plain ones.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder =
            ParquetRecordBatchReaderBuilder::try_new_with_options(file.try_clone().map_err(Error::io(path))?, options)
                .map_err(|cause| damaged(path, cause))?;
        let leaves = leaves(builder.schema(), known);
        if leaves.is_empty() {
            return Err(Error::invalid(path, "has no column of strings or numbers", "check the path"));
        } else if leaves.len() > COLUMN_LIMIT {
            return Err(too_wide(path));
        }
        let (mut row_bytes, mut pages) = (1, Bytes(0));
        for group in builder.metadata().row_groups() {
            row_bytes = row_bytes.max(leaves.iter().map(|leaf| average(group, leaf)).sum::<Bytes>().0);
            let columns = leaves.iter().map(|leaf| column_memory(&file, group, leaf));
            pages = pages.max(columns.sum::<io::Result<Bytes>>().map_err(Error::io(path))?);
        }
        let memory = pages + Bytes(BATCH_BYTES) * 4 + Bytes(builder.metadata().memory_size() as u64) * 2;
        let rows = (BATCH_BYTES / row_bytes).clamp(1, 256) as usize;
        let mask = ProjectionMask::leaves(builder.parquet_schema(), leaves.iter().map(|leaf| leaf.number));
        let batches =
            builder.with_projection(mask).with_batch_size(rows).build().map_err(|cause| damaged(path, cause))?;
        Ok(Self { memory, path: path.to_owned(), leaves, batches, batch: None, at: 0, row: 0 })
    }

    pub(super) fn columns(&self) -> Columns {
        let (names, nested) = self.leaves.iter().map(|leaf| (leaf.name.clone(), leaf.is_nested())).unzip();
        Columns { names, nested, are_named: true }
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row>> {
        loop {
            if let Some(batch) = self.batch.as_ref().filter(|batch| self.at < batch.num_rows()) {
                let cells = self.leaves.iter().map(|leaf| leaf.cell(batch, self.at)).collect();
                self.at += 1;
                self.row += 1;
                return Ok(Some(Row { line: self.row, cells: Ok(cells) }));
            }
            self.batch = None;
            let next = caught(|| self.batches.next()).ok_or_else(|| damaged(&self.path, "a page is malformed"))?;
            let Some(batch) = next else { return Ok(None) };
            (self.batch, self.at) = (Some(batch.map_err(|cause| damaged(&self.path, cause))?), 0);
        }
    }
}

/// The bytes of `leaf` in an average row of `group`.
fn average(group: &RowGroupMetaData, leaf: &Leaf) -> Bytes {
    Bytes(group.column(leaf.number).uncompressed_size().unsigned_abs() / group.num_rows().unsigned_abs().max(1))
}

/// What reading `leaf` in `group` takes: its pages, its decoder, and its values in the batch and again as cells.
fn column_memory(file: &File, group: &RowGroupMetaData, leaf: &Leaf) -> io::Result<Bytes> {
    let chunk = group.column(leaf.number);
    let pages = largest_page(file, chunk)?;
    let decoder = match chunk.compression() {
        // Its window, which is no larger than the page, and at most 16 MiB.
        Compression::BROTLI(_) => (pages.data.max(pages.dictionary) * 2).min(Bytes::mib(16)) + Bytes::kib(256),
        Compression::ZSTD(_) => Bytes::kib(256),
        _ => Bytes::kib(16),
    };
    let values = pages.data.max(pages.dictionary).min(Bytes::mib(1) + average(group, leaf) * SKEW);
    Ok(pages.reading + decoder + values * 2)
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(
        path,
        format!("cannot be read as Parquet ({cause})"),
        "download it again, or export it with snappy or zstd",
    )
}
