//! A parameter in a slower tier, cut into blocks so that no more than one has to be on the device.

use std::{ops::Range, sync::Arc};

use burn::tensor::{Device, Tensor};

use super::{Home, Tier, on_host_or_nan, to_device};
use crate::ops::cpu::Host;

/// The most elements in a block, unless one row has more: 16 MiB.
pub const BLOCK: usize = 1 << 22;

/// The elements of each block of a tensor of `shape`. A block is whole rows.
pub(crate) fn ranges(shape: &[usize]) -> Vec<Range<usize>> {
    let elements = shape.iter().product();
    let row = shape.iter().skip(1).product::<usize>().max(1);
    let length = (BLOCK / row).max(1) * row;
    (0..elements).step_by(length).map(|start| start..usize::min(start + length, elements)).collect()
}

/// A flat tensor. A block that has not been written is zeros, and takes no room.
#[derive(Debug)]
pub(crate) struct Blocks {
    tier: Tier,
    device: Device,
    blocks: Vec<(Range<usize>, Arc<Home>)>,
}

impl Blocks {
    /// Zeros of `shape`, for use on `device`.
    pub(crate) fn new(tier: &Tier, shape: &[usize], device: &Device) -> Self {
        let blocks = ranges(shape).into_iter().map(|range| (range, Arc::default())).collect();
        Self { tier: tier.clone(), device: device.clone(), blocks }
    }

    /// The elements of `range`, which is whole blocks, on the device.
    pub(crate) fn fetch(&self, range: Range<usize>) -> Tensor<1> {
        to_device(self.read(range.clone()), [range.len()].into(), &self.device)
    }

    /// The same on the host.
    pub(crate) fn read(&self, range: Range<usize>) -> Vec<f32> {
        let mut values = Vec::new();
        for (block, home) in self.blocks.iter().filter(|(block, _)| range.contains(&block.start)) {
            let part = self.tier.read(home).unwrap_or_else(|| vec![0.0; block.len()]);
            if *block == range {
                return part;
            }
            values.reserve_exact(range.len() - values.len());
            values.extend(part);
        }
        assert_eq!(values.len(), range.len(), "the range is not whole blocks");
        values
    }

    /// Replaces the elements from `start` on, which are whole blocks, by `tensor`.
    pub(crate) fn store(&mut self, start: usize, tensor: Tensor<1>) {
        self.write(start, on_host_or_nan(tensor));
    }

    /// The same from the host.
    pub(crate) fn write(&mut self, start: usize, values: Host) {
        let range = start..start + values.len();
        for (block, home) in self.blocks.iter().filter(|(block, _)| range.contains(&block.start)) {
            // The old block makes room for the new one.
            home.set(None);
            home.set(Some(self.tier.write(values.part(block.start - start..block.end - start))));
            self.tier.wait();
        }
    }

    /// Makes it zeros again.
    pub(crate) fn clear(&mut self) {
        self.blocks.iter().for_each(|(_, home)| home.set(None));
    }

    pub(crate) fn is_clear(&self) -> bool {
        self.blocks.iter().all(|(_, home)| home.get().is_none())
    }

    pub(crate) fn tier(&self) -> &Tier {
        &self.tier
    }
}
