//! Text files as people save them, turned into UTF-8 with `\n` line ends.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::{Bytes, Error, Result};

/// The most that [`read_text`] takes.
const TEXT_LIMIT: Bytes = Bytes::mib(16);
/// Bytes decoded at a time, and bytes of evidence for an encoding.
const CHUNK: usize = 64 << 10;
const SAVE_AS_TEXT: &str = "save or export it as plain text or CSV in UTF-8";
const SIGNATURES: [(&[u8], &str); 14] = [
    (b"%PDF-", "a PDF document"),
    (b"PK\x03\x04", "a zip archive or an Office document (.docx, .xlsx)"),
    (b"\xd0\xcf\x11\xe0", "an Office document (.doc, .xls)"),
    (b"{\\rtf", "an RTF document"),
    (b"\x89PNG", "a PNG image"),
    (b"\xff\xd8\xff", "a JPEG image"),
    (b"\x1f\x8b", "a gzip archive"),
    (b"\x28\xb5\x2f\xfd", "a zstd archive"),
    (b"\xfd7zXZ", "an xz archive"),
    (b"7z\xbc\xaf", "a 7-Zip archive"),
    (b"Rar!\x1a", "a RAR archive"),
    (b"SQLite format 3\0", "an SQLite database"),
    (b"\xff\xfe\0\0", "in UTF-32"),
    (b"\0\0\xfe\xff", "in UTF-32"),
];

/// Reads a small text file, such as a configuration, in any common encoding and with any line ends.
///
/// The text comes back with `\n` line ends and no byte-order mark. Binary files and files over 16 MiB are refused.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let mut text = Decoded::open(path)?;
    if text.peek(TEXT_LIMIT.0 as usize + 1)?.len() as u64 > TEXT_LIMIT.0 {
        return Err(Error::invalid(path, format!("holds more than {TEXT_LIMIT} of text"), "check the path"));
    }
    Ok(text.text)
}

/// A stream of bytes, seen through a window as UTF-8 with `\n` line ends.
pub(crate) struct Decoded {
    path: PathBuf,
    source: Box<dyn Read + Send>,
    raw: Vec<u8>,
    scheme: Scheme,
    /// The window is `text[at..]`.
    text: String,
    at: usize,
    after_return: bool,
    ended: bool,
    cut: bool,
    damaged: bool,
}

enum Scheme {
    /// All ASCII so far, which every encoding but UTF-16 reads alike.
    Undecided,
    Utf8,
    Other(Decoder),
}

