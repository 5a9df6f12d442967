//! Which columns of a Parquet shard hold the pictures and the labels. Folders such as `label=oak` count as columns.

use std::path::Path;

use super::{
    Split,
    names::{FILE_COLUMNS, LABEL_COLUMNS, ROW_NUMBER_COLUMNS, quote, unescaped},
    options::Options,
    shard_file::Shard,
};
use crate::{Error, Result, table::same_name};

const IMAGE_COLUMNS: &[&str] = &["image", "img", "picture", "photo"];
/// With the names of file columns and of row numbers, these tell the rows apart and so are no labels.
const ID_COLUMNS: &[&str] = &["id", "name", "key", "__key__", "url", "uid", "uuid"];
/// What Spark and pyarrow call the folder of the rows that have no value.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// Where the class of a shard's rows is.
#[derive(Clone)]
pub(super) enum Labels {
    Column(usize),
    /// All rows have this value, which is in the name of a folder.
    Partition(String),
}

pub(super) struct Columns {
    pub(super) image: usize,
    pub(super) labels: Option<Labels>,
    pub(super) split: Split,
    /// The name of the column or the partition that gives the labels.
    label_name: Option<String>,
}

impl Columns {
    /// For a shard that is called `within` inside the data set.
    pub(super) fn choose(shard: &Shard, within: &str, options: &Options) -> Result<Self> {
        let names = shard.columns();
        let pictures: Vec<_> = shard.picture_columns().into_iter().map(|column| (names[column], column)).collect();
        let Some((_, image)) = pick(&pictures, options.file_column.as_deref(), IMAGE_COLUMNS, &names) else {
            let cause =
                format!("its pictures may be in {}", quote(&pictures.iter().map(|(name, _)| name).collect::<Vec<_>>()));
            return Err(Error::invalid(shard.path, cause, "pick one of these columns with --file-column"));
        };
        let partitions = partitions(shard.path);
        let mut candidates: Vec<_> =
            shard.plain_columns().into_iter().map(|column| (names[column], Labels::Column(column))).collect();
        candidates.extend(partitions.iter().map(|(key, value)| (key.as_str(), Labels::Partition(value.clone()))));
        let chosen = pick_label(shard, &candidates, options.label_column.as_deref());
        // A class may be called `train` or `test`.
        let is_label = |part: &str| {
            chosen.as_ref().is_some_and(|(name, _)| part.split_once('=').is_some_and(|(key, _)| key == *name))
        };
        let way: Vec<_> = within.split('/').filter(|part| !is_label(part)).collect();
        let split = Split::mentioned(way.join("/").as_ref()).unwrap_or(Split::Train);
        if chosen.is_none() && !options.unlabelled && split != Split::Test {
            let all: Vec<_> = names.iter().copied().chain(partitions.iter().map(|(key, _)| key.as_str())).collect();
            let cause = match &options.label_column {
                Some(asked) => format!("none of its columns ({}) is a column of labels called `{asked}`", quote(&all)),
                None => format!("none of its columns ({}) is clearly the label", quote(&all)),
            };
            return Err(Error::invalid(shard.path, cause, "pick one with --label-column"));
        }
        let (label_name, labels) = chosen.map(|(name, labels)| (name.to_owned(), labels)).unzip();
        Ok(Self { image, labels, split, label_name })
    }

    pub(super) fn label_column(&self) -> Option<usize> {
        match self.labels {
            Some(Labels::Column(column)) => Some(column),
            _ => None,
        }
    }

    /// Says which columns are used for what. It is the same for all shards of one data set.
    pub(super) fn describe(&self, shard: &Shard, are_labels_used: bool) -> String {
        let names = shard.columns();
        let mut line = format!("Parquet shards: pictures from `{}` (--file-column)", names[self.image]);
        let Some(name) = self.label_name.as_ref().filter(|_| are_labels_used) else { return line };
        let source =
            if self.label_column().is_some() { format!("`{name}`") } else { format!("the folders `{name}=…`") };
        line += &format!("; labels from {source} (--label-column); splits from the shards' names");
        let is_unused = |&(at, _): &(usize, &str)| at != self.image && Some(at) != self.label_column();
        let unused: Vec<_> = names.into_iter().enumerate().filter(is_unused).map(|(_, name)| name).collect();
        if unused.is_empty() { line } else { format!("{line}; columns not used: {}", quote(&unused)) }
    }
}

/// A column with class names in the schema comes first. Where none has a usual name, ids and splits are passed over.
fn pick_label<'a>(shard: &Shard, candidates: &[(&'a str, Labels)], asked: Option<&str>) -> Option<(&'a str, Labels)> {
    let keeping = |keep: &dyn Fn(&str, &Labels) -> bool| {
        candidates.iter().filter(|(name, labels)| keep(name, labels)).cloned().collect::<Vec<_>>()
    };
    let described =
        keeping(&|_, labels| matches!(*labels, Labels::Column(column) if shard.class_names(column).is_some()));
    let telling = keeping(&|name, labels| {
        let is_id = [ID_COLUMNS, FILE_COLUMNS, ROW_NUMBER_COLUMNS].concat().iter().any(|id| same_name(id, name));
        !is_id
            && !matches!(labels, Labels::Partition(value) if Split::named(value).is_some() && same_name(name, "split"))
    });
    let all = shard.columns();
    let is_partitioned = telling.iter().any(|(_, labels)| matches!(labels, Labels::Partition(_)));
    let mut likely = telling.clone();
    likely.retain(|(_, labels)| {
        !is_partitioned && matches!(*labels, Labels::Column(column) if !shard.is_rarely_a_label(column))
    });
    [&described[..], candidates, &telling, &likely]
        .into_iter()
        .find_map(|among| pick(among, asked, LABEL_COLUMNS, &all))
}

/// The one of `candidates` that is `asked` for, by name or by its number among `all`. Without that, the one with the
/// earliest of the `usual` names, or else the only one.
fn pick<'a, T: Clone>(
    candidates: &[(&'a str, T)],
    asked: Option<&str>,
    usual: &[&str],
    all: &[&str],
) -> Option<(&'a str, T)> {
    let named = |wanted: &str| candidates.iter().find(|(name, _)| same_name(name, wanted));
    let found = match asked {
        Some(asked) => named(asked).or_else(|| named(all.get(asked.parse::<usize>().ok()?.checked_sub(1)?)?)),
        None => usual.iter().find_map(|name| named(name)).or(candidates.first().filter(|_| candidates.len() == 1)),
    };
    found.cloned()
}

/// The keys and values of the `key=value` folders that a shard lies in.
fn partitions(shard: &Path) -> Vec<(String, String)> {
    let pair = |folder: &Path| {
        let (key, value) = folder.file_name()?.to_str()?.split_once('=')?;
        Some((key.to_owned(), if value == NO_VALUE { String::new() } else { unescaped(value).into_owned() }))
    };
    shard.ancestors().skip(1).map_while(pair).collect()
}
