//! JSON Lines: an object on each line, whose keys are the columns.

use std::collections::{BTreeMap, VecDeque};

use serde_json::value::RawValue;

use super::{BROKE_OFF, RECORD_LIMIT, Row, SAMPLE_BYTES, SAMPLE_ROWS, same_name, too_long};
use crate::{Error, Result, encoding::Decoded};

/// The most keys that become columns.
const COLUMN_LIMIT: usize = 1024;

type Object = Result<Vec<(String, String)>, String>;

pub(super) struct JsonLines {
    pub(super) text: Decoded,
    columns: Vec<String>,
    /// The objects that were read to learn the columns.
    ahead: VecDeque<(u64, Object)>,
    line: u64,
    buffer: String,
}

/// Whether one of the first lines of `head` opens a JSON object, or the first a list of objects or strings.
pub(super) fn is_json(head: &str) -> bool {
    let opens = |text: &str, bracket: char, next: &[char]| {
        text.trim_start().strip_prefix(bracket).is_some_and(|rest| rest.trim_start().starts_with(next))
    };
    opens(head, '[', &['{', '"']) || opens(head, '{', &['"']) || head.lines().take(3).any(|l| opens(l, '{', &['"']))
}

impl JsonLines {
    pub(super) fn open(text: Decoded) -> Result<(Self, Vec<String>)> {
        let mut this = Self { text, columns: Vec::new(), ahead: VecDeque::new(), line: 0, buffer: String::new() };
        let mut bytes = 0;
        while this.ahead.len() < SAMPLE_ROWS && bytes < SAMPLE_BYTES {
            let Some((line, object)) = this.next_object()? else { break };
            for (key, value) in object.iter().flatten() {
                bytes += key.len() + value.len();
                if this.columns.len() < COLUMN_LIMIT && !this.columns.iter().any(|column| same_name(column, key)) {
                    this.columns.push(key.clone());
                }
            }
            this.ahead.push_back((line, object));
        }
        if this.columns.is_empty() {
            let remedy = "save it as JSON Lines, with one whole object on each line";
            return Err(Error::invalid(this.text.path(), "has no line that is a JSON object", remedy));
        }
        let columns = this.columns.clone();
        Ok((this, columns))
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row>> {
        let next = if self.ahead.is_empty() { self.next_object()? } else { self.ahead.pop_front() };
        let arrange = |object: Vec<(String, String)>| {
            let mut cells = vec![String::new(); self.columns.len()];
            for (key, value) in object {
                let exact = self.columns.iter().position(|column| *column == key);
                if let Some(at) = exact.or_else(|| self.columns.iter().position(|column| same_name(column, &key))) {
                    cells[at] = value;
                }
            }
            cells
        };
        Ok(next.map(|(line, object)| Row { line, cells: object.map(arrange) }))
    }

    fn next_object(&mut self) -> Result<Option<(u64, Object)>> {
        while let Some(whole) = self.text.read_line(&mut self.buffer, RECORD_LIMIT)? {
            self.line += 1;
            // Files that were joined end to end keep their byte-order marks.
            let line = self.buffer.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                let object = if whole { object(line) } else { Err(too_long()) };
                let object = object.map_err(|fault| if self.text.broke_off() { BROKE_OFF.to_owned() } else { fault });
                return Ok(Some((self.line, object)));
            }
        }
        Ok(None)
    }
}

/// The keys of the object on `line` with their values as text. Lists and inner objects count as no value.
fn object(line: &str) -> Object {
    let fault = |cause: serde_json::Error| format!("not a JSON object (fault at character {})", cause.column());
    // A list with an object on each line differs only by its commas.
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(line.trim_end_matches(',')).map_err(fault)?;
    let text = |value: &str| match value.as_bytes().first() {
        Some(b'"') => serde_json::from_str::<String>(value).map(|text| text.trim().to_owned()).map_err(fault),
        Some(b'[' | b'{' | b'n') => Ok(String::new()),
        _ => Ok(value.to_owned()),
    };
    fields.into_iter().map(|(key, value)| Ok((key, text(value.get())?))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_strings_come_back(fields in prop::collection::btree_map(".{0,4}", "(?s).{0,8}", 0..4)) {
            let expected = fields.iter().map(|(key, text)| (key.clone(), text.trim().to_owned())).collect();
            prop_assert_eq!(object(&serde_json::to_string(&fields).unwrap()), Ok(expected));
        }
    }
}