impl Decoded {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::new(path, Box::new(File::open(path).map_err(Error::io(path))?))
    }

    /// Refuses a `source` that is not text. `path` names it in errors.
    pub(crate) fn new(path: &Path, source: Box<dyn Read + Send>) -> Result<Self> {
        let mut this = Self {
            path: path.to_owned(),
            source,
            raw: Vec::new(),
            scheme: Scheme::Undecided,
            text: String::new(),
            at: 0,
            after_return: false,
            ended: false,
            cut: false,
            damaged: false,
        };
        this.read_up_to(CHUNK)?;
        if let Some((_, kind)) = SIGNATURES.iter().find(|(signature, _)| this.raw.starts_with(signature)) {
            return Err(Error::invalid(path, format!("is {kind}"), SAVE_AS_TEXT));
        }
        if this.raw.get(257..263).is_some_and(|mark| mark == b"ustar\0" || mark == b"ustar ") {
            return Err(Error::invalid(path, "is a tar archive", "unpack it, and name the folder"));
        }
        let controls = this.raw.iter().filter(|&&byte| is_control(byte.into())).count();
        if let Some((encoding, mark)) = Encoding::for_bom(&this.raw) {
            this.raw.drain(..mark);
            this.scheme = Scheme::of(encoding);
        } else if let Some(encoding) = (controls * 50 > this.raw.len()).then(|| unmarked_utf16(&this.raw)).flatten() {
            this.scheme = Scheme::of(encoding);
        } else if controls * 20 > this.raw.len() {
            return Err(Error::invalid(path, "is a binary file, not text", SAVE_AS_TEXT));
        }
        this.decode()?;
        Ok(this)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The text not yet consumed: at least `bytes` of it, unless the stream ends first.
    pub(crate) fn peek(&mut self, bytes: usize) -> Result<&str> {
        while self.text.len() - self.at < bytes && !self.ended {
            self.text.drain(..self.at);
            self.at = 0;
            self.read_up_to(CHUNK)?;
            self.decode()?;
        }
        Ok(&self.text[self.at..])
    }

    /// Moves past the first `bytes` of what [`Self::peek`] gave.
    pub(crate) fn consume(&mut self, bytes: usize) {
        self.at += bytes;
    }

    /// Puts the next line in `line`, without its end and cut to `limit` bytes. Says whether it is whole.
    pub(crate) fn read_line(&mut self, line: &mut String, limit: usize) -> Result<Option<bool>> {
        self.read_until(|letter| letter == '\n', line, limit)
    }

    /// As [`Self::read_line`], for lines that end in other characters.
    pub(crate) fn read_until(
        &mut self,
        ends: impl Fn(char) -> bool,
        line: &mut String,
        limit: usize,
    ) -> Result<Option<bool>> {
        line.clear();
        let mut whole = None;
        loop {
            let text = self.peek(1)?;
            if text.is_empty() {
                return Ok(whole);
            }
            let end = text.find(&ends);
            let part = &text[..end.unwrap_or(text.len())];
            if whole != Some(false) {
                whole = Some(line.len() + part.len() <= limit);
                line.push_str(&part[..part.floor_char_boundary(limit - line.len())]);
            }
            let used = text.ceil_char_boundary(part.len() + 1);
            self.consume(used);
            if end.is_some() {
                return Ok(whole);
            }
        }
    }

    /// Whether the source has been found to end too early.
    pub(crate) fn is_truncated(&self) -> bool {
        self.cut
    }

    /// Whether all has been consumed and the source broke off in mid-line, as a truncated archive does.
    pub(crate) fn broke_off(&self) -> bool {
        self.cut && self.at == self.text.len() && !self.text.ends_with('\n')
    }

    /// What a user should hear about the bytes read so far.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        match &self.scheme {
            Scheme::Other(decoder) => {
                remarks.push(format!("read as {}", decoder.encoding().name()));
                remarks.extend(self.damaged.then(|| "bytes that are not of that encoding became U+FFFD".into()));
            }
            _ => remarks.extend(self.damaged.then(|| "stray bytes among the UTF-8 were read as windows-1252".into())),
        }
        remarks.extend(self.cut.then(|| "the archive is truncated; the text before the cut is used".into()));
        remarks
    }

    fn read_up_to(&mut self, bytes: usize) -> Result<()> {
        if self.ended {
            return Ok(());
        }
        let wanted = bytes.saturating_sub(self.raw.len());
        match self.source.by_ref().take(wanted as u64).read_to_end(&mut self.raw) {
            Ok(count) => self.ended = count < wanted,
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => (self.ended, self.cut) = (true, true),
            Err(cause) => return Err(Error::io(&self.path)(cause)),
        }
        Ok(())
    }

    /// Moves `raw` into the window, but for a character that the next read will complete.
    fn decode(&mut self) -> Result<()> {
        if matches!(self.scheme, Scheme::Undecided) && !self.raw.is_ascii() {
            self.read_up_to(Encoding::ascii_valid_up_to(&self.raw) + CHUNK)?;
            self.scheme = Scheme::of(guess(&self.raw));
        }
        let mut fresh = String::with_capacity(self.raw.len());
        let mut rest = &self.raw[..];
        if let Scheme::Other(decoder) = &mut self.scheme {
            fresh.reserve(decoder.max_utf8_buffer_length(rest.len()).unwrap_or_default());
            self.damaged |= decoder.decode_to_string(rest, &mut fresh, self.ended && !self.cut).2;
            rest = &[];
        }
        // A character has at most four bytes, so a shorter tail that is not valid yet may become so.
        while !rest.is_empty() {
            let (valid, invalid) = rest.split_at(Encoding::utf8_valid_up_to(rest));
            fresh.push_str(&UTF_8.decode_without_bom_handling(valid).0);
            rest = invalid;
            if rest.is_empty() || (rest.len() < 4 && (!self.ended || self.cut)) {
                break;
            }
            fresh.push_str(&WINDOWS_1252.decode_without_bom_handling(&rest[..1]).0);
            (rest, self.damaged) = (&rest[1..], true);
        }
        let used = self.raw.len() - rest.len();
        self.raw.drain(..used);

        for (number, part) in fresh.split('\r').enumerate() {
            if number > 0 {
                self.text.push('\n');
                self.after_return = true;
            }
            if !part.is_empty() {
                self.text.push_str(part.strip_prefix('\n').filter(|_| self.after_return).unwrap_or(part));
                self.after_return = false;
            }
        }
        Ok(())
    }
}

