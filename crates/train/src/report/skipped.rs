//! What the page says of `skipped.csv`, which may have millions of rows.

use std::{cmp::Reverse, collections::BTreeMap, path::Path};

use serde::Serialize;

use super::{clip, exhibit::Table};
use crate::run::as_text;

const LISTED: usize = 200;
/// Reasons may hold a sample's own figures, so there can be as many as samples.
const MOST_REASONS: usize = 30;

#[derive(Serialize)]
pub(super) struct Skips {
    count: u64,
    reasons: Table,
    first: Table,
}

impl Skips {
    pub(super) fn read(path: &Path) -> csv::Result<Self> {
        let mut file = csv::ReaderBuilder::new().flexible(true).from_path(path)?;
        let (mut count, mut others) = (0, 0);
        let (mut reasons, mut first) = (BTreeMap::<String, u64>::new(), Vec::new());
        let mut row = csv::ByteRecord::new();
        while file.read_byte_record(&mut row)? {
            let cell = |column| clip(unguarded(&String::from_utf8_lossy(row.get(column).unwrap_or_default())));
            let mut reason = cell(1);
            count += 1;
            if first.len() < LISTED {
                first.push(vec![cell(0), reason.clone()]);
            }
            // What follows in brackets is the sample's own detail.
            reason.truncate(reason.find(" (").unwrap_or(reason.len()));
            if reasons.len() < MOST_REASONS || reasons.contains_key(&reason) {
                *reasons.entry(reason).or_default() += 1;
            } else {
                others += 1;
            }
        }
        let mut reasons = Vec::from_iter(reasons);
        reasons.sort_by_key(|&(_, count)| Reverse(count));
        reasons.extend((others > 0).then(|| ("other reasons".into(), others)));
        let reasons = reasons.into_iter().map(|(reason, count)| vec![reason, count.to_string()]).collect();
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

    #[test]
    fn a_long_list_is_counted_whole_and_kept_in_part() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let row =
            |line: u32| format!("'=a.txt:{line},reason {} ({line})\n", if line.is_multiple_of(2) { 0 } else { line });
        std::fs::write(&file, format!("source,reason\n{}", (0..10_000).map(row).collect::<String>())).unwrap();
        let skips = serde_json::json!(Skips::read(file.path()).unwrap());
        let rows = |table: &str| skips[table]["rows"].as_array().unwrap().clone();
        assert_eq!((&skips["count"], rows("first").len()), (&10_000.into(), LISTED));
        assert_eq!(rows("first")[1][0], "=a.txt:1");
        assert_eq!(rows("reasons")[0][1], "5000");
        assert_eq!(rows("reasons")[MOST_REASONS..], [serde_json::json!(["other reasons", "4971"])]);
    }
}
