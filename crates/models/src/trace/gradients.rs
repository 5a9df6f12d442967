//! At which stage of the backward pass each weight's gradient is complete.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

thread_local! {
    /// The stage that a trace is running.
    static STAGE: Cell<usize> = const { Cell::new(0) };
    static FIRST_USES: RefCell<Option<HashMap<String, usize>>> = const { RefCell::new(None) };
}

/// For each weight by name, the earliest stage that adds to its gradient in the traces that `trace` makes.
pub fn first_uses(trace: impl FnOnce()) -> HashMap<String, usize> {
    FIRST_USES.set(Some(HashMap::new()));
    trace();
    FIRST_USES.take().unwrap_or_default()
}

pub(super) fn notice_stage(stage: usize) {
    STAGE.set(stage);
}

pub(crate) fn notice_gradient(name: &str) {
    FIRST_USES.with_borrow_mut(|uses| {
        if let Some(uses) = uses {
            let first = uses.entry(name.to_owned()).or_insert(usize::MAX);
            *first = STAGE.get().min(*first);
        }
    });
}
