//! The structure of a JPEG file (ITU-T T.81, annex B): its segments, and the frame that they describe.

use std::io::BufRead;

use image::metadata::Orientation;

use super::{error::DecodeError, source::read_array};

pub(super) const HUFFMAN_TABLES: u8 = 0xc4;
pub(super) const END_OF_IMAGE: u8 = 0xd9;
pub(super) const START_OF_SCAN: u8 = 0xda;
pub(super) const QUANTISATION_TABLES: u8 = 0xdb;
pub(super) const RESTART_INTERVAL: u8 = 0xdd;
pub(super) const EXIF_PREFIX: &[u8] = b"Exif\0\0";
const BASELINE_FRAME: u8 = 0xc0;
const PROGRESSIVE_FRAME: u8 = 0xc2;
const EXIF: u8 = 0xe1;
const ADOBE: u8 = 0xee;

/// Moves past the next segment, stepping over any coded data before it. Returns its marker and fills `body`.
pub(super) fn next_segment(file: &mut impl BufRead, body: &mut Vec<u8>) -> Result<u8, DecodeError> {
    let marker = loop {
        file.skip_until(0xff)?;
        let mut byte = 0xff;
        while byte == 0xff {
            [byte] = read_array(file)?;
        }
        // Stuffed zeros, restarts and the start of the image stand alone.
        if !matches!(byte, 0 | 1 | 0xd0..=0xd8) {
            break byte;
        }
    };
    body.clear();
    if marker != END_OF_IMAGE {
        body.resize(u16::from_be_bytes(read_array(file)?).saturating_sub(2).into(), 0);
        file.read_exact(body)?;
    }
    Ok(marker)
}

/// One colour channel.
#[derive(Clone, Copy)]
pub(super) struct Component {
    pub(super) id: u8,
    /// Its 8 x 8 blocks across and down in one coded unit.
    pub(super) sampling: [usize; 2],
    pub(super) quantisation: usize,
}

/// What the segments up to the first scan say.
pub(super) struct Frame {
    pub(super) width: u32,
    pub(super) height: u32,
    pub(super) orientation: Orientation,
    pub(super) components: Vec<Component>,
    pub(super) progressive: bool,
    /// The channels are red, green and blue, where nearly all files have YCbCr.
    pub(super) plain_rgb: bool,
    /// False for a frame cut from a Motion JPEG film, which leaves the decoder to supply them.
    pub(super) has_huffman_tables: bool,
    single_scan: bool,
    metadata_bytes: u64,
}

impl Frame {
    /// Reads from the start of the file to the coded data of the first scan.
    pub(super) fn read(file: &mut impl BufRead) -> Result<Self, DecodeError> {
        let malformed = || DecodeError::undecodable("its JPEG header is malformed");
        let (mut body, mut frame, mut orientation) = (Vec::new(), None, None);
        let (mut plain_rgb, mut has_huffman_tables, mut metadata_bytes) = (false, false, 0);
        loop {
            match next_segment(file, &mut body)? {
                marker @ BASELINE_FRAME..=PROGRESSIVE_FRAME if frame.is_none() => frame = Some((marker, body.clone())),
                HUFFMAN_TABLES => has_huffman_tables = true,
                BASELINE_FRAME..=PROGRESSIVE_FRAME | END_OF_IMAGE => return Err(malformed()),
                0xc3..=0xcf => return Err(DecodeError::undecodable("it is a lossless or arithmetic-coded JPEG")),
                EXIF if orientation.is_none() => {
                    orientation = body.strip_prefix(EXIF_PREFIX).and_then(Orientation::from_exif_chunk);
                }
                ADOBE if body.starts_with(b"Adobe") => plain_rgb = body.get(11) == Some(&0),
                START_OF_SCAN => break,
                _ => {}
            }
            metadata_bytes += body.len() as u64;
        }
        let (marker, frame) = frame.ok_or_else(malformed)?;
        let (&[bits, h0, h1, w0, w1, count], components) = frame.split_first_chunk().ok_or_else(malformed)?;
        if bits != 8 {
            return Err(DecodeError::undecodable(format!("it is a {bits}-bit JPEG")));
        }
        let component = |&[id, sampling, table]: &[u8; 3]| Component {
            id,
            sampling: [sampling >> 4, sampling & 15].map(usize::from),
            quantisation: table.into(),
        };
        let components: Vec<_> = components.as_chunks().0.iter().map(component).collect();
        let valid = |c: &Component| c.quantisation < 4 && c.sampling.iter().all(|blocks| (1..=4).contains(blocks));
        if !matches!(count, 1 | 3 | 4) || components.len() != usize::from(count) || !components.iter().all(valid) {
            return Err(malformed());
        }
        let progressive = marker == PROGRESSIVE_FRAME;
        Ok(Self {
            width: u16::from_be_bytes([w0, w1]).into(),
            height: u16::from_be_bytes([h0, h1]).into(),
            orientation: orientation.unwrap_or(Orientation::NoTransforms),
            plain_rgb: plain_rgb || components.iter().map(|component| component.id).eq(*b"RGB"),
            single_scan: !progressive && body.first() == Some(&count),
            components,
            progressive,
            has_huffman_tables,
            metadata_bytes,
        })
    }

    /// The blocks across and down that one coded unit spans in the picture.
    pub(super) fn unit(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.components.iter().map(|component| component.sampling[axis]).max().unwrap_or(1))
    }

    /// The coded units across and down the picture.
    pub(super) fn units(&self) -> [usize; 2] {
        let unit = self.unit();
        [(self.width as usize).div_ceil(8 * unit[0]), (self.height as usize).div_ceil(8 * unit[1])]
    }

    /// The most that decoding at full size holds, given the length of the file.
    pub(super) fn decoding_bytes(&self, length: u64) -> u64 {
        let ([across, down], unit) = (self.units(), self.unit());
        let blocks_per_unit: usize = self.components.iter().map(|c| c.sampling[0] * c.sampling[1]).sum();
        // With several scans every block waits for the last one: 64 coefficients of 16 bits, and a mask.
        let coefficients = if self.single_scan { 0 } else { across * down * blocks_per_unit * 136 };
        // One row of units in 16 bits, a few times over: decoded, upsampled and carried to the next row.
        let rows = across * unit[0] * unit[1] * self.components.len() * 128 * 6;
        let output = 3 * u64::from(self.width) * u64::from(self.height);
        // The decoder copies the file, and the metadata once more.
        output + (coefficients + rows) as u64 + length + 2 * self.metadata_bytes
    }
}
