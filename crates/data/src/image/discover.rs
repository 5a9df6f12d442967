//! Works out what kind of data set a path is, and hands it to that kind's reader.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    Split,
    builder::{Builder, Label},
    folders::Layout,
    index::Index,
    labels::{self, LabelFile, Search},
    lists::{Lists, is_metadata},
    names::{has_extension, last_name, quote},
    options::Options,
    shards,
    store::{Store, has_archive_extension},
    tree::{Tree, holds_pictures, relative},
    webdataset,
};
use crate::{Error, Result, table};

/// How many archives may lie one in another. ImageNet has a tar file for each class inside that of its split.
const NESTING: usize = 3;

/// Indexes all of `paths` as one data set.
pub(super) fn index(paths: &[PathBuf], options: &Options) -> Result<Index> {
    if paths.is_empty() {
        return Err(Error::invalid("the data", "no path is given", "name a folder or a file of pictures"));
    }
    let real = paths.iter().map(|path| fs::canonicalize(path).map_err(Error::io(path))).collect::<Result<Vec<_>>>()?;
    let (store, index) = (Store::new(options.reading.encoding), Builder::new(&real, options));
    let mut reader = Reader { store, options, index, alone: paths.len() == 1 };
    reader.open_root()?;
    for (number, path) in paths.iter().enumerate() {
        if !options.unlabelled && real[..number].contains(&real[number]) {
            reader.index.note(format!("{} is given twice, and read once", path.display()));
            continue;
        }
        reader.read(path)?;
        // Among the files that a shell pattern brings to be predicted, a bad one is only skipped.
        if !options.unlabelled {
            reader.index.check_usable(path)?;
        }
    }
    let Reader { store, mut index, .. } = reader;
    if options.unlabelled {
        index.check_usable(&paths[0])?;
    }
    if store.copied > 0 {
        let copied = format!("Archives that cannot be read in place, and are unpacked to the cache: {}", store.copied);
        index.understood(copied);
    }
    index.finish(&paths[0], store.peak)
}

struct Reader<'a> {
    store: Store,
    options: &'a Options,
    index: Builder,
    /// Whether the data set is one path.
    alone: bool,
}

