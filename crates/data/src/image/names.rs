//! What the name of a file, a folder or a label means, and the order of names.

use std::{borrow::Cow, cmp::Ordering, fmt::Write, path::Path};

use super::Split;
use crate::Encoding;

/// Column names that hold a class, best first.
pub(super) const LABEL_COLUMNS: &[&str] = &[
    "label",
    "labels",
    "class",
    "class_name",
    "label_name",
    "category",
    "target",
    "fine_label",
    "class_id",
    "label_id",
    "category_id",
    "choice",
];

/// Column names that hold a file's name, best first.
pub(super) const FILE_COLUMNS: &[&str] =
    &["file_name", "file", "path", "file_path", "image", "image_path", "img_path", "image_name", "img", "image_id"];

/// Columns that number the rows. pandas writes its index under an empty name, and names that when it reads it back.
pub(super) const ROW_NUMBER_COLUMNS: &[&str] =
    &["", "index", "Unnamed: 0", "Unnamed: 0.1", "level_0", "__index_level_0__", "row", "row_nr"];

const ARCHIVE_EXTENSIONS: &[&str] =
    &[".zip", ".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".tar.zst"];

/// The extensions that are tried for a name that has none.
pub(super) const USUAL_EXTENSIONS: &[&str] = &["jpg", "png", "jpeg", "tif", "JPG", "JPEG"];

/// Includes formats that cannot be decoded, so that such a file is listed as skipped and not passed over.
const PICTURE_EXTENSIONS: &[&str] = &[
    "jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "heic", "heif", "avif", "jxl", "jp2",
    "ppm", "pgm", "pbm", "pnm", "tga", "psd", "exr", "dcm", "dng", "cr2", "cr3", "nef", "arw",
];

impl Split {
    /// The split that `name` stands for, in any letter case.
    pub(super) fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "train" | "training" => Some(Self::Train),
            "val" | "valid" | "validation" | "dev" => Some(Self::Validation),
            "test" | "testing" => Some(Self::Test),
            _ => None,
        }
    }

    /// The split that a folder stands for: its plain name, or one such as `training_set`, `seg_test` or `val2017`.
    pub(super) fn of_folder(folder: &Path) -> Option<Self> {
        const FILLERS: &[&str] = &["", "set", "data", "dataset", "images", "imgs", "img", "photos", "seg", "split"];
        let name = last_name(folder).to_lowercase();
        let name = without_archive_extension(&name).unwrap_or(&name);
        let mut words = name.split(|letter: char| !letter.is_alphabetic()).filter(|word| !FILLERS.contains(word));
        let only = words.next().filter(|_| words.next().is_none())?;
        FILLERS.iter().find_map(|filler| Self::named(only.strip_suffix(filler)?))
    }

    /// The split that starts or ends `name`, as in `pets_train` or `ValPets`, and the letters that remain.
    pub(super) fn affixed(name: &str) -> Option<(Self, String)> {
        const WORDS: [&str; 8] = ["training", "train", "validation", "valid", "val", "dev", "testing", "test"];
        let letters: String = name.to_lowercase().chars().filter(|letter| letter.is_alphabetic()).collect();
        WORDS.into_iter().find_map(|word| {
            let rest = letters.strip_suffix(word).or_else(|| letters.strip_prefix(word))?;
            Some((Self::named(word)?, rest.to_owned()))
        })
    }

    /// The word for it in a message.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Train => "training",
            Self::Validation => "validation",
            Self::Test => "test",
        }
    }

    /// The split named in the last part of `path` to name one, as in `data/train-00000-of-00003.parquet`.
    /// A name such as `train_val.csv` is for training.
    pub(super) fn mentioned(path: &Path) -> Option<Self> {
        path.iter().rev().find_map(|part| {
            let part = part.to_string_lossy();
            part.split(|letter: char| !letter.is_alphabetic()).filter_map(Self::named).min_by_key(|&split| split as u8)
        })
    }
}

pub(super) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

pub(super) fn has_picture_extension(path: &Path) -> bool {
    has_extension(path, PICTURE_EXTENSIONS)
}

/// `name` without its extension, if that is an archive's.
pub(super) fn without_archive_extension(name: &str) -> Option<&str> {
    ARCHIVE_EXTENSIONS.iter().find_map(|extension| {
        let (stem, end) = name.split_at_checked(name.len().checked_sub(extension.len())?)?;
        end.eq_ignore_ascii_case(extension).then_some(stem)
    })
}

/// A name as text. One that is not UTF-8 is read in `encoding`; without that its bytes are written as in `caf%E9`, so
/// that different names stay different.
pub(super) fn spelled(name: &[u8], encoding: Option<Encoding>) -> Cow<'_, str> {
    match (str::from_utf8(name), encoding) {
        (Ok(text), _) => text.into(),
        (Err(_), Some(encoding)) => encoding.decode(name).into(),
        (Err(_), None) => {
            let mut text = String::new();
            for &byte in name {
                let _ = if byte.is_ascii() { text.write_char(byte.into()) } else { write!(text, "%{byte:02X}") };
            }
            text.into()
        }
    }
}

/// Undoes the escapes of an address, such as `%20`. Text that they do not turn into UTF-8 stays as it is.
pub(super) fn unescaped(text: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(text).decode_utf8().unwrap_or(text.into())
}

/// The last part of `path` as text.
pub(super) fn last_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The file's name without its extension, in lower case.
pub(super) fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether a system or a tool made this file or folder for itself.
pub(super) fn is_litter(name: &str) -> bool {
    const LITTER: &[&str] = &["__MACOSX", "Thumbs.db", "@eaDir", "$RECYCLE.BIN", "System Volume Information"];
    name.starts_with('.') || LITTER.iter().any(|litter| name.eq_ignore_ascii_case(litter))
}

/// Orders as timm orders classes: runs of digits by their value, so 2 comes before 10, and ignoring letter case.
pub(super) fn natural_order(one: &str, other: &str) -> Ordering {
    let (mut left, mut right) = (one, other);
    while !left.is_empty() || !right.is_empty() {
        let words = [&mut left, &mut right].map(|rest| take_run(rest, false));
        let [a, b] = [&mut left, &mut right].map(|rest| take_run(rest, true).trim_start_matches('0'));
        let [first, second] = words.map(|word| word.chars().flat_map(char::to_lowercase));
        let order = first.cmp(second).then_with(|| (a.len(), a).cmp(&(b.len(), b)));
        if order.is_ne() {
            return order;
        }
    }
    one.cmp(other)
}

fn take_run<'a>(rest: &mut &'a str, digits: bool) -> &'a str {
    let run;
    (run, *rest) = rest.split_at(rest.find(|letter: char| letter.is_ascii_digit() != digits).unwrap_or(rest.len()));
    run
}

/// `names` in backticks for a message, cut short where there are many.
pub(super) fn quote<T: AsRef<str>>(names: &[T]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{}`", name.as_ref())).collect();
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    shown.join(", ") + &more
}
