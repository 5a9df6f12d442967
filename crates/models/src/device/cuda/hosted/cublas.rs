//! cuBLAS, for the matrix products, where the machine has it.

use std::{
    ffi::{c_int, c_void},
    fmt,
    ops::Range,
    path::{Path, PathBuf},
    ptr,
};

use cubecl::{client::Client, server::Handle};
use cubecl_cuda::CudaRuntime;
use cubecl_runtime::runtime::Runtime;
use cudarc::driver::sys::{self, CUdeviceptr, CUstream};

use super::libraries::{self, CUBLAS};
use crate::{
    device::{
        Precision,
        cuda::card::{Card, describe},
        gpu::{Factor, MIB, Product},
    },
    ops::short::Short,
};

/// An allowance for the kernels that it loads, and for its own small buffers.
pub(super) const CODE: u64 = 64 * MIB;
const DEFAULT_MATH: c_int = 0;
const TF32_MATH: c_int = 3;
/// `CUDA_R_32F`.
const FLOATS: c_int = 0;
/// `CUBLAS_COMPUTE_32F_FAST_16F` and `_16BF`: tensor cores round fp32 factors to 16 bits, and sum in fp32.
const FAST_FP16: c_int = 74;
const FAST_BF16: c_int = 75;
const ANY_ALGORITHM: c_int = -1;

type Context = *mut c_void;
/// `cublasSgemm`: whether to transpose each factor, m, n, k, alpha, each factor and its pitch, beta, the result and its
/// pitch.
type Sgemm = unsafe extern "C" fn(
    Context,
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    *const f32,
    CUdeviceptr,
    c_int,
    CUdeviceptr,
    c_int,
    *const f32,
    CUdeviceptr,
    c_int,
) -> c_int;

/// `cublasGemmEx`: the same with a type after each matrix, and then the arithmetic and the algorithm.
type GemmEx = unsafe extern "C" fn(
    Context,
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    *const f32,
    CUdeviceptr,
    c_int,
    c_int,
    CUdeviceptr,
    c_int,
    c_int,
    *const f32,
    CUdeviceptr,
    c_int,
    c_int,
    c_int,
    c_int,
) -> c_int;

pub(super) struct Cublas {
    path: PathBuf,
    context: Context,
    sgemm: Sgemm,
    gemm_ex: GemmEx,
    set_math: unsafe extern "C" fn(Context, c_int) -> c_int,
}

// SAFETY: a handle of cuBLAS may be used from any thread, and products are only made on CubeCL's.
unsafe impl Send for Cublas {}
// SAFETY: as above.
unsafe impl Sync for Cublas {}

/// The bytes that cuBLAS may use as it likes. NVIDIA asks for at least 4 MiB, and for 32 since Hopper.
pub(super) fn workspace(card: &Card) -> u64 {
    if card.architecture >= 90 { 32 * MIB } else { 16 * MIB }
}

impl Cublas {
    /// The first copy on this machine that makes a right product on `card`, or why there is none.
    pub(super) fn find(
        card: &Card,
        client: &Client,
        stream: CUstream,
        workspace: Range<CUdeviceptr>,
    ) -> Result<Self, String> {
        let suits =
            |path: &PathBuf| libraries::major_version(path).is_some_and(|major| (11..=card.driver.0).contains(&major));
        let package =
            libraries::wheel("cublas", card.driver, if card.driver.0 == 11 { "11.11.3.6" } else { "12.8.4.1" });
        let mut reason = format!("no cuBLAS for this driver was found; to use it, run `{package}`");
        for path in CUBLAS.find().filter(suits) {
            if !loads_lazily() {
                return Err(
                    "cuBLAS would put all its kernels on the card; to use it, set CUDA_MODULE_LOADING=LAZY".into()
                );
            }
            card.enter().map_err(describe)?;
            match Self::open(&path, stream, &workspace).and_then(|cublas| cublas.tested(client)) {
                Ok(cublas) => return Ok(cublas),
                Err(cause) => reason = format!("{} cannot be used, since {cause}", path.display()),
            }
        }
        Err(reason)
    }

    fn open(path: &Path, stream: CUstream, workspace: &Range<CUdeviceptr>) -> Result<Self, String> {
        let (library, mut context) = (CUBLAS.load(path)?, ptr::null_mut());
        // SAFETY: the types are those of cublas_api.h. The stream and the workspace live as long as the process.
        unsafe {
            let create: unsafe extern "C" fn(*mut Context) -> c_int = library.function("cublasCreate_v2")?;
            let set_stream: unsafe extern "C" fn(Context, CUstream) -> c_int =
                library.function("cublasSetStream_v2")?;
            let set_workspace: unsafe extern "C" fn(Context, CUdeviceptr, usize) -> c_int =
                library.function("cublasSetWorkspace_v2")?;
            let (sgemm, set_math) = (library.function("cublasSgemm_v2")?, library.function("cublasSetMathMode")?);
            let gemm_ex = library.function("cublasGemmEx")?;
            succeeded(create(&raw mut context))?;
            // In this order, since setting the stream resets the workspace.
            succeeded(set_stream(context, stream))?;
            succeeded(set_workspace(context, workspace.start, (workspace.end - workspace.start) as usize))?;
            Ok(Self { path: path.to_owned(), context, sgemm, gemm_ex, set_math })
        }
    }

