//! Input for prediction, where the rows that come out must line up with those that went in.

use std::{
    iter,
    path::{Path, PathBuf},
};

use super::{
    CorpusOptions, SENTENCE_LIMIT, Split, columns,
    files::{self, Found},
    index::BUFFERS,
    input::{Content, Entry, entries},
    notes::{Remarks, Rooted, Roots},
    roles::Roles,
    style::{HEAD, SEPARATORS, Style},
};
use crate::{
    Bytes, Error, Result,
    decoded::Decoded,
    table::{Row, Table},
};

type Texts = Box<dyn Iterator<Item = Result<String>> + Send>;

/// Files of which each line, blank or not, and each row of a table is one item. Nothing is split, skipped or cached.
#[derive(Clone, Debug)]
pub struct Lines {
    paths: Vec<PathBuf>,
    options: CorpusOptions,
    notes: Vec<String>,
    memory: Bytes,
}

impl Lines {
    /// Checks the start of every file. Of `options`, only the column and the reading apply.
    pub fn open(paths: &[PathBuf], options: &CorpusOptions) -> Result<Self> {
        let options = CorpusOptions { column: options.column.clone(), reading: options.reading, ..Default::default() };
        let (mut remarks, mut memory) = (Remarks::default(), Bytes(0));
        let mut check = |Entry { path, input, .. }| {
            let input = input?;
            memory = memory.max(input.memory);
            for remark in describe(&input.content, &options)? {
                remarks.add(Rooted::plain(path.display().to_string()), remark);
            }
            Ok(())
        };
        files::walk(paths, &mut |path, found| entries(path, found, &options).try_for_each(&mut check))?;
        if let (true, Some(folder)) = (remarks.is_empty(), paths.first()) {
            return Err(Error::invalid(folder, "holds no files", "check the path"));
        }
        let roots = Roots::new(paths);
        let notes = remarks.notes().map(|note| roots.join(&note)).collect();
        Ok(Self { paths: paths.to_vec(), options, notes, memory: BUFFERS + memory })
    }

    /// What a user should hear about how the files are read.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The most memory that a stream takes.
    pub fn memory(&self) -> Bytes {
        self.memory
    }

    /// The items in order, trimmed and cut to [`SENTENCE_LIMIT`]. A row that cannot be read is an error that ends its file.
    pub fn stream(&self) -> Result<impl Iterator<Item = Result<String>> + Send + use<>> {
        let mut files: Vec<(PathBuf, Found)> = Vec::new();
        files::walk(&self.paths, &mut |path, found| {
            files.push((path.to_owned(), found));
            Ok(())
        })?;
        let options = self.options.clone();
        Ok(files.into_iter().flat_map(move |(path, found)| {
            let options = options.clone();
            entries(&path, found, &options)
                .flat_map(move |entry| open(entry, &options).unwrap_or_else(|error| Box::new(iter::once(Err(error)))))
        }))
    }

    fn of_column(paths: &[PathBuf], column: Option<&str>) -> Result<Self> {
        Self::open(paths, &CorpusOptions { column: column.map(str::to_owned), ..Default::default() })
    }
}

/// The stream of [`Lines`], with no option but the `column` of [`CorpusOptions`].
pub fn lines(paths: &[PathBuf], column: Option<&str>) -> Result<impl Iterator<Item = Result<String>> + Send + use<>> {
    Lines::of_column(paths, column)?.stream()
}

/// The most memory that [`lines`] takes to read these files.
pub fn lines_memory(paths: &[PathBuf], column: Option<&str>) -> Result<Bytes> {
    Ok(Lines::of_column(paths, column)?.memory())
}

fn describe(content: &Content, options: &CorpusOptions) -> Result<Vec<String>> {
    let (first, more) = match content {
        Content::Text(text) => (format!("one text a line, {}", text.encoding()), text.remarks()),
        Content::Table(table) => {
            let column = Roles::Text(columns::text(table, options)?).describe(table);
            (format!("{column}, {}", table.describe()), table.remarks())
        }
    };
    Ok([vec![first], more].concat())
}

fn open(entry: Entry, options: &CorpusOptions) -> Result<Texts> {
    match entry.input?.content {
        Content::Text(text) => text_lines(*text),
        Content::Table(table) => Ok(rows(columns::text(&table, options)?, *table)),
    }
}

fn text_lines(mut text: Decoded) -> Result<Texts> {
    let unicode_lines = Style::of_file(text.peek(HEAD)?, Split::Lines).unicode_lines;
    let ends_line = move |letter| letter == '\n' || (unicode_lines && SEPARATORS.contains(&letter));
    let mut line = String::new();
    Ok(until_error(move || match text.read_until(ends_line, &mut line, SENTENCE_LIMIT)? {
        Some(_) if !text.broke_off() => Ok(Some(line.trim().to_owned())),
        None if !text.is_truncated() => Ok(None),
        _ => Err(truncated(text.path())),
    }))
}

fn rows(column: usize, mut table: Table) -> Texts {
    until_error(move || match table.next().transpose()? {
        Some(Row { cells: Ok(cells), .. }) => {
            Ok(Some(cells[column][..cells[column].floor_char_boundary(SENTENCE_LIMIT)].to_owned()))
        }
        Some(Row { cells: Err(fault), line }) => {
            Err(Error::invalid(table.locate(line), fault, "mend or remove the row"))
        }
        None if table.is_truncated() => Err(truncated(table.path())),
        None => Ok(None),
    })
}

fn until_error(mut next: impl FnMut() -> Result<Option<String>> + Send + 'static) -> Texts {
    let mut failed = false;
    Box::new(iter::from_fn(move || {
        let item = if failed { None } else { next().transpose() };
        failed |= matches!(item, Some(Err(_)));
        item
    }))
}

fn truncated(path: &Path) -> Error {
    Error::invalid(path, "the archive is truncated", "copy or download it again")
}
