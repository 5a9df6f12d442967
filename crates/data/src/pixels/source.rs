//! Where the bytes of a picture come from.

use std::io::{BufReader, Read, Seek, SeekFrom};

use super::error::DecodeError;

pub(super) trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// Files and slices are read through this one type, so that each decoder is compiled once.
pub(super) type Reader<'a> = BufReader<&'a mut dyn Source>;

pub(super) fn read_array<const N: usize>(file: &mut impl Read) -> Result<[u8; N], DecodeError> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// The bytes at `offset`.
pub(super) fn at<const N: usize>(file: &mut Reader, offset: u64) -> Result<[u8; N], DecodeError> {
    file.seek(SeekFrom::Start(offset))?;
    read_array(file)
}
