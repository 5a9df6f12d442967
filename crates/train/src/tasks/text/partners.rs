//! Makes pairs of labelled sentences: each is matched with another of its class.

use std::collections::HashMap;

use lowburn_data::{
    Bytes, Key,
    text::{Labelled, Rows},
};

use super::pairs::hash;
use crate::Result;

/// Past this much text, a class gets no more partners than it needs.
const ROOM: Bytes = Bytes::mib(16);
/// So that a sentence can have a partner other than itself.
const NEEDED: usize = 2;
/// What a sentence takes besides its letters, and a class besides its sentences, while their lists grow.
const SENTENCE: Bytes = Bytes(80);
const CLASS: Bytes = Bytes(160);

/// An even sample of each class's sentences; in a small corpus, all of them.
pub(super) struct Partners {
    classes: HashMap<u64, Vec<String>>,
    pub(super) bytes: Bytes,
}

impl Partners {
    pub(super) fn gather(rows: &Rows<Labelled>) -> Result<Self> {
        let mut partners = Self { classes: HashMap::new(), bytes: Bytes(0) };
        for row in rows.stream(Some(Key::new(0)), 0) {
            let Labelled { text, label, .. } = row?;
            let class = partners.classes.entry(hash(&label)).or_default();
            if class.len() < NEEDED || partners.bytes < ROOM {
                partners.bytes =
                    partners.bytes + SENTENCE + Bytes(text.len() as u64) + CLASS * usize::from(class.is_empty());
                class.push(text);
            }
        }
        Ok(partners)
    }

    /// The number of classes, and of those that have one sentence.
    pub(super) fn counts(&self) -> [usize; 2] {
        [self.classes.len(), self.classes.values().filter(|class| class.len() == 1).count()]
    }

    /// Another sentence of the class of `row`, drawn by `key`, or its own if there is none.
    pub(super) fn of<'a>(&'a self, row: &'a Labelled, key: Key) -> &'a str {
        let class = &self.classes[&hash(&row.label)];
        let (before, after) = class.split_at(key.rng().below(class.len()));
        after.iter().chain(before).find(|text| **text != row.text).unwrap_or(&row.text)
    }
}
