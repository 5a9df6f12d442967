//! Reads a NumPy array of small whole numbers, whichever type and order it was saved in.

use std::io::{self, Read};

use npyz::{DType, Endianness, NpyHeader, TypeChar};

/// The longest header. NumPy writes 128 bytes for a plain array.
const MAX_HEADER_BYTES: u32 = 512;

pub(super) struct Array {
    pub shape: Vec<u64>,
    strides: Vec<u64>,
    values: Vec<u16>,
}

impl Array {
    /// Refuses an array of more than `limit` values before it allocates.
    pub fn read(mut reader: impl Read, limit: usize) -> io::Result<Self> {
        // Magic, version, then the header's length: in two bytes for version 1, and in four after it.
        let mut start = [0; 12];
        reader.read_exact(&mut start)?;
        let [.., version, _, a, b, c, d] = start;
        let header_bytes = u32::from_le_bytes(if version == 1 { [a, b, 0, 0] } else { [a, b, c, d] });
        if !start.starts_with(b"\x93NUMPY") || header_bytes > MAX_HEADER_BYTES {
            return Err(io::Error::other("it is not a plain NumPy array"));
        }
        let mut reader = start.chain(reader);
        let header = NpyHeader::from_reader(&mut reader).map_err(|_| io::Error::other("its header is damaged"))?;
        let shape = header.shape().to_vec();
        let count = shape.iter().fold(1u64, |count, &side| count.saturating_mul(side));
        if count > limit as u64 {
            return Err(io::Error::other(format!("its shape {shape:?} is too large for the grid")));
        }

        let unsupported = || io::Error::other(format!("it holds {}, not plain numbers", header.dtype().descr()));
        let DType::Plain(kind) = header.dtype() else { return Err(unsupported()) };
        let width = kind.size_field() as usize;
        let number: fn(u64) -> f64 = match (kind.type_char(), width) {
            (TypeChar::Int, 1) => |bits| f64::from(bits as i8),
            (TypeChar::Int, 2) => |bits| f64::from(bits as i16),
            // A wider negative number reads as a huge one, which is refused as well.
            (TypeChar::Bool | TypeChar::Uint | TypeChar::Int, 1..=8) => |bits| bits as f64,
            (TypeChar::Float, 4) => |bits| f32::from_bits(bits as u32).into(),
            (TypeChar::Float, 8) => f64::from_bits,
            _ => return Err(unsupported()),
        };
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let is_big = kind.endianness() == Endianness::Big;

        let (count, mut block) = (count as usize, vec![0; width * 4096]);
        let mut values = Vec::with_capacity(count);
        while values.len() < count {
            let block = &mut block[..width * (count - values.len()).min(4096)];
            reader.read_exact(block)?;
            for bytes in block.chunks_exact(width) {
                let value = number(if is_big { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) });
                if f64::from(value as u16) != value {
                    return Err(io::Error::other("it holds a value that is neither a class nor a voxel's index"));
                }
                values.push(value as u16);
            }
        }
        // An archive checks its checksum only when asked to read past the end.
        if reader.read(&mut [0])? != 0 {
            return Err(io::Error::other("it is longer than its header says"));
        }
        Ok(Self { shape, strides: header.strides().to_vec(), values })
    }

    /// `position` must lie inside the shape.
    pub fn at<const N: usize>(&self, position: [usize; N]) -> u16 {
        self.values[position.iter().zip(&self.strides).map(|(step, &stride)| step * stride as usize).sum::<usize>()]
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_type_and_order_gives_the_values(
            values in prop::array::uniform6(0..128u8),
            kind in select(&["|u1", "|i1", "<i2", ">u2", "<i4", ">i8", "<f4", ">f8"][..]),
            by_columns: bool,
        ) {
            let order = if by_columns { "True" } else { "False" };
            let header = format!("{{'descr': '{kind}', 'fortran_order': {order}, 'shape': (2, 3), }}");
            let mut file = [&b"\x93NUMPY\x01\0\x76\0"[..], format!("{header:117}\n").as_bytes()].concat();
            for place in if by_columns { [0, 3, 1, 4, 2, 5] } else { [0, 1, 2, 3, 4, 5] } {
                let mut bytes = match &kind[1..] {
                    "f4" => f32::from(values[place]).to_le_bytes().to_vec(),
                    "f8" => f64::from(values[place]).to_le_bytes().to_vec(),
                    whole => u64::from(values[place]).to_le_bytes()[..whole[1..].parse().unwrap()].to_vec(),
                };
                if kind.starts_with('>') {
                    bytes.reverse();
                }
                file.extend(bytes);
            }
            let array = Array::read(&file[..], 6).unwrap();
            prop_assert_eq!([0, 1, 2, 3, 4, 5].map(|place| array.at([place / 3, place % 3])), values.map(u16::from));
            prop_assert!(Array::read(&file[..], 5).is_err() && Array::read(&file[..file.len() - 1], 6).is_err());
        }
    }
}
