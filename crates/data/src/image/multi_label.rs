//! Pictures with any number of classes. The readers keep each label's text whole, and it is taken apart here.

use std::collections::{BTreeSet, HashMap, HashSet, hash_map::Entry};

use super::{classes, index::Index};
use crate::{Bytes, Error, Key, Result};

/// In the order in which they are looked for. The last two come last since names have them too.
const SEPARATORS: [&str; 4] = ["|", ";", ",", " "];
/// What a set of classes takes, beside four bytes for each of them; and what finding a picture again takes.
const SET_OVERHEAD: Bytes = Bytes(64);

/// Makes the index's classes the single ones that its labels name, and joins the samples of one picture.
pub(super) fn separate(index: &mut Index, are_typed: bool) -> Result<()> {
    let firsts = first_mentions(index);
    // Where each class has a row of its own, a comma or a space is part of a name.
    let likely = if firsts.is_empty() { &SEPARATORS[..] } else { &SEPARATORS[..2] };
    let separator = separator(index, if are_typed { likely } else { &[] });
    let mut places = HashMap::new();
    let mut place_of = |name: &str| {
        let next = places.len() as u32;
        *places.entry(name.to_owned()).or_insert(next)
    };
    let sets: Vec<Vec<u32>> =
        index.classes.iter().map(|text| names_in(text, separator.as_deref()).map(&mut place_of).collect()).collect();
    if places.is_empty() {
        return Err(Error::invalid(&index.root, "none of its pictures has a class", "check --label-column"));
    }
    let mut names = vec![String::new(); places.len()];
    places.into_iter().for_each(|(name, place)| names[place as usize] = name);
    (index.classes, index.class_sets) = (names, sets);
    if !index.options.exact_labels {
        merge_spellings(index, are_typed);
    }
    join_repeats(index, &firsts);
    for set in &mut index.class_sets {
        *set = BTreeSet::from_iter(set.drain(..)).into_iter().collect();
    }
    let without = (0..index.len() as u32).filter(|&id| index.classes_of(id).is_empty()).count();
    if without > 0 {
        index.notes.push(format!("{without} pictures name no class, and are taken to show none"));
    }
    index.held = index.held
        + index.class_sets.iter().map(|set| SET_OVERHEAD + Bytes(4) * set.len()).sum()
        + Bytes(4) * firsts.len();
    index.transient = index.transient + SET_OVERHEAD * index.len();
    Ok(())
}

/// Each sample whose picture an earlier one has too, and that one.
fn first_mentions(index: &Index) -> Vec<[u32; 2]> {
    let mut seen = HashMap::new();
    let first = |id: u32| match seen.entry(Key::new(index.sample(id).split as u64).named(&index.source(id))) {
        Entry::Occupied(first) => Some([id, *first.get()]),
        Entry::Vacant(place) => {
            place.insert(id);
            None
        }
    };
    (0..index.len() as u32).filter_map(first).collect()
}

/// The user's, or else the first of the `likely` ones that a cell has.
fn separator(index: &mut Index, likely: &[&str]) -> Option<String> {
    if index.options.label_separator.is_some() {
        return index.options.label_separator.clone();
    }
    let known: HashSet<&str> = index.options.known_classes.iter().map(String::as_str).collect();
    let may_list = |text: &&str| listed(text).is_none() && !known.contains(text);
    let cells = || index.classes.iter().map(|text| text.trim()).filter(may_list);
    let found = *likely.iter().find(|&&separator| cells().any(|text| text.contains(separator)))?;
    let shown = if found == " " { "spaces".into() } else { format!("`{found}`") };
    index.readings.push(format!("the classes in one cell are separated by {shown} (--label-separator)"));
    Some(found.into())
}

/// What is inside a list, and what separates its items: a reader's lines, or a list as Python or JSON prints it.
fn listed(text: &str) -> Option<(&str, &'static str)> {
    if text.contains('\n') {
        return Some((text, "\n"));
    }
    let inside =
        ["[]", "{}", "()"].iter().find_map(|pair| text.trim().strip_prefix(&pair[..1])?.strip_suffix(&pair[1..]))?;
    // NumPy prints no commas.
    Some((
        inside,
        if inside.contains(',') {
            ","
        } else if inside.contains(['\'', '"']) {
            "' '"
        } else {
            " "
        },
    ))
}

fn names_in<'a>(text: &'a str, separator: Option<&'a str>) -> impl Iterator<Item = &'a str> {
    let quotes: &[char] = if listed(text).is_some() && !text.contains('\n') { &['\'', '"'] } else { &[] };
    let (items, separator) = listed(text).unwrap_or((text, separator.unwrap_or("\n")));
    items.split(separator).map(move |name| name.trim().trim_matches(quotes)).filter(|name| !name.is_empty())
}

fn merge_spellings(index: &mut Index, are_typed: bool) {
    let mut counts = vec![0; index.classes.len()];
    (0..index.len() as u32).flat_map(|id| index.classes_of(id)).for_each(|&class| counts[class as usize] += 1);
    let merged = classes::merge(&index.classes, &counts, are_typed);
    index.class_sets.iter_mut().flatten().for_each(|class| *class = merged.places[*class as usize]);
    index.notes.extend(merged.notes);
    index.classes = merged.names;
}

/// Gives each picture's first sample the classes of its others.
fn join_repeats(index: &mut Index, firsts: &[[u32; 2]]) {
    let mut joined = HashMap::new();
    for &[repeat, first] in firsts {
        let both = [index.classes_of(first), index.classes_of(repeat)].concat();
        let set = *joined.entry(both).or_insert_with_key(|both| {
            index.class_sets.push(both.clone());
            index.class_sets.len() as u32 - 1
        });
        index.sample_mut(first).class = Some(set);
    }
    index.repeats = firsts.iter().map(|&[repeat, _]| repeat).collect();
    if !firsts.is_empty() {
        index.notes.push(format!("{} rows name a picture again, and add their classes to it", firsts.len()));
    }
}
