//! The sizes of a Parquet file's pages, from their headers alone.
//!
//! Writers differ a hundredfold: pyarrow closes a page at 1 MiB, and DuckDB at 100 MiB. The `parquet` crate tells a
//! page's size only by loading it, so the first fields of each header are read here, in Thrift's compact protocol.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
};

use parquet::file::metadata::ColumnChunkMetaData;

use crate::Bytes;

/// The value of a header's `type` for a dictionary.
const DICTIONARY_PAGE: u64 = 2;
/// A header holds a page's own header, and that its statistics.
const DEPTH_LIMIT: usize = 4;

/// The largest pages of one column in one row group.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PageSizes {
    /// A page of values, unpacked.
    pub(crate) data: Bytes,
    /// The dictionary, unpacked.
    pub(crate) dictionary: Bytes,
    /// Any page, as it is stored.
    pub(crate) packed: Bytes,
    /// The most that reading holds at once: the dictionary, a page, and the next one packed and unpacked.
    pub(crate) reading: Bytes,
}

/// Loads no page. If the headers make no sense, the whole chunk counts as one page.
pub(crate) fn largest_page(file: &File, chunk: &ColumnChunkMetaData) -> io::Result<PageSizes> {
    match measure(file, chunk) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {
            let [data, packed] =
                [chunk.uncompressed_size(), chunk.compressed_size()].map(|size| Bytes(size.unsigned_abs()));
            Ok(PageSizes { data, dictionary: Bytes(0), packed, reading: data + packed })
        }
        sizes => sizes,
    }
}

fn measure(file: &File, chunk: &ColumnChunkMetaData) -> io::Result<PageSizes> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let mut at = u64::try_from(start).or(Err(io::ErrorKind::InvalidData))?;
    let end = at.saturating_add(chunk.compressed_size().unsigned_abs());
    if end > file.metadata()?.len() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut reader = BufReader::with_capacity(256, file);
    let (mut sizes, mut previous) = (PageSizes::default(), Bytes(0));
    while at < end {
        reader.seek(SeekFrom::Start(at))?;
        let [kind, unpacked, packed] = first_numbers(&mut reader, 0)?;
        at = reader.stream_position()?.saturating_add(packed);
        let (unpacked, packed) = (Bytes(unpacked), Bytes(packed));
        sizes.packed = sizes.packed.max(packed);
        sizes.reading = sizes.reading.max(previous + packed + unpacked);
        if kind == DICTIONARY_PAGE {
            sizes.dictionary = sizes.dictionary.max(unpacked);
        } else {
            sizes.data = sizes.data.max(unpacked);
            previous = unpacked;
        }
    }
    // The decoded dictionary stays for the whole chunk.
    Ok(PageSizes { reading: sizes.reading + sizes.dictionary, ..sizes })
}

/// Moves past a Thrift struct, and gives its fields 1 to 3 where they are numbers.
fn first_numbers(reader: &mut BufReader<&File>, depth: usize) -> io::Result<[u64; 3]> {
    let (mut numbers, mut field) = ([0; 3], 0u64);
    loop {
        let mark = byte(reader)?;
        if mark == 0 {
            return Ok(numbers);
        }
        // Signed numbers have their sign in the lowest bit.
        field = if mark >> 4 == 0 { varint(reader)? >> 1 } else { field + u64::from(mark >> 4) };
        match mark & 15 {
            // True and false.
            1 | 2 => {}
            // Integers of 16, 32 and 64 bits.
            4..=6 => {
                let number = varint(reader)? >> 1;
                if (1..=3).contains(&field) {
                    numbers[field as usize - 1] = number;
                }
            }
            // Bytes, after their count.
            8 => {
                let length = u32::try_from(varint(reader)?).or(Err(io::ErrorKind::InvalidData))?;
                reader.seek_relative(length.into())?;
            }
            12 if depth < DEPTH_LIMIT => drop(first_numbers(reader, depth + 1)?),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

fn varint(reader: &mut impl Read) -> io::Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let next = byte(reader)?;
        number |= u64::from(next & 0x7f) << shift;
        if next < 0x80 {
            return Ok(number);
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

fn byte(reader: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    reader.read_exact(&mut byte).map(|()| byte[0])
}
