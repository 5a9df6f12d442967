//! Ctrl-C, and requests to terminate.

use std::{
    env, process,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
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
    if env::var_os("LOWBURN_STOP_WITH_STDIN").is_some_and(|value| value == "1") {
        thread::spawn(stop_with_input);
    }
}

/// Lets the program that started this one stop it by closing a pipe. Unlike a signal, that works on Windows without a
/// console, and also happens when that program is killed.
fn stop_with_input() {
    system::wait_for_end_of_input();
    // The Ctrl-C that made the other program close the pipe may be on its way here too.
    thread::sleep(ECHO);
    let is_known = REQUESTED.get().is_some_and(|requested| requested.load(Relaxed));
    if !request_stop() {
        process::exit(system::INTERRUPTED);
    } else if !is_known {
        note("\nStopping at the end of this step. Interrupt again to stop at once.");
    }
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
