//! WebDataset shards: tar files in which `0001.jpg` has its label in `0001.cls` or `0001.json` beside it.

use std::{
    ffi::OsString,
    io::Read,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    Split,
    builder::{Builder, Label},
    classes::Blanks,
    names::{LABEL_COLUMNS, has_picture_extension, last_name},
    options::Options,
    store::Store,
    tree::{Tree, relative},
};
use crate::{Result, table::same_name};

/// The extensions of files that hold nothing but a label, and of others that accompany a picture.
const LABEL_FILES: &[&str] = &["cls", "cls.txt", "class", "label", "class.txt", "label.txt"];
const OTHER_FILES: &[&str] = &["json", "txt"];
/// The most that is read of a label file and of a JSON file.
const LABEL_BYTES: u64 = 1 << 10;
const JSON_BYTES: u64 = 256 << 10;
/// How many pictures are looked at to learn what accompanies them.
const TRIAL_PICTURES: usize = 16;

/// Where a shard keeps each picture's label.
pub(super) enum Labels {
    /// In the file with this extension.
    File(String),
    /// In the JSON file, under this key.
    Json(String),
    Absent,
}

impl Labels {
    /// `None` if the archive is no shard. Pictures with mere captions make one only if it `has_siblings`.
    pub(super) fn of(store: &Store, options: &Options, shard: &Path, has_siblings: bool) -> Option<Self> {
        let pictures = Tree::under(store, shard).files().filter(|file| has_picture_extension(file));
        let pictures: Vec<_> = pictures.take(TRIAL_PICTURES).collect();
        let has = |extension: &&str| pictures.iter().any(|picture| store.is_file(&companion(picture, extension)));
        let asked = options.label_column.as_deref().map(|asked| [asked]);
        let (extensions, keys) = asked.as_ref().map_or((LABEL_FILES, LABEL_COLUMNS), |asked| (asked, asked));
        let records: Vec<_> = pictures.iter().filter_map(|picture| record(store, picture)).collect();
        let key = |wanted: &&str| records.iter().flat_map(|record| record.keys()).find(|key| same_name(key, wanted));
        let is_flat = pictures.iter().all(|picture| picture.parent() == Some(shard));
        let file = extensions.iter().copied().find(has).map(|extension| Self::File(extension.to_owned()));
        file.or_else(|| keys.iter().find_map(key).cloned().map(Self::Json))
            .or_else(|| (has_siblings && is_flat && OTHER_FILES.iter().any(has)).then_some(Self::Absent))
    }

    fn text(&self, store: &Store, picture: &Path) -> Option<String> {
        match self {
            Self::File(extension) => {
                Some(contents(store, &companion(picture, extension), LABEL_BYTES)?.trim().to_owned())
            }
            Self::Json(key) => match record(store, picture)?.remove(key)? {
                Value::String(text) => Some(text.trim().to_owned()),
                plain @ (Value::Number(_) | Value::Bool(_)) => Some(plain.to_string()),
                _ => None,
            },
            Self::Absent => None,
        }
    }
}

/// Adds the samples of the open archive `shard`, which is called `within` inside the data set.
pub(super) fn read(
    store: &Store,
    options: &Options,
    shard: &Path,
    within: &str,
    labels: &Labels,
    index: &mut Builder,
) -> Result<()> {
    let source = match labels {
        Labels::File(extension) => format!("labels from the .{extension} files"),
        Labels::Json(key) => format!("labels from `{key}` in the .json files"),
        Labels::Absent => "no labels found".to_owned(),
    };
    index.understood(format!("WebDataset shards: {source} (--label-column); splits from the shards' names"));
    index.has_typed_labels = true;
    let split = Split::mentioned(within.as_ref()).unwrap_or(Split::Train);
    let blanks = Blanks::among([].into_iter(), options.exact_labels);
    for (folder, listing) in Tree::under(store, shard) {
        let Ok(listing) = listing else { continue };
        index.needs(listing.bytes());
        let within = format!("{within}/{}", relative(&folder, shard));
        for sample in listing.files.chunk_by(|one, next| parts(one).0 == parts(next).0) {
            let Some(name) = picture_of(sample, options.file_column.as_deref()) else { continue };
            let path = folder.join(name);
            match blanks.class_in(&labels.text(store, &path).unwrap_or_default()) {
                Ok(class) => index.add_file(store, &folder, &within, name, Label { class: Some(class), split })?,
                Err(reason) => index.leave_out(path.display(), reason),
            }
        }
    }
    Ok(())
}

/// Of a sample's files, the one with the `asked` extension, else its plainest picture: `1.jpg` before `1.mask.png`.
fn picture_of<'a>(sample: &'a [OsString], asked: Option<&str>) -> Option<&'a OsString> {
    let mut pictures = sample.iter().filter(|name| has_picture_extension(name.as_ref()));
    match asked {
        Some(asked) => pictures.find(|name| parts(name).1.eq_ignore_ascii_case(asked.trim_start_matches('.'))),
        None => pictures.min_by_key(|name| parts(name).1.contains('.')),
    }
}

/// A sample's key ends at the first point of a file's name.
fn parts(name: &OsString) -> (&str, &str) {
    let name = name.to_str().unwrap_or_default();
    name.split_once('.').unwrap_or((name, ""))
}

fn companion(picture: &Path, extension: &str) -> PathBuf {
    let name = last_name(picture);
    picture.with_file_name(format!("{}.{extension}", name.split('.').next().unwrap_or_default()))
}

fn record(store: &Store, picture: &Path) -> Option<serde_json::Map<String, Value>> {
    serde_json::from_str(&contents(store, &companion(picture, "json"), JSON_BYTES)?).ok()
}

/// The text of a file of at most `limit` bytes.
fn contents(store: &Store, path: &Path, limit: u64) -> Option<String> {
    store.length(path).filter(|&length| length <= limit)?;
    let mut text = String::new();
    store.open(path).ok()?.take(limit).read_to_string(&mut text).ok().map(|_| text)
}
