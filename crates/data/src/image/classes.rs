//! Which labels name no class, and which are spellings of one class.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use super::names::quote;
use crate::table;

/// How pandas, spreadsheets and databases write that there is no value.
const NO_VALUE: &[&str] = &[
    "NaN", "nan", "NAN", "-nan", "<NA>", "N/A", "n/a", "NULL", "\\N", "#N/A", "#NA", "#NV", "#N/D", "#N/B", "#NULL!",
    "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#DIV/0!",
];
/// These mean the same, except among codes such as `EU`, where `NA` is one more.
const LIKELY_NO_VALUE: &[&str] = &["NA", "null"];
/// These mean the same among numbers. Among words they may be a class, as `None` is among kinds of defect.
const PERHAPS_NO_VALUE: &[&str] = &["None", "none", "?", "-", "--", "\u{2013}", "\u{2014}"];
const KEEP_APART: &str = "--exact-labels keeps them apart";

/// Tells the cells of one column that name no class.
#[derive(Clone, Copy)]
pub(super) struct Blanks {
    exact: bool,
    among_codes: bool,
    among_numbers: bool,
}

impl Blanks {
    /// For a column that starts with these cells.
    pub(super) fn among<'a>(cells: impl Iterator<Item = &'a str>, exact: bool) -> Self {
        let is_mark =
            |cell: &&str| [NO_VALUE, LIKELY_NO_VALUE, PERHAPS_NO_VALUE].iter().any(|list| list.contains(cell));
        let labels: Vec<_> = cells.filter(|cell| !is_mark(cell)).collect();
        let is_code = |cell: &&str| cell.len() == 2 && cell.bytes().all(|letter| letter.is_ascii_uppercase());
        let among_numbers = !labels.is_empty() && labels.iter().all(|cell| table::number(cell).is_some());
        Self { exact, among_codes: !labels.is_empty() && labels.iter().all(is_code), among_numbers }
    }

    /// The class that a cell names, or the reason to leave its picture out.
    pub(super) fn class_in(self, cell: &str) -> Result<&str, String> {
        let is_blank = table::number(cell) == Some(-1.0)
            || NO_VALUE.contains(&cell)
            || !self.among_codes && LIKELY_NO_VALUE.contains(&cell)
            || self.among_numbers && PERHAPS_NO_VALUE.contains(&cell);
        match cell {
            "" => Err("it has no label".to_owned()),
            _ if is_blank && !self.exact => {
                Err(format!("it has no label (`{cell}`; --exact-labels makes that a class)"))
            }
            _ => Ok(cell),
        }
    }
}

/// The classes that remain of some spellings.
pub(super) struct Merged {
    pub(super) names: Vec<String>,
    /// For each spelling, its place in `names`.
    pub(super) places: Vec<u32>,
    pub(super) notes: Vec<String>,
}

/// Each class keeps the plainest of its spellings, and of those the one with the highest of `counts`.
pub(super) fn merge(spellings: &[String], counts: &[u64], are_typed: bool) -> Merged {
    let groups = groups(spellings, |name| if are_typed { typed_form(name) } else { printed_form(name) });
    let mut merged = Merged { names: Vec::new(), places: vec![0; spellings.len()], notes: Vec::new() };
    for (place, group) in (0..).zip(&groups) {
        let is_plain = |name: &str| printed_form(name) == name && whole_number(name).is_none();
        let best = group.iter().rev().max_by_key(|&&at| (is_plain(&spellings[at]), counts[at]));
        merged.names.extend(best.map(|&at| spellings[at].clone()));
        group.iter().for_each(|&at| merged.places[at] = place);
    }
    merged
        .notes
        .extend(describe(&groups, spellings).map(|alike| format!("{alike} are read as one class; {KEEP_APART}")));
    merged.notes.extend(doubts(&merged.names, are_typed));
    merged
}

