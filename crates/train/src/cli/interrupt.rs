//! Ctrl-C, and requests to terminate.

use std::{
    process,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use lowburn_models::weights::is_downloading;

use crate::{system, tasks::note};

/// The request to stop, once anything looks at it.
static REQUESTED: OnceLock<Arc<AtomicBool>> = OnceLock::new();
/// A wrapper such as `timeout` delivers one interrupt twice, sooner than a finger can.
const ECHO: Duration = Duration::from_millis(80);

pub(super) fn listen() {
    let mut first: Option<Instant> = None;
    let on_ctrl_c = move || match first {
        None if request_stop() => {
            note("\nStopping at the end of this step. Press Ctrl-C again to stop at once.");
            first = Some(Instant::now());
        }
        Some(first) if first.elapsed() < ECHO => {}
        _ => process::exit(system::INTERRUPTED),
    };
    if let Err(cause) = ctrlc::set_handler(on_ctrl_c) {
        note(format!("warning: Ctrl-C will not save a checkpoint ({cause})"));
    }
    system::on_termination(request_stop);
}

/// Asks the work under way to save and stop. False if there is none to lose: a download goes on where it was cut.
///
/// A signal handler calls this, so it touches only atomics.
fn request_stop() -> bool {
    REQUESTED.get().filter(|_| !is_downloading()).map(|requested| requested.store(true, Relaxed)).is_some()
}

/// The flag that an interrupt sets from now on.
pub(super) fn flag() -> Arc<AtomicBool> {
    REQUESTED.get_or_init(Arc::default).clone()
}