impl Scheme {
    fn of(encoding: &'static Encoding) -> Self {
        if encoding == UTF_8 { Self::Utf8 } else { Self::Other(encoding.new_decoder_without_bom_handling()) }
    }
}

/// Control codes that text does not hold: all but white space, the DOS end-of-file mark and escape.
fn is_control(unit: u16) -> bool {
    matches!(unit, 0..=8 | 14..=25 | 28..=31)
}

/// The byte order in which `head` is well-formed UTF-16 with the most ASCII, if it has any.
fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    let ascii = |unit: fn([u8; 2]) -> u16| {
        let units = || head.as_chunks::<2>().0.iter().map(move |&pair| unit(pair));
        // The head may end between the halves of a pair.
        let well_formed = char::decode_utf16(units()).filter(Result::is_err).count() <= head.len() / CHUNK;
        let is_text = well_formed && units().filter(|&unit| is_control(unit)).count() * 100 <= head.len();
        if is_text { units().filter(|&unit| unit < 128 && !is_control(unit)).count() } else { 0 }
    };
    let (little, big) = (ascii(u16::from_le_bytes), ascii(u16::from_be_bytes));
    let whole_units = head.len().is_multiple_of(2);
    (whole_units && little.max(big) * 1000 > head.len()).then_some(if little >= big { UTF_16LE } else { UTF_16BE })
}

/// The encoding of `bytes`, which are not all ASCII.
fn guess(bytes: &[u8]) -> &'static Encoding {
    let (mut valid, mut invalid) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        valid += chunk.valid().chars().filter(|letter| !letter.is_ascii()).count();
        invalid += chunk.invalid().len();
    }
    // Legacy text seldom forms UTF-8 by chance; UTF-8 with a few stray bytes is common.
    if valid >= invalid {
        return UTF_8;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, false);
    // A western domain makes Windows-1252 win where a few accents fit several encodings.
    detector.guess(Some(b"pt"), Utf8Detection::Deny)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_comes_back_wherever_a_read_ends(
            text in "[a-z éç猫😀\n]{0,12}",
            line_end in select(&["\n", "\r\n", "\r"][..]),
            form in 0..3,
            short in 0..12usize,
        ) {
            let text = "a".repeat(if form == 0 { CHUNK } else { CHUNK / 2 } - short) + &text;
            let saved = format!("\u{feff}{}", text.replace('\n', line_end));
            let bytes = match form {
                0 => saved.as_bytes()[3..].to_vec(),
                1 => saved.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                _ => saved.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            };
            let mut decoded = Decoded::new("a.txt".as_ref(), Box::new(io::Cursor::new(bytes))).unwrap();
            prop_assert!(decoded.peek(usize::MAX).unwrap() == text);
        }
    }
}
