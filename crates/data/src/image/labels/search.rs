//! What all label files of a data set share while their pictures are looked for.

use std::{cell::RefCell, path::Path, rc::Rc};

use super::inventory::Inventory;
use crate::{
    Bytes,
    image::{options::Options, store::Store},
};

pub(in crate::image) struct Search<'a> {
    pub(in crate::image) store: &'a Store,
    pub(in crate::image) options: &'a Options,
    inventories: RefCell<Vec<Rc<Inventory>>>,
}

impl<'a> Search<'a> {
    pub(in crate::image) fn new(store: &'a Store, options: &'a Options) -> Self {
        Self { store, options, inventories: RefCell::default() }
    }

    /// The pictures under `top`. Most label files name theirs exactly, so these are listed only when first asked for.
    pub(super) fn inventory(&self, top: &Path) -> Rc<Inventory> {
        let mut made = self.inventories.borrow_mut();
        if let Some(inventory) = made.iter().find(|inventory| inventory.top == top) {
            return inventory.clone();
        }
        let inventory = Rc::new(Inventory::of(self.store, top));
        made.push(inventory.clone());
        inventory
    }

    /// What the search holds.
    pub(in crate::image) fn bytes(&self) -> Bytes {
        self.inventories.borrow().iter().map(|inventory| inventory.bytes).sum()
    }
}
