//! Excel's `.xlsx`. One sheet is written out as tab-separated text, and then read as any other table.

use std::{
    fmt::Display,
    fs::File,
    io::{BufReader, BufWriter, Cursor, Seek, Write},
    iter,
    path::Path,
};

use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::{
    cell::push_on_one_line,
    delimited::Delimited,
    header::is_known,
    row::{COLUMN_LIMIT, SAMPLE_BYTES, too_wide},
};
use crate::{
    Bytes, Error, Reading, Result,
    decoded::Decoded,
    unpack::{Zip, scratch_file},
    unwind::caught,
};

/// The most text in a sheet, and in the strings that a workbook's sheets share.
const TEXT_LIMIT: Bytes = Bytes::gib(1);
/// The rows of a sheet in Excel.
const ROW_LIMIT: u32 = 1 << 20;
/// A short string takes this many times its XML once it is loaded.
const GROWTH: usize = 4;

/// The rows of one sheet.
pub(super) struct Sheet {
    pub(super) name: String,
    pub(super) rows: Delimited,
    /// What the workbook's strings and styles took, which are loaded whole.
    pub(super) memory: Bytes,
    /// The sheets that hold something and are not read.
    pub(super) others: Vec<String>,
}

struct Workbook<'a> {
    path: &'a Path,
    file: Xlsx<BufReader<File>>,
}

impl Sheet {
    pub(super) fn open(path: &Path, zip: Zip, known: &[&str], reading: Reading) -> Result<Self> {
        caught(|| Self::start(path, zip, known, reading)).unwrap_or_else(|| Err(damaged(path, "a part is malformed")))
    }

    fn start(path: &Path, zip: Zip, known: &[&str], reading: Reading) -> Result<Self> {
        let parts = (0..zip.len()).filter_map(|part| zip.by_index_data(part).ok());
        let is_loaded = |name: &[u8]| name.ends_with(b"sharedStrings.xml") || name.ends_with(b"styles.xml");
        let loaded: Bytes = parts.filter(|part| is_loaded(part.name_raw())).map(|part| Bytes(part.size())).sum();
        if loaded > TEXT_LIMIT {
            return Err(too_large(path));
        }
        let mut workbook = Workbook { path, file: Xlsx::new(zip.into_inner()).map_err(|cause| damaged(path, cause))? };
        let (name, others) = workbook.choose(known, reading)?;
        let mut text = BufWriter::new(scratch_file()?);
        if !workbook.write(&name, &mut text, TEXT_LIMIT)? {
            return Err(too_large(path));
        }
        let mut text = text.into_inner().map_err(|failure| Error::io(path)(failure.into_error()))?;
        text.rewind().map_err(Error::io(path))?;
        let rows = Delimited::of_sheet(Decoded::new(path, Box::new(text), None)?, known, reading.header)?;
        Ok(Self { name, rows, memory: loaded * GROWTH, others })
    }
}

impl Workbook<'_> {
    /// The sheet that was asked for, or the only one with content, or the only one with known columns; and the rest.
    fn choose(&mut self, known: &[&str], reading: Reading) -> Result<(String, Vec<String>)> {
        let sheets = self.file.sheets_metadata().to_vec();
        let refuse = |path: &Path, cause: &str, numbers: &[usize]| {
            let listing: Vec<_> =
                numbers.iter().take(30).map(|at| format!("{} `{}`", at + 1, sheets[*at].name)).collect();
            Error::invalid(path, format!("{cause}: {}", listing.join(", ")), "pick one by its number with --sheet")
        };
        if let Some(number) = reading.sheet {
            let missing =
                || refuse(self.path, &format!("has no sheet {number}, only"), &Vec::from_iter(0..sheets.len()));
            return Ok((sheets.get(number.get() - 1).ok_or_else(missing)?.name.clone(), Vec::new()));
        }
        let (mut filled, mut named) = (Vec::new(), Vec::new());
        for (at, sheet) in sheets.iter().enumerate() {
            if sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible {
                let mut rows = self.first_rows(&sheet.name, known)?;
                if rows.next_row()?.is_some() {
                    filled.push(at);
                    named.extend(rows.columns().names.iter().any(|name| is_known(name, known)).then_some(at));
                }
            }
        }
        let chosen = match (&filled[..], &named[..]) {
            ([], _) => {
                return Err(Error::invalid(self.path, "has no rows in any sheet", "check the path and the content"));
            }
            ([only], _) | (_, [only]) => *only,
            _ => return Err(refuse(self.path, "has several sheets with rows", &filled)),
        };
        let others = filled.iter().filter(|&&at| at != chosen).map(|&at| sheets[at].name.clone());
        Ok((sheets[chosen].name.clone(), others.collect()))
    }

    fn first_rows(&mut self, sheet: &str, known: &[&str]) -> Result<Delimited> {
        let mut head = Vec::new();
        self.write(sheet, &mut head, Bytes(SAMPLE_BYTES as u64))?;
        Delimited::of_sheet(Decoded::new(self.path, Box::new(Cursor::new(head)), None)?, known, Default::default())
    }

    /// Writes each row of `sheet` on the line of its number. Says whether all of it was within `limit`.
    fn write(&mut self, sheet: &str, out: &mut impl Write, limit: Bytes) -> Result<bool> {
        let path = self.path;
        let mut cells = self.file.worksheet_cells_reader(sheet).map_err(|cause| damaged(path, cause))?;
        let (mut row, mut column, mut written) = (0, 0, 0);
        // With the mark, no cell can be taken for the start of another kind of file.
        let mut text = String::from('\u{feff}');
        while let Some(cell) = cells.next_cell().map_err(|cause| damaged(path, cause))? {
            let (position, value) = (cell.get_position(), value(cell.get_value()));
            if value.is_empty() {
                continue;
            } else if position.1 as usize >= COLUMN_LIMIT {
                return Err(too_wide(path));
            } else if position.0 >= ROW_LIMIT || position < (row, column) || (written > 0 && position == (row, column))
            {
                return Err(damaged(path, "a cell is out of place"));
            }
            let skipped = if position.0 > row { position.1 } else { position.1 - column };
            text.extend(
                iter::repeat_n('\n', (position.0 - row) as usize).chain(iter::repeat_n('\t', skipped as usize)),
            );
            push_on_one_line(&mut text, &value);
            out.write_all(text.as_bytes()).map_err(Error::io(path))?;
            (row, column) = position;
            written += text.len() as u64;
            text.clear();
            if written > limit.0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A cell as text. An error such as `#N/A` counts as no value.
fn value(cell: &DataRef) -> String {
    match cell {
        DataRef::Error(_) => String::new(),
        DataRef::DateTime(moment) if moment.is_datetime() => match moment.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
        other => Data::from(other.clone()).to_string(),
    }
}

fn too_large(path: &Path) -> Error {
    Error::invalid(path, format!("is a workbook with more than {TEXT_LIMIT} of text"), "save the sheet as CSV")
}

fn damaged(path: &Path, cause: impl Display) -> Error {
    Error::invalid(path, format!("cannot be read as a workbook ({cause})"), "open it and save it again, or as CSV")
}
