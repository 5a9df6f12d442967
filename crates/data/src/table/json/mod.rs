//! JSON Lines and JSON lists. Each object is a row, and its keys are the columns.

mod fields;
mod items;
mod scan;

use std::collections::{HashMap, VecDeque};

use self::{
    fields::{Fields, NESTED_LIMIT},
    items::{Form, Items, SAVE_AS_ROWS},
    scan::{after_remarks, opens},
};
use super::{
    cell::letters,
    row::{BROKE_OFF, COLUMN_LIMIT, Columns, Row, SAMPLE_BYTES, SAMPLE_MEMORY, SAMPLE_ROWS, too_wide},
};
use crate::{Error, Result, decoded::Decoded};

/// A row's line, and its fields or its fault.
type Item = (u64, Result<Fields, String>);

pub(super) struct Json {
    items: Items,
    /// Whether the rows are lists or strings, which have no keys.
    numbered: bool,
    width: usize,
    /// The column of each key at the top, by its letters.
    plain: HashMap<String, usize>,
    nested: HashMap<String, usize>,
    /// The rows that were read to learn the columns.
    ahead: VecDeque<Item>,
}

/// Whether one of the first lines of `head` opens a JSON object, or the first a list of objects, strings or lists.
pub(super) fn is_json(head: &str) -> bool {
    let opens_object = |text: &str| opens(text, '{', &['"']);
    let body = after_remarks(head);
    opens(body, '[', &['{']) || has_no_keys(body) || opens_object(body) || head.lines().take(3).any(opens_object)
}

fn has_no_keys(head: &str) -> bool {
    let opens_strings = |text: &str| opens(text, '[', &['"']);
    opens_strings(head) || head.trim_start().strip_prefix('[').is_some_and(opens_strings)
}

impl Json {
    pub(super) fn open(mut text: Decoded) -> Result<(Self, Columns)> {
        let numbered = has_no_keys(after_remarks(text.peek(SAMPLE_BYTES)?));
        let (plain, nested, ahead) = Default::default();
        let mut this = Self { items: Items::open(text)?, numbered, width: 0, plain, nested, ahead };
        this.read_ahead()?;
        let columns = this.learn_columns();
        if this.plain.is_empty() {
            return Err(Error::invalid(this.text().path(), "has no row that is a JSON object", SAVE_AS_ROWS));
        } else if this.plain.len() > COLUMN_LIMIT {
            return Err(too_wide(this.text().path()));
        }
        Ok((this, columns))
    }

    pub(super) fn text(&self) -> &Decoded {
        &self.items.text
    }

    pub(super) fn is_lines(&self) -> bool {
        self.items.form == Form::Lines && !self.numbered
    }

    pub(super) fn describe(&self) -> String {
        match &self.items.form {
            Form::Lines => "JSON Lines".into(),
            Form::Objects => "JSON objects".into(),
            Form::List => "a JSON list".into(),
            Form::Under(key) => format!("the JSON list `{key}`"),
        }
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row>> {
        let next = if self.ahead.is_empty() { self.next_item()? } else { self.ahead.pop_front() };
        let arrange = |fields: Fields| {
            let mut cells = vec![String::new(); self.width];
            let plain_column =
                |key: &str| self.plain.get(key).or_else(|| self.plain.get(&String::from_iter(letters(key))));
            let plain = fields.plain.into_iter().filter_map(|(key, value)| Some((*plain_column(&key)?, value)));
            let nested = fields.nested.into_iter().filter_map(|(key, value)| Some((*self.nested.get(&key)?, value)));
            plain.chain(nested).for_each(|(at, value)| cells[at] = value);
            cells
        };
        Ok(next.map(|(line, fields)| Row { line, cells: fields.map(arrange) }))
    }

    fn next_item(&mut self) -> Result<Option<Item>> {
        let Some((line, fault)) = self.items.advance()? else { return Ok(None) };
        // Files that were joined end to end keep their byte-order marks, and lines cut from a list their commas.
        let json = self.items.item.trim_start_matches('\u{feff}').trim().trim_end_matches(',');
        let fields = fault.map_or_else(|| Fields::of(json, self.numbered), Err);
        Ok(Some((line, fields.map_err(|fault| if self.text().broke_off() { BROKE_OFF.to_owned() } else { fault }))))
    }

    fn read_ahead(&mut self) -> Result<()> {
        let length = |(key, value): (&String, &String)| key.len() + value.len();
        let (mut bytes, mut memory) = (0, 0);
        while self.ahead.len() < SAMPLE_ROWS && bytes < SAMPLE_BYTES && memory < SAMPLE_MEMORY {
            let Some(item) = self.next_item()? else { break };
            if let Ok(Fields { plain, nested }) = &item.1 {
                bytes += plain.iter().map(length).sum::<usize>();
                memory +=
                    plain.iter().chain(nested).map(|field| length(field) + 2 * size_of::<String>()).sum::<usize>();
            }
            self.ahead.push_back(item);
        }
        Ok(())
    }

    /// The keys at the top come first, so that nested values do not change their numbers.
    fn learn_columns(&mut self) -> Columns {
        let rows = || self.ahead.iter().filter_map(|(_, fields)| fields.as_ref().ok());
        let (mut names, mut filled) = (Vec::new(), Vec::new());
        for (key, value) in rows().flat_map(|fields| &fields.plain) {
            let at = *self.plain.entry(letters(key).collect()).or_insert(names.len());
            if at == names.len() {
                names.push(key.clone());
                filled.push(false);
            }
            filled[at] |= !value.is_empty();
        }
        let mut nested = vec![false; names.len()];
        for key in rows().flat_map(|fields| fields.nested.keys()) {
            if self.nested.len() == NESTED_LIMIT || self.nested.contains_key(key) {
                continue;
            }
            // A list of strings or numbers has no name but its key's.
            let own = self.plain.get(&String::from_iter(letters(key))).copied().filter(|&at| names[at] == *key);
            let at = own.unwrap_or(names.len());
            if own.is_none() {
                names.push(key.clone());
                nested.push(true);
            } else if filled[at] {
                continue;
            }
            nested[at] = true;
            self.nested.insert(key.clone(), at);
        }
        self.width = names.len();
        Columns { names, nested, are_named: !self.numbered }
    }
}
