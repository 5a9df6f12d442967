//! The one pass that turns files into a spool of samples.

use std::{
    borrow::Cow,
    fs,
    path::{Path, PathBuf},
};

use super::{
    CorpusOptions, SENTENCE_LIMIT,
    columns::{self, Roles},
    files::{self, Content, Found, Input},
    splitter::{Piece, Splitter, tidy},
    spool::{List, Spool, Summary, Writer},
    style::{HEAD, Style, Unit},
};
use crate::{
    Bytes, Error, Result, Skipped,
    cache::{self, Stamp},
    encoding::Decoded,
    table::{Table, is_parquet, number},
};

/// Goes up whenever the same files would give other samples, or the spool's layout changes.
const FORMAT: u32 = 1;
/// The most notes that are kept. Files with the same remark share one.
const NOTE_LIMIT: usize = 24;
/// The buffers for decoding, splitting and compressing.
pub(super) const BUFFERS: Bytes = Bytes::mib(3);

/// What a sample is. In the spool the fields of one are set apart by tabs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Sentences,
    Labelled,
    Pairs,
}

impl Kind {
    pub(super) fn of(roles: Roles) -> Self {
        match roles {
            Roles::Text(_) => Self::Sentences,
            Roles::Labelled { .. } => Self::Labelled,
            Roles::Pair { .. } => Self::Pairs,
        }
    }
}

/// The spool of `paths`, from the cache if the files have not changed since it was made.
pub(super) fn spool(paths: &[PathBuf], options: &CorpusOptions, kind: Kind) -> Result<Spool> {
    let Some(first) = paths.first() else {
        return Err(Error::invalid("corpus", "no path was given", "name a file or folder"));
    };
    // The name leaves the files' state out, so that a new version of a corpus takes the place of the old.
    let places: Vec<_> =
        paths.iter().map(|path| fs::canonicalize(path).map_err(Error::io(path))).collect::<Result<_>>()?;
    let mut stamp = Stamp::new(&format!("{FORMAT} {kind:?} {options:?} {paths:?} {places:?}"));
    let path = cache::folder("text")?.join(stamp.name());
    files::walk(paths, &mut |file, _| stamp.file(file))?;
    let cached = || Spool::open(&path).ok().filter(|spool| spool.summary.stamp == stamp.name());
    if let Some(spool) = cached() {
        return Ok(spool);
    }
    let published = cache::publish(&path, |file| {
        let summary = Summary { stamp: stamp.name(), ..Summary::default() };
        let writer = Writer::new(&path, file)?;
        let mut pass = Pass { options, kind, writer, summary, remarks: Vec::new(), first_skip: None };
        files::walk(paths, &mut |file, found| pass.file(file, found))?;
        if pass.writer.len(List::Samples) == 0 {
            return Err(pass.nothing_found(first));
        }
        pass.summary.notes = pass.notes();
        pass.writer.finish(pass.summary).map_err(Error::io(&path))
    });
    match published {
        Ok(()) => Spool::open(&path).map_err(Error::io(&path)),
        // Windows will not replace the same spool that another run has just made and opened.
        Err(error) => cached().ok_or(error),
    }
}

struct Pass<'a> {
    options: &'a CorpusOptions,
    kind: Kind,
    writer: Writer<'a>,
    summary: Summary,
    /// Each with the first file that it applies to, and how many it does.
    remarks: Vec<(String, PathBuf, u64)>,
    first_skip: Option<Skipped>,
}

