//! A task's exhibits, in the form that the template shows.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;

use super::{Exhibit, Picture, chart::count, clip};

const MOST_ROWS: usize = 2000;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Section {
    Table { title: String, table: Table },
    Confusion { classes: Vec<String>, rows: Vec<Vec<Cell>> },
    Gallery { title: String, pictures: Vec<Inlined> },
}

#[derive(Serialize)]
pub(super) struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    /// For each column, whether it holds numbers.
    numeric: Vec<bool>,
    /// Rows that are not shown.
    more: usize,
}

#[derive(Serialize)]
pub(super) struct Cell {
    count: u64,
    label: String,
    /// Of the row, rounded.
    percent: u64,
}

#[derive(Serialize)]
pub(super) struct Inlined {
    /// A `data:` address, which holds nothing that needs escaping.
    address: String,
    caption: Vec<String>,
}

#[cfg(any(feature = "image", feature = "text"))]
impl Exhibit {
    /// Precision, recall and F1, from each class's name and its samples, predictions and right predictions.
    pub(crate) fn classes<'a>(unit: &str, totals: impl Iterator<Item = (&'a String, &'a [u64; 3])>) -> Self {
        let ratio = |part: u64, whole: u64| match whole {
            0 => String::new(),
            _ => format!("{:.3}", part as f64 / whole as f64),
        };
        let row = |(name, &[samples, predictions, right]): (&String, &[u64; 3])| {
            let f1 = ratio(2 * right, samples + predictions);
            vec![name.clone(), samples.to_string(), ratio(right, predictions), ratio(right, samples), f1]
        };
        let header = ["Class", unit, "Precision", "Recall", "F1"].map(String::from).into();
        Self::Classes { header, rows: totals.map(row).collect() }
    }
}

impl From<Exhibit> for Section {
    fn from(exhibit: Exhibit) -> Self {
        match exhibit {
            Exhibit::Table { title, header, rows } => Self::Table { title, table: Table::new(header, rows) },
            Exhibit::Classes { header, mut rows } => {
                rows.iter_mut().flatten().filter(|cell| cell.is_empty()).for_each(|cell| cell.push('–'));
                Self::Table { title: "Scores for each class".into(), table: Table::new(header, rows) }
            }
            Exhibit::Confusion { classes, counts } => {
                Self::Confusion { classes: clipped(&classes), rows: counts.iter().map(|row| cells(row)).collect() }
            }
            Exhibit::Gallery { title, pictures } => {
                Self::Gallery { title, pictures: pictures.into_iter().map(inline).collect() }
            }
        }
    }
}

impl Table {
    pub(super) fn new(header: impl IntoIterator<Item: Into<String>>, rows: Vec<Vec<String>>) -> Self {
        let header: Vec<String> = header.into_iter().map(Into::into).collect();
        let more = rows.len().saturating_sub(MOST_ROWS);
        let rows: Vec<_> = rows.iter().take(MOST_ROWS).map(|row| clipped(row)).collect();
        let is_number = |cell: &String| !cell.contains(char::is_alphabetic);
        let numeric = |column| column > 0 && rows.iter().filter_map(|row| row.get(column)).all(is_number);
        Self { numeric: (0..header.len()).map(numeric).collect(), header, rows, more }
    }
}

fn cells(row: &[u64]) -> Vec<Cell> {
    let total = row.iter().sum::<u64>().max(1) as f64;
    let cell =
        |&part: &u64| Cell { count: part, label: count(part), percent: (part as f64 / total * 100.0).round() as u64 };
    row.iter().map(cell).collect()
}

fn inline(picture: Picture) -> Inlined {
    let format = if picture.file.starts_with(b"\x89PNG") { "png" } else { "jpeg" };
    let mut address = format!("data:image/{format};base64,");
    STANDARD.encode_string(picture.file, &mut address);
    Inlined { address, caption: clipped(&picture.caption) }
}

fn clipped(texts: &[String]) -> Vec<String> {
    texts.iter().map(|text| clip(text)).collect()
}
