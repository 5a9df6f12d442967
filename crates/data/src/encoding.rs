//! Which encoding a text is in. `encoding_rs` decodes, and `chardetng` guesses.

use std::{collections::BTreeSet, fmt, path::Path, str::FromStr};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{MACINTOSH, WINDOWS_1250};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    Error, Result,
    spelling::{garbled, is_misread_hungarian, is_western, words},
};

/// With fewer different words to go by, the detector may take a Western language for another.
const ENOUGH_WORDS: usize = 8;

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

/// The encoding of `bytes`, which are not UTF-8, and a warning if another would do nearly as well.
pub(crate) fn guess(path: &Path, bytes: &[u8]) -> Result<(Encoding, Option<String>)> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, false);
    // The detector leans to the encoding that is usual under an internet domain.
    let under = |domain: Option<&[u8]>| Encoding(detector.guess(domain, Utf8Detection::Deny));
    let western = under(Some(b"pt"));
    let western_text = western.decode(bytes);
    let likeliest = if is_misread_hungarian(&western_text) { Encoding(WINDOWS_1250) } else { under(None) };
    let text = likeliest.decode(bytes);

    let disputed: BTreeSet<_> = words(&western_text).zip(words(&text)).filter(|(one, other)| one != other).collect();
    let is_close = disputed.len() < ENOUGH_WORDS && garbled(&western_text).is_none();
    let example = disputed.iter().find(|(word, _)| is_close && word.chars().count() > 1);
    let doubt = |word: &str, rival: &str, other| {
        format!("warning: `{word:.40}` may be `{rival:.40}`; if so, add --encoding {other}")
    };
    if is_close && (is_western(&western_text) || garbled(&text).is_some()) {
        return Ok((western, example.map(|(word, rival)| doubt(word, rival, likeliest))));
    }
    match garbled(&text) {
        Some(word) => Err(refusal(path, bytes, likeliest, word)),
        None => Ok((likeliest, example.map(|(rival, word)| doubt(word, rival, western)))),
    }
}

/// The detector knows neither of the two old encodings that Excel still offers.
fn refusal(path: &Path, bytes: &[u8], likeliest: Encoding, word: &str) -> Error {
    let cause =
        format!("is not in UTF-8, and as {likeliest} it has words such as `{:.40}`", word.escape_debug().to_string());
    let remedy = match garbled(&Encoding(MACINTOSH).decode(bytes)) {
        None => "if it is Excel's \"CSV (Macintosh)\", add --encoding macintosh; or save it as \"CSV UTF-8\"",
        Some(_) => "name its encoding with --encoding; if it is Excel's \"CSV (MS-DOS)\", save it as \"CSV UTF-8\"",
    };
    Error::invalid(path, cause, remedy)
}
