//! One nameless file that holds many tensors, read and written in order by a thread of its own.
//!
//! It is never mapped, because mapped pages count against the budget. A tensor takes whichever gaps are free, in as
//! many pieces as need be, so the file is never larger than the most that it has held.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use crate::{
    Error, Result,
    ops::cpu::{self, Host},
};

const ELEMENT: u64 = size_of::<f32>() as u64;

/// Places in the file, counted in elements.
type Run = Range<u64>;
type Job = Box<dyn FnOnce(&mut Worker) + Send>;

#[derive(Debug)]
pub(super) struct SpillFile {
    folder: PathBuf,
    jobs: mpsc::Sender<Job>,
    space: Mutex<Space>,
}

/// The thread's own state.
struct Worker {
    file: File,
    failure: Option<io::Error>,
}

/// Which parts of the file are in use.
#[derive(Debug, Default)]
struct Space {
    /// From the start of each gap to its end. No two touch.
    gaps: BTreeMap<u64, u64>,
    end: u64,
}

/// The runs that hold one tensor, in order.
#[derive(Debug)]
pub(super) struct Extents {
    file: Arc<SpillFile>,
    runs: Vec<Run>,
}

impl SpillFile {
    pub(super) fn create(folder: &Path) -> Result<Self> {
        let mut worker = Worker { file: tempfile::tempfile_in(folder).map_err(Error::io(folder))?, failure: None };
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move || queue.into_iter().for_each(|job| job(&mut worker));
        thread::Builder::new().name("spill".into()).spawn(work).map_err(Error::io(folder))?;
        Ok(Self { folder: folder.to_owned(), jobs, space: Mutex::default() })
    }

    /// Starts to write `values`.
    pub(super) fn write(self: &Arc<Self>, values: Host) -> Extents {
        let runs = self.space().take(values.len() as u64);
        let extents = Extents { file: self.clone(), runs: runs.clone() };
        self.queue(move |worker| {
            worker.visit(&runs, |file, part| file.write_all(bytemuck::cast_slice(&values[part])));
        });
        extents
    }

    pub(super) fn check(&self) -> Result<()> {
        let copy = |failure: &io::Error| io::Error::new(failure.kind(), failure.to_string());
        let failure = self.ask(move |worker| worker.failure.as_ref().map(copy))();
        failure.map_or(Ok(()), |cause| Err(Error::io(&self.folder)(cause)))
    }

    /// Queues `job`, and returns the function that waits for its answer.
    fn ask<T, F>(&self, job: F) -> impl FnOnce() -> T + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Worker) -> T + Send + 'static,
    {
        let (answer, answered) = mpsc::sync_channel(1);
        self.queue(move |worker| _ = answer.send(job(worker)));
        move || answered.recv().expect("the thread answers every job")
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn queue(&self, job: impl FnOnce(&mut Worker) + Send + 'static) {
        self.jobs.send(Box::new(job)).expect("the thread lives as long as the file");
    }
}

impl Worker {
    /// Calls `transfer` at the start of each of `runs`, with the run's place in the tensor. After any failure the
    /// file's content is in doubt, so nothing more is tried.
    fn visit(&mut self, runs: &[Run], mut transfer: impl FnMut(&mut File, Range<usize>) -> io::Result<()>) -> bool {
        let mut done = 0;
        for run in runs {
            if self.failure.is_some() {
                break;
            }
            let part = done..done + (run.end - run.start) as usize;
            done = part.end;
            let moved = self.file.seek(SeekFrom::Start(run.start * ELEMENT));
            self.failure = moved.and_then(|_| transfer(&mut self.file, part)).err();
        }
        self.failure.is_none()
    }
}

impl Extents {
    /// Starts to read the tensor, and returns the function that waits for it.
    pub(super) fn read(&self) -> impl FnOnce() -> Vec<f32> + use<> {
        let runs = self.runs.clone();
        self.file.ask(move |worker| {
            let mut values = cpu::arbitrary(runs.iter().map(|run| (run.end - run.start) as usize).sum());
            if !worker.visit(&runs, |file, part| file.read_exact(bytemuck::cast_slice_mut(&mut values[part]))) {
                values.fill(f32::NAN);
            }
            values
        })
    }
}

/// Jobs run in order, so a run may be given out again while an earlier job still has to read it.
impl Drop for Extents {
    fn drop(&mut self) {
        let mut space = self.file.space();
        self.runs.drain(..).for_each(|run| space.give(run));
    }
}

impl Space {
    fn take(&mut self, mut wanted: u64) -> Vec<Run> {
        let mut runs = Vec::new();
        while wanted > 0 {
            let (start, end) = self.gaps.pop_first().unwrap_or((self.end, self.end + wanted));
            let taken = wanted.min(end - start);
            if start + taken < end {
                self.gaps.insert(start + taken, end);
            }
            self.end = self.end.max(start + taken);
            runs.push(start..start + taken);
            wanted -= taken;
        }
        runs
    }

    fn give(&mut self, run: Run) {
        let end = self.gaps.remove(&run.end).unwrap_or(run.end);
        let before = self.gaps.range(..run.start).next_back().filter(|(_, end)| **end == run.start);
        self.gaps.insert(before.map_or(run.start, |(start, _)| *start), end);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ops::testing::{cases, numbers};

    proptest! {
        #![proptest_config(cases(30))]

        #[test]
        fn every_tensor_comes_back_and_the_file_is_no_larger_than_its_fullest(
            moves in prop::collection::vec((1usize..300, any::<prop::sample::Index>(), any::<bool>()), 1..40),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let file = Arc::new(SpillFile::create(folder.path()).unwrap());
            let (mut held, mut fullest) = (Vec::<(Extents, Vec<f32>)>::new(), 0);
            for (key, (len, index, frees)) in moves.into_iter().enumerate() {
                let values = numbers(key as u64, len);
                held.push((file.write(Host::from_vec(values.clone(), [len])), values));
                fullest = fullest.max(held.iter().map(|(_, values)| values.len() as u64).sum());
                for (extents, values) in &held {
                    prop_assert_eq!(&extents.read()(), values);
                }
                if frees {
                    held.swap_remove(index.index(held.len()));
                }
            }
            prop_assert_eq!(file.space().end, fullest);
            prop_assert!(file.check().is_ok() && std::fs::read_dir(folder.path()).unwrap().count() <= usize::from(cfg!(windows)));
        }
    }

    #[test]
    fn a_failure_is_kept_and_what_was_lost_is_not_a_number() {
        let folder = tempfile::tempdir().unwrap();
        let file = Arc::new(SpillFile::create(folder.path()).unwrap());
        let written = file.write(Host::from_vec(vec![1.0, 2.0], [2]));
        file.queue(|worker| worker.file.set_len(4).unwrap());
        assert!(written.read()().iter().all(|value| value.is_nan()));
        assert!(file.check().unwrap_err().to_string().contains("free disk space"));
    }
}
