//! An amount of memory.

use std::{fmt, iter::Sum, ops, str::FromStr};

use serde::{Deserialize, Serialize};

/// An amount of memory. Parses from text such as `4GiB`, and serialises as a plain count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bytes(pub u64);

impl Bytes {
    /// `n` times 2^10 bytes.
    pub const fn kib(n: u64) -> Self {
        Self(n << 10)
    }

    /// `n` times 2^20 bytes.
    pub const fn mib(n: u64) -> Self {
        Self(n << 20)
    }

    /// `n` times 2^30 bytes.
    pub const fn gib(n: u64) -> Self {
        Self(n << 30)
    }
}

/// Why a text is not an amount of memory.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseBytesError {
    /// A bare number, which could mean bytes or gigabytes.
    #[error("`{0}` has no unit; write for example {0}GiB or {0}MiB")]
    NoUnit(String),
    /// Anything else.
    #[error("`{0}` is not an amount of memory; write a number and a unit, such as 4GiB, 3.5GB or 512MiB")]
    Malformed(String),
}

impl FromStr for Bytes {
    type Err = ParseBytesError;

    /// `G` and `GiB` are 2^30 and `GB` is 10^9, in any letter case; likewise K, M and T.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let malformed = || ParseBytesError::Malformed(text.to_owned());
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        // "3,5" is a decimal comma, but "4,096" may be thousands: refuse to guess that one.
        let number = match number.trim().split_once(',') {
            Some((whole, fraction)) if fraction.len() != 3 => format!("{whole}.{fraction}"),
            _ => number.trim().to_owned(),
        };
        let number: f64 = number.parse().map_err(|_| malformed())?;
        let scale: u64 = match unit.to_ascii_lowercase().as_str() {
            "" => return Err(ParseBytesError::NoUnit(text.to_owned())),
            "b" => 1,
            "k" | "ki" | "kib" => 1 << 10,
            "m" | "mi" | "mib" => 1 << 20,
            "g" | "gi" | "gib" => 1 << 30,
            "t" | "ti" | "tib" => 1 << 40,
            "kb" => 1_000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "tb" => 1_000_000_000_000,
            _ => return Err(malformed()),
        };
        let bytes = (number * scale as f64).round();
        if (1.0..=(1u64 << 60) as f64).contains(&bytes) { Ok(Self(bytes as u64)) } else { Err(malformed()) }
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scaled = |shift: u32| self.0 as f64 / (1u64 << shift) as f64;
        f.pad(&match self.0 {
            0..1024 => format!("{} B", self.0),
            1024..0x10_0000 => format!("{:.0} KiB", scaled(10)),
            0x10_0000..0x4000_0000 => format!("{:.0} MiB", scaled(20)),
            _ => format!("{:.2} GiB", scaled(30)),
        })
    }
}

// The arithmetic saturates: an absurd request must read as too large, never wrap round to something that fits.

impl ops::Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Bytes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl ops::Mul<usize> for Bytes {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self(self.0.saturating_mul(times as u64))
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self(0), ops::Add::add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn units_are_understood_as_people_write_them() {
        for text in ["4G", "4 GiB", "4096MiB", " 4gib ", "4096m"] {
            assert_eq!(text.parse(), Ok(Bytes::gib(4)), "{text}");
        }
        assert_eq!("4GB".parse(), Ok(Bytes(4_000_000_000)));
        assert_eq!("3.5gib".parse(), Ok(Bytes::mib(3584)));
        assert_eq!("3,5 GiB".parse(), Ok(Bytes::mib(3584)));
        assert_eq!("123456789B".parse(), Ok(Bytes(123_456_789)));
    }

    #[test]
    fn doubtful_amounts_are_refused() {
        assert_eq!("4".parse::<Bytes>(), Err(ParseBytesError::NoUnit("4".into())));
        for text in ["", "GiB", "-1GiB", "0GiB", "4,096MiB", "4 gigs", "nanGiB", "99999999999TiB"] {
            assert!(matches!(text.parse::<Bytes>(), Err(ParseBytesError::Malformed(_))), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_printed_amount_reads_back_and_no_text_panics(
            count in 1u64..1 << 40,
            shift in 0..40u32,
            text in "[-0-9.,eé GiB]{0,8}",
        ) {
            let count = (count >> shift).max(1);
            let read: Bytes = Bytes(count).to_string().parse().unwrap();
            prop_assert!(read.0.abs_diff(count) <= count / 3);
            prop_assert_ne!(text.parse(), Ok(Bytes(0)));
        }
    }
}
