//! Tells text from other files by their first bytes.

use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use crate::{Error, Result};

pub(crate) const SAVE_AS_TEXT: &str = "save or export it as plain text or CSV in UTF-8";
const UNPACK: &str = "unpack it, and name what it holds";
const SIGNATURES: [(&[u8], &str, &str); 14] = [
    (b"%PDF-", "a PDF document", SAVE_AS_TEXT),
    (b"\xd0\xcf\x11\xe0", "an old or encrypted Office document (.doc, .xls)", SAVE_AS_TEXT),
    (b"{\\rtf", "an RTF document", SAVE_AS_TEXT),
    (b"\x89PNG", "a PNG image", SAVE_AS_TEXT),
    (b"\xff\xd8\xff", "a JPEG image", SAVE_AS_TEXT),
    (b"SQLite format 3\0", "an SQLite database", SAVE_AS_TEXT),
    (b"\xff\xfe\0\0", "in UTF-32", SAVE_AS_TEXT),
    (b"\0\0\xfe\xff", "in UTF-32", SAVE_AS_TEXT),
    (b"PK\x03\x04", "a zip archive or an Office document", UNPACK),
    (b"\x1f\x8b", "a gzip archive", UNPACK),
    (b"\x28\xb5\x2f\xfd", "a zstd archive", UNPACK),
    (b"\xfd7zXZ", "an xz archive", UNPACK),
    (b"7z\xbc\xaf", "a 7-Zip archive", UNPACK),
    (b"Rar!\x1a", "a RAR archive", UNPACK),
];

/// Fails if `head` is the start of a well-known format that is not text.
pub(crate) fn refuse_known(path: &Path, head: &[u8]) -> Result<()> {
    match SIGNATURES.iter().find(|(signature, ..)| head.starts_with(signature)) {
        Some((_, kind, remedy)) => Err(Error::invalid(path, format!("is {kind}"), remedy)),
        None => Ok(()),
    }
}

/// Fails if `head` is full of control codes, unless they are the high bytes of UTF-16. Then it gives the byte order.
pub(crate) fn refuse_binary(path: &Path, head: &[u8]) -> Result<Option<&'static Encoding>> {
    let controls = head.iter().filter(|&&byte| is_control(byte.into())).count();
    let wide = (controls * 50 > head.len()).then(|| byte_order(head)).flatten();
    if wide.is_none() && controls * 20 > head.len() {
        return Err(Error::invalid(path, "is a binary file, not text", SAVE_AS_TEXT));
    }
    Ok(wide)
}

/// Control codes that text does not hold: all but white space, the DOS end-of-file mark and escape.
fn is_control(unit: u16) -> bool {
    matches!(unit, 0..=8 | 14..=25 | 28..=31)
}

/// The byte order in which `head` is well-formed UTF-16 with the most ASCII, if it has any.
fn byte_order(head: &[u8]) -> Option<&'static Encoding> {
    let ascii = |unit: fn([u8; 2]) -> u16| {
        let units = || head.as_chunks::<2>().0.iter().map(move |&pair| unit(pair));
        // The head may end between the halves of a pair.
        let well_formed = char::decode_utf16(units()).skip_while(Result::is_ok).nth(1).is_none();
        let is_text = well_formed && units().filter(|&unit| is_control(unit)).count() * 100 <= head.len();
        if is_text { units().filter(|&unit| unit < 128 && !is_control(unit)).count() } else { 0 }
    };
    let (little, big) = (ascii(u16::from_le_bytes), ascii(u16::from_be_bytes));
    let whole_units = head.len().is_multiple_of(2);
    (whole_units && little.max(big) * 1000 > head.len()).then_some(if little >= big { UTF_16LE } else { UTF_16BE })
}