    /// `[[1, 2, 3], [4, 5, 6]]` times its own transpose.
    fn tested(self, client: &Client) -> Result<Self, String> {
        let handle = client.create_from_slice(bytemuck::cast_slice(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]));
        let factors = [false, true].map(|transposed| Factor { handle: handle.clone(), transposed, pitch: 3 });
        let out = client.empty(size_of::<[f32; 4]>());
        self.multiply(client, Product { sizes: [2, 3, 2], factors, out: out.clone(), adds: false, short: None })?;
        let found = client.read_one(out).map_err(|_| "its test product could not be read")?;
        let is_right = found.starts_with(bytemuck::cast_slice(&[14f32, 32.0, 32.0, 77.0]));
        if is_right { Ok(self) } else { Err("its test product was wrong".into()) }
    }

    pub(super) fn set_precision(&self, precision: Precision) -> Result<(), &'static str> {
        let math = if precision == Precision::Tf32 { TF32_MATH } else { DEFAULT_MATH };
        // SAFETY: the handle is alive, and the call only notes the mode.
        succeeded(unsafe { (self.set_math)(self.context, math) }).map_err(|_| "cuBLAS refused it")
    }

    /// Runs on CubeCL's thread, after all the work that was queued. No block moves between its address and the call.
    pub(super) fn multiply(&self, client: &Client, product: Product) -> Result<(), String> {
        client.exclusive(|| self.enqueue(client, product)).map_err(|cause| cause.to_string())?
    }

    fn enqueue(&self, client: &Client, product: Product) -> Result<(), String> {
        let Product { sizes, factors: [a, b], out, adds, short } = product;
        let address = |handle: &Handle| {
            let resource = client.get_resource::<<CudaRuntime as Runtime>::Server>(handle.clone());
            resource.map(|resource| resource.resource().ptr).map_err(|cause| cause.to_string())
        };
        let [m, k, n] = sizes.map(|size| size as c_int);
        let (alpha, beta) = (1f32, f32::from(adds));
        // cuBLAS counts by columns, so it is asked for the transpose: bᵀ aᵀ.
        let (left, right, out) = (address(&b.handle)?, address(&a.handle)?, address(&out)?);
        let [turn_left, turn_right] = [b.transposed, a.transposed].map(c_int::from);
        let [left_pitch, right_pitch] = [b.pitch, a.pitch].map(|pitch| pitch as c_int);
        let (context, alpha, beta) = (self.context, &raw const alpha, &raw const beta);
        // SAFETY: the handles keep their blocks alive, and `Product` promises that the matrices lie inside them.
        #[rustfmt::skip]
        let status = unsafe {
            match short.map(|short| if short == Short::Bf16 { FAST_BF16 } else { FAST_FP16 }) {
                None => (self.sgemm)(
                    context, turn_left, turn_right, n, m, k, alpha, left, left_pitch, right, right_pitch, beta, out, n,
                ),
                Some(arithmetic) => (self.gemm_ex)(
                    context, turn_left, turn_right, n, m, k, alpha, left, FLOATS, left_pitch, right, FLOATS,
                    right_pitch, beta, out, FLOATS, n, arithmetic, ANY_ALGORITHM,
                ),
            }
        };
        succeeded(status)
    }
}

impl fmt::Display for Cublas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuBLAS ({})", self.path.display())
    }
}

/// Whether the driver loads a kernel at its first use. Otherwise cuBLAS takes hundreds of MiB that no plan counts.
fn loads_lazily() -> bool {
    let mut mode = sys::CUmoduleLoadingMode::CU_MODULE_EAGER_LOADING;
    // SAFETY: the type is that of cuda.h. The call is looked up here because cudarc panics where a driver lacks it.
    unsafe {
        let ask =
            sys::culib().get::<unsafe extern "C" fn(*mut sys::CUmoduleLoadingMode) -> c_int>("cuModuleGetLoadingMode");
        ask.is_ok_and(|ask| ask(&raw mut mode) == 0) && mode == sys::CUmoduleLoadingMode::CU_MODULE_LAZY_LOADING
    }
}

fn succeeded(status: c_int) -> Result<(), String> {
    match status {
        0 => Ok(()),
        3 => Err("cuBLAS ran out of memory".into()),
        _ => Err(format!("cuBLAS failed with status {status}")),
    }
}
