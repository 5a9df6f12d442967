//! Keyed randomness: a draw depends on what it is for, never on what was drawn before it.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Names one random choice, such as `Key::new(seed).named("crop").at(epoch).at(sample)`.
///
/// The numbers that a key gives are part of the checkpoint format: a resumed run must draw the same ones. That is why
/// the generator (SplitMix64) is spelled out here and not left to a crate that may change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    /// The root key of a run.
    pub fn new(seed: u64) -> Self {
        Self(Rng(seed).bits())
    }

    /// The key for one purpose under this one.
    pub fn named(self, purpose: &str) -> Self {
        Self(xxh3_64_with_seed(purpose.as_bytes(), self.0))
    }

    /// The key for one epoch, sample or other count under this one.
    pub fn at(self, index: u64) -> Self {
        Self(xxh3_64_with_seed(&index.to_le_bytes(), self.0))
    }

    /// The key as 64 well-mixed bits.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// The stream of numbers that belongs to this key.
    pub fn rng(self) -> Rng {
        Rng(self.0)
    }
}

/// The random numbers of one [`Key`].
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    /// 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// Uniform in `[0, 1)`.
    pub fn unit(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Uniform in `[low, high)`.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.unit()
    }

    /// Uniform in `0..n`, and 0 where `n` is 0.
    pub fn below(&mut self, n: usize) -> usize {
        ((u128::from(self.bits()) * n as u128) >> 64) as usize
    }

    /// Puts `items` in a uniformly random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_is_splitmix64() {
        let mut rng = Rng(1_234_567);
        assert_eq!([rng.bits(), rng.bits()], [6_457_827_717_110_365_317, 3_203_168_211_198_807_973]);
    }

    #[test]
    fn a_shuffle_sends_an_item_everywhere_about_equally() {
        let mut landed = [0; 5];
        for epoch in 0..5000 {
            let mut items = [0, 1, 2, 3, 4];
            Key::new(7).named("order").at(epoch).rng().shuffle(&mut items);
            landed[items.iter().position(|&item| item == 0).unwrap()] += 1;
        }
        assert!(landed.iter().all(|count| (880..1120).contains(count)), "{landed:?}");
    }
}
