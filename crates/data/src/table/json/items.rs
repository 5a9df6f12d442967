//! Where the rows are in a JSON file, and the text of each.

use std::{iter, path::Path};

use serde::de::IgnoredAny;

use super::scan::{Scan, after_gap, after_remarks, opens, split_value, without_nan};
use crate::{
    Error, Result,
    decoded::Decoded,
    table::{
        cell::same_name,
        row::{BROKE_OFF, RECORD_LIMIT, SAMPLE_BYTES, line_ends, too_long},
    },
};

/// Keys that make a lone object a row, whatever lists it holds.
const TEXT_KEYS: [&str; 3] = ["text", "sentence", "content"];
pub(super) const SAVE_AS_ROWS: &str = "save it as a list of objects, or as JSON Lines with an object on each line";

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Form {
    /// A row on each line.
    Lines,
    /// Objects of several lines, one after the other.
    Objects,
    /// A list that is the whole file.
    List,
    /// The list under this key of an object that is the whole file.
    Under(String),
}

pub(super) struct Items {
    pub(super) text: Decoded,
    pub(super) form: Form,
    /// The item read last.
    pub(super) item: String,
    line: u64,
    in_list: bool,
}

impl Items {
    pub(super) fn open(mut text: Decoded) -> Result<Self> {
        let path = text.path().to_owned();
        let head = head(&mut text)?;
        let (form, start) = form(&path, head)?;
        let line = 1 + line_ends(&head[..start]);
        text.consume(start);
        Ok(Self { text, form, item: String::new(), line, in_list: start > 0 })
    }

    /// Reads the next item. Gives its line, and its fault if it is not whole.
    pub(super) fn advance(&mut self) -> Result<Option<(u64, Option<String>)>> {
        if self.form == Form::Lines {
            return self.next_line();
        }
        loop {
            let next = self.skip_gap()?;
            let line = self.line;
            match (next, self.in_list) {
                (None, false) => return Ok(None),
                (None, true) => {
                    self.in_list = false;
                    return Ok(Some((line, Some(BROKE_OFF.to_owned()))));
                }
                (Some(b']'), true) => {
                    self.text.consume(1);
                    self.in_list = false;
                    self.refuse_another_list()?;
                }
                // Files that were joined end to end.
                (Some(b'['), false) if self.form == Form::List => {
                    self.text.consume(1);
                    self.in_list = true;
                }
                _ => return Ok(Some((line, self.read_value()?))),
            }
        }
    }

    fn next_line(&mut self) -> Result<Option<(u64, Option<String>)>> {
        while let Some(whole) = self.text.read_line(&mut self.item, RECORD_LIMIT)? {
            self.line += 1;
            if !self.item.trim_start_matches('\u{feff}').trim().is_empty() {
                return Ok(Some((self.line - 1, (!whole).then(too_long))));
            }
        }
        Ok(None)
    }

    /// Moves to the next value or closing bracket, and gives its first byte.
    fn skip_gap(&mut self) -> Result<Option<u8>> {
        loop {
            let text = self.text.peek(1)?;
            let rest = after_gap(text);
            let (gap, next) = (text.len() - rest.len(), rest.bytes().next());
            self.line += line_ends(&text[..gap]);
            self.text.consume(gap);
            if gap == 0 || next.is_some() {
                return Ok(next);
            }
        }
    }

    /// Puts a value in `item`, and gives its fault if it is not whole.
    fn read_value(&mut self) -> Result<Option<String>> {
        let (mut scan, mut length) = (Scan::default(), 0);
        self.item.clear();
        loop {
            let text = self.text.peek(1)?;
            if text.is_empty() {
                self.in_list = false;
                return Ok(Some(BROKE_OFF.to_owned()));
            }
            let end = scan.end_in(text);
            let used = end.unwrap_or(text.len());
            length += used;
            if length <= RECORD_LIMIT {
                self.item.push_str(&text[..used]);
            }
            self.line += line_ends(&text[..used]);
            self.text.consume(used);
            if end.is_some() {
                return Ok((length > RECORD_LIMIT).then(too_long));
            }
        }
    }

