//! The `samples.csv` of `eval --out`: a row for each sample, which ends in its loss.

use super::Output;
use crate::{
    Result,
    report::{Exhibit, clip},
};

/// The rows that the page shows.
const WORST: usize = 25;

pub(crate) struct Sheet {
    file: Output,
    header: Vec<String>,
    /// The highest losses with their rows, worst first.
    worst: Vec<(f64, Vec<String>)>,
}

impl Sheet {
    pub(crate) fn new(file: Output) -> Self {
        Self { file, header: Vec::new(), worst: Vec::new() }
    }

    /// Names the columns before `loss`.
    pub(crate) fn start(&mut self, columns: &[&str]) -> Result<()> {
        self.header = columns.iter().chain(&["loss"]).map(ToString::to_string).collect();
        self.file.row(&self.header)
    }

    /// A loss that is not defined for this sample is `None`, and its cell stays empty.
    pub(crate) fn add(&mut self, mut cells: Vec<String>, loss: Option<f64>) -> Result<()> {
        cells.push(decimal(loss));
        if let Some(loss) = loss {
            let place = self.worst.partition_point(|(other, _)| *other >= loss);
            if place < WORST {
                self.worst.insert(place, (loss, cells.iter().map(|cell| clip(cell)).collect()));
                self.worst.truncate(WORST);
            }
        }
        self.file.row(cells)
    }

    /// Completes the file, and gives the table of its worst rows.
    pub(crate) fn finish(self) -> Result<Exhibit> {
        self.file.finish()?;
        let rows = self.worst.into_iter().map(|(_, row)| row).collect();
        Ok(Exhibit::Table { title: "The samples with the highest loss".into(), header: self.header, rows })
    }
}

/// A number as a cell of CSV.
pub(crate) fn decimal(number: impl Into<Option<f64>>) -> String {
    // Adding zero turns a negative zero into a plain one.
    number.into().map_or_else(String::new, |number| format!("{:.6}", number + 0.0))
}
