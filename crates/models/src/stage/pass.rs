//! The mode of a forward pass.

/// The mode of a forward pass. It is always passed along, never read from a tensor or a global.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pass {
    /// No dropout, running statistics, no gradients.
    Evaluate,
    /// The same numbers as [`Pass::Record`], with nothing kept for a backward pass.
    Train,
    /// Training, on Burn's autodiff graph.
    Record,
}

impl Pass {
    /// Whether dropout and batch statistics are on.
    pub fn trains(self) -> bool {
        self != Self::Evaluate
    }

    /// Whether a backward pass will follow.
    pub fn records(self) -> bool {
        self == Self::Record
    }
}
