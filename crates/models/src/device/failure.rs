//! How a GPU's failure is kept, and put into one line.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{Error, Result};

/// The first failure since the last recovery. Work on a GPU is asynchronous, so it is kept until a result is asked for.
#[derive(Clone, Default)]
pub(super) struct Failure(Arc<Mutex<Option<String>>>);

impl Failure {
    pub(super) fn note(&self, cause: &str) {
        lock(&self.0).get_or_insert_with(|| brief(cause));
    }

    pub(super) fn check(&self) -> Result<()> {
        lock(&self.0).clone().map_or(Ok(()), |cause| Err(Error::Device(cause)))
    }

    pub(super) fn forget(&self) {
        *lock(&self.0) = None;
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// CubeCL panics where a driver refuses to start.
pub(super) fn unwound<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        brief(text.unwrap_or("it stopped without a reason"))
    })
}

/// The root cause in one of CubeCL's or wgpu's messages. It comes last in a chain, before any source or backtrace.
pub(crate) fn brief(message: &str) -> String {
    const MOST: usize = 400;
    let cause = message.rsplit("Caused by:").next().unwrap_or(message);
    let is_appendix = |line: &str| ["acktrace", "Asked at", "[Source]", " 0: "].iter().any(|mark| line.contains(mark));
    let words = cause.lines().take_while(|line| !is_appendix(line)).flat_map(str::split_whitespace);
    words.collect::<Vec<_>>().join(" ").chars().take(MOST).collect()
}

#[cfg(test)]
mod tests {
    use cubecl::server::{IoError, ServerError};

    #[test]
    fn the_root_cause_is_all_that_is_left_of_a_long_chain() {
        let root = Box::new(ServerError::Io(IoError::OutOfMemory { size: 512, backtrace: Default::default() }));
        let chain = vec!["a kernel that was skipped".repeat(20); 5];
        let error = ServerError::Unwritten { failure: 1, claimed: 9, chain, root, backtrace: Default::default() };
        assert_eq!(super::brief(&error.to_string()), "out of device memory allocating 512 bytes");
    }
}
