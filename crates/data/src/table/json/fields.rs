//! One row of JSON as text, by key.

use std::{collections::BTreeMap, fmt};

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::scan::without_nan;
use crate::table::{cell::push_on_one_line, row::COLUMN_LIMIT};

/// The most nested places in a row that become columns, and how deep they may lie.
pub(super) const NESTED_LIMIT: usize = 256;
const DEPTH_LIMIT: usize = 8;
const PATH_LIMIT: usize = 256;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Fields {
    /// The values at the top, where lists and objects count as none. It ends one past the limit on columns.
    pub(super) plain: BTreeMap<String, String>,
    /// The values inside lists and objects by their keys, as `messages.content`. Each is on a line of its own.
    pub(super) nested: BTreeMap<String, String>,
}

impl Fields {
    /// Reads an object; or, if the rows are `numbered`, a list or a string, whose keys count from 1.
    pub(super) fn of(json: &str, numbered: bool) -> Result<Self, String> {
        let fields =
            Self::parse(json, numbered).or_else(|cause| Self::parse(&without_nan(json), numbered).or(Err(cause)));
        fields.map_err(|cause| format!("not a JSON object (fault at character {})", cause.column()))
    }

    fn parse(json: &str, numbered: bool) -> serde_json::Result<Self> {
        let mut this = Self::default();
        if numbered && json.starts_with('"') {
            this.plain.insert("1".into(), text(json)?);
            return Ok(this);
        }
        let (mut count, mut fault) = (0, None);
        for_each_member(json, numbered, &mut |key, value| {
            count += 1;
            if this.plain.len() <= COLUMN_LIMIT {
                let key = key.unwrap_or_else(|| count.to_string());
                if value.starts_with(['[', '{']) {
                    this.gather(&key, value, 0);
                }
                this.plain.insert(key, text(value).map_err(|cause| fault = Some(cause)).unwrap_or_default());
            }
        })?;
        fault.map_or(Ok(this), Err)
    }

    fn gather(&mut self, path: &str, value: &str, depth: usize) {
        if depth > DEPTH_LIMIT || path.len() > PATH_LIMIT {
            return;
        }
        if value.starts_with(['[', '{']) {
            // The value was parsed with its row, so only a key can be faulty. That costs no more than the value.
            let _ = for_each_member(value, value.starts_with('['), &mut |key, inner| match key {
                Some(key) => self.gather(&format!("{path}.{key}"), inner, depth + 1),
                None => self.gather(path, inner, depth + 1),
            });
        } else if let Some(text) = text(value).ok().filter(|text| !text.is_empty()) {
            if let Some(values) = self.nested.get_mut(path) {
                values.push('\n');
                push_on_one_line(values, &text);
            } else if self.nested.len() < NESTED_LIMIT {
                push_on_one_line(self.nested.entry(path.to_owned()).or_default(), &text);
            }
        }
    }
}

/// A string, number or truth value as text; nothing for other values.
fn text(value: &str) -> serde_json::Result<String> {
    match value.as_bytes().first() {
        Some(b'"') => serde_json::from_str::<String>(value).map(|text| text.trim().to_owned()),
        Some(b'[' | b'{' | b'n') => Ok(String::new()),
        _ => Ok(value.to_owned()),
    }
}

/// Gives `visit` the keys and values of an object, or the values of a list, and holds none of them.
fn for_each_member(json: &str, is_list: bool, visit: &mut dyn FnMut(Option<String>, &str)) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(json);
    if is_list { parser.deserialize_seq(Members(visit)) } else { parser.deserialize_map(Members(visit)) }?;
    parser.end()
}

struct Members<'a>(&'a mut dyn FnMut(Option<String>, &str));

impl<'de> Visitor<'de> for Members<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some((key, value)) = object.next_entry::<String, &RawValue>()? {
            self.0(Some(key), value.get());
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(value) = list.next_element::<&RawValue>()? {
            self.0(None, value.get());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_strings_come_back(fields in prop::collection::btree_map(".{0,4}", "(?s).{0,8}", 0..4)) {
            let plain = fields.iter().map(|(key, text)| (key.clone(), text.trim().to_owned())).collect();
            let expected = Fields { plain, ..Fields::default() };
            prop_assert_eq!(Fields::of(&serde_json::to_string(&fields).unwrap(), false), Ok(expected));
        }
    }
}
