//! One file inside an archive, read where it lies.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::PathBuf,
};

use flate2::{CrcReader, bufread::DeflateDecoder};

use crate::{
    Bytes, Key,
    pixels::{DecodeError, Header, MAX_FILE_BYTES},
};

/// A compressed picture is unpacked to read its header: in memory up to this size, and on disk beyond it.
pub(super) const UNPACKED_IN_MEMORY: Bytes = Bytes::mib(2);

/// The file on disk that holds the bytes of an archive's members.
#[derive(PartialEq)]
pub(in crate::image) struct Container {
    pub(super) file: PathBuf,
    /// Changes when the archive is written to.
    pub(super) stamp: u64,
}

/// Where a member's bytes start in its container, and in the lowest bit whether they are deflated.
#[derive(Clone, Copy)]
pub(in crate::image) struct Locator(pub(in crate::image) u64);

#[derive(Clone, Copy)]
pub(in crate::image) struct Member {
    pub(in crate::image) locator: Locator,
    /// The length once unpacked.
    pub(super) length: u64,
    /// A zip file's CRC-32 of the unpacked bytes.
    pub(super) checksum: u32,
    pub(super) is_link: bool,
}

impl Locator {
    pub(super) fn new(start: u64, is_deflated: bool) -> Self {
        Self(start << 1 | u64::from(is_deflated))
    }

    pub(super) fn start(self) -> u64 {
        self.0 >> 1
    }

    pub(super) fn is_deflated(self) -> bool {
        self.0 & 1 == 1
    }
}

impl Container {
    /// The first `length` bytes of a member.
    pub(in crate::image) fn read(&self, locator: Locator, length: u64) -> io::Result<Box<dyn Read + Send>> {
        let mut file = File::open(&self.file)?;
        file.seek(SeekFrom::Start(locator.start()))?;
        Ok(match locator.is_deflated() {
            true => Box::new(DeflateDecoder::new(BufReader::new(file)).take(length)),
            false => Box::new(file.take(length)),
        })
    }

    /// Stands for a member as it is now.
    pub(in crate::image) fn stamp(&self, locator: Locator) -> u64 {
        Key::new(self.stamp).at(locator.0).bits()
    }

    pub(in crate::image) fn header(&self, member: Member) -> Result<Header, DecodeError> {
        if member.is_link {
            return Err(DecodeError::Io(io::Error::other("it is a link inside an archive; unpack the archive")));
        } else if member.length > MAX_FILE_BYTES {
            return Err(DecodeError::TooManyBytes);
        } else if !member.locator.is_deflated() {
            return Header::read(Window::new(File::open(&self.file)?, member.locator.start(), member.length));
        }
        let mut packed = CrcReader::new(self.read(member.locator, member.length)?);
        let mut unpacked = tempfile::spooled_tempfile(UNPACKED_IN_MEMORY.0 as usize);
        io::copy(&mut packed, &mut unpacked)?;
        if packed.crc().sum() != member.checksum {
            return Err(DecodeError::Io(io::Error::other("its checksum in the archive is wrong; download that again")));
        }
        Header::read(unpacked)
    }
}

/// A part of a file, seen as a file.
pub(super) struct Window {
    file: File,
    start: u64,
    length: u64,
    position: u64,
}

impl Window {
    pub(super) fn new(file: File, start: u64, length: u64) -> Self {
        Self { file, start, length, position: 0 }
    }
}

impl Read for Window {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Some(left @ 1..) = self.length.checked_sub(self.position) else { return Ok(0) };
        self.file.seek(SeekFrom::Start(self.start + self.position))?;
        let count = (&mut self.file).take(left).read(bytes)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Window {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
