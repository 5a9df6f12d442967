//! Adds the rows of a label file to the index.

use std::path::{Path, PathBuf};

use super::{
    file::LabelFile,
    file_column::name_and_rest,
    finder::{Found, Wanted},
};
use crate::{
    Result,
    image::{
        Split,
        builder::{Builder, Label},
        classes::Blanks,
        names::has_picture_extension,
    },
};

pub(in crate::image) fn read(mut file: LabelFile, index: &mut Builder) -> Result<()> {
    if index.is_labelled() {
        file = file.with_labels()?;
    }
    index.has_typed_labels = true;
    let (path, table) = (file.table.path().to_owned(), &file.table);
    index.understood(format!(
        "{}: {}; {}",
        path.display(),
        table.describe(),
        file.columns.describe(table, index.is_labelled())
    ));
    let first_labels: Vec<_> = file.first_labels().collect();
    let blanks = Blanks::among(first_labels.iter().map(AsRef::as_ref), file.search.options.exact_labels);
    let mut rows = Rows { file, index, blanks, is_at_top: true, searched: 0, first_searched: None };
    while let Some(row) = rows.file.table.next().transpose()? {
        match &row.cells {
            Ok(cells) => rows.add(cells, row.line)?,
            Err(reason) => rows.index.reject(rows.file.table.locate(row.line), reason),
        }
    }
    rows.finish(&path);
    Ok(())
}

struct Rows<'a, 'b> {
    file: LabelFile<'a>,
    index: &'b mut Builder,
    blanks: Blanks,
    /// Whether every row so far may be a title.
    is_at_top: bool,
    /// How many names were not found as they are written, and the first of those with its file.
    searched: usize,
    first_searched: Option<(String, PathBuf)>,
}

impl Rows<'_, '_> {
    fn add(&mut self, cells: &[String], line: u64) -> Result<()> {
        let LabelFile { search, table, columns, finder, own_split, .. } = &self.file;
        let (name, label) = (name_and_rest(&cells[columns.file], cells.len()).0, columns.label(table, cells));
        let split = match columns.split(cells) {
            Ok(split) => split.or(*own_split),
            Err(reason) => {
                self.index.reject(table.locate(line), reason);
                return Ok(());
            }
        };
        let found = finder.find(Wanted { name, class: label.as_deref().unwrap_or_default(), split });
        // Without a header, or in a list, nothing told a title from the rows.
        let may_be_title = cells.len() == 1 || !table.has_header() && cells[1..].iter().all(String::is_empty);
        self.is_at_top &= may_be_title && matches!(found, Found::Missing(_)) && !has_picture_extension(name.as_ref());
        let (folder, file_name, split) = match found {
            Found::AsWritten { folder, name } => (folder, name.into(), split),
            Found::Elsewhere { path, split: of_folder } => {
                self.searched += 1;
                self.first_searched.get_or_insert_with(|| (name.to_owned(), path.clone()));
                let way = path.strip_prefix(&finder.top).unwrap_or(&path).as_os_str().to_owned();
                (finder.top.clone(), way, split.or(of_folder))
            }
            Found::Missing(_) if self.is_at_top => return Ok(()),
            unusable => {
                let (source, reason) = why_unusable(unusable, name, table.locate(line));
                self.index.reject(source, reason);
                return Ok(());
            }
        };
        let class_in = |label| {
            self.blanks.class_in(label).or_else(|reason| search.options.multi_label.then_some("").ok_or(reason))
        };
        let class = match label.as_deref().map_err(String::clone).and_then(class_in) {
            Err(reason) if self.index.is_labelled() => {
                self.index.leave_out(folder.join(file_name).display(), reason);
                return Ok(());
            }
            class => class.ok(),
        };
        self.index.add_file(
            search.store,
            &folder,
            "",
            &file_name,
            Label { class, split: split.unwrap_or(Split::Train) },
        )
    }

    fn finish(self, path: &Path) {
        let (Self { file, index, searched, first_searched, .. }, path) = (self, path.display());
        index.needs(file.table.memory() + file.search.bytes());
        let shown =
            |folder: &Path| if folder.as_os_str().is_empty() { ".".to_owned() } else { folder.display().to_string() };
        let place = match &file.finder.home {
            Some(home) => format!("its names are relative to {}", shown(home)),
            None => format!("its pictures are searched for under {}", shown(&file.finder.top)),
        };
        let split = file.own_split.map(|split| format!("; by its name or its folder's, it is for {}", split.word()));
        index.understood(format!("{path}: {place} (--root){}", split.unwrap_or_default()));
        if let Some((name, found)) = first_searched {
            let example = format!("`{name}` is taken for {}", found.display());
            index.note(format!("{path}: {searched} names are not found as written, and one file fits each: {example}"));
        }
        file.table.remarks().into_iter().for_each(|remark| index.note(remark));
    }
}

/// The source and the reason to list for the `row` whose picture is not one file.
fn why_unusable(found: Found, name: &str, row: String) -> (String, String) {
    match found {
        Found::Several([one, other]) => {
            let (one, other) = (one.display(), other.display());
            (row, format!("`{name}` fits both {one} and {other}; name the right folder with --root"))
        }
        Found::Missing(path) if !name.is_empty() => {
            (path.display().to_string(), format!("the file is missing (listed in {row})"))
        }
        _ => (row, "the row names no file".to_owned()),
    }
}
