//! The rule for holding samples out: each draws a number from its own content, and the low numbers are held out.
//!
//! So copies fall on one side, and a sample's side depends on no other sample, unless a side would be left empty.

/// The number below which a draw is held out, for a share of `fraction`.
pub(crate) fn bound(fraction: f64) -> u64 {
    // The conversion saturates.
    (fraction * 2f64.powi(64)) as u64
}
