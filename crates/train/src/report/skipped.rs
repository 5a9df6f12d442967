//! What the page says of `skipped.csv`, which may have millions of rows.

use std::path::Path;

use lowburn_data::Skipped;
use serde::Serialize;

use super::{Reasons, clip, exhibit::Table};
use crate::run::as_text;

const LISTED: usize = 200;

#[derive(Serialize)]
pub(super) struct Skips {
    count: u64,
    reasons: Table,
    first: Table,
}

impl Skips {
    pub(super) fn read(path: &Path) -> csv::Result<Self> {
        let mut file = csv::ReaderBuilder::new().flexible(true).from_path(path)?;
        let (mut count, mut reasons, mut first) = (0, Reasons::default(), Vec::new());
        let mut row = csv::ByteRecord::new();
        while file.read_byte_record(&mut row)? {
            let cell = |column| clip(unguarded(&String::from_utf8_lossy(row.get(column).unwrap_or_default())));
            count += 1;
            if first.len() < LISTED {
                first.push(vec![cell(0), cell(1)]);
            }
            reasons.add(Skipped::new(cell(0), cell(1)));
        }
        let reasons = reasons.groups().into_iter().map(|group| vec![group.reason, group.count.to_string()]).collect();
        Ok(Self {
            count,
            reasons: Table::new(["Reason", "Samples"], reasons),
            first: Table::new(["Source", "Reason"], first),
        })
    }
}

/// Without the apostrophe that keeps a spreadsheet from running the cell.
fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| as_text(rest) == cell).unwrap_or(cell)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::reasons::MOST_REASONS;

    #[test]
    fn a_long_list_is_counted_whole_and_kept_in_part() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let row = |line: u32| {
            let kind = char::from_u32(0x4e00 + line % 2 * line).unwrap();
            format!("'=a.txt:{line},reason {kind} at {line} ({line})\n")
        };
        std::fs::write(&file, format!("source,reason\n{}", (0..10_000).map(row).collect::<String>())).unwrap();
        let skips = serde_json::json!(Skips::read(file.path()).unwrap());
        let rows = |table: &str| skips[table]["rows"].as_array().unwrap().clone();
        assert_eq!((&skips["count"], rows("first").len()), (&10_000.into(), LISTED));
        assert_eq!(rows("first")[1][0], "=a.txt:1");
        assert_eq!(rows("reasons")[0][1], "5000");
        assert_eq!(rows("reasons")[MOST_REASONS..], [serde_json::json!(["other reasons", "4971"])]);
    }
}
