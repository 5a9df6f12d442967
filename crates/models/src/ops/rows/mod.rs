//! Adds chosen rows of one matrix to chosen rows of another: the product with a sparse matrix.
//!
//! That is an embedding lookup, a pooling, and with the links reversed the gradient of either. An embedding's gradient
//! thus goes straight into the rows that were used, and no dense temporary exists.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use std::ops::Range;

use burn::tensor::{Device, Tensor};

use super::{Node, kernel};
use crate::{Bundle, Param, Pass, store::BLOCK, trace};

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

    /// A target of `count` rows, from `source`.
    pub(crate) fn forward(self, count: usize, source: Tensor<2>, pass: Pass) -> Tensor<2> {
        let mut node = Node::new(pass);
        let source = node.input(source);
        let sources = source.dims()[0];
        node.output(self.collect(count, source), move |gradient| self.reversed().collect(sources, gradient).into())
    }

    /// The blocks of `table` that are linked from, each with its links, whose sources count from its first row.
    fn by_block(&self, table: &Param) -> impl Iterator<Item = (Range<usize>, Self)> {
        let width = table.shape()[1];
        let within = move |block: Range<usize>| {
            let rows = block.start / width..block.end / width;
            let links = self.0.iter().filter(|link| rows.contains(&link.from));
            (block, Self(links.map(|link| Link { from: link.from - rows.start, ..*link }).collect()))
        };
        assert!(self.0.iter().all(|link| link.from < table.shape()[0]), "`{}` has no such row", table.name());
        table.blocks().into_iter().map(within).filter(|(_, links)| !links.0.is_empty())
    }

    /// As [`Links::add`], from a table that is read from its file: only the rows that are linked are read.
    fn add_streamed(&self, target: Tensor<2>, table: &Param) -> Tensor<2> {
        self.0.chunks((BLOCK / table.shape()[1]).max(1)).fold(target, |target, links| {
            let rows: Vec<_> = links.iter().map(|link| link.from).collect();
            let links = links.iter().enumerate().map(|(from, link)| Link { from, ..*link });
            Self(links.collect()).add(target, table.streamed_rows(&rows))
        })
    }

    /// The transposed matrix.
    fn reversed(&self) -> Self {
        Self(self.0.iter().map(|link| Link { to: link.from, from: link.to, ..*link }).collect())
    }

    /// Adds rows of `source` to `target`, in place.
    fn add(&self, target: Tensor<2>, source: Tensor<2>) -> Tensor<2> {
        let ([targets, width], [sources, source_width]) = (target.dims(), source.dims());
        assert!(width == source_width && self.0.iter().all(|link| link.to < targets && link.from < sources));
        kernel!(target, add(target, source, &self.0))
    }

    /// As [`Links::add`], onto `count` rows of zeros.
    fn collect(&self, count: usize, source: Tensor<2>) -> Tensor<2> {
        self.add(Tensor::zeros([count, source.dims()[1]], &source.device()), source)
    }
}

/// `count` rows, each the sum of its rows of several embedding tables.
pub(crate) fn embed(lookups: Vec<(Param, Links)>, count: usize, device: &Device, pass: Pass) -> Tensor<2> {
    let width = lookups[0].0.shape()[1];
    let as_rows = move |block: Tensor<1>| block.reshape([-1, width as i64]);
    let mut sum = Tensor::zeros([count, width], device);
    for (table, links) in &lookups {
        sum = if table.is_streamed() && table.blocks().len() > 1 && !trace::is_on() {
            links.add_streamed(sum, table)
        } else {
            links.by_block(table).fold(sum, |sum, (block, links)| links.add(sum, as_rows(table.block(block))))
        };
    }
    Node::new(pass).output(sum, move |gradient| {
        for (table, links) in &lookups {
            for (block, links) in links.by_block(table) {
                table.accumulate_block(block, |sum| links.reversed().add(as_rows(sum), gradient.clone()).flatten(0, 1));
            }
        }
        Bundle::default()
    })
}

mod shapes {
    use super::{Link, Tensor};
    use crate::trace::Call;

    /// The links are there twice more: reversed, and by block or as a GPU's tables.
    pub(super) fn add(target: Tensor<2>, source: Tensor<2>, links: &[Link]) -> Tensor<2> {
        Call::reading(&source).scratch(3 * size_of_val(links) / size_of::<f32>()).overwrites(target)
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
