//! Decodes a JPEG at an eighth of its size, from the first coefficient of each 8 x 8 block: the block's mean.
//!
//! General decoders keep, or may queue, all 64 coefficients even when asked for a reduced picture: 150 to 300 MB for
//! 50 megapixels. This keeps one, and steps over the scans of a progressive file that hold only the others.
//! Section numbers are those of ITU-T T.81.

use super::{
    error::DecodeError,
    jpeg::{self, Frame},
    rgb::Rgb,
};

/// Whether the frame is grey or YCbCr, and brings its own tables.
pub(super) fn supports(frame: &Frame) -> bool {
    frame.has_huffman_tables && (frame.components.len() == 1 || frame.components.len() == 3 && !frame.plain_rgb)
}

/// The most that [`decode`] holds for a picture of this full size: three planes of 16 bits, the result, eight tables.
pub(super) fn bytes([width, height]: [u32; 2]) -> u64 {
    9 * u64::from(width / 8 + 4) * u64::from(height / 8 + 4) + 9 * (2 << 16)
}

fn damaged() -> DecodeError {
    DecodeError::undecodable("its JPEG data is damaged")
}

/// The picture as stored, each side divided by 8 and rounded up.
pub(super) fn decode(mut file: &[u8]) -> Result<Rgb, DecodeError> {
    let frame = Frame::read(&mut { file })?;
    let [across, down] = frame.units();
    let planes = frame.components.iter().map(|c| vec![0; across * c.sampling[0] * down * c.sampling[1]]).collect();
    let mut decoder = Decoder { frame, planes, codes: Default::default(), steps: [0; 4], restart_interval: 0 };
    let mut body = Vec::new();
    loop {
        match jpeg::next_segment(&mut file, &mut body)? {
            jpeg::HUFFMAN_TABLES => decoder.read_codes(&body),
            jpeg::QUANTISATION_TABLES => decoder.read_steps(&body),
            jpeg::RESTART_INTERVAL => {
                body.first_chunk().map(|&n| decoder.restart_interval = u16::from_be_bytes(n).into())
            }
            jpeg::START_OF_SCAN => decoder.read_scan(&body, &mut file),
            jpeg::END_OF_IMAGE => return Ok(decoder.picture()),
            _ => Some(()),
        }
        .ok_or_else(damaged)?;
    }
}

/// A Huffman code as a table from the next 16 bits to the length and the symbol. Unused codes lie past its end.
type Code = Vec<[u8; 2]>;

struct Decoder {
    frame: Frame,
    /// For each component, the quantised first coefficient of each block, padded to whole units.
    planes: Vec<Vec<i16>>,
    /// Four codes for first coefficients, and four for the others.
    codes: [[Code; 4]; 2],
    /// The first entry of each quantisation table.
    steps: [u16; 4],
    restart_interval: usize,
}

impl Decoder {
    /// B.2.4.2 and annex C: codes count upwards, shortest first.
    fn read_codes(&mut self, mut body: &[u8]) -> Option<()> {
        while let Some(slot) = body.split_off_first() {
            let code = self.codes.get_mut(usize::from(slot >> 4))?.get_mut(usize::from(slot & 15))?;
            *code = Vec::with_capacity(1 << 16);
            for (length, &count) in (1..=16u8).zip(body.split_off(..16)?) {
                for &symbol in body.split_off(..usize::from(count))? {
                    let end = Some(code.len() + (1 << (16 - length))).filter(|&end| end <= 1 << 16)?;
                    code.resize(end, [length, symbol]);
                }
            }
        }
        Some(())
    }

    /// B.2.4.1: 64 entries of one or two bytes.
    fn read_steps(&mut self, mut body: &[u8]) -> Option<()> {
        while let Some(slot) = body.split_off_first() {
            let wide = slot >> 4 != 0;
            let table = body.split_off(..if wide { 128 } else { 64 })?;
            let step = if wide { u16::from_be_bytes([table[0], table[1]]) } else { table[0].into() };
            *self.steps.get_mut(usize::from(slot & 15))? = step;
        }
        Some(())
    }

