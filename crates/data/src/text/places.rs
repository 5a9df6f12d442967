//! Where each sample of a spool was found.
//!
//! In [`List::Places`], JSON starts a file: it is the source of its samples, less their line numbers. Then
//! each sample has a number: how many lines on from the one before it is.

use std::{sync::Arc, vec};

use super::{
    Corpus,
    notes::{Rooted, Roots},
    spool::{List, Spool, Writer},
};
use crate::Result;

impl Writer<'_> {
    /// Starts a file under one of the `roots`, whose line 0 would have this `source`.
    pub(super) fn enter(&mut self, roots: &Roots, root: usize, source: &str) -> Result<()> {
        self.last_line = 0;
        let file = roots.split(root, source.strip_suffix('0').unwrap_or(source));
        self.push(List::Places, &serde_json::json!(file).to_string())
    }

    /// Adds a sample that starts on [`Self::line`] of that file.
    pub(super) fn push_sample(&mut self, sample: &str) -> Result<()> {
        match self.line.wrapping_sub(std::mem::replace(&mut self.last_line, self.line)) {
            0 => self.push(List::Places, "0"),
            1 => self.push(List::Places, "1"),
            step => self.push(List::Places, &step.to_string()),
        }?;
        self.push(List::Samples, sample)
    }
}

impl Corpus {
    /// The source and the text of each sentence, in file order. The source names its file and the line it starts on.
    pub fn located(&self) -> impl Iterator<Item = Result<(String, String)>> + use<> {
        let (spool, roots, entries) = (self.spool.clone(), self.roots.clone(), Vec::new().into_iter());
        let mut places = Places { spool, roots, next_block: 0, entries, next_id: 0, file: String::new(), line: 0 };
        self.stream(None, 0).map(move |sentence| {
            let sentence = sentence?;
            Ok((places.source(sentence.id)?, sentence.text))
        })
    }
}

/// Reads the list forwards.
struct Places {
    spool: Arc<Spool>,
    roots: Arc<Roots>,
    next_block: usize,
    entries: vec::IntoIter<Entry>,
    next_id: u64,
    file: String,
    line: u64,
}

enum Entry {
    File(Rooted),
    Step(u64),
}

impl Places {
    /// `id` must be above those asked for before.
    fn source(&mut self, id: u64) -> Result<String> {
        while self.next_id <= id {
            match self.entries.next() {
                Some(Entry::File(file)) => (self.file, self.line) = (self.roots.join(&file), 0),
                Some(Entry::Step(step)) => (self.line, self.next_id) = (self.line.wrapping_add(step), self.next_id + 1),
                None => self.read_block()?,
            }
        }
        Ok(format!("{}{}", self.file, self.line))
    }

    fn read_block(&mut self) -> Result<()> {
        if self.next_block == self.spool.blocks(List::Places) {
            return Err(self.spool.damaged("a sentence has no place"));
        }
        let parse = |line: &str| line.parse().map(Entry::Step).or_else(|_| serde_json::from_str(line).map(Entry::File));
        let entries: Result<Vec<_>, _> = self.spool.read(List::Places, self.next_block)?.lines().map(parse).collect();
        self.entries = entries.map_err(|cause| self.spool.damaged(cause))?.into_iter();
        self.next_block += 1;
        Ok(())
    }
}
