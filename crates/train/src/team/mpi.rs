//! The few calls of MPI that are needed, from a library that is loaded at run time.
//!
//! Every collective is the non-blocking kind, and is polled. So a process that waits leaves its core to others, and a
//! second thread can watch over it. MPI itself ends the job on any error, so no call's result is looked at.

use std::{
    ffi::{CStr, OsStr, c_char, c_int, c_void},
    ptr,
    sync::{Mutex, MutexGuard, PoisonError, TryLockError},
    thread,
    time::{Duration, Instant},
};

use bytemuck::Pod;
use libloading::Library;

/// A pointer in Open MPI, and an `int` in MPICH. On the little-endian 64-bit systems that lowburn runs on, both are
/// passed in the same register, and an `int` that is written into a zeroed handle is its low half.
pub(super) type Handle = usize;
type Out = *mut Handle;
type Sent = *const c_void;
type Received = *mut c_void;

const THREAD_SERIALIZED: c_int = 2;
/// Longer than any name or version that either library writes.
const TEXT: usize = 8192;
/// A wait yields for this long, and then sleeps for a twentieth of what it has lasted, up to the longest pause.
const EAGER: Duration = Duration::from_millis(1);
/// MPI moves a message only while it is polled, a fragment at a time. So a wait yields this much longer for each byte.
const EAGER_A_BYTE: Duration = Duration::from_nanos(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

#[derive(Debug)]
struct Calls {
    rank: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
    size: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
    host: unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int,
    split: unsafe extern "C" fn(Handle, c_int, c_int, Out) -> c_int,
    free: unsafe extern "C" fn(Out) -> c_int,
    gather: Gather,
    sum: unsafe extern "C" fn(Sent, Received, c_int, Handle, Handle, Handle, Out) -> c_int,
    sum_at: unsafe extern "C" fn(Sent, Received, c_int, Handle, Handle, c_int, Handle, Out) -> c_int,
    spread: unsafe extern "C" fn(Received, c_int, Handle, c_int, Handle, Out) -> c_int,
    test: unsafe extern "C" fn(Out, *mut c_int, *mut [u64; 8]) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

type Gather =
    unsafe extern "C" fn(Sent, c_int, Handle, Received, *const c_int, *const c_int, Handle, Handle, Out) -> c_int;

#[derive(Debug)]
pub(super) struct Mpi {
    pub(super) name: String,
    pub(super) world: Handle,
    byte: Handle,
    float: Handle,
    addition: Handle,
    /// One thread at a time may call.
    calls: Mutex<Calls>,
}

/// A sum under way. MPI holds its buffers, so they are leaked if it is dropped before its end.
pub(super) struct Pending {
    request: Option<Handle>,
    sent: Vec<f32>,
    received: Vec<f32>,
}

impl Mpi {
    /// Loads the library called `name` for the life of the process.
    pub(super) fn load(name: &OsStr) -> Option<&'static Library> {
        // SAFETY: it is the library that the user's launcher belongs to.
        unsafe { Library::new(name) }.ok().map(|library| &*Box::leak(Box::new(library)))
    }

    pub(super) fn start(library: &'static Library) -> Result<Self, String> {
        /// # Safety
        /// `T` must be the type of the symbol's address.
        unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T, String> {
            // SAFETY: the caller's promise.
            unsafe { library.get::<T>(name) }.map(|found| *found).map_err(|_| format!("the library lacks {name}"))
        }

        // SAFETY: the types are those of mpi.h, given what `Handle` says, and the buffers outlive the calls.
        unsafe {
            let version: unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int =
                symbol(library, "MPI_Get_library_version")?;
            let version = text(|buffer, length| version(buffer, length));
            let name = version.split([',', '\n']).next().unwrap_or_default().split_whitespace().collect::<Vec<_>>();
            let name = name.join(" ").replace(" Version:", "");
            let address = |name| symbol::<*mut c_void>(library, name).map(<*mut c_void>::expose_provenance);
            let [world, byte, float, addition] = match address("ompi_mpi_comm_world") {
                Ok(world) => {
                    [world, address("ompi_mpi_byte")?, address("ompi_mpi_float")?, address("ompi_mpi_op_sum")?]
                }
                Err(_) if ["MPICH", "MVAPICH", "Intel"].iter().any(|family| version.contains(family)) => {
                    [0x4400_0000, 0x4c00_010d, 0x4c00_040a, 0x5800_0003]
                }
                Err(_) => return Err(format!("{name} is neither Open MPI nor of MPICH's family")),
            };
            let calls = Calls {
                rank: symbol(library, "MPI_Comm_rank")?,
                size: symbol(library, "MPI_Comm_size")?,
                host: symbol(library, "MPI_Get_processor_name")?,
                split: symbol(library, "MPI_Comm_split")?,
                free: symbol(library, "MPI_Comm_free")?,
                gather: symbol(library, "MPI_Iallgatherv")?,
                sum: symbol(library, "MPI_Iallreduce")?,
                sum_at: symbol(library, "MPI_Ireduce")?,
                spread: symbol(library, "MPI_Ibcast")?,
                test: symbol(library, "MPI_Test")?,
                finalize: symbol(library, "MPI_Finalize")?,
            };
            let init: unsafe extern "C" fn(Received, Received, c_int, *mut c_int) -> c_int =
                symbol(library, "MPI_Init_thread")?;
            let mut provided = 0;
            let status = init(ptr::null_mut(), ptr::null_mut(), THREAD_SERIALIZED, &raw mut provided);
            if status != 0 || provided < THREAD_SERIALIZED {
                return Err(format!("{name} did not start with support for threads"));
            }
            Ok(Self { name, world, byte, float, addition, calls: Mutex::new(calls) })
        }
    }

    /// This process's number in `group`, and the group's size.
    pub(super) fn place(&self, group: Handle) -> (usize, usize) {
        let (calls, mut rank, mut size) = (self.calls(), 0, 0);
        // SAFETY: both numbers outlive the calls.
        unsafe {
            (calls.rank)(group, &raw mut rank);
            (calls.size)(group, &raw mut size);
        }
        (rank as usize, size as usize)
    }

    pub(super) fn host(&self) -> String {
        // SAFETY: the buffer is longer than any name.
        text(|buffer, length| unsafe { (self.calls().host)(buffer, length) })
    }

    /// A new group of the processes that give the same `colour`, in their order. All must call, and it waits for them.
    pub(super) fn split(&self, colour: bool) -> Handle {
        let mut group = 0;
        // SAFETY: `group` outlives the call.
        unsafe { (self.calls().split)(self.world, colour.into(), 0, &raw mut group) };
        group
    }

    /// `group` must be from [`Mpi::split`], and is not to be used again.
    pub(super) fn free(&self, mut group: Handle) {
        // SAFETY: `group` outlives the call.
        unsafe { (self.calls().free)(&raw mut group) };
    }

    /// All processes' values end to end. `lengths` has each one's in bytes. `idle` is told how long it has waited.
    pub(super) fn gather<T: Pod>(
        &self,
        group: Handle,
        own: &[T],
        lengths: &[usize],
        idle: impl Fn(Duration),
    ) -> Vec<T> {
        assert_eq!(size_of_val(own), lengths[self.place(group).0], "each process sends what it has announced");
        let counts: Vec<c_int> = lengths.iter().copied().map(count).collect();
        let starts = lengths.iter().scan(0, |end, length| Some(count(std::mem::replace(end, *end + length))));
        let starts: Vec<c_int> = starts.collect();
        let mut all = vec![T::zeroed(); lengths.iter().sum::<usize>().div_ceil(size_of::<T>())];
        let (sent, length, received) = (own.as_ptr().cast(), count(size_of_val(own)), all.as_mut_ptr().cast());
        let (byte, mut request) = (self.byte, 0);
        // SAFETY: `all` has room for every length, and nothing is dropped before the wait has ended.
        unsafe {
            (self.calls().gather)(
                sent,
                length,
                byte,
                received,
                counts.as_ptr(),
                starts.as_ptr(),
                byte,
                group,
                &raw mut request,
            )
        };
        self.wait(request, size_of_val(&all[..]), idle);
        all
    }

    /// Starts to sum every process's `values`, of one length: for `owner` alone, or else for all.
    pub(super) fn start_sum(&self, group: Handle, values: Vec<f32>, owner: Option<usize>) -> Pending {
        let receives = owner.is_none_or(|owner| owner == self.place(group).0);
        let received = if receives { vec![0.0; values.len()] } else { Vec::new() };
        let mut pending = Pending { request: None, sent: values, received };
        let (sent, received) = (pending.sent.as_ptr().cast(), pending.received.as_mut_ptr().cast());
        let (calls, length, request) = (self.calls(), count(pending.sent.len()), pending.request.insert(0));
        // SAFETY: `pending` keeps both buffers until the request has ended.
        unsafe {
            match owner {
                Some(owner) => {
                    (calls.sum_at)(sent, received, length, self.float, self.addition, count(owner), group, request)
                }
                None => (calls.sum)(sent, received, length, self.float, self.addition, group, request),
            }
        };
        pending
    }

    /// Whether the sum has ended. It does not wait, not even for another thread's call.
    pub(super) fn has_ended(&self, pending: &mut Pending) -> bool {
        match self.calls.try_lock() {
            Ok(calls) => _ = pending.request.take_if(|request| calls.has_ended(request)),
            Err(TryLockError::WouldBlock | TryLockError::Poisoned(_)) => {}
        }
        pending.request.is_none()
    }

    /// Waits for the sum, which is empty unless it is for this process.
    pub(super) fn finish(&self, mut pending: Pending) -> Vec<f32> {
        let bytes = size_of_val(&pending.sent[..]);
        pending.request.take().into_iter().for_each(|request| self.wait(request, bytes, drop));
        std::mem::take(&mut pending.received)
    }

    /// Overwrites `values` with those of `owner`.
    pub(super) fn spread(&self, group: Handle, values: &mut [f32], owner: usize) {
        let (buffer, length, mut request) = (values.as_mut_ptr().cast(), count(values.len()), 0);
        // SAFETY: `values` is borrowed until the wait has ended.
        unsafe { (self.calls().spread)(buffer, length, self.float, count(owner), group, &raw mut request) };
        self.wait(request, size_of_val(values), drop);
    }

    /// No other call may follow.
    pub(super) fn finalize(&self) {
        // SAFETY: it takes no arguments.
        unsafe { (self.calls().finalize)() };
    }

    fn wait(&self, mut request: Handle, bytes: usize, idle: impl Fn(Duration)) {
        let (began, eager) = (Instant::now(), EAGER + EAGER_A_BYTE.mul_f64(bytes as f64));
        while !self.calls().has_ended(&mut request) {
            let waited = began.elapsed();
            if waited < eager {
                thread::yield_now()
            } else {
                thread::sleep((waited / 20).min(LONGEST_PAUSE))
            }
            idle(waited);
        }
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Calls {
    /// It also moves every other request on.
    fn has_ended(&self, request: &mut Handle) -> bool {
        let (mut flag, mut status) = (0, [0; 8]);
        // SAFETY: the request is under way, and `status` is larger than either library's.
        unsafe { (self.test)(request, &raw mut flag, &raw mut status) };
        flag != 0
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.request.is_some() {
            std::mem::forget((std::mem::take(&mut self.sent), std::mem::take(&mut self.received)));
        }
    }
}

fn count(number: usize) -> c_int {
    number.try_into().expect("a message is under 2 GiB")
}

/// What `write` puts into a buffer.
fn text(write: impl FnOnce(*mut c_char, *mut c_int) -> c_int) -> String {
    let (mut buffer, mut length) = (vec![0u8; TEXT + 1], 0);
    write(buffer.as_mut_ptr().cast(), &raw mut length);
    CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned()
}
