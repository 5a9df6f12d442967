//! A checksum inside each file of the index. It lies between the last page and the footer, where no reader looks, so
//! the file is still Parquet:
//!
//! ```text
//! pages | checksum of all else | MARK | footer | the footer's length | "PAR1"
//! ```

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
};

use crate::cache::checksum;

const MARK: &[u8; 8] = b"lowburn1";
const SEAL_BYTES: u64 = 16;

/// Puts the checksum into a finished Parquet file.
pub(super) fn insert(file: &mut File) -> io::Result<()> {
    file.rewind()?;
    let sum = checksum(&*file)?;
    let (start, mut footer) = (footer_start(file)?, Vec::new());
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(&mut footer)?;
    file.seek(SeekFrom::Start(start))?;
    file.write_all(&[&sum[..], MARK, &footer].concat())
}

/// Whether the file matches its checksum. One of release 0.1 has none, and is taken as it is.
pub(super) fn holds(path: &Path) -> bool {
    let check = || -> io::Result<bool> {
        let (mut file, mut seal) = (File::open(path)?, [[0; 8]; 2]);
        let Some(pages_end) = footer_start(&mut file)?.checked_sub(SEAL_BYTES) else { return Ok(true) };
        file.seek(SeekFrom::Start(pages_end))?;
        file.read_exact(seal.as_flattened_mut())?;
        Ok(seal[1] != *MARK || checksum(File::open(path)?.take(pages_end).chain(file))? == seal[0])
    };
    check().unwrap_or(false)
}

fn footer_start(file: &mut File) -> io::Result<u64> {
    let (end, mut length) = (file.seek(SeekFrom::End(-8))?, [0; 4]);
    file.read_exact(&mut length)?;
    end.checked_sub(u32::from_le_bytes(length).into()).ok_or(io::ErrorKind::InvalidData.into())
}
