//! Notes and progress on standard error: one line that is rewritten on a terminal, plain lines at intervals elsewhere.

use std::{
    io::{self, IsTerminal, Write},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

const TERMINAL_INTERVAL: Duration = Duration::from_millis(100);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Set in all but one of a job's processes.
static IS_SILENT: AtomicBool = AtomicBool::new(false);

/// Leaves all printing to another process.
#[cfg(feature = "cli")]
pub(crate) fn silence() {
    IS_SILENT.store(true, Ordering::Relaxed);
}

pub(crate) fn is_silent() -> bool {
    IS_SILENT.load(Ordering::Relaxed)
}

#[derive(Debug)]
pub(crate) struct Console {
    quiet: bool,
    /// When progress was last shown, and how many characters of it are still on the terminal's line.
    shown: Mutex<(Instant, usize)>,
}

impl Console {
    pub(crate) fn new(quiet: bool) -> Self {
        Self { quiet, shown: Mutex::new((Instant::now(), 0)) }
    }

    /// Writes a line that no other process can write for this one.
    pub(crate) fn aloud(text: impl std::fmt::Display) {
        let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
    }

    /// Writes a line that stays.
    pub(crate) fn note(&self, text: impl std::fmt::Display) {
        self.clear();
        self.write(&format!("{text}\n"));
    }

    /// Shows `line`, if enough time has passed or `now`.
    pub(crate) fn progress(&self, now: bool, line: impl FnOnce() -> String) {
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        let terminal = rewrites_lines();
        if now || shown.0.elapsed() >= if terminal { TERMINAL_INTERVAL } else { LOG_INTERVAL } {
            // Spaces, not escape codes, cover the old line, so that it works in any Windows console.
            let (line, width) = (line(), shown.1);
            self.write(&if terminal { format!("\r{line:width$}") } else { format!("{line}\n") });
            *shown = (Instant::now(), if terminal { line.chars().count() } else { 0 });
        }
    }

    /// Takes the progress off the terminal's line.
    pub(crate) fn clear(&self) {
        let width = std::mem::take(&mut self.shown.lock().unwrap_or_else(PoisonError::into_inner).1);
        if width > 0 {
            self.write(&format!("\r{:width$}\r", ""));
        }
    }

    fn write(&self, text: &str) {
        if !self.quiet && !is_silent() {
            // A closed pipe must not end a run.
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}

/// Whether standard error is a terminal, or is passed on to something that acts like one, such as a notebook.
fn rewrites_lines() -> bool {
    io::stderr().is_terminal() || std::env::var_os("LOWBURN_PROGRESS").is_some_and(|style| style == "live")
}

/// A duration as `42s`, `7m05s` or `3h20m`.
pub(crate) fn clock(seconds: f64) -> String {
    match seconds.round() as u64 {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}
