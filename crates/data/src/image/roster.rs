//! How a picture is known again in a later index.

use std::{path::Path, sync::Arc};

use super::ImageSet;
use crate::{
    Key,
    roster::{Lineup, Listed, Member},
};

impl Listed for ImageSet {
    /// A picture is known by the last part of its name, its class, its split and its length.
    fn members(&self) -> impl Iterator<Item = Member> {
        (0..self.index.len() as u32).map(|id| {
            let (sample, source) = (self.index.sample(id), self.index.source(id));
            let name = Path::new(&source).file_name().unwrap_or_default().to_string_lossy();
            let classes = self.index.classes_of(id).iter().map(|&class| self.index.classes[class as usize].as_str());
            let class = &classes.collect::<Vec<_>>().join("\n");
            let key = Key::new(sample.header.file_bytes().0).named(&name).named(class).at(sample.split as u64);
            Member { id, key: key.bits(), source }
        })
    }

    fn has(&self, id: u32) -> bool {
        self.ids.binary_search(&id).is_ok()
    }

    fn lined_up(&self, lineup: Lineup) -> Self {
        let mut view = self.view(lineup.present());
        view.lineup = Arc::new(lineup);
        view
    }
}
