//! Rows of plain structs to and from the Parquet files of the index.

use std::{array, fs::File, ops::RangeInclusive, path::Path, sync::Arc};

use arrow_array::{
    ArrayRef, ArrowPrimitiveType, Float64Array, RecordBatch, StringArray, UInt32Array,
    cast::AsArray,
    types::{Float64Type, UInt32Type},
};
use parquet::{
    arrow::{ArrowWriter, arrow_reader::ParquetRecordBatchReaderBuilder},
    basic::Compression,
    file::{
        metadata::RowGroupMetaData,
        properties::{EnabledStatistics, WriterProperties},
        statistics::Statistics,
    },
};

use crate::{Error, Result, cache};

/// Rows that are written, and read, at a time.
const GROUP_ROWS: usize = 8192;
/// A file whose first column has this name can be read by ranges of frames.
pub(super) const FRAME: &str = "frame";

/// A row of one of the index's files.
pub(super) trait Record: Sized {
    fn to_columns(columns: Columns<Self>) -> Columns<Self>;

    /// `None` if a column is missing or of another type.
    fn from_columns(batch: &Batch) -> Option<impl Iterator<Item = Self>>;
}

/// Builds a column at a time from rows.
pub(super) struct Columns<'a, R> {
    rows: &'a [R],
    arrays: Vec<(String, ArrayRef, bool)>,
}

impl<R> Columns<'_, R> {
    pub fn texts(self, name: &str, get: impl Fn(&R) -> &str) -> Self {
        let array = StringArray::from_iter_values(self.rows.iter().map(get));
        self.with(name.to_owned(), Arc::new(array))
    }

    pub fn counts(self, name: &str, get: impl Fn(&R) -> u32) -> Self {
        let array = UInt32Array::from_iter_values(self.rows.iter().map(get));
        self.with(name.to_owned(), Arc::new(array))
    }

    /// The columns `name_0` to `name_{N-1}`.
    pub fn reals<const N: usize>(self, name: &str, get: impl Fn(&R) -> &[f64; N]) -> Self {
        (0..N).fold(self, |columns, part| {
            let array = Float64Array::from_iter_values(columns.rows.iter().map(|row| get(row)[part]));
            columns.with(format!("{name}_{part}"), Arc::new(array))
        })
    }

    fn with(mut self, name: String, array: ArrayRef) -> Self {
        self.arrays.push((name, array, false));
        self
    }
}

/// The columns of some rows, as [`Columns`] wrote them.
pub(super) struct Batch(RecordBatch);

impl Batch {
    pub fn rows(&self) -> std::ops::Range<usize> {
        0..self.0.num_rows()
    }

    pub fn texts(&self, name: &str) -> Option<&StringArray> {
        self.0.column_by_name(name)?.as_string_opt()
    }

    pub fn counts(&self, name: &str) -> Option<&[u32]> {
        self.numbers::<UInt32Type>(name)
    }

    pub fn reals<const N: usize>(&self, name: &str) -> Option<impl Fn(usize) -> [f64; N]> {
        let parts = (0..N).map(|part| self.numbers::<Float64Type>(&format!("{name}_{part}")));
        let parts = parts.collect::<Option<Vec<_>>>()?;
        Some(move |row: usize| array::from_fn(|part| parts[part][row]))
    }

    fn numbers<T: ArrowPrimitiveType>(&self, name: &str) -> Option<&[T::Native]> {
        Some(self.0.column_by_name(name)?.as_primitive_opt::<T>()?.values())
    }
}

/// Writes a file whole or not at all. `fill` is handed a function that appends rows, and may call it often.
pub(super) fn write<R: Record>(
    path: &Path,
    fill: impl FnOnce(&mut dyn FnMut(&[R]) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let failed = |cause: &dyn std::error::Error| {
        let remedy = "free some disk space, or set LOWBURN_CACHE to another folder";
        Error::invalid(path, format!("cannot write the index ({cause})"), remedy)
    };
    let batch = |rows: &[R]| {
        let columns = R::to_columns(Columns { rows, arrays: Vec::new() });
        RecordBatch::try_from_iter_with_nullable(columns.arrays).map_err(|cause| failed(&cause))
    };
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_statistics_enabled(FRAME.into(), EnabledStatistics::Chunk);
    cache::publish(path, |file| {
        let writer = ArrowWriter::try_new(&mut *file, batch(&[])?.schema(), Some(properties.build()));
        let mut writer = writer.map_err(|cause| failed(&cause))?;
        fill(&mut |rows| {
            for group in rows.chunks(GROUP_ROWS) {
                writer.write(&batch(group)?).and_then(|()| writer.flush()).map_err(|cause| failed(&cause))?;
            }
            Ok(())
        })?;
        writer.close().map_err(|cause| failed(&cause))?;
        super::seal::insert(file).map_err(|cause| failed(&cause))
    })
}

/// As [`write`], for rows that come one by one and need not fit in memory.
pub(super) fn write_each<R: Record>(path: &Path, mut next: impl FnMut() -> Result<Option<R>>) -> Result<()> {
    write(path, |append| {
        let mut group = Vec::with_capacity(GROUP_ROWS);
        while let Some(row) = next()? {
            group.push(row);
            if group.len() == GROUP_ROWS {
                append(&group)?;
                group.clear();
            }
        }
        append(&group)
    })
}

/// Hands `take` the rows of a file in order. Given `frames`, it passes over the groups that hold none of them.
pub(super) fn read<R: Record>(
    path: &Path,
    frames: Option<&RangeInclusive<u32>>,
    mut take: impl FnMut(R),
) -> Result<()> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::invalid(path, format!("the index is damaged ({cause})"), "delete the file, and it will be made again")
    };
    let file = File::open(path).map_err(Error::io(path))?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(|cause| damaged(&cause))?;
    let groups = reader.metadata().row_groups().iter().enumerate();
    let wanted = groups.filter(|(_, group)| frames.is_none_or(|frames| may_hold(group, frames)));
    let wanted = wanted.map(|(number, _)| number).collect();
    for batch in reader.with_row_groups(wanted).with_batch_size(GROUP_ROWS).build().map_err(|cause| damaged(&cause))? {
        let batch = Batch(batch.map_err(|cause| damaged(&cause))?);
        R::from_columns(&batch).ok_or_else(|| damaged(&"a column is missing"))?.for_each(&mut take);
    }
    Ok(())
}

/// The number of rows in a file, or `None` if it is not whole.
pub(super) fn count(path: &Path) -> Option<usize> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).ok()?).ok()?;
    reader.metadata().file_metadata().num_rows().try_into().ok()
}

fn may_hold(group: &RowGroupMetaData, frames: &RangeInclusive<u32>) -> bool {
    let Some(Statistics::Int32(range)) = group.columns().first().and_then(|column| column.statistics()) else {
        return true;
    };
    range.min_opt().is_none_or(|first| first.cast_unsigned() <= *frames.end())
        && range.max_opt().is_none_or(|last| last.cast_unsigned() >= *frames.start())
}