impl Pass<'_> {
    fn file(&mut self, path: &Path, found: Found) -> Result<()> {
        let input = match Input::open(path, self.options.split, self.options.column.as_deref()) {
            Err(Error::Invalid { cause, .. }) if found == Found::InFolder => {
                self.remark(path, "skipped, being neither text nor a table".into());
                return self.skip(path.display().to_string(), format!("the file {cause}"));
            }
            input => input?,
        };
        self.summary.reader = self.summary.reader.max(input.memory);
        let before = self.writer.len(List::Samples);
        let mut remarks = match input.content {
            Content::Text(mut text) if self.kind == Kind::Sentences => self.text(&mut text)?,
            Content::Text(_) => return Err(other_kind(path)),
            Content::Table(table) if found == Found::InFolder && columns::lacks_text(&table) => {
                return self.skip(path.display().to_string(), "the table has no column of text".into());
            }
            Content::Table(mut table) => self.table(&mut table)?,
        };
        if self.writer.len(List::Samples) == before {
            remarks[0] = "no sentences".into();
        }
        remarks.into_iter().for_each(|remark| self.remark(path, remark));
        Ok(())
    }

    /// Gives the remarks on the file, how it was split first.
    fn text(&mut self, text: &mut Decoded) -> Result<Vec<String>> {
        let path = text.path().to_owned();
        let locate = |line: u64| format!("{}, line {line}", path.display());
        let style = Style::of_file(text.peek(HEAD)?, self.options.split);
        let mut splitter = Splitter::new(style);
        let mut emit = |piece: Piece| self.sentence(&piece, || locate(piece.line));
        loop {
            let chunk = text.peek(1)?;
            let length = chunk.len();
            if length == 0 {
                break;
            }
            splitter.push(chunk, &mut emit)?;
            text.consume(length);
        }
        if text.is_truncated() {
            let line = splitter.line();
            splitter.abandon(&mut emit)?;
            self.skip(locate(line), "the archive breaks off here".into())?;
        } else {
            splitter.finish(&mut emit)?;
        }
        let split = match style.unit {
            Unit::Sentence => "one sentence a line (--split lines)",
            Unit::Paragraph => "prose with a paragraph on each line, split into sentences (--split prose)",
            Unit::Wrapped => "hard-wrapped prose, split into sentences (--split prose)",
        };
        Ok([vec![split.to_owned()], text.remarks()].concat())
    }

    fn table(&mut self, table: &mut Table) -> Result<Vec<String>> {
        let asked = self.options.column.as_deref();
        let roles = match self.kind {
            Kind::Sentences => Roles::Text(columns::text(table, asked)?),
            Kind::Labelled | Kind::Pairs => Roles::of_benchmark(table, asked)?,
        };
        if Kind::of(roles) != self.kind {
            return Err(other_kind(table.path()));
        }
        // Hugging Face marks a row without a label by -1. In other files that is often a class.
        let no_label = if is_parquet(table.path())? { "-1" } else { "" };
        let mut remark = roles.describe(table);
        let mut splitter = None;
        if let Roles::Text(column) = roles {
            let style = Style::of_cells(table.sample(column), self.options.split);
            splitter = (style.unit != Unit::Sentence).then(|| (column, Splitter::new(style)));
            remark += splitter
                .as_ref()
                .map_or(", one sentence a row (--split lines)", |_| ", split into sentences (--split prose)");
        }
        while let Some(row) = table.next().transpose()? {
            let locate = || table.locate(row.line);
            match (&row.cells, &mut splitter) {
                (Ok(cells), Some((column, splitter))) if !cells[*column].is_empty() => {
                    let mut emit = |piece: Piece| self.sentence(&piece, locate);
                    splitter.push(&cells[*column], &mut emit)?;
                    splitter.finish(&mut emit)?;
                }
                (Ok(cells), _) => match self.sample(cells, roles, no_label) {
                    Ok(sample) => self.writer.push(List::Samples, &sample)?,
                    Err(reason) => self.skip(locate(), reason)?,
                },
                (Err(fault), _) => self.skip(locate(), fault.clone())?,
            }
        }
        Ok([vec![remark], table.remarks()].concat())
    }

    /// A row as a line of the spool, or why it is skipped.
    fn sample(&mut self, cells: &[String], roles: Roles, no_label: &str) -> Result<String, String> {
        let mut text = |column: usize| {
            let (text, cut) = tidy(&cells[column]);
            self.accept(&text, cut).map(Cow::into_owned)
        };
        match roles {
            Roles::Text(column) => text(column),
            Roles::Labelled { text: column, label } => match tidy(&cells[label]).0.as_str() {
                label if label.is_empty() || label == no_label => Err("the row has no label".into()),
                label => Ok(format!("{}\t{label}", text(column)?)),
            },
            Roles::Pair { first, second, score } => {
                let score =
                    number(&cells[score]).ok_or_else(|| format!("the score `{:.20}` is not a number", cells[score]))?;
                Ok(format!("{}\t{}\t{score:e}", text(first)?, text(second)?))
            }
        }
    }

    fn sentence(&mut self, piece: &Piece, locate: impl Fn() -> String) -> Result<()> {
        match self.accept(piece.text, piece.cut) {
            Ok(text) => self.writer.push(List::Samples, &text),
            Err(reason) => self.skip(locate(), reason),
        }
    }

    /// `text` as it is trained on, or why it is skipped.
    fn accept<'t>(&mut self, text: &'t str, mut cut: bool) -> Result<Cow<'t, str>, String> {
        let least = self.options.min_chars;
        if text.is_empty() {
            return Err("the row has no text".into());
        } else if text.chars().take(least).count() < least {
            return Err(format!("shorter than {least} characters (--min-chars)"));
        }
        let mut text = Cow::Borrowed(text);
        if self.options.lowercase {
            // A few letters take more bytes in lower case.
            let mut lower = text.to_lowercase();
            cut |= lower.len() > SENTENCE_LIMIT;
            lower.truncate(lower.floor_char_boundary(SENTENCE_LIMIT));
            text = Cow::Owned(lower);
        }
        self.summary.cut += u64::from(cut);
        Ok(text)
    }

    fn skip(&mut self, source: String, reason: String) -> Result<()> {
        self.writer.push(List::Skips, &serde_json::json!([source, reason]).to_string())?;
        self.first_skip.get_or_insert(Skipped { source, reason });
        Ok(())
    }

    fn remark(&mut self, path: &Path, remark: String) {
        if let Some((.., files)) = self.remarks.iter_mut().find(|(known, ..)| *known == remark) {
            *files += 1;
        } else if self.remarks.len() < NOTE_LIMIT {
            self.remarks.push((remark, path.to_owned(), 1));
        }
    }

    fn notes(&self) -> Vec<String> {
        let note = |(remark, path, files): &(String, PathBuf, u64)| match files - 1 {
            0 => format!("{}: {remark}", path.display()),
            more => format!("{} and {more} more: {remark}", path.display()),
        };
        let (cut, limit) = (self.summary.cut, Bytes(SENTENCE_LIMIT as u64));
        let cut = (cut > 0).then(|| format!("sentences longer than {limit}, of which only the start is used: {cut}"));
        self.remarks.iter().map(note).chain(cut).collect()
    }

    fn nothing_found(&self, path: &Path) -> Error {
        let cause = match &self.first_skip {
            Some(Skipped { source, reason }) => {
                format!("holds no usable sentence: {} skipped, first {source} ({reason})", self.writer.len(List::Skips))
            }
            None if self.remarks.is_empty() => "holds no files".into(),
            None => "holds no sentences: it is empty, or has only blank lines or a header".into(),
        };
        Error::invalid(path, cause, "check the path and the content")
    }
}

fn other_kind(path: &Path) -> Error {
    let remedy = "evaluate on scored pairs, labelled sentences or plain text, one kind at a time";
    Error::invalid(path, "is not of the same kind as the first file", remedy)
}
