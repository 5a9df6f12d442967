//! Finds where a JSON value ends without parsing it, so that a list of any length is read an item at a time.

/// The state of the search for the end of one value.
#[derive(Default)]
pub(super) struct Scan {
    depth: usize,
    is_object: bool,
    in_string: bool,
    escaped: bool,
    /// The last byte outside a string that is not white space.
    last: Option<u8>,
}

impl Scan {
    /// Takes the next part of the value, and says where in that part it ends.
    pub(super) fn end_in(&mut self, text: &str) -> Option<usize> {
        for (at, byte) in text.bytes().enumerate() {
            if self.in_string {
                // No string goes past its line, so a missing quote costs one item.
                self.in_string = self.escaped || !matches!(byte, b'"' | b'\n');
                self.escaped = !self.escaped && byte == b'\\';
                if !self.in_string && self.depth == 0 {
                    return Some(at + 1);
                }
                continue;
            }
            match (byte, self.depth) {
                (b'"', _) => self.in_string = true,
                // An object where a key belongs is the next item, after one that lacks its closing brace.
                (b'{', 1) if self.is_object && self.last != Some(b':') => return Some(at),
                (b'{' | b'[', 0) => (self.depth, self.is_object) = (1, byte == b'{'),
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']', 1) => return Some(at + 1),
                (b'}' | b']', 2..) => self.depth -= 1,
                (b'}' | b']' | b',' | b' ' | b'\n', 0) if self.last.is_some() => return Some(at),
                _ => {}
            }
            if !byte.is_ascii_whitespace() {
                self.last = Some(byte);
            }
        }
        None
    }
}

/// The value that starts `text`, as much of it as there is, and what follows.
pub(super) fn split_value(text: &str) -> (&str, &str) {
    text.split_at(Scan::default().end_in(text).unwrap_or(text.len()))
}

/// `text` without what stands between two values.
pub(super) fn after_gap(text: &str) -> &str {
    text.trim_start_matches([' ', '\t', '\n', ',', ':', '\u{feff}'])
}

/// `text` without the comments and Markdown fences on its first lines.
pub(super) fn after_remarks(text: &str) -> &str {
    let mut rest = text.trim_start();
    while ["//", "#", "```"].iter().any(|mark| rest.starts_with(mark)) {
        rest = rest.split_once('\n').map_or("", |(_, below)| below.trim_start());
    }
    rest
}

/// Whether `text` starts with `bracket` and then, white space aside, one of `next`.
pub(super) fn opens(text: &str, bracket: char, next: &[char]) -> bool {
    text.trim_start().strip_prefix(bracket).is_some_and(|rest| rest.trim_start().starts_with(next))
}

/// `json` with `null` for the `NaN` and `Infinity` that Python writes.
pub(super) fn without_nan(json: &str) -> String {
    let (mut mended, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(at) = rest.find(['"', 'N', 'I', '-']) {
        mended.push_str(&rest[..at]);
        rest = &rest[at..];
        let word = ["NaN", "Infinity", "-Infinity"].iter().find_map(|word| rest.strip_prefix(word));
        let kept;
        (kept, rest) = match word {
            Some(after) => ("null", after),
            None if rest.starts_with('"') => split_value(rest),
            None => rest.split_at(1),
        };
        mended.push_str(kept);
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_value_ends_in_the_same_place_wherever_a_read_ends(text in r#"([\[\]{}"\\,:é\n]|NaN){0,8}"#, cut: Index) {
            let value = format!("{:#}", json!({ &text: [&text, { "n": -1 }], "inner": { "text": &text } }));
            let (first, second) = value.split_at(value.floor_char_boundary(cut.index(value.len())));
            let mut scan = Scan::default();
            prop_assert_eq!(scan.end_in(first), None);
            prop_assert_eq!(scan.end_in(&format!("{second}, {{}}]")), Some(second.len()));
            prop_assert_eq!(without_nan(&value), value);
        }
    }
}
