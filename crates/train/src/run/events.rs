//! TensorBoard's event format: protocol buffers (`event.proto`, `summary.proto`) in TFRecord frames.

use std::time::{SystemTime, UNIX_EPOCH};

// A field starts with its number times eight, plus its wire type: 0 varint, 1 eight bytes, 2 length, 5 four bytes.
const WALL_TIME: u8 = 1 << 3 | 1;
const STEP: u8 = 2 << 3;
const FILE_VERSION: u8 = 3 << 3 | 2;
const SUMMARY: u8 = 5 << 3 | 2;
const SUMMARY_VALUE: u8 = 1 << 3 | 2;
const VALUE_TAG: u8 = 1 << 3 | 2;
const VALUE_NUMBER: u8 = 2 << 3 | 5;

/// The record that a file starts with.
pub(super) fn header() -> Vec<u8> {
    record(now(), 0, field(FILE_VERSION, b"brain.Event:2"))
}

/// The record of one step's numbers, by tag.
pub(super) fn scalars(step: u64, numbers: impl Iterator<Item = (String, f64)>) -> Vec<u8> {
    record(now(), step, summary(numbers))
}

fn summary(numbers: impl Iterator<Item = (String, f64)>) -> Vec<u8> {
    let value = |(tag, number): (String, f64)| {
        let parts = [field(VALUE_TAG, tag.as_bytes()), vec![VALUE_NUMBER], (number as f32).to_le_bytes().into()];
        field(SUMMARY_VALUE, &parts.concat())
    };
    field(SUMMARY, &numbers.flat_map(value).collect::<Vec<_>>())
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn record(time: f64, step: u64, content: Vec<u8>) -> Vec<u8> {
    frame(&[vec![WALL_TIME], time.to_le_bytes().into(), vec![STEP], varint(step), content].concat())
}

fn frame(event: &[u8]) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (event.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), event, &checksum(event)].concat()
}

fn field(start: u8, bytes: &[u8]) -> Vec<u8> {
    [&[start][..], &varint(bytes.len() as u64), bytes].concat()
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_has_the_bytes_that_tensorboards_writer_gives() {
        let bytes = record(1.5, 300, summary([("loss".into(), 0.25)].into_iter()));
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "1b000000000000001a0d9e1309000000000000f83f10ac022a0d0a0b0a046c6f7373150000803e9908deed");
    }
}
