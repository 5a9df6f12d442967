//! How a frame is known again in a later index, and how one that has gone is told from one that was never sound.

use std::{fs::File, io::Read, sync::Arc};

use super::{Dataset, catalog::Catalog};
use crate::{
    Key, Skipped,
    roster::{Lineup, Listed, Member},
};

impl Listed for Dataset {
    /// A frame is known by its token.
    fn members(&self) -> impl Iterator<Item = Member> {
        (0..self.catalog.accepted.len() as u32).map(|id| {
            let sample = self.sample(id);
            let source = format!("{}, token {}", sample.scene, sample.token);
            Member { id, key: Key::new(0).named(&sample.token).bits(), source }
        })
    }

    fn has(&self, id: u32) -> bool {
        self.ids.binary_search(&id).is_ok()
    }

    fn lined_up(&self, lineup: Lineup) -> Self {
        Self { catalog: self.catalog.clone(), ids: lineup.present().into(), lineup: Arc::new(lineup) }
    }
}

/// The failure of a frame that was accepted on opening, marked if the file to blame can no longer be read.
pub(super) fn diagnosed(catalog: &Catalog, failure: Skipped) -> Skipped {
    let blames_the_tables = failure.source.starts_with(&*catalog.layout.table("sample").to_string_lossy());
    let is_there = match blames_the_tables {
        true => catalog.index.has_its_boxes(),
        false => File::open(&failure.source).and_then(|mut file| file.read(&mut [0])).is_ok(),
    };
    if is_there { failure } else { Skipped::gone(failure.source, failure.reason) }
}
