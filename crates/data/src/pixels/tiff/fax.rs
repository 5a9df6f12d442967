//! The strips of a fax: Group 3, and Group 4 with its bits in reverse order, which the `tiff` crate lacks.

use std::convert::Infallible;

use fax::{
    Color,
    decoder::{Group3Decoder, decode_g4, pels},
};

/// A TIFF strip lacks the line ends that close a page, and the decoder waits for them.
const END_OF_PAGE: [[u8; 2]; 8] = [[0, 1]; 8];

/// How a file's strips are coded.
#[derive(Clone, Copy)]
pub(super) struct Fax {
    pub(super) is_group4: bool,
    pub(super) lowest_bit_first: bool,
    pub(super) white_is_zero: bool,
}

impl Fax {
    /// Fills `rows`, of `width` grey levels each. `None` if the strip is damaged.
    pub(super) fn decode(self, strip: &[u8], width: u16, rows: &mut [u8]) -> Option<()> {
        let height = u16::try_from(rows.len() / usize::from(width)).ok()?;
        let bytes = strip.iter().map(|&byte| if self.lowest_bit_first { byte.reverse_bits() } else { byte });
        let mut rows = rows.chunks_exact_mut(width.into());
        let mut draw = |changes: &[u16]| {
            for (level, colour) in rows.next().into_iter().flatten().zip(pels(changes, width)) {
                *level = if (colour == Color::White) == self.white_is_zero { u8::MAX } else { 0 };
            }
        };
        if self.is_group4 {
            return decode_g4(bytes, width, Some(height), draw);
        }
        let closed = bytes.chain(END_OF_PAGE.into_iter().flatten()).map(Ok::<u8, Infallible>);
        let mut decoder = Group3Decoder::new(closed).ok()?;
        for _ in 0..height {
            decoder.advance().ok()?;
            draw(decoder.transitions());
        }
        Some(())
    }
}
