//! Which encoding a text is in. `encoding_rs` decodes, and `chardetng` guesses.

use std::{collections::HashSet, fmt, path::Path, str::FromStr};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::MACINTOSH;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, Result};

/// With fewer different words to go by, the detector often takes a Western language for another.
const ENOUGH_WORDS: usize = 3;

/// A character encoding, parsed from a name such as `windows-1250`, `latin1`, `macintosh` or `shift_jis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(crate) &'static encoding_rs::Encoding);

impl Encoding {
    pub(crate) fn decode(self, bytes: &[u8]) -> String {
        self.0.decode_without_bom_handling(bytes).0.into_owned()
    }
}

impl FromStr for Encoding {
    type Err = de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let bare = name.to_lowercase().replace(['-', '_', ' '], "");
        // Python's names, where they are not those of the Encoding Standard.
        let label = match bare.as_str() {
            "macroman" => "macintosh",
            "utf8sig" => "utf-8",
            "utf16le" => "utf-16le",
            "utf16be" => "utf-16be",
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "cp949" => "euc-kr",
            "cp950" => "big5",
            other => other,
        };
        let hyphenated = name.replace('_', "-");
        let known = |label: &str| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        known(label).or_else(|| known(&hyphenated)).map(Self).ok_or_else(|| {
            de::Error::custom("give a name such as windows-1250, macintosh or shift_jis, or save the file as UTF-8")
        })
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

impl Serialize for Encoding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Encoding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// The encoding of `bytes`, which are not UTF-8, and a warning if another would do as well.
pub(crate) fn guess(path: &Path, bytes: &[u8]) -> Result<(Encoding, Option<String>)> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, false);
    // The detector leans to the encoding that is usual under an internet domain.
    let [likeliest, western] =
        [None, Some(&b"pt"[..])].map(|domain| Encoding(detector.guess(domain, Utf8Detection::Deny)));
    let (text, western_text) = (likeliest.decode(bytes), western.decode(bytes));
    let both = || words(&western_text).zip(words(&text)).filter(|(western, other)| western != other);
    let is_close = both().collect::<HashSet<_>>().len() < ENOUGH_WORDS;
    if is_close && garbled(&western_text).is_none() {
        let doubt =
            |(word, rival)| format!("warning: `{word:.40}` may be `{rival:.40}`; if so, add --encoding {likeliest}");
        return Ok((western, both().next().map(doubt)));
    }
    let Some(word) = garbled(&text) else { return Ok((likeliest, None)) };
    let cause = format!("is not in UTF-8, and as {likeliest} it has words such as `{word:.40}`");
    let remedy = match garbled(&Encoding(MACINTOSH).decode(bytes)) {
        None => "if it is Excel's \"CSV (Macintosh)\", add --encoding macintosh; or save it as \"CSV UTF-8\"",
        Some(_) => "name its encoding with --encoding; if it is Excel's \"CSV (MS-DOS)\", save it as \"CSV UTF-8\"",
    };
    Err(Error::invalid(path, cause, remedy))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter.is_ascii() && !letter.is_ascii_alphabetic()).filter(|word| !word.is_ascii())
}

/// A word with a sign or a capital between its small letters, if many of the words beyond ASCII have one.
fn garbled(text: &str) -> Option<&str> {
    let belongs = |letter: char| {
        letter.is_ascii()
            || (letter.is_lowercase() && ('ß'..='ž').contains(&letter))
            || "‘’“”´–—…·•×\u{a0}\u{ad}".contains(letter)
    };
    let is_garbled = |word: &&str| {
        let letters: Vec<_> = word.chars().collect();
        letters.windows(3).any(|run| run[0].is_ascii_lowercase() && !belongs(run[1]) && run[2].is_ascii_lowercase())
    };
    let count = words(text).filter(is_garbled).count();
    words(text).find(is_garbled).filter(|_| count * 6 > words(text).count())
}
