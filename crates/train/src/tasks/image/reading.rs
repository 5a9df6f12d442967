//! The flags that take the place of guesses about pictures and their labels, and the telling of those guesses.

use std::path::{self, PathBuf};

use lowburn_data::{
    Bytes,
    image::{self, ImageSet},
    pixels::Alpha,
};
use serde::{Serialize, Serializer};

use crate::{
    Result,
    cli::flags::one_of,
    tasks::{note, reading::ReadingFlags},
};

/// What the process holds beside the pages of a Parquet file while it reads them. Pages this small are always read.
const BESIDE_PAGES: Bytes = Bytes::mib(64);

#[derive(clap::Args, Serialize)]
pub(super) struct DataFlags {
    /// The column that names or holds the pictures, by name or by number from 1 [default: the one that fits]
    #[arg(long, value_name = "NAME")]
    file_column: Option<String>,
    /// The column of the labels, or a list of one column for each class [default: `label` or the like, or the only one]
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// The column that gives each row's split, or none [default: `split`, `is_valid` or the like]
    #[arg(long, value_name = "NAME")]
    split_column: Option<String>,
    /// The folder or archive that holds the pictures of a label file [default: that file's folder]
    #[arg(long, value_name = "DIR")]
    #[serde(serialize_with = "absolute")]
    root: Option<PathBuf>,
    /// Take for classes the folders this many levels inside --data, and use no table there
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=16))]
    class_level: Option<u32>,
    /// Make a class of every label as it is spelled, even of -1 and NaN
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    exact_labels: bool,
    /// Let a picture have any number of classes: in one cell, in columns of 0 and 1, or in a row for each
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) multi_label: bool,
    /// What stands between the classes in one cell, with --multi-label [default: the first of | ; , and a space that occurs]
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    label_separator: Option<String>,
    /// Drop transparency, or lay pictures on white or black [default: auto, which drops it unless that erases a drawing]
    #[arg(long, value_parser = one_of::<Alpha>(&["auto", "drop", "white", "black"]), ignore_case = true)]
    alpha: Option<Alpha>,
    /// The values that are black and white in pictures of more than 8 bits [default: by each picture's values]
    #[arg(long, value_name = "BLACK,WHITE", value_parser = value_range, allow_hyphen_values = true)]
    #[serde(serialize_with = "as_typed")]
    value_range: Option<[f32; 2]>,
    #[command(flatten)]
    #[serde(flatten)]
    tables: ReadingFlags,
}

impl DataFlags {
    /// Indexes `paths` inside the `budget` of the host, if there is one, and tells the user how they were understood.
    /// `classes` are those known so far, or `None` if the pictures need no labels.
    pub(super) fn open(
        &self,
        paths: &[PathBuf],
        classes: Option<&[String]>,
        budget: Option<Bytes>,
    ) -> Result<ImageSet> {
        let (mut options, labelled) = (image::Options::default(), classes.is_some());
        options.unlabelled = !labelled;
        options.known_classes = classes.unwrap_or_default().into();
        options.file_column.clone_from(&self.file_column);
        options.label_column.clone_from(&self.label_column);
        options.split_column.clone_from(&self.split_column);
        options.root.clone_from(&self.root);
        options.class_level = self.class_level.map(|level| level as usize);
        options.exact_labels = self.exact_labels;
        options.multi_label = self.multi_label;
        options.label_separator.clone_from(&self.label_separator);
        if self.label_separator.is_some() && !self.multi_label && labelled {
            note("warning: --label-separator has no effect without --multi-label");
        }
        options.reading = self.tables.reading();
        options.rendering.alpha = self.alpha.unwrap_or_default();
        options.rendering.range = self.value_range;
        options.page_memory = budget.map(|budget| Bytes(budget.0.saturating_sub(BESIDE_PAGES.0)).max(BESIDE_PAGES));
        let set = ImageSet::open_with(paths, &options)?;
        set.readings().iter().chain(set.notes()).for_each(note);
        Ok(set)
    }
}

fn value_range(text: &str) -> Result<[f32; 2], String> {
    let number = |part: &str| part.trim().parse().ok().filter(|value: &f32| value.is_finite());
    let range = text.split_once(',').and_then(|(black, white)| Some([number(black)?, number(white)?]));
    range.filter(|[black, white]| black < white).ok_or_else(|| "it must be two rising numbers, such as 0,4095".into())
}

fn as_typed<S: Serializer>(range: &Option<[f32; 2]>, serializer: S) -> Result<S::Ok, S::Error> {
    range.map(|[black, white]| format!("{black},{white}")).serialize(serializer)
}

/// So that config.toml works from any folder.
fn absolute<S: Serializer>(root: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    root.as_ref().map(|root| path::absolute(root).unwrap_or_else(|_| root.clone())).serialize(serializer)
}
