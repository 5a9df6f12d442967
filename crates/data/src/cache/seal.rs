//! Checksums for entries whose own format has none.

use std::io::{self, BufRead, BufReader, Read};
#[cfg(feature = "image")]
use std::{
    fs::{self, File},
    io::Write,
    path::Path,
};

use xxhash_rust::xxh3::Xxh3;

#[cfg(feature = "image")]
use crate::{Error, Result};

/// A checksum of all that `content` gives.
pub(crate) fn checksum(content: impl Read) -> io::Result<[u8; 8]> {
    let (mut content, mut hash) = (BufReader::with_capacity(1 << 18, content), Xxh3::new());
    loop {
        let chunk = content.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(hash.digest().to_le_bytes());
        }
        hash.update(chunk);
        content.consume(length);
    }
}

/// Records the checksums of the files of one entry, beside the first of them.
#[cfg(feature = "image")]
pub(crate) fn seal(files: &[&Path]) -> Result<()> {
    let (sums, path) = (checksums(files)?, files[0].with_extension("sum"));
    super::publish(&path, |file| file.write_all(sums.as_flattened()).map_err(Error::io(&path)))
}

/// Whether `files` are as [`seal`] found them.
#[cfg(feature = "image")]
pub(crate) fn is_sealed(files: &[&Path]) -> bool {
    let recorded = fs::read(files[0].with_extension("sum"));
    recorded.is_ok_and(|recorded| checksums(files).is_ok_and(|sums| recorded == sums.as_flattened()))
}

#[cfg(feature = "image")]
fn checksums(files: &[&Path]) -> Result<Vec<[u8; 8]>> {
    files.iter().map(|path| File::open(path).and_then(checksum).map_err(Error::io(path))).collect()
}
