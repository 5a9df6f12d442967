//! The tags of a TIFF file's first page, read without allocating.

use std::io::{Read, Seek, SeekFrom};

use tiff::tags::Tag;

use crate::pixels::{
    error::DecodeError,
    source::{Reader, at},
};

type Result<T> = std::result::Result<T, DecodeError>;

/// The directory of a TIFF file's first page.
pub(super) struct Directory {
    big_endian: bool,
    /// The bytes of an offset or a count: 4, or 8 in BigTIFF.
    word: u64,
    first: u64,
    entries: u64,
}

impl Directory {
    pub(super) fn read(file: &mut Reader) -> Result<Self> {
        let [order, _, v0, v1] = at(file, 0)?;
        let (word, counter) = if v0.max(v1) == 42 { (4, 2) } else { (8, 8) };
        let empty = Self { big_endian: order == b'M', word, first: 0, entries: 0 };
        let start = empty.number(file, word, word)?;
        Ok(Self { entries: empty.number(file, start, counter)?, first: start + counter, ..empty })
    }

    fn number(&self, file: &mut Reader, offset: u64, size: u64) -> Result<u64> {
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = [0; 8];
        file.read_exact(&mut bytes[if self.big_endian { 8 - size as usize..8 } else { 0..size as usize }])?;
        Ok(if self.big_endian { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) })
    }

    /// Where the lowest byte of a tag's only value is, and that value.
    pub(super) fn find(&self, file: &mut Reader, tag: Tag) -> Result<Option<(u64, u64)>> {
        for entry in self.entries() {
            if self.number(file, entry, 2)? == u64::from(tag.to_u16()) {
                let (size, field) = (self.value_size(file, entry)?, entry + 4 + self.word);
                let lowest = if self.big_endian { field + size - 1 } else { field };
                return Ok(Some((lowest, self.number(file, field, size)?)));
            }
        }
        Ok(None)
    }

    pub(super) fn value(&self, file: &mut Reader, tag: Tag) -> Result<Option<u64>> {
        Ok(self.find(file, tag)?.map(|(_, value)| value))
    }

    fn value_size(&self, file: &mut Reader, entry: u64) -> Result<u64> {
        Ok(match self.number(file, entry + 2, 2)? {
            3 => 2,
            16 => 8,
            _ => 4,
        })
    }

    /// Where each entry is: a tag, a type, a count, and then the values or their offset.
    fn entries(&self) -> impl Iterator<Item = u64> {
        (0..self.entries).map(|number| self.first + (4 + 2 * self.word) * number)
    }
}

/// The decoder allocates by the counts of the entries that describe the pixels, before it finds them false.
pub(in crate::pixels) fn check_claims(file: &mut Reader, length: u64) -> Result<()> {
    const LAST_READ_TAG: u64 = 530;
    let page = Directory::read(file)?;
    for entry in page.entries() {
        if page.number(file, entry, 2)? <= LAST_READ_TAG && page.number(file, entry + 4, page.word)? > length {
            return Err(DecodeError::Truncated);
        }
    }
    Ok(())
}

/// The end of the first page's last strip or tile.
pub(in crate::pixels) fn end(file: &mut Reader) -> Result<u64> {
    let (page, mut end) = (Directory::read(file)?, 0u64);
    for entry in page.entries() {
        // The offsets and the byte counts of strips and of tiles: the last of each add up to the end.
        if matches!(page.number(file, entry, 2)?, 273 | 279 | 324 | 325) {
            let size = page.value_size(file, entry)?;
            let (count, field) = (page.number(file, entry + 4, page.word)?, entry + 4 + page.word);
            let values = if size * count <= page.word { field } else { page.number(file, field, page.word)? };
            end = end.saturating_add(page.number(file, values.saturating_add(size * count.saturating_sub(1)), size)?);
        }
    }
    Ok(end)
}
