//! Opens a file as what its content shows it to be: text, a table, or an archive of those.

use std::{
    iter,
    path::{Path, PathBuf},
};

use super::{
    CorpusOptions, Split,
    archive::{self, Members},
    columns::known_names,
    files::{Found, has_table_extension},
    style::HEAD,
};
use crate::{
    Bytes, Error, Result,
    decoded::Decoded,
    table::Table,
    unpack::{Form, Unpacked},
};

/// A file on the disk or in an archive.
pub(super) struct Entry {
    pub(super) path: PathBuf,
    /// Whether the user named this very file. Others may be passed over if they are of no use.
    pub(super) is_named: bool,
    pub(super) input: Result<Input>,
}

/// An open file.
pub(super) struct Input {
    pub(super) content: Content,
    /// What reading it takes beyond the buffers that any file needs.
    pub(super) memory: Bytes,
}

pub(super) enum Content {
    Text(Box<Decoded>),
    Table(Box<Table>),
}

type Entries = Box<dyn Iterator<Item = Entry> + Send>;

/// The file at `path`, or the files in it if it is an archive. Drop each before asking for the next.
pub(super) fn entries(path: &Path, found: Found, options: &CorpusOptions) -> Entries {
    let file = match found {
        Found::Dangling => {
            Err(Error::invalid(path, "is a link that leads nowhere", "restore its target, or remove it"))
        }
        _ => Unpacked::open(path),
    };
    let input = match file {
        Ok(Unpacked { form: Form::Zip(zip), memory, .. }) if found != Found::InFolder => {
            return opened(archive::of_zip(path, zip), memory, options);
        }
        Ok(Unpacked { form: Form::Tar(bytes), memory, .. }) if found != Found::InFolder => {
            return opened(archive::of_tar(path, bytes), memory, options);
        }
        file => file.and_then(|file| Input::open(file, options)),
    };
    Box::new(iter::once(Entry { path: path.to_owned(), is_named: found == Found::Named, input }))
}

fn opened(members: Members, unpacking: Bytes, options: &CorpusOptions) -> Entries {
    let options = options.clone();
    Box::new(members.map(move |(path, bytes)| {
        let input = bytes.and_then(|bytes| Input::open(Unpacked::from_stream(&path, bytes)?, &options));
        let input = input.map(|input| Input { memory: input.memory + unpacking + archive::MEMORY, ..input });
        Entry { path, is_named: false, input }
    }))
}

impl Input {
    fn open(file: Unpacked, options: &CorpusOptions) -> Result<Self> {
        let known = known_names(options);
        let bytes = match file.form {
            Form::Other(bytes) => bytes,
            Form::Zip(_) | Form::Tar(_) => {
                return Err(Error::invalid(file.path, "is an archive among other files", "name it to have it read"));
            }
            Form::Workbook(_) | Form::Parquet(_) => {
                return Ok(Self::of_table(Table::from_unpacked(file, &known, options.reading)?, Bytes(0)));
            }
        };
        let mut text = Decoded::new(&file.path, bytes, options.reading.encoding)?;
        let head = text.peek(HEAD)?;
        let head = head[..head.floor_char_boundary(HEAD)].trim();
        let may_be_table = options.split == Split::Auto || options.column.is_some();
        if !head.is_empty() && (has_table_extension(&file.path) || (may_be_table && is_table(head, &known))) {
            return Ok(Self::of_table(Table::from_text(text, &known, options.reading)?, file.memory));
        }
        Ok(Self { content: Content::Text(Box::new(text)), memory: file.memory })
    }

    fn of_table(table: Table, unpacking: Bytes) -> Self {
        Self { memory: table.memory() + unpacking, content: Content::Table(Box::new(table)) }
    }
}

/// Whether text under another extension is JSON, has a header, or has the same tabs on every line.
fn is_table(head: &str, known: &[&str]) -> bool {
    let first = head.lines().next().unwrap_or_default();
    let is_json = first.starts_with("{\"") && (first.ends_with('}') || first.len() == head.len());
    let is_list = head.chars().filter(|letter| !letter.is_whitespace()).take(3).eq(['[', '{', '"']);
    let names = first.split(['\t', ',', ';', '|']).map(|name| name.trim_matches(['"', ' ']));
    let is_header = names.filter(|name| known.iter().any(|known| known.eq_ignore_ascii_case(name))).count() > 1;
    let tabs = |line: &str| line.trim().matches('\t').count();
    let lines: Vec<_> = head.lines().filter(|line| !line.trim().is_empty()).map(tabs).collect();
    // The last line may be cut short.
    let has_tabs = lines.len() > 2 && lines[0] > 0 && lines[..lines.len() - 1].iter().all(|&count| count == lines[0]);
    is_json || is_list || is_header || has_tabs
}
