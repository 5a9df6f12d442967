//! What a frozen backbone has made of each picture, kept so that it sees none twice.
//!
//! The features are in a nameless file in the cache folder, which the system removes when the process ends.

use std::{
    collections::HashMap,
    fs::File,
    io::{Read, Seek, SeekFrom, Write},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use lowburn_data::{Bytes, Error as FileError};

use crate::Result;

/// A picture's set, which is validation or not, and its id there.
pub(super) type Name = (bool, u64);

pub(super) struct FeatureCache {
    folder: PathBuf,
    width: usize,
    content: Mutex<Content>,
}

struct Content {
    file: File,
    rows: HashMap<Name, u64>,
}

impl FeatureCache {
    /// The memory for each picture, while the table grows.
    pub(super) const ENTRY: Bytes = Bytes(96);

    pub(super) fn create(width: usize) -> Result<Self> {
        let folder = lowburn_data::cache_folder("features")?;
        let file = tempfile::tempfile_in(&folder).map_err(FileError::io(&folder))?;
        Ok(Self { folder, width, content: Mutex::new(Content { file, rows: HashMap::new() }) })
    }

    pub(super) fn has(&self, name: Name) -> bool {
        self.content().rows.contains_key(&name)
    }

    pub(super) fn get(&self, name: Name) -> Result<Option<Vec<f32>>> {
        let Content { file, rows } = &mut *self.content();
        let Some(&row) = rows.get(&name) else { return Ok(None) };
        let mut values = vec![0.0; self.width];
        let read = file.seek(self.place(row)).and_then(|_| file.read_exact(bytemuck::cast_slice_mut(&mut values)));
        read.map_err(FileError::io(&self.folder))?;
        Ok(Some(values))
    }

    /// The cache only saves time, so what a full disk does not take is computed again.
    pub(super) fn put(&self, name: Name, values: &[f32]) {
        let Content { file, rows } = &mut *self.content();
        let row = rows.get(&name).copied().unwrap_or(rows.len() as u64);
        if file.seek(self.place(row)).and_then(|_| file.write_all(bytemuck::cast_slice(values))).is_ok() {
            rows.insert(name, row);
        }
    }

    fn place(&self, row: u64) -> SeekFrom {
        SeekFrom::Start(row * (self.width * size_of::<f32>()) as u64)
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.content.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
