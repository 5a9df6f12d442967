//! NCCL, for the sums between the cards of several processes.
//!
//! Its work goes on the card's one stream, since the arena may move a block as soon as a call has been queued.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    fmt,
    path::PathBuf,
    ptr,
    sync::atomic::Ordering,
};

use burn::tensor::Tensor;
use cubecl::client::Client;
use cubecl_cuda::CudaRuntime;
use cubecl_runtime::runtime::Runtime;
use cudarc::driver::sys::{CUdeviceptr, CUstream};

use super::{Hosted, libraries::NCCL};
use crate::{
    device::{
        Cards, Connector,
        cuda::card::describe,
        gpu::{MIB, lock},
    },
    ops::gpu::{Buffer, primitive},
};

/// An allowance for its kernels, and for the buffers of its connections.
pub(super) const MEMORY: u64 = 512 * MIB;
const FLOAT: c_int = 7;
const SUM: c_int = 0;

type Communicator = *mut c_void;

#[repr(C)]
#[derive(Clone, Copy)]
struct UniqueId([u8; 128]);

/// The functions of nccl.h.
pub(super) struct Nccl {
    host: &'static Hosted,
    client: Client,
    path: PathBuf,
    unique_id: unsafe extern "C" fn(*mut UniqueId) -> c_int,
    init_rank: unsafe extern "C" fn(*mut Communicator, c_int, UniqueId, c_int) -> c_int,
    reduce: unsafe extern "C" fn(CUdeviceptr, CUdeviceptr, usize, c_int, c_int, c_int, Communicator, CUstream) -> c_int,
    broadcast: unsafe extern "C" fn(CUdeviceptr, CUdeviceptr, usize, c_int, c_int, Communicator, CUstream) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    /// Null until it is connected.
    communicator: Communicator,
}

// SAFETY: a communicator may be used from any one thread at a time, and work is only queued on CubeCL's.
unsafe impl Send for Nccl {}
// SAFETY: as above.
unsafe impl Sync for Nccl {}

impl Nccl {
    /// The first copy on this machine that loads, or why there is none.
    pub(super) fn find(host: &'static Hosted, client: &Client) -> Result<Self, String> {
        let mut reason = "NCCL was not found; to use it, run `pip install nvidia-nccl-cu12`".to_owned();
        for path in NCCL.find() {
            match Self::open(host, client, path.clone()) {
                Ok(nccl) => return Ok(nccl),
                Err(cause) => reason = format!("{} cannot be used, since {cause}", path.display()),
            }
        }
        Err(reason)
    }

    fn open(host: &'static Hosted, client: &Client, path: PathBuf) -> Result<Self, String> {
        let library = NCCL.load(&path)?;
        // SAFETY: the types are those of nccl.h.
        unsafe {
            Ok(Self {
                unique_id: library.function("ncclGetUniqueId")?,
                init_rank: library.function("ncclCommInitRank")?,
                reduce: library.function("ncclReduce")?,
                broadcast: library.function("ncclBroadcast")?,
                error_string: library.function("ncclGetErrorString")?,
                host,
                client: client.clone(),
                path,
                communicator: ptr::null_mut(),
            })
        }
    }

    /// Has `call` queue work on the elements of `tensor`, in place, on CubeCL's thread and after all that was queued.
    fn queue(&self, tensor: Tensor<1>, call: impl FnOnce(CUdeviceptr, usize, CUstream) -> c_int + Send) -> Tensor<1> {
        let ([count], tensor) = (tensor.dims(), Buffer::owned(tensor).into_tensor::<1>());
        let handle = primitive(tensor.clone()).handle.clone();
        let queued = self.client.exclusive(|| {
            self.host.card.enter().map_err(describe)?;
            let resource = self.client.get_resource::<<CudaRuntime as Runtime>::Server>(handle);
            let address = resource.map_err(|cause| cause.to_string())?.resource().ptr;
            let (stream, _) = lock(&self.host.memory).stream_and_scratch();
            self.succeeded(call(address, count, stream))
        });
        if let Err(cause) = queued.map_err(|cause| cause.to_string()).flatten() {
            self.host.failure.note(&cause);
        }
        tensor
    }

    fn succeeded(&self, status: c_int) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a constant string for any number.
        let text = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(format!("NCCL failed with \"{}\"", text.to_string_lossy()))
    }
}

impl Connector for Nccl {
    fn invitation(&self) -> Result<Vec<u8>, String> {
        let mut id = UniqueId([0; _]);
        // SAFETY: `id` outlives the call.
        self.succeeded(unsafe { (self.unique_id)(&raw mut id) })?;
        Ok(id.0.to_vec())
    }

    fn connect(mut self: Box<Self>, invitation: &[u8], rank: usize, count: usize) -> Result<Box<dyn Cards>, String> {
        let id = UniqueId(invitation.try_into().map_err(|_| "the invitation is not NCCL's")?);
        self.host.card.enter().map_err(describe)?;
        // SAFETY: the card's context is current, and the communicator outlives the call.
        let status = unsafe { (self.init_rank)(&raw mut self.communicator, count as c_int, id, rank as c_int) };
        self.succeeded(status)?;
        self.host.is_connected.store(true, Ordering::Relaxed);
        Ok(self)
    }
}

impl Cards for Nccl {
    fn sum_at(&self, owner: usize, tensor: Tensor<1>) -> Tensor<1> {
        // SAFETY: the address is that of `count` floats, and NCCL works in place when both addresses are the same.
        self.queue(tensor, move |address, count, stream| unsafe {
            (self.reduce)(address, address, count, FLOAT, SUM, owner as c_int, self.communicator, stream)
        })
    }

    fn spread(&self, owner: usize, tensor: Tensor<1>) -> Tensor<1> {
        // SAFETY: as above.
        self.queue(tensor, move |address, count, stream| unsafe {
            (self.broadcast)(address, address, count, FLOAT, owner as c_int, self.communicator, stream)
        })
    }
}

impl fmt::Display for Nccl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NCCL ({})", self.path.display())
    }
}

impl fmt::Debug for Nccl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
