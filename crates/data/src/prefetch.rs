//! Decoding ahead of the consumer, on threads, in order, inside an allowance of memory.

use std::{
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
};

use crate::Bytes;

/// What a stream may use while it works ahead. None of it changes which samples come, or their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allowance {
    /// Threads that decode.
    pub threads: usize,
    /// Samples that may be finished or under way before the consumer takes them.
    pub ahead: usize,
    /// Working memory of all jobs under way together. A job that needs more runs alone.
    pub scratch: Bytes,
}

impl Allowance {
    /// An allowance of at least one thread and one sample.
    pub fn new(threads: usize, ahead: usize, scratch: Bytes) -> Self {
        Self { threads: threads.clamp(1, ahead.max(1)), ahead: ahead.max(1), scratch }
    }

    /// The most memory that the stream holds, given the size of a finished sample and the hungriest job's scratch.
    pub fn bytes(&self, sample: Bytes, largest_scratch: Bytes) -> Bytes {
        sample * self.ahead + self.scratch.min(largest_scratch * self.threads).max(largest_scratch)
    }
}

/// The results of a list of jobs, in the list's order. Dropping it stops the threads.
pub struct Prefetch<T> {
    shared: Arc<Shared<T>>,
    workers: Vec<JoinHandle<()>>,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    /// One slot for each job that has started and not been taken. The first is job number `taken`.
    slots: VecDeque<Option<thread::Result<T>>>,
    taken: usize,
    scratch: Bytes,
    running: usize,
    /// No more jobs will start: the list has ended, or the consumer has left.
    closed: bool,
}

impl<T> Shared<T> {
    fn when(&self, ready: impl Fn(&State<T>) -> bool) -> MutexGuard<'_, State<T>> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed.wait_while(state, |state| !ready(state)).unwrap_or_else(PoisonError::into_inner)
    }

    fn update<R>(&self, ready: impl Fn(&State<T>) -> bool, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let result = change(&mut self.when(ready));
        self.changed.notify_all();
        result
    }

    /// Waits until the next job may start, and gives it a slot.
    fn admit<J>(
        &self,
        jobs: &mut impl Iterator<Item = (J, Bytes)>,
        allowance: Allowance,
    ) -> Option<(usize, Bytes, thread::Result<J>)> {
        if self.when(|state| state.closed || state.slots.len() < allowance.ahead).closed {
            return None;
        }
        let (job, scratch) = match panic::catch_unwind(AssertUnwindSafe(|| jobs.next())) {
            Ok(Some((job, scratch))) => (Ok(job), scratch),
            Ok(None) => return self.update(|_| true, |state| state.close()),
            Err(cause) => (Err(cause), Bytes(0)),
        };
        let has_room = |state: &State<T>| state.running == 0 || state.scratch + scratch <= allowance.scratch;
        self.update(has_room, |state| {
            state.slots.push_back(None);
            state.scratch = state.scratch + scratch;
            state.running += 1;
            Some((state.taken + state.slots.len() - 1, scratch, job))
        })
    }
}

impl<T> State<T> {
    fn close<R>(&mut self) -> Option<R> {
        self.closed = true;
        None
    }
}

impl<T: Send + 'static> Prefetch<T> {
    /// Starts running `work` on each job. `jobs` pairs a job with the working memory that it needs.
    pub fn new<J>(
        jobs: impl Iterator<Item = (J, Bytes)> + Send + 'static,
        allowance: Allowance,
        work: impl Fn(J) -> T + Send + Sync + 'static,
    ) -> Self {
        let state = State { slots: VecDeque::new(), taken: 0, scratch: Bytes(0), running: 0, closed: false };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let (jobs, work) = (Arc::new(Mutex::new(jobs)), Arc::new(work));
        let spawn = |_| {
            let (shared, jobs, work) = (shared.clone(), jobs.clone(), work.clone());
            // Jobs are admitted under the list's lock, so they start in order and a large one cannot starve.
            thread::spawn(move || {
                let admit = || shared.admit(&mut *jobs.lock().unwrap_or_else(PoisonError::into_inner), allowance);
                while let Some((number, scratch, job)) = admit() {
                    let result = job.and_then(|job| panic::catch_unwind(AssertUnwindSafe(|| work(job))));
                    let finish = |state: &mut State<T>| {
                        state.slots[number - state.taken] = Some(result);
                        state.scratch = state.scratch - scratch;
                        state.running -= 1;
                    };
                    shared.update(|_| true, finish);
                }
            })
        };
        let workers = (0..allowance.threads).map(spawn).collect();
        Self { shared, workers }
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let ready = |state: &State<T>| state.slots.front().map_or(state.closed, Option::is_some);
        let result = self.shared.update(ready, |state| {
            let result = state.slots.pop_front()?;
            state.taken += 1;
            result
        })?;
        Some(result.unwrap_or_else(|cause| panic::resume_unwind(cause)))
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        self.shared.update(|_| true, State::close::<()>);
        for worker in self.workers.drain(..) {
            // A job's panic is caught and handed to the consumer, so a worker has nothing to report.
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn results_come_in_order_and_inside_the_allowance(
            needs in prop::collection::vec(0u64..150, 0..60),
            threads in 1usize..5,
            ahead in 1usize..9,
        ) {
            let (held, started) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
            let jobs = needs.clone().into_iter().enumerate().map(|(number, need)| ((number, need), Bytes(need)));
            let counter = started.clone();
            let stream = Prefetch::new(jobs, Allowance::new(threads, ahead, Bytes(100)), move |(number, need)| {
                counter.fetch_add(1, SeqCst);
                let together = held.fetch_add(need, SeqCst) + need;
                thread::yield_now();
                held.fetch_sub(need, SeqCst);
                (number, together <= need.max(100))
            });
            let mut count = 0;
            for (number, inside) in stream {
                prop_assert_eq!((number, inside), (count, true));
                count += 1;
                prop_assert!(started.load(SeqCst) as usize <= count + ahead);
            }
            prop_assert_eq!(count, needs.len());
        }
    }

    #[test]
    fn an_endless_stream_stops_when_dropped() {
        let stream = Prefetch::new((0u64..).map(|n| (n, Bytes(1))), Allowance::new(3, 4, Bytes(2)), |n| n * 2);
        assert_eq!(stream.take(3).collect::<Vec<_>>(), [0, 2, 4]);
    }

    #[test]
    #[should_panic(expected = "broken job")]
    fn a_panic_reaches_the_consumer() {
        Prefetch::new([((), Bytes(0))].into_iter(), Allowance::new(1, 1, Bytes(0)), |()| panic!("broken job")).count();
    }
}
