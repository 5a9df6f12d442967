//! Adds chosen rows of one matrix to chosen rows of another: the product with a sparse matrix.
//!
//! That is an embedding lookup, a pooling, and with the links reversed the gradient of either. An embedding's gradient
//! thus goes straight into the rows that were used, and no dense temporary exists.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use burn::tensor::Tensor;

use super::kernel;

/// `target[to] += weight * source[from]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub(crate) to: usize,
    pub(crate) from: usize,
    pub(crate) weight: f32,
}

/// The entries of a sparse matrix. Those of one target row are added in their order here, on every device.
#[derive(Clone, Debug)]
pub(crate) struct Links(pub(crate) Vec<Link>);

impl Links {
    /// Row `i` of the target gets the row of the source that item `i` of `rows` names.
    pub(crate) fn lookup(rows: impl Iterator<Item = usize>) -> Self {
        Self(rows.enumerate().map(|(to, from)| Link { to, from, weight: 1.0 }).collect())
    }

    /// The transposed matrix.
    pub(crate) fn reversed(&self) -> Self {
        Self(self.0.iter().map(|link| Link { to: link.from, from: link.to, ..*link }).collect())
    }

    /// Adds rows of `source` to `target`, in place.
    pub(crate) fn add(&self, target: Tensor<2>, source: Tensor<2>) -> Tensor<2> {
        let ([targets, width], [sources, source_width]) = (target.dims(), source.dims());
        assert!(width == source_width && self.0.iter().all(|link| link.to < targets && link.from < sources));
        kernel!(target, add(target, source, &self.0))
    }

    /// As [`Links::add`], onto `count` rows of zeros.
    pub(crate) fn collect(&self, count: usize, source: Tensor<2>) -> Tensor<2> {
        self.add(Tensor::zeros([count, source.dims()[1]], &source.device()), source)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, TensorData};

    use super::*;
    use crate::ops::testing::{assert_close, on_each_device, random};

    fn reference(links: &Links, target: Tensor<2>, source: Tensor<2>) -> Tensor<2> {
        let dims = [target.dims()[0], source.dims()[0]];
        let mut dense = vec![0.0; dims[0] * dims[1]];
        links.0.iter().for_each(|link| dense[link.to * dims[1] + link.from] += link.weight);
        Tensor::<2>::from_data(TensorData::new(dense, dims), &source.device()).matmul(source) + target
    }

    on_each_device!(repeated_and_unused_rows_match_the_dense_product);

    fn repeated_and_unused_rows_match_the_dense_product(device: &Device) {
        let links = Links((0..50).map(|n| Link { to: n * n % 11, from: n * 7 % 20, weight: n as f32 / 9.0 }).collect());
        let (few, many) = (random(1, [13, 37], device), random(2, [21, 37], device));
        assert_close(links.add(few.clone(), many.clone()), reference(&links, few.clone(), many.clone()), 1e-5);
        assert_close(links.reversed().add(many.clone(), few.clone()), reference(&links.reversed(), many, few), 1e-5);
    }
}
