//! Input for prediction, where the rows that come out must line up with those that went in.

use std::{
    iter,
    path::{Path, PathBuf},
};

use super::{
    SENTENCE_LIMIT, Split, columns,
    files::{self, Content, Input},
    index::BUFFERS,
    style::{HEAD, SEPARATORS, Style},
};
use crate::{
    Bytes, Error, Result,
    encoding::Decoded,
    table::{Row, Table},
};

type Lines = Box<dyn Iterator<Item = Result<String>> + Send>;

/// One item for each line of the text files in `paths`, blank ones too, and for each row of the tables, in order.
///
/// Nothing is split, skipped or cached. The text is trimmed and cut to [`SENTENCE_LIMIT`]. `column` is as in
/// [`CorpusOptions`](super::CorpusOptions). A row that cannot be read is an error that ends its file. Every file is checked
/// before the first item is given.
pub fn lines(paths: &[PathBuf], column: Option<&str>) -> Result<impl Iterator<Item = Result<String>> + Send + use<>> {
    let mut found = Vec::new();
    files::walk(paths, &mut |path, _| {
        found.push(path.to_owned());
        open(path, column).map(drop)
    })?;
    if let (true, Some(folder)) = (found.is_empty(), paths.first()) {
        return Err(Error::invalid(folder, "holds no files", "check the path"));
    }
    let column = column.map(str::to_owned);
    let read =
        move |path: PathBuf| open(&path, column.as_deref()).unwrap_or_else(|error| Box::new(iter::once(Err(error))));
    Ok(found.into_iter().flat_map(read))
}

/// The most memory that [`lines`] takes to read these files.
pub fn lines_memory(paths: &[PathBuf], column: Option<&str>) -> Result<Bytes> {
    let mut most = Bytes(0);
    files::walk(paths, &mut |path, _| {
        Input::open(path, Split::Auto, column).map(|input| most = most.max(input.memory))
    })?;
    Ok(BUFFERS + most)
}

fn open(path: &Path, column: Option<&str>) -> Result<Lines> {
    match Input::open(path, Split::Auto, column)?.content {
        Content::Text(text) => text_lines(*text),
        Content::Table(table) => Ok(rows(columns::text(&table, column)?, *table)),
    }
}

fn text_lines(mut text: Decoded) -> Result<Lines> {
    let unicode_lines = Style::of_file(text.peek(HEAD)?, Split::Lines).unicode_lines;
    let ends_line = move |letter| letter == '\n' || (unicode_lines && SEPARATORS.contains(&letter));
    let mut line = String::new();
    Ok(until_error(move || match text.read_until(ends_line, &mut line, SENTENCE_LIMIT)? {
        Some(_) if !text.broke_off() => Ok(Some(line.trim().to_owned())),
        None if !text.is_truncated() => Ok(None),
        _ => Err(truncated(text.path())),
    }))
}

fn rows(column: usize, mut table: Table) -> Lines {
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

fn until_error(mut next: impl FnMut() -> Result<Option<String>> + Send + 'static) -> Lines {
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