/// Finds a class among `names`: as it is spelled, or else by the only name that is another spelling of it.
pub(super) fn finder(names: &[String], exact: bool) -> impl Fn(&str) -> Option<u32> {
    let spelled: HashMap<_, _> = names.iter().enumerate().rev().map(|(at, name)| (name.as_str(), at as u32)).collect();
    let lone = groups(names, typed_form).into_iter().filter(|group| group.len() == 1 && !exact);
    let alike: HashMap<_, _> = lone.map(|group| (typed_form(&names[group[0]]), group[0] as u32)).collect();
    move |name| spelled.get(name).or_else(|| alike.get(&typed_form(name))).copied()
}

/// What to point out about classes that stay as they are.
fn doubts(names: &[String], are_typed: bool) -> impl Iterator<Item = String> {
    let rough_form = |name: &str| {
        name.to_lowercase().replace([' ', '_'], "").trim_start_matches('0').trim_end_matches(['.', ',', ';']).to_owned()
    };
    let alike = describe(&groups(names, rough_form), names);
    let alike = alike.map(|alike| format!("warning: {alike} are different classes; if they are one, spell them alike"));
    let is_mark = |name: &&String| [LIKELY_NO_VALUE, PERHAPS_NO_VALUE].iter().any(|list| list.contains(&name.as_str()));
    let mark = names.iter().find(is_mark).filter(|_| are_typed);
    let mark = mark.map(|name| format!("warning: `{name}` is a class; if it means no label, empty those cells"));
    let has_raw_bytes = |name: &&String| {
        name.split('%')
            .skip(1)
            .any(|rest| matches!(rest.as_bytes(), [b'8' | b'9' | b'A'..=b'F', b'0'..=b'9' | b'A'..=b'F', ..]))
    };
    let garbled = names.iter().find(has_raw_bytes).filter(|_| !are_typed).map(|name| {
        format!("warning: names such as `{name}` are not UTF-8; give --encoding theirs, such as gbk or windows-1252")
    });
    alike.into_iter().chain(mark).chain(garbled)
}

/// The places of the names that have the same `form`, in order of appearance.
fn groups(names: &[String], form: impl Fn(&str) -> String) -> Vec<Vec<usize>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<usize>>::new());
    for (at, name) in names.iter().enumerate() {
        let place = *places.entry(form(name)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(at);
    }
    groups
}

/// Names the first few groups that have several members.
fn describe(groups: &[Vec<usize>], names: &[String]) -> Option<String> {
    const SHOWN: usize = 4;
    let several: Vec<_> = groups.iter().filter(|group| group.len() > 1).collect();
    let listed = |group: &&Vec<usize>| quote(&group.iter().map(|&at| &names[at]).collect::<Vec<_>>());
    let shown: Vec<_> = several.iter().take(SHOWN).map(listed).collect();
    let more = if several.len() > SHOWN { format!("; and {} more such", several.len() - SHOWN) } else { String::new() };
    (!shown.is_empty()).then(|| format!("the labels {}{more}", shown.join("; and ")))
}

/// The same for names that look the same in print: however accents are composed, and whichever spaces there are.
fn printed_form(name: &str) -> String {
    let visible: String = name.nfc().filter(|letter| !matches!(letter, '\0' | '\u{200b}' | '\u{feff}')).collect();
    visible.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The same, too, whatever the letter case and the width of digits, and for a whole number with or without decimals.
/// A single letter keeps its case, as handwriting has both `a` and `A`.
fn typed_form(name: &str) -> String {
    let narrow = |letter: char| match letter {
        '\u{ff01}'..='\u{ff5e}' => char::from((u32::from(letter) - 0xfee0) as u8),
        _ => letter,
    };
    let name: String = printed_form(name).chars().map(narrow).collect();
    match whole_number(&name) {
        Some(whole) => whole.to_owned(),
        None if name.chars().count() == 1 => name,
        None => name.to_lowercase(),
    }
}

/// `7` for `7.0` and `7,00`. Three zeros may be thousands.
fn whole_number(name: &str) -> Option<&str> {
    let (whole, zeros) = name.split_once(['.', ','])?;
    let is_whole =
        whole.parse::<i64>().is_ok() && !matches!(zeros.len(), 0 | 3) && zeros.bytes().all(|digit| digit == b'0');
    is_whole.then_some(whole)
}
