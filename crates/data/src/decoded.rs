//! Text files as people save them, seen as UTF-8 with `\n` line ends.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs::{Decoder, UTF_8, WINDOWS_1252};

use crate::{Bytes, Encoding, Error, Result, encoding, signature};

/// The most that [`read_text`] takes.
const TEXT_LIMIT: Bytes = Bytes::mib(16);
/// Bytes decoded at a time, and bytes of evidence for an encoding.
const CHUNK: usize = 64 << 10;
const GUESSED: &str = ", which is a guess (--encoding)";

/// Reads a small text file, such as a configuration, in any common encoding and with any line ends.
///
/// The text comes back with `\n` line ends and no byte-order mark. Binary files and files over 16 MiB are refused.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let mut text = Decoded::new(path, Box::new(File::open(path).map_err(Error::io(path))?), None)?;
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
    /// What a user should hear about the choice of encoding.
    choice: Vec<String>,
    /// The window is `text[at..]`.
    text: String,
    at: usize,
    after_return: bool,
    ended: bool,
    cut: bool,
    damaged: bool,
}

enum Scheme {
    /// All ASCII so far, which most encodings read alike. It holds the one that the user named.
    Undecided(Option<Encoding>),
    Utf8,
    Other(Decoder),
}

impl Decoded {
    /// Refuses a `source` that is not text. `path` names it in errors.
    pub(crate) fn new(path: &Path, source: Box<dyn Read + Send>, named: Option<Encoding>) -> Result<Self> {
        let mut this = Self {
            path: path.to_owned(),
            source,
            raw: Vec::new(),
            scheme: Scheme::Undecided(named),
            choice: Vec::new(),
            text: String::new(),
            at: 0,
            after_return: false,
            ended: false,
            cut: false,
            damaged: false,
        };
        this.read_up_to(CHUNK)?;
        signature::refuse_known(path, &this.raw)?;
        if let Some((marked, length)) = encoding_rs::Encoding::for_bom(&this.raw) {
            this.raw.drain(..length);
            this.read_as(Encoding(marked), "");
        } else if let Some(named) = named.filter(|named| !named.0.is_ascii_compatible()) {
            this.read_as(named, "");
        } else if let Some(wide) = signature::refuse_binary(path, &this.raw)? {
            this.read_as(Encoding(wide), GUESSED);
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

    /// The encoding of the bytes read so far.
    pub(crate) fn encoding(&self) -> Encoding {
        Encoding(if let Scheme::Other(decoder) = &self.scheme { decoder.encoding() } else { UTF_8 })
    }

    /// What a user should hear about the bytes read so far.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let damage = match self.scheme {
            Scheme::Other(_) => "bytes that are not of that encoding became U+FFFD",
            _ => "stray bytes among the UTF-8 were read as windows-1252",
        };
        let mut remarks = self.choice.clone();
        remarks.extend(self.damaged.then(|| damage.into()));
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

    fn read_as(&mut self, encoding: Encoding, how: &str) {
        self.scheme = Scheme::Utf8;
        if encoding.0 != UTF_8 {
            self.scheme = Scheme::Other(encoding.0.new_decoder_without_bom_handling());
            self.choice.push(format!("read as {encoding}{how}"));
        }
    }

    /// Settles the encoding by what follows the first byte beyond ASCII.
    fn decide(&mut self, named: Option<Encoding>) -> Result<()> {
        self.read_up_to(encoding_rs::Encoding::ascii_valid_up_to(&self.raw) + CHUNK)?;
        let (mut valid, mut invalid) = (0, 0);
        for chunk in self.raw.utf8_chunks() {
            valid += chunk.valid().chars().filter(|letter| !letter.is_ascii()).count();
            invalid += chunk.invalid().len();
        }
        // Legacy text seldom forms UTF-8 by chance, and UTF-8 with a few stray bytes is common.
        match named {
            Some(named) if valid < invalid * 100 => self.read_as(named, ""),
            None if valid < invalid => {
                let (guessed, doubt) = encoding::guess(&self.path, &self.raw)?;
                self.read_as(guessed, GUESSED);
                self.choice.extend(doubt);
            }
            _ => self.scheme = Scheme::Utf8,
        }
        Ok(())
    }

    /// Moves `raw` into the window, but for a character that the next read will complete.
    fn decode(&mut self) -> Result<()> {
        if let Scheme::Undecided(named) = self.scheme
            && !self.raw.is_ascii()
        {
            self.decide(named)?;
        }
        let is_last = self.ended && !self.cut;
        let mut fresh = String::with_capacity(self.raw.len());
        let mut used = 0;
        if let Scheme::Other(decoder) = &mut self.scheme {
            fresh.reserve(decoder.max_utf8_buffer_length(self.raw.len()).unwrap_or_default());
            self.damaged |= decoder.decode_to_string(&self.raw, &mut fresh, is_last).2;
            used = self.raw.len();
        }
        for chunk in self.raw[used..].utf8_chunks() {
            fresh.push_str(chunk.valid());
            used += chunk.valid().len();
            if is_last || used + chunk.invalid().len() < self.raw.len() {
                fresh.push_str(&WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0);
                used += chunk.invalid().len();
                self.damaged |= !chunk.invalid().is_empty();
            }
        }
        self.raw.drain(..used);
        self.append(&fresh);
        Ok(())
    }

    /// Adds `fresh` to the window, with CRLF and CR as LF.
    fn append(&mut self, fresh: &str) {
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
    }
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
            let mut decoded = Decoded::new("a.txt".as_ref(), Box::new(io::Cursor::new(bytes)), None).unwrap();
            prop_assert!(decoded.peek(usize::MAX).unwrap() == text);
        }
    }
}
