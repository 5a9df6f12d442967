//! Excel's `.xlsx`.

use std::num::NonZeroUsize;

use lowburn_data::text::{Benchmark, CorpusOptions};
use proptest::{prelude::*, sample::Index};

use crate::scratch::*;

const OFFICE: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const TABLE: &str = "id|text\n1|The ferry left at dawn.\n2|It came on Monday.";
const TEXTS: [&str; 2] = ["The ferry left at dawn.", "It came on Monday."];

/// The parts of a workbook whose sheets are given as lines of cells between bars. `¶` breaks a line in a cell.
fn parts(sheets: &[&str]) -> Vec<(String, String)> {
    let (mut parts, mut strings) = (Vec::new(), Vec::new());
    let (mut list, mut links) = (String::new(), String::new());
    for (sheet, number) in sheets.iter().zip(1..) {
        let rows: String = sheet.lines().zip(1..).map(|(line, number)| row(line, number, &mut strings)).collect();
        parts.push((
            format!("xl/worksheets/{number}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        ));
        list += &format!(r#"<sheet name="Page {number}" sheetId="{number}" r:id="r{number}"/>"#);
        links +=
            &format!(r#"<Relationship Id="r{number}" Type="{OFFICE}/worksheet" Target="worksheets/{number}.xml"/>"#);
    }
    let root = format!(r#"<Relationship Id="r0" Type="{OFFICE}/officeDocument" Target="xl/workbook.xml"/>"#);
    parts.extend([
        ("xl/sharedStrings.xml".into(), format!("<sst>{}</sst>", strings.concat())),
        ("xl/workbook.xml".into(), format!(r#"<workbook xmlns:r="{OFFICE}"><sheets>{list}</sheets></workbook>"#)),
        ("xl/_rels/workbook.xml.rels".into(), format!("<Relationships>{links}</Relationships>")),
        ("_rels/.rels".into(), format!("<Relationships>{root}</Relationships>")),
    ]);
    parts
}

fn row(line: &str, number: usize, strings: &mut Vec<String>) -> String {
    let cells = line.split('|').zip('A'..).filter(|(cell, _)| !cell.is_empty()).map(|(cell, column)| {
        let (kind, value) = match cell {
            "#N/A" => ("e", cell.to_owned()),
            _ if cell.parse::<f64>().is_ok() => ("n", cell.to_owned()),
            _ => {
                strings.push(format!("<si><t>{}</t></si>", cell.replace('¶', "\n")));
                ("s", (strings.len() - 1).to_string())
            }
        };
        format!(r#"<c r="{column}{number}" t="{kind}"><v>{value}</v></c>"#)
    });
    format!(r#"<row r="{number}">{}</row>"#, cells.collect::<String>())
}

fn workbook(sheets: &[&str]) -> Vec<u8> {
    zipped(&parts(sheets).iter().map(|(name, xml)| (name.as_str(), xml)).collect::<Vec<_>>())
}

#[test]
fn a_sheet_is_read_as_the_same_table_in_csv() {
    let sheets = [
        TABLE.to_owned(),
        TABLE.replace("id|text\n", ""),
        format!("|Our notes\n\n|{}", TABLE.replace('\n', "\n\n|")),
        TABLE.replace("at dawn", "at¶dawn") + "||7",
        TEXTS.join("\n"),
    ];
    for sheet in sheets {
        let corpus = open("a.xlsx", workbook(&[&sheet]));
        assert_eq!(texts(&corpus), TEXTS, "{sheet}");
        assert_eq!(corpus.skipped_count(), 0, "{sheet}");
    }
    let corpus = open("a.xlsx", workbook(&["text|id\n\"Two¶lines, he said.|1\n\n#N/A|2"]));
    assert_eq!(texts(&corpus), ["\"Two lines, he said."]);
    assert_eq!(skips(&corpus), ["row 4: the row has no text"]);

    let scratch = Scratch::new();
    let paths = [scratch.file("a.xlsx", workbook(&["A man sings.|A man is singing.|4.75"]))];
    let Benchmark::Pairs(rows) = Benchmark::open(&paths, &CorpusOptions::default()).unwrap() else { panic!() };
    assert!(rows.stream(None, 0).map(|pair| pair.unwrap().score).eq([4.75]));
}

#[test]
fn the_sheet_is_the_obvious_one_or_the_one_that_the_user_picks() {
    let corpus = open("a.xlsx", workbook(&["", "We made these up in May.", TABLE]));
    assert_eq!(texts(&corpus), TEXTS);
    assert!(has_note(&corpus, "sheet `Page 3`") && has_note(&corpus, "not read: `Page 2`"));
    let two = workbook(&["text\nIt is another one.", TABLE]);
    assert!(refusal("a.xlsx", &two).contains("1 `Page 1`, 2 `Page 2`; pick one by its number with --sheet"));
    assert_eq!(texts(&open_with("a.xlsx", &two, |options| options.reading.sheet = NonZeroUsize::new(2))), TEXTS);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_damaged_part_causes_no_panic(part: Index, at: Index, byte in prop::sample::select(&b"09AZ<>\"/ "[..])) {
        let parts = parts(&[TABLE]);
        let mut parts: Vec<_> = parts.iter().map(|(name, xml)| (name.as_str(), xml.clone().into_bytes())).collect();
        *at.get_mut(&mut part.get_mut(&mut parts).1) = byte;
        let scratch = Scratch::new();
        match Benchmark::open(&[scratch.file("a.xlsx", zipped(&parts))], &CorpusOptions::default()) {
            Ok(benchmark) => prop_assert!(!benchmark.notes().is_empty()),
            Err(error) => prop_assert!(error.to_string().contains("a.xlsx")),
        }
    }
}
