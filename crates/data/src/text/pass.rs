//! The one pass that turns files into a spool of samples.

use std::{borrow::Cow, path::Path, slice};

use super::{
    CorpusOptions, SENTENCE_LIMIT, columns,
    crops::{Cropped, Cropper},
    files,
    input::{Content, Entry, entries},
    markup::{self, Filter, LOOKAHEAD},
    matches,
    notes::{Remarks, Rooted, Roots},
    roles::{Kind, Roles},
    splitter::{Piece, Splitter, tidy},
    spool::{List, Summary, Writer},
    style::{HEAD, Style, Unit},
};
use crate::{
    Bytes, Error, Result, Skipped,
    decoded::Decoded,
    table::{Format, Table, number},
};

/// What pandas and Excel write for no value. `NA` and `None` may well be classes.
const NO_LABEL: [&str; 5] = ["", "NaN", "nan", "<NA>", "#N/A"];

/// Reads all files into `writer`, and gives what it learnt of them.
pub(super) fn run(roots: &Roots, options: &CorpusOptions, kind: Kind, writer: &mut Writer) -> Result<Summary> {
    let (summary, remarks, cropper) = Default::default();
    let mut pass = Pass { roots, root: 0, options, kind, writer, summary, remarks, first_skip: None, cropper };
    for (root, path) in roots.paths().iter().enumerate() {
        pass.root = root;
        files::walk(slice::from_ref(path), &mut |file, found| {
            entries(file, found, options).try_for_each(|entry| pass.file(entry))
        })?;
    }
    if pass.writer.len(List::Samples) == 0 {
        return Err(pass.nothing_found());
    }
    let (cut, limit) = (pass.summary.cut, Bytes(SENTENCE_LIMIT as u64));
    let cut = (cut > 0).then(|| format!("sentences longer than {limit}, of which only the start is used: {cut}"));
    Ok(Summary { notes: pass.remarks.notes().chain(cut.map(Rooted::plain)).collect(), ..pass.summary })
}

struct Pass<'a, 'file> {
    roots: &'a Roots,
    /// Which of them is being read.
    root: usize,
    options: &'a CorpusOptions,
    kind: Kind,
    writer: &'a mut Writer<'file>,
    summary: Summary,
    remarks: Remarks,
    first_skip: Option<Skipped>,
    /// Used only for [`Kind::Crops`].
    cropper: Cropper,
}

impl Pass<'_, '_> {
    fn file(&mut self, Entry { path, is_named, input }: Entry) -> Result<()> {
        let input = match input {
            Err(Error::Invalid { cause, remedy, .. }) if !is_named => {
                self.remark(&path, "skipped, since it is not read as text or as a table".into());
                return self.skip(path.display().to_string(), format!("the file {cause}; {remedy}"));
            }
            input => input?,
        };
        self.summary.reader = self.summary.reader.max(input.memory);
        let before = self.writer.len(List::Samples);
        let mut remarks = match input.content {
            Content::Text(mut text) if matches!(self.kind, Kind::Sentences | Kind::Crops) => self.text(&mut text)?,
            Content::Text(_) => return Err(other_kind(&path)),
            Content::Table(table) if !is_named && columns::lacks_text(&table, self.options) => {
                return self.skip(path.display().to_string(), "the table has no column of text".into());
            }
            Content::Table(mut table) => self.table(&mut table)?,
        };
        if self.writer.len(List::Samples) == before {
            remarks[0] = "no sentences".into();
        }
        remarks.into_iter().for_each(|remark| self.remark(&path, remark));
        Ok(())
    }

    /// Gives the remarks on the file, how it was split first.
    fn text(&mut self, text: &mut Decoded) -> Result<Vec<String>> {
        let path = text.path().to_owned();
        let locate = |line: u64| format!("{}, line {line}", path.display());
        let head = text.peek(HEAD)?;
        let mut filter = if self.options.keep_markup { Filter::default() } else { Filter::of(head) };
        let head = filter.apply(head);
        let style = Style::of_file(&head, self.options.split);
        let markup = filter.remark().into_iter().chain(markup::warning(&head));
        let mut splitter = Splitter::new(style);
        self.writer.enter(self.roots, self.root, &locate(0))?;
        let mut emit = |piece: Piece| {
            self.writer.line = piece.line;
            self.sentence(&piece, || locate(piece.line))
        };
        while let Some((kept, used)) = filter.next(text.peek(LOOKAHEAD)?) {
            splitter.push(kept, &mut emit)?;
            text.consume(used);
        }
        if text.is_truncated() {
            let line = splitter.line();
            splitter.abandon(&mut emit)?;
            self.skip(locate(line), "the archive breaks off here".into())?;
        } else {
            splitter.finish(&mut emit)?;
        }
        self.end_document(locate)?;
        let split = match style.unit {
            Unit::Sentence => "one sentence a line (--split lines)",
            Unit::Paragraph => "prose with a paragraph on each line, split into sentences (--split prose)",
            Unit::Wrapped => "hard-wrapped prose, split into sentences (--split prose)",
        };
        Ok([vec![format!("{split}, {}", text.encoding())], text.remarks(), markup.collect()].concat())
    }