impl Reader<'_> {
    fn open_root(&mut self) -> Result<()> {
        let Some(root) = &self.options.root else { return Ok(()) };
        match fs::metadata(root).map_err(Error::io(root))?.is_dir() {
            true => Ok(()),
            false if self.store.is_archive(root) => self.store.mount(root),
            false => Err(Error::invalid(root, "is a file", "give --root the folder or the archive of the pictures")),
        }
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        if path.is_dir() {
            self.read_folder(path)
        } else if !path.is_file() {
            Err(Error::invalid(path, "is a pipe or a device", "save the data to a file and name that"))
        } else if self.store.is_picture(path) {
            self.read_picture(path)
        } else if self.store.is_archive(path) {
            self.store.mount(path)?;
            if !self.read_as_shard(path, &name_with_folder(path), !self.alone)? {
                self.read_folder(path)?;
            }
            Ok(())
        } else if (has_extension(path, &["parquet"]) || table::is_parquet(path)?) && !self.is_table(path) {
            shards::read(&self.store, self.options, path, &last_name(path), &mut self.index)
        } else {
            self.read_label_file(path)
        }
    }

    fn is_table(&self, parquet: &Path) -> bool {
        is_metadata(parquet) || shards::lacks_pictures(&self.store, parquet)
    }

    fn read_picture(&mut self, path: &Path) -> Result<()> {
        if self.index.is_labelled() {
            return Err(Error::invalid(path, "is one picture, with no label", "name the folder of class folders"));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        self.index.add_file(&self.store, folder, "", path.file_name().unwrap_or_default(), Label::NONE)
    }

    /// Its pictures may still be packed in archives beside it.
    fn read_label_file(&mut self, path: &Path) -> Result<()> {
        let search = Search::new(&self.store, self.options);
        let failure = match LabelFile::open(&search, path) {
            Ok(file) => return labels::read(file, &mut self.index),
            Err(failure) => failure,
        };
        drop(search);
        let beside = self.options.root.as_deref().or(path.parent()).unwrap_or(Path::new(""));
        // Unpacking any archive that happens to lie here could take long, so only those read in place are tried.
        let archives: Vec<_> =
            self.store.files_in(beside).filter(|file| has_extension(file, &["zip", "tar"])).collect();
        if archives.iter().filter(|archive| self.store.mount(archive).is_ok()).count() == 0 {
            return Err(failure);
        }
        labels::read(LabelFile::open(&Search::new(&self.store, self.options), path)?, &mut self.index)
    }

    fn read_folder(&mut self, root: &Path) -> Result<()> {
        let read_shards = self.open_archives(root)?;
        if self.options.unlabelled {
            return self.read_any_folder(root);
        } else if read_shards && !holds_pictures(&self.store, root) {
            return Ok(());
        }
        let name = self.store.name(root);
        if !self.alone && Split::mentioned(name.as_ref()).is_some_and(|split| split != Split::Train) {
            let remedy = "give it to --val to validate on it";
            self.index
                .note(format!("{} is named beside other data, so it is no split of its own; {remedy}", root.display()));
        }
        self.read_labelled_folder(root)
    }

    /// Opens the archives in a folder that has no pictures outside them. Says whether some were WebDataset shards.
    fn open_archives(&mut self, root: &Path) -> Result<bool> {
        let mut read_shards = false;
        for _ in 0..NESTING {
            if read_shards || holds_pictures(&self.store, root) || !self.parquet_shards(root).is_empty() {
                break;
            }
            let archives: Vec<_> =
                Tree::under(&self.store, root).files().filter(|file| has_archive_extension(file)).collect();
            for archive in &archives {
                self.store.mount(archive)?;
                let within = format!("{}/{}", plain_split_name(root), relative(archive, root));
                read_shards |= self.read_as_shard(archive, &within, archives.len() > 1)?;
            }
        }
        let closed = self.store.files_in(root).filter(|file| has_archive_extension(file) && !read_shards);
        if let closed @ [_, ..] = &closed.map(|file| last_name(&file)).collect::<Vec<_>>()[..] {
            self.index.note(format!(
                "{}: there are other pictures, so these archives are not used: {}",
                root.display(),
                quote(closed)
            ));
        }
        Ok(read_shards)
    }

    /// Reads and closes the open `archive` if it is a WebDataset shard, and says whether it was.
    fn read_as_shard(&mut self, archive: &Path, within: &str, has_siblings: bool) -> Result<bool> {
        let is_wanted = !self.options.unlabelled && self.options.class_level.is_none();
        let labels = is_wanted.then(|| webdataset::Labels::of(&self.store, self.options, archive, has_siblings));
        let Some(labels) = labels.flatten() else { return Ok(false) };
        webdataset::read(&self.store, self.options, archive, within, &labels, &mut self.index)?;
        self.store.unmount(archive);
        Ok(true)
    }

    fn read_any_folder(&mut self, root: &Path) -> Result<()> {
        for (folder, listing) in Tree::under(&self.store, root) {
            let names = listing.iter().flat_map(|listing| &listing.files);
            let parquet = names.filter(|name| has_extension(name.as_ref(), &["parquet"])).map(|name| folder.join(name));
            // An earlier output may lie among the pictures.
            let shards: Vec<_> = parquet.filter(|file| !self.is_table(file)).collect();
            self.index.add_folder(&self.store, &folder, &relative(&folder, root), listing, Label::NONE)?;
            for shard in shards {
                shards::read(&self.store, self.options, &shard, &relative(&shard, root), &mut self.index)?;
            }
        }
        Ok(())
    }

    fn read_labelled_folder(&mut self, root: &Path) -> Result<()> {
        let layout = match self.options.class_level {
            Some(level) => Layout::at_level(&self.store, root, level)?,
            None => Layout::of(&self.store, root, self.alone)?,
        };
        let search = Search::new(&self.store, self.options);
        let mut lists = Lists::find(&search, root, &layout);
        let is_read = lists.read(&mut self.index)?;
        self.index.needs(search.bytes());
        if is_read {
            return Ok(());
        }
        let shards = self.parquet_shards(root);
        if shards.is_empty() {
            return lists.failure.take().map_or_else(|| lists.read_folders(&[], &mut self.index).map(drop), Err);
        }
        shards.iter().try_for_each(|shard| {
            shards::read(&self.store, self.options, shard, &relative(shard, root), &mut self.index)
        })
    }

    fn parquet_shards(&self, root: &Path) -> Vec<PathBuf> {
        let files = Tree::under(&self.store, root).files();
        files.filter(|file| has_extension(file, &["parquet"]) && !self.is_table(file)).collect()
    }
}

/// The name of a shard, after that of its folder if that is a split's, as in `val/0001.tar`.
fn name_with_folder(shard: &Path) -> String {
    format!("{}/{}", shard.parent().map(plain_split_name).unwrap_or_default(), last_name(shard))
}

fn plain_split_name(folder: &Path) -> &'static str {
    Split::of_folder(folder).map_or("", Split::word)
}
