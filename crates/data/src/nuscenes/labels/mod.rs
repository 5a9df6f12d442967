//! What a label is, and the benchmarks' files of labels.

mod benchmark;
mod npy;
mod source;
mod unused;
mod voxels;

pub(super) use benchmark::Benchmark;
pub use source::LabelSource;
pub(super) use unused::unused_folders;
pub use voxels::Labels;
