//! The stored values of a TIFF page, whatever their type and arrangement.

use tiff::decoder::{BufferLayoutPreference, DecodingResult};

pub(super) struct Samples {
    pub(super) values: DecodingResult,
    pub(super) layout: BufferLayoutPreference,
    pub(super) bits: usize,
    pub(super) channels: usize,
}

impl Samples {
    /// The value of one channel of the pixel at column `x` and row `y`.
    pub(super) fn get(&self, x: usize, y: usize, channel: usize) -> f32 {
        let row = y * self.layout.row_stride.map_or(0, usize::from);
        let first_bit = match self.layout.planes {
            1 => 8 * row + (x * self.channels + channel) * self.bits,
            _ => 8 * (channel * self.layout.len + row) + x * self.bits,
        };
        let at = first_bit / self.bits.max(8);
        match &self.values {
            DecodingResult::U8(values) => (values[at] << (first_bit % 8) >> (8 - self.bits)).into(),
            DecodingResult::U16(values) => values[at].into(),
            DecodingResult::U32(values) => values[at] as f32,
            DecodingResult::U64(values) => values[at] as f32,
            DecodingResult::I8(values) => values[at].into(),
            DecodingResult::I16(values) => values[at].into(),
            DecodingResult::I32(values) => values[at] as f32,
            DecodingResult::I64(values) => values[at] as f32,
            DecodingResult::F16(values) => values[at].into(),
            DecodingResult::F32(values) => values[at],
            DecodingResult::F64(values) => values[at] as f32,
        }
    }
}
