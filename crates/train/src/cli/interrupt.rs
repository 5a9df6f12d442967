//! Ctrl-C, and requests to terminate.

use std::{
    process,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::{system, tasks::note};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// Whether anything looks at the request. Until then there is no work to lose.
static WATCHED: AtomicBool = AtomicBool::new(false);
/// A wrapper such as `timeout` may deliver one interrupt twice.
const ECHO: Duration = Duration::from_secs(1);

pub(super) fn listen() {
    let mut first = None;
    let handler = move || {
        if !WATCHED.load(Relaxed) || first.get_or_insert_with(Instant::now).elapsed() > ECHO {
            process::exit(130);
        }
        if !REQUESTED.swap(true, Relaxed) {
            note("\nStopping at the end of this step. Press Ctrl-C again to stop at once.");
        }
    };
    if let Err(cause) = system::keeping_nohup(|| ctrlc::set_handler(handler)) {
        note(format!("warning: Ctrl-C will not save a checkpoint ({cause})"));
    }
}

/// The flag that an interrupt sets from now on.
pub(super) fn flag() -> Arc<AtomicBool> {
    WATCHED.store(true, Relaxed);
    REQUESTED.clone()
}