    /// B.2.3 for the header, F.2.2 for sequential scans and G.1.2.1 for progressive ones.
    fn read_scan(&mut self, header: &[u8], file: &mut &[u8]) -> Option<()> {
        let (members, &[first_coefficient, _, precision]) = header.get(1..)?.split_last_chunk()?;
        let frame = &self.frame;
        if frame.progressive && first_coefficient != 0 {
            return Some(());
        }
        let (refines, shift) = if frame.progressive { (precision >> 4 != 0, precision & 15) } else { (false, 0) };
        let member = |&[id, codes]: &[u8; 2]| {
            let plane = frame.components.iter().position(|component| component.id == id)?;
            Some((plane, self.codes[0].get(usize::from(codes >> 4))?, self.codes[1].get(usize::from(codes & 15))?))
        };
        let members: Vec<_> = members.as_chunks().0.iter().map(member).collect::<Option<_>>()?;
        let units = frame.units();
        // A scan of one component runs over its own blocks, without padding to whole units (A.2.2).
        let (alone, [across, down]) = match members[..] {
            [(plane, ..)] => {
                let (sides, sampling) = ([frame.width, frame.height], frame.components[plane].sampling);
                (true, [0, 1].map(|axis| (sides[axis] as usize * sampling[axis]).div_ceil(8 * frame.unit()[axis])))
            }
            [_, _] | [_, _, _] => (false, units),
            _ => return None,
        };
        let mut bits = Bits { rest: file, held: 0, count: 0 };
        let mut previous = [0i16; 4];
        for unit in 0..across * down {
            if self.restart_interval != 0 && unit != 0 && unit % self.restart_interval == 0 {
                bits.restart()?;
                previous = [0; 4];
            }
            for &(plane, first, others) in &members {
                let sampling = frame.components[plane].sampling;
                let [wide, high] = if alone { [1, 1] } else { sampling };
                for block in 0..wide * high {
                    let (x, y) = (unit % across * wide + block % wide, unit / across * high + block / wide);
                    let value = &mut self.planes[plane][y * units[0] * sampling[0] + x];
                    if refines {
                        *value |= (bits.take(1) as i16) << shift;
                        continue;
                    }
                    previous[plane] = previous[plane].wrapping_add(bits.difference(first)?);
                    *value = previous[plane] << shift;
                    if !frame.progressive {
                        bits.skip_block(others)?;
                    }
                }
            }
        }
        *file = bits.rest;
        Some(())
    }

    /// JFIF's conversion to RGB. Planes of lower resolution are interpolated between their blocks' centres.
    fn picture(&self) -> Rgb {
        let (frame, unit, units) = (&self.frame, self.frame.unit(), self.frame.units());
        let mean = |plane: usize, place: [u32; 2]| {
            let Some(component) = frame.components.get(plane) else { return 0.0 };
            let [(left, right, x), (top, bottom, y)] = [0, 1].map(|axis| {
                let blocks = component.sampling[axis];
                let centre = ((place[axis] as f32 + 0.5) * blocks as f32 / unit[axis] as f32 - 0.5).max(0.0);
                (centre as usize, (centre as usize + 1).min(units[axis] * blocks - 1), centre - centre as usize as f32)
            });
            let at = |column, row| f32::from(self.planes[plane][row * units[0] * component.sampling[0] + column]);
            let along = |row: usize| at(left, row) * (1.0 - x) + at(right, row) * x;
            (along(top) * (1.0 - y) + along(bottom) * y) * f32::from(self.steps[component.quantisation]) / 8.0
        };
        Rgb::from_fn(frame.width.div_ceil(8), frame.height.div_ceil(8), |x, y| {
            let [luma, blue, red] = [0, 1, 2].map(|plane| mean(plane, [x, y]));
            [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue].map(|tint| (luma + tint + 128.5) as u8)
        })
    }
}

/// The coded data of a scan. It stops at a marker and gives zeros from there on.
struct Bits<'a> {
    rest: &'a [u8],
    /// The next `count` bits, from the highest down.
    held: u64,
    count: u32,
}

impl Bits<'_> {
    /// Makes sure of 32 bits: the longest code and the longest value after it.
    fn fill(&mut self) {
        if self.count >= 32 {
            return;
        }
        while self.count <= 56 {
            let (byte, rest) = match self.rest {
                [0xff, 0, rest @ ..] => (0xff, rest),
                [0xff, ..] | [] => (0, self.rest),
                [byte, rest @ ..] => (*byte, rest),
            };
            self.rest = rest;
            self.held |= u64::from(byte) << (56 - self.count);
            self.count += 8;
        }
    }

    fn drop_bits(&mut self, count: u8) {
        self.held <<= count;
        self.count -= u32::from(count);
    }

    fn take(&mut self, count: u8) -> i32 {
        self.fill();
        let value = (self.held >> 32 >> (32 - count)) as i32;
        self.drop_bits(count);
        value
    }

    fn symbol(&mut self, code: &Code) -> Option<u8> {
        self.fill();
        let [length, symbol] = *code.get((self.held >> 48) as usize)?;
        self.drop_bits(length);
        Some(symbol)
    }

    /// F.2.2.1: a count of bits, then that many, of which the lower half of the values stand for negative ones.
    fn difference(&mut self, code: &Code) -> Option<i16> {
        let count = self.symbol(code).filter(|&count| count < 16)?;
        let value = self.take(count);
        Some(if value < (1 << count) >> 1 { value - (1 << count) + 1 } else { value } as i16)
    }

    /// F.2.2.2: each symbol is a run of zeros and the count of bits in the coefficient after them.
    fn skip_block(&mut self, code: &Code) -> Option<()> {
        let mut coefficient = 1;
        while coefficient < 64 {
            let symbol = self.symbol(code)?;
            if symbol & 15 == 0 && symbol != 0xf0 {
                break;
            }
            self.drop_bits(symbol & 15);
            coefficient += (symbol >> 4) + 1;
        }
        Some(())
    }

    fn restart(&mut self) -> Option<()> {
        let marker = self.rest.windows(2).position(|pair| matches!(pair, [0xff, 0xd0..=0xd7]))?;
        *self = Self { rest: &self.rest[marker + 2..], held: 0, count: 0 };
        Some(())
    }
}
