//! Keeps Burn's tuner from measuring the device's bandwidth in its own way, which takes two buffers of up to 1 GiB.
//!
//! The tuner stops at the first kernel that comes close to what the bandwidth allows. It asks a cache for that figure,
//! so the cache is filled first, from a copy that fits in the plan's workspace.

use std::time::{Duration, Instant};

use burn::tensor::Device;
use cubecl::{
    client::Client,
    throughput::{
        MemoryAccess, MemorySpec, ThroughputError, ThroughputKey, ThroughputMode, ThroughputValue, working_set_sweep,
    },
};

use crate::ops::gpu::{Buffer, tile};

const ROUNDS: usize = 16;

pub(super) fn measure_bandwidth(client: &Client, device: &Device) {
    let mut measured = None;
    for access in [MemoryAccess::Copy, MemoryAccess::Read, MemoryAccess::Write] {
        for bytes in working_set_sweep(access.default_working_set()) {
            let key = ThroughputKey { mode: ThroughputMode::Memory(MemorySpec::new(access, bytes)) };
            // An error is not kept, so this only looks the key up.
            if client.measure_throughput(key, || Err(ThroughputError::Unsupported)).is_err() {
                let value = *measured.get_or_insert_with(|| time_passes(client, device));
                _ = client.measure_throughput(key, || Ok(value));
            }
        }
    }
}

/// Times passes that read and write each element of a buffer once.
fn time_passes(client: &Client, device: &Device) -> ThroughputValue {
    let len = 4 * tile(client);
    let start = Buffer::on(device, [1]).zeros([len]).into_tensor::<1>();
    let wait = || _ = cubecl::future::block_on(client.sync());
    // The first pass compiles the kernel.
    let x = start + 1.0;
    wait();
    let began = Instant::now();
    let _x = (0..ROUNDS).fold(x, |x, _| x + 1.0);
    wait();
    ThroughputValue { ops_count: 2 * len * ROUNDS, duration: began.elapsed().max(Duration::from_micros(1)) }
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn::tensor::Tensor;
    use cubecl::{MemoryScope, std::throughput::memory_bound, tune::Work};

    use super::*;
    use crate::ops::{gpu::primitive, testing::gpu};

    #[test]
    fn the_tuner_finds_the_bandwidth_of_the_gpu_and_allocates_no_probe() {
        let client = primitive(Tensor::<1>::zeros([1], &gpu())).client;
        measure_bandwidth(&client, &gpu());
        for bytes in [1, 5 << 20, 3 << 30] {
            let bound = memory_bound(&client, MemoryAccess::Copy, Work { compute_ops: 0, bytes }, 0.8);
            assert!(bound.resource.peak_per_s > 0.0);
        }
        // A probe's buffers are twice this.
        let window = (client.properties().memory.max_page_size / 2).min(512 << 20);
        let report = client.memory_report(MemoryScope::Device);
        assert!(report.streams.iter().all(|stream| stream.pools.dedicated.largest_alloc <= window), "{report:?}");
    }
}
