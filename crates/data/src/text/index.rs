//! Finds the spool of a corpus in the cache, or has it made.

use std::fs;

use super::{
    CorpusOptions,
    files::{self, Found},
    notes::Roots,
    pass,
    roles::Kind,
    spool::{Spool, Summary, Writer},
};
use crate::{
    Bytes, Error, Result,
    cache::{self, Stamp},
};

/// Goes up whenever the same files would give other samples, or the spool's layout changes.
const FORMAT: u32 = 3;
/// The buffers for decoding, splitting and compressing.
pub(super) const BUFFERS: Bytes = Bytes::mib(3);

/// The spool of `roots`, from the cache if the files have not changed since it was made.
pub(super) fn spool(roots: &Roots, options: &CorpusOptions, kind: Kind) -> Result<Spool> {
    if roots.paths().is_empty() {
        return Err(Error::invalid("corpus", "no path was given", "name a file or folder"));
    }
    // The name leaves the files' state out, so that a new version of a corpus takes the place of the old. Of the
    // way a path is spelled, only a link's extension bears on the samples.
    let place = |path| Ok((fs::canonicalize(path).map_err(Error::io(path))?, files::has_table_extension(path)));
    let places: Vec<_> = roots.paths().iter().map(|path| place(path.as_path())).collect::<Result<_>>()?;
    let mut stamp = Stamp::new(&format!("{FORMAT} {kind:?} {options:?} {places:?}"));
    let path = cache::folder("text")?.join(stamp.name());
    files::walk(roots.paths(), &mut |file, found| {
        if found == Found::Dangling {
            stamp = Stamp::new(&format!("{} {:?}", stamp.name(), file.file_name()));
            return Ok(());
        }
        stamp.file(file)
    })?;
    let cached = || Spool::open(&path).ok().filter(|spool| spool.summary.stamp == stamp.name());
    if let Some(spool) = cached() {
        return Ok(spool);
    }
    let published = cache::publish(&path, |file| {
        let mut writer = Writer::new(&path, file)?;
        let summary = pass::run(roots, options, kind, &mut writer)?;
        writer.finish(Summary { stamp: stamp.name(), ..summary }).map_err(Error::io(&path))
    });
    match published {
        Ok(()) => Spool::open(&path).map_err(Error::io(&path)),
        // Windows will not replace the same spool that another run has just made and opened.
        Err(error) => cached().ok_or(error),
    }
}