    /// Passes over the rest of the object around the list, which must hold no more rows.
    fn refuse_another_list(&mut self) -> Result<()> {
        let Form::Under(key) = self.form.clone() else { return Ok(()) };
        while self.skip_gap()?.is_some_and(|next| next != b'}') {
            if opens(self.text.peek(SAMPLE_BYTES)?, '[', &['{']) {
                let cause = format!("holds two lists of rows, `{key}` and `{:.40}`", self.item.trim_matches('"'));
                return Err(Error::invalid(self.text.path(), cause, "save the one that you mean as a file of its own"));
            }
            self.read_value()?;
        }
        if self.skip_gap()?.is_some() {
            self.text.consume(1);
        }
        Ok(())
    }
}

/// The start of `text`: its first value and some more, if that value is within the limit on a row.
fn head(text: &mut Decoded) -> Result<&str> {
    let mut wanted = SAMPLE_BYTES;
    while wanted < RECORD_LIMIT && after_remarks(split_value(after_remarks(text.peek(wanted)?)).1).is_empty() {
        wanted *= 2;
    }
    text.peek(wanted)
}

/// The form of the file that starts with `head`, and where its first item begins if that is in a list.
fn form(path: &Path, head: &str) -> Result<(Form, usize)> {
    let start = head.len() - after_remarks(head).len();
    let (first, rest) = split_value(&head[start..]);
    let is_alone = after_remarks(rest).is_empty();
    let spans_lines = first.contains('\n');
    if first.starts_with('[') && (is_alone || spans_lines || opens(first, '[', &['{'])) {
        Ok((Form::List, start + 1))
    } else if first.starts_with('{') && is_alone {
        lone_object(path, first).map(|(form, inside)| (form, inside.map_or(0, |inside| start + inside)))
    } else {
        Ok((if spans_lines && is_valid(first) { Form::Objects } else { Form::Lines }, 0))
    }
}

/// An object that is the whole file is one row, or holds the list of them.
fn lone_object(path: &Path, object: &str) -> Result<(Form, Option<usize>)> {
    let on_one_line = !object.trim_end().contains('\n');
    let is_text = |member: Member| {
        let is_named = TEXT_KEYS.iter().any(|name| same_name(name, member.key));
        member.value.starts_with('"') && (is_named || (on_one_line && member.value.len() * 10 > object.len()))
    };
    let is_row = members(object).any(is_text);
    let is_by_column = members(object).all(|member| member.value.starts_with(['[', '{']))
        && (members(object).count() > 1
            || members(object).any(|member| after_gap(&member.value[1..]).starts_with("\"0\":")));
    match members(object).find(|member| opens(member.value, '[', &['{'])) {
        Some(list) if !is_row => Ok((Form::Under(format!("{:.40}", list.key)), Some(list.at + 1))),
        // JSON Lines whose first line lacks a bracket.
        _ if !is_valid(object) && (!on_one_line || is_row) => Ok((Form::Lines, None)),
        _ if is_by_column => Err(Error::invalid(
            path,
            "holds its table column by column",
            "save it as a list of objects or as JSON Lines, as pandas does with orient=\"records\"",
        )),
        _ if on_one_line => Ok((Form::Lines, None)),
        _ if is_row => Ok((Form::Objects, None)),
        _ => Err(Error::invalid(path, "holds one JSON object and no list of rows", SAVE_AS_ROWS)),
    }
}

fn is_valid(json: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(&without_nan(json)).is_ok()
}

struct Member<'a> {
    key: &'a str,
    value: &'a str,
    /// Where the value begins in its object.
    at: usize,
}

/// The members of `object`, of which the last may be cut short.
fn members(object: &str) -> impl Iterator<Item = Member<'_>> {
    let mut rest = &object[1..];
    iter::from_fn(move || {
        let (key, after_key) = split_value(Some(after_gap(rest)).filter(|next| next.starts_with('"'))?);
        let at = object.len() - after_gap(after_key).len();
        let value;
        (value, rest) = split_value(&object[at..]);
        Some(Member { key: key.trim_matches('"'), value, at })
    })
}
