//! Counter-based random numbers: each is a function of a key and a position, whatever the threads or the device.

/// SplitMix64's output at position `index` of the stream that starts at `key`.
#[inline]
pub(crate) fn bits(key: u64, index: u64) -> u64 {
    let z = key.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// The key for `name` under `seed`.
pub(crate) fn key(seed: u64, name: &str) -> u64 {
    name.bytes().fold(bits(seed, 0), |key, byte| bits(key, byte.into()))
}

/// Uniform in `[0, 1)`.
#[inline]
pub(crate) fn unit(key: u64, index: u64) -> f32 {
    (bits(key, index) >> 40) as f32 / (1 << 24) as f32
}

/// Standard normal, by the Box-Muller transform.
#[inline]
pub(crate) fn normal(key: u64, index: u64) -> f32 {
    let radius = (-2.0 * (1.0 - unit(key, 2 * index)).ln()).sqrt();
    radius * (std::f32::consts::TAU * unit(key, 2 * index + 1)).cos()
}
