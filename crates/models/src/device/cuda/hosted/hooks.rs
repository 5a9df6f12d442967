//! What the patched `cubecl-cuda` calls.
//!
//! A dependant may build with the published crate, which has no `host` module. So one is declared here too, and is
//! hidden by the patched crate's wherever that exists.

use std::any::TypeId;

use cubecl::{
    ir::{DeviceProperties, ElemType, FloatKind},
    server::{IoError, ServerError},
};
use cubecl_cpp::shared::CompilationOptions;
use cudarc::driver::sys::{CUdeviceptr, CUstream};

use super::Hosted;
use crate::device::gpu::lock;

#[allow(dead_code, reason = "only the published crate leaves it in sight")]
mod host {
    use super::{CUdeviceptr, CUstream, CompilationOptions, DeviceProperties, ServerError};

    pub(super) trait Host {
        fn restrict(&self, properties: &mut DeviceProperties, options: &mut CompilationOptions);
        fn compile(&self, source: &str) -> Result<Vec<u8>, String>;
        fn stream_created(&self, stream: CUstream);
        fn allocate(&self, size: u64) -> Option<u64>;
        fn address(&self, block: u64) -> CUdeviceptr;
        fn release(&self, block: u64);
        fn failed(&self, error: &ServerError);
    }

    pub(super) fn install(_card: usize, _host: &'static dyn Host) {}
}

#[allow(unused_imports, reason = "the published crate has nothing to import")]
const _: () = {
    use cubecl_cuda::*;

    impl Hosted {
        /// Whether `cubecl-cuda` is the patched crate.
        pub(super) fn has_hooks() -> bool {
            TypeId::of::<dyn host::Host>() != TypeId::of::<dyn self::host::Host>()
        }

        pub(super) fn install(&'static self) {
            host::install(self.card.index, self);
        }
    }

    impl host::Host for Hosted {
        /// Withdraws tensor cores and all that goes with them. Burn would round the factors of its products to TF32 on them,
        /// and their kernels need a toolkit's headers.
        fn restrict(&self, properties: &mut DeviceProperties, options: &mut CompilationOptions) {
            let features = &mut properties.features;
            features.matmul = Default::default();
            features.tma.clear();
            features.copy_async = false;
            features.cube_cluster = false;
            features.types.opaque.clear();
            features.types.elem.remove(&ElemType::Float(FloatKind::TF32));
            properties.hardware.num_tensor_cores = None;
            properties.hardware.min_tensor_cores_dim = None;
            properties.memory.max_page_size = properties.memory.max_memory().unwrap_or(properties.memory.max_page_size);
            options.supports_features.clusters = false;
            options.supports_features.elect_sync = false;
            // NVRTC has it only since 12.8.
            options.supports_features.fast_tanh = false;
            _ = self.attached.set(());
        }

        fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
            self.cache.get_or_compile(&self.compiler.identity(), source, || self.compiler.compile(source))
        }

        fn stream_created(&self, stream: CUstream) {
            lock(&self.memory).stream = stream;
        }

        fn allocate(&self, size: u64) -> Option<u64> {
            let block = lock(&self.memory).allocate(size);
            *lock(&self.refusal) = block.clone().err();
            block.ok()
        }

        fn address(&self, block: u64) -> CUdeviceptr {
            lock(&self.memory).address(block)
        }

        fn release(&self, block: u64) {
            lock(&self.memory).release(block);
        }

        fn failed(&self, error: &ServerError) {
            let is_refusal = matches!(error, ServerError::Io(IoError::OutOfMemory { .. }));
            let refusal = lock(&self.refusal).clone().filter(|_| is_refusal);
            self.failure.note(&refusal.unwrap_or_else(|| error.to_string()));
        }
    }
};
