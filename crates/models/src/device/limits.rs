//! A GPU, as the numbers that a plan needs.

/// What a GPU takes besides tensors, and how it rounds them. In bytes, and the same on every run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The driver's context and the kernels' code. It is an allowance: no driver tells a process its own.
    pub context: u64,
    /// The scratch of convolutions, matrix products and transfers, which no stage's cost includes.
    pub workspace: u64,
    /// What may be held unused, whatever the job.
    pub spare: u64,
    /// The largest single tensor.
    pub largest_buffer: u64,
    /// Tensors up to this size share blocks of this size. Zero if the driver packs tensors of any size.
    pub block: u64,
    /// Other tensors are rounded up to this.
    pub granule: u64,
}

impl Limits {
    /// The device memory that a tensor of `bytes` takes, among others like it.
    pub fn footprint(&self, bytes: u64) -> u64 {
        let aligned = bytes.max(1).next_multiple_of(512);
        match self.block / aligned {
            0 => aligned.next_multiple_of(self.granule.max(1)),
            sharing => self.block.div_ceil(sharing),
        }
    }
}
