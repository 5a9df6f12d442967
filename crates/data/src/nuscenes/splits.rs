//! Named sets of scenes. The official ones are not in the data: the devkit lists them in its source.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::layout::Layout;
use crate::{Bytes, Error, Result};

/// The largest `splits.json`.
const MAX_FILE_BYTES: Bytes = Bytes::mib(4);

const OFFICIAL: [&str; 4] = ["train", "val", "mini_train", "mini_val"];
const MINI_TRAIN: [u16; 8] = [61, 553, 655, 757, 796, 1077, 1094, 1100];
const MINI_VAL: [u16; 2] = [103, 916];
#[rustfmt::skip]
const VAL: [RangeInclusive<u16>; 26] = [
    3..=3, 12..=18, 35..=36, 38..=39, 92..=110, 221..=221, 268..=278, 329..=332, 344..=346, 519..=524, 552..=565,
    625..=627, 629..=630, 632..=638, 770..=771, 775..=775, 777..=778, 780..=784, 794..=800, 802..=802, 904..=917,
    919..=931, 962..=963, 966..=969, 971..=972, 1059..=1073,
];

/// The splits that can be named for one folder of tables.
pub(super) struct Splits {
    /// From `splits.json`, each sorted. They take the place of official ones of the same name.
    custom: BTreeMap<String, Vec<String>>,
    /// The test scenes have tables of their own, and are all that those hold.
    is_test: bool,
}

impl Splits {
    pub fn read(layout: &Layout) -> Result<Self> {
        let (path, mut custom) = (layout.table("splits"), BTreeMap::<_, Vec<_>>::new());
        if let Ok(file) = path.metadata() {
            let remedy = r#"write it as {"my_split": ["scene-0001", "scene-0002"]}"#;
            if Bytes(file.len()) > MAX_FILE_BYTES {
                return Err(Error::invalid(path, format!("it is larger than the limit of {MAX_FILE_BYTES}"), remedy));
            }
            let text = std::fs::read_to_string(&path).map_err(Error::io(&path))?;
            let parsed = serde_json::from_str(text.trim_start_matches('\u{feff}'));
            custom = parsed.map_err(|cause| Error::invalid(&path, cause, remedy))?;
            custom.values_mut().for_each(|scenes| scenes.sort_unstable());
        }
        Ok(Self { custom, is_test: is_test(layout) })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let official = if self.is_test { &["test"][..] } else { &OFFICIAL };
        let official = official.iter().copied().filter(|name| !self.custom.contains_key(*name));
        self.custom.keys().map(String::as_str).chain(official)
    }

    pub fn has_own_pair(&self) -> bool {
        ["train", "val"].iter().all(|name| self.custom.contains_key(*name))
    }

    pub fn holds(&self, split: &str, scene: &str) -> bool {
        match self.custom.get(split) {
            Some(scenes) => scenes.binary_search_by(|listed| listed.as_str().cmp(scene)).is_ok(),
            None if self.is_test => split == "test",
            None => is_official(split, scene),
        }
    }
}

/// Whether a scene of trainval is in an official split.
pub(super) fn is_official(split: &str, scene: &str) -> bool {
    let digits = scene.strip_prefix("scene-").filter(|digits| digits.len() == 4);
    let Some(number) = digits.and_then(|digits| digits.parse().ok()) else { return false };
    let is_val = VAL.iter().any(|range| range.contains(&number));
    match split {
        "train" => !is_val,
        "val" => is_val,
        "mini_train" => MINI_TRAIN.contains(&number),
        "mini_val" => MINI_VAL.contains(&number),
        _ => false,
    }
}

/// The official training and validation splits that between them hold all of `scenes`, if there are such.
pub(super) fn official_pair(layout: &Layout, scenes: &[&str]) -> Option<[&'static str; 2]> {
    let covers = |pair: &[&str; 2]| scenes.iter().all(|scene| pair.iter().any(|split| is_official(split, scene)));
    let mini = layout.version.ends_with("mini").then_some(["mini_train", "mini_val"]);
    mini.into_iter().chain((!is_test(layout)).then_some(["train", "val"])).find(covers)
}

fn is_test(layout: &Layout) -> bool {
    layout.version.ends_with("-test")
}

/// The first few names, for a message.
pub(super) fn some_of(names: &[&str]) -> String {
    const SHOWN: usize = 6;
    match names.split_at_checked(SHOWN) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ if names.is_empty() => "none".to_owned(),
        _ => names.join(", "),
    }
}