    /// Gives the remarks on the table, its columns first.
    fn table(&mut self, table: &mut Table) -> Result<Vec<String>> {
        let roles = match self.kind {
            Kind::Sentences | Kind::Crops => Roles::Text(columns::text(table, self.options)?),
            Kind::Labelled | Kind::Pairs => Roles::of_benchmark(table, self.options)?,
            Kind::Matches(_) => matches::checked_roles(table, self.kind)?,
        };
        if roles.kind() != self.kind && self.kind != Kind::Crops {
            return Err(other_kind(table.path()));
        }
        let mut remarks = vec![roles.describe(table)];
        remarks.extend(roles.unused(table));
        let mut splitter = None;
        if let Roles::Text(column) = roles {
            let sample = table.sample(column).flat_map(|cell| values(table, column, cell));
            remarks.extend(markup::warning(&sample.clone().collect::<String>()));
            let style = Style::of_cells(sample, self.options.split);
            splitter = (style.unit != Unit::Sentence).then(|| Splitter::new(style));
            remarks[0] += match splitter {
                Some(_) => ", split into sentences (--split prose)",
                None if table.is_nested(column) => ", one sentence a value (--split lines)",
                None => ", one sentence a row (--split lines)",
            };
        }
        // Hugging Face marks a row without a label by -1. In other files that is often a class.
        let no_label = if table.format() == Format::Parquet { "-1" } else { "" };
        self.writer.enter(self.roots, self.root, &table.locate(0))?;
        while let Some(row) = table.next().transpose()? {
            self.writer.line = row.line;
            let locate = || table.locate(row.line);
            match (&row.cells, &roles) {
                (Ok(cells), &Roles::Text(column)) if !cells[column].is_empty() => {
                    values(table, column, &cells[column])
                        .try_for_each(|value| self.cell(value, &mut splitter, locate))?;
                    self.end_document(|_| locate())?;
                }
                (Ok(cells), _) => {
                    let sample = self.sample(cells, &roles, no_label);
                    self.keep(sample, locate)?;
                }
                (Err(fault), _) => self.skip(locate(), fault.clone())?,
            }
        }
        Ok([remarks, vec![table.describe()], table.remarks()].concat())
    }

    /// Takes a cell as one sentence, or as many if there is a `splitter`.
    fn cell(&mut self, cell: &str, splitter: &mut Option<Splitter>, locate: impl Fn() -> String) -> Result<()> {
        let mut emit = |piece: Piece| self.sentence(&piece, &locate);
        let Some(splitter) = splitter else {
            let (text, cut) = tidy(cell);
            return emit(Piece { text: &text, line: 1, cut });
        };
        splitter.push(cell, &mut emit)?;
        splitter.finish(&mut emit)
    }

    /// A row as a line of the spool, or why it is skipped.
    fn sample(&mut self, cells: &[String], roles: &Roles, no_label: &str) -> Result<String, String> {
        let mut text = |column: usize| {
            let (text, cut) = tidy(&cells[column]);
            self.accept(&text, cut).map(Cow::into_owned)
        };
        match *roles {
            Roles::Text(column) => text(column),
            Roles::Matches { label: Some(label), .. } if matches::is_match(&cells[label]) != Some(true) => {
                Err(format!("the label `{:.20}` does not say that the texts match", cells[label]))
            }
            Roles::Matches { ref texts, .. } => {
                let mut all = texts.iter().map(|&column| text(column)).collect::<Result<Vec<_>, _>>()?;
                all.iter_mut()
                    .for_each(|text| text.truncate(text.floor_char_boundary(matches::ROW_LIMIT / texts.len())));
                Ok(all.join("\t"))
            }
            Roles::Labelled { text: column, label } => match tidy(&cells[label]).0.as_str() {
                label if NO_LABEL.contains(&label) || label == no_label => Err("the row has no label".into()),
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
        let sample = self.accept(piece.text, piece.cut);
        match sample {
            Ok(sentence) if self.kind == Kind::Crops => {
                let pair = self.cropper.push(&sentence, self.writer.line);
                self.keep_pairs(pair)
            }
            sample => self.keep(sample, locate),
        }
    }

    /// No pair of crops reaches past this point.
    fn end_document(&mut self, locate: impl Fn(u64) -> String) -> Result<()> {
        match self.cropper.finish() {
            Ok(pairs) => self.keep_pairs(pairs),
            Err(line) => self.skip(locate(line), "one sentence alone makes no pair of crops".into()),
        }
    }

    fn keep_pairs(&mut self, pairs: impl IntoIterator<Item = Cropped>) -> Result<()> {
        pairs.into_iter().try_for_each(|(row, line)| {
            let reading = std::mem::replace(&mut self.writer.line, line);
            self.writer.push_sample(&row).map(|()| self.writer.line = reading)
        })
    }

    /// Writes a sample, or else why there is none.
    fn keep(&mut self, sample: Result<impl AsRef<str>, String>, locate: impl Fn() -> String) -> Result<()> {
        match sample {
            Ok(sample) => self.writer.push_sample(sample.as_ref()),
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
        self.writer
            .push(List::Skips, &serde_json::json!([self.roots.split(self.root, &source), reason]).to_string())?;
        self.first_skip.get_or_insert(Skipped { source, reason });
        Ok(())
    }

    fn remark(&mut self, path: &Path, remark: String) {
        self.remarks.add(self.roots.split(self.root, &path.display().to_string()), remark);
    }

    fn nothing_found(&self) -> Error {
        let cause = match &self.first_skip {
            Some(Skipped { source, reason }) => {
                format!("holds no usable sentence: {} skipped, first {source} ({reason})", self.writer.len(List::Skips))
            }
            None if self.remarks.is_empty() => "holds no files".into(),
            None => "holds no sentences: it is empty, or has only blank lines or a header".into(),
        };
        Error::invalid(&self.roots.paths()[0], cause, "check the path and the content")
    }
}

/// The values in a `cell` of `column`: one, or each of a list.
fn values<'a>(table: &Table, column: usize, cell: &'a str) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
    cell.splitn(if table.is_nested(column) { usize::MAX } else { 1 }, '\n')
}

fn other_kind(path: &Path) -> Error {
    let remedy = "evaluate on scored pairs, labelled sentences or plain text, one kind at a time";
    Error::invalid(path, "is not of the same kind as the first file", remedy)
}
