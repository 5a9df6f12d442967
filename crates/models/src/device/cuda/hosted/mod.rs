//! A card on which lowburn compiles the kernels, owns the memory and hears of every failure, through the hooks of the
//! patched `cubecl-cuda`.

mod cublas;
mod hooks;
mod kernel_cache;
mod layout;
mod libraries;
mod memory;
mod nccl;
mod nvrtc;

use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use cubecl::{
    client::Client,
    config::{CubeClRuntimeConfig, RuntimeConfig, streaming::StreamPolicy},
};

use self::{cublas::Cublas, kernel_cache::KernelCache, memory::Memory, nccl::Nccl, nvrtc::Nvrtc};
use super::card::{Card, busy, describe};
use crate::device::{
    Connector, Limits, Missing, Precision,
    gpu::{self, Driver, Failure, Gpu, MIB, Product, lock},
};

/// CubeCL keeps up to 2 MiB of shapes on the card, and the arena is a multiple of 2 MiB.
const SPARE: u64 = 4 * MIB;
const ADD_THE_PATCH: &str =
    "add `cubecl-cuda = { path = \"lowburn/patches/cubecl-cuda\" }` under [patch.crates-io] in your Cargo.toml";
const OPEN_FIRST: &str = "call `Trainer::new` or `Hardware::open` before anything else uses the GPU through Burn";

struct Hosted {
    card: Card,
    compiler: Nvrtc,
    cache: KernelCache,
    memory: Mutex<Memory>,
    /// Why the last allocation was refused. CubeCL's own error gives only its size.
    refusal: Mutex<Option<String>>,
    failure: Failure,
    /// Set once CubeCL has called on this host.
    attached: OnceLock<()>,
    /// cuBLAS, or why products do without it.
    library: OnceLock<Result<Cublas, String>>,
    /// Whether NCCL has connected the card to others.
    is_connected: AtomicBool,
}

/// The card, or what the program should do so that it can be hosted.
pub(super) fn start(card: &Card) -> Result<Result<&'static Gpu, &'static str>, Missing> {
    if !Hosted::has_hooks() {
        return Ok(Err(ADD_THE_PATCH));
    }
    // Several streams cannot share an arena.
    if CubeClRuntimeConfig::get().streaming.policy != StreamPolicy::Single {
        return Ok(Err(OPEN_FIRST));
    }
    let compiler = Nvrtc::find(card)?;
    card.enter().map_err(busy)?;
    let hosted: &Hosted = Box::leak(Box::new(Hosted {
        card: card.clone(),
        compiler,
        cache: KernelCache(crate::cache_folder().join("kernels")),
        memory: Mutex::new(Memory::new(cublas::workspace(card)).map_err(busy)?),
        refusal: Mutex::default(),
        failure: Failure::default(),
        attached: OnceLock::new(),
        library: OnceLock::new(),
        is_connected: AtomicBool::new(false),
    }));
    hosted.install();
    let failed = |cause: String| {
        let remedy = "close other programs that use the card; if that does not help, update NVIDIA's driver";
        Missing::new(format!("{card}: {cause}"), remedy)
    };
    gpu::connect(&card.device()).map_err(failed)?;
    if hosted.attached.get().is_none() {
        return Ok(Err(OPEN_FIRST));
    }
    Gpu::start(card.device(), card.title(), hosted, hosted.failure.clone()).map(Ok).map_err(failed)
}

impl Hosted {
    fn cublas(&self) -> Option<&Cublas> {
        self.library.get()?.as_ref().ok()
    }
}

impl Driver for &'static Hosted {
    fn examine(&self, client: &Client) {
        let (stream, workspace) = lock(&self.memory).stream_and_scratch();
        self.library.get_or_init(|| Cublas::find(&self.card, client, stream, workspace));
    }

    fn limits(&self) -> Limits {
        let library = self.cublas().map_or(0, |_| cublas::CODE);
        let context = self.card.context_bytes() + cublas::workspace(&self.card) + library;
        Limits { context, granule: memory::ALIGNMENT, spare: SPARE, ..Limits::default() }
    }

    fn notes(&self) -> Vec<String> {
        let products = self.library.get().map(|library| match library {
            Ok(cublas) => format!("Products run on {cublas}"),
            Err(reason) => format!("Products run on lowburn's own kernel: {reason}"),
        });
        [format!("Kernels are compiled by {}", self.compiler)].into_iter().chain(products).collect()
    }

    fn free(&self) -> Option<u64> {
        Some(self.card.free()? + lock(&self.memory).vacant())
    }

    fn held(&self) -> Option<u64> {
        Some(lock(&self.memory).peak())
    }

    fn reserve(&self, client: &Client, planned: u64, budget: u64) -> Result<(), String> {
        _ = client.memory_cleanup();
        // On CubeCL's thread, so that no launch is under way while blocks move.
        let reserved = client.exclusive(|| {
            self.card.enter().and_then(|()| lock(&self.memory).reserve(planned, budget)).map_err(describe)
        });
        reserved.map_err(|cause| cause.to_string())?
    }

    fn set_precision(&self, precision: Precision) -> Result<(), &'static str> {
        self.card.accelerates(precision)?;
        match self.cublas() {
            Some(cublas) => cublas.set_precision(precision),
            None if precision == Precision::Fp32 => Ok(()),
            None => Err("its products run through cuBLAS, which is not in use"),
        }
    }

    fn has_library(&self) -> bool {
        self.cublas().is_some()
    }

    fn multiply(&self, client: &Client, product: Product) -> Result<(), String> {
        let short = product.short.filter(|&short| self.card.accelerates(short.into()).is_ok());
        self.cublas().ok_or("cuBLAS is not in use")?.multiply(client, Product { short, ..product })
    }

    fn connector(&self, client: &Client) -> Result<Box<dyn Connector>, String> {
        Ok(Box::new(Nccl::find(self, client)?))
    }

    fn connection_bytes(&self) -> u64 {
        if self.is_connected.load(Ordering::Relaxed) { nccl::MEMORY } else { 0 }
    }
}

impl std::fmt::Debug for Hosted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.card.title())
    }
}
