//! Convolution in groups, as ResNeXt has it.
//!
//! A group of four channels would leave the matrix product's tile nearly empty. So neighbouring groups make a band,
//! which is convolved as one, with zeros in the filters between groups.

use burn::tensor::{Tensor, TensorData};

use super::{Conv, filter_gradient, input_gradient};
use crate::{
    Bundle, Pass,
    ops::{Node, maps::Maps, upload},
};

/// The least channels in a band: a whole tile.
const BAND: usize = 32;

pub(super) fn forward(conv: &Conv, x: Maps, pass: Pass) -> Tensor<4> {
    let mut node = Node::new(pass);
    let filters = node.input(banded(conv, pass));
    let (Maps { values, norm, .. }, kept) = x.kept_by(&mut node);
    let ([channels, _, _, band], window) = (filters.dims(), conv.window);
    let firsts = (0..channels).step_by(band);
    let cut = move |values: &Tensor<4>, first: usize| {
        let norm = norm.as_ref().map(|norm| norm.narrow(first, band));
        (values.clone().narrow(3, first, band), norm, filters.clone().narrow(0, first, band))
    };
    let convolve = |(x, norm, filters): (_, Option<_>, _)| super::forward(x, norm.as_ref(), filters, window);
    let output = Tensor::cat(firsts.clone().map(|first| convolve(cut(&values, first))).collect(), 3);
    node.output(output, move |gradient| {
        let values = kept.restore();
        let go_back = |first| {
            let ((x, norm, filters), gradient) = (cut(&values, first), gradient.clone().narrow(3, first, band));
            let (dims, zeros) = (x.dims(), Tensor::zeros(filters.dims(), &x.device()));
            let of_filters = filter_gradient(x, norm.as_ref(), gradient.clone(), window, zeros);
            (of_filters, input_gradient(gradient, filters, window, dims, None))
        };
        let (of_filters, of_x) = firsts.map(go_back).unzip();
        Bundle::from(Tensor::cat(of_filters, 0)).with(Tensor::cat(of_x, 3))
    })
}

/// The filters as `[channels, size, size, band]`.
fn banded(conv: &Conv, pass: Pass) -> Tensor<4> {
    let filters = conv.filters.tensor::<4>(pass);
    let [channels, _, _, each] = filters.dims();
    let is_enough = |&joined: &usize| joined * each >= BAND && conv.groups.is_multiple_of(joined);
    let joined = (1..conv.groups).find(is_enough).unwrap_or(conv.groups);
    let band = joined * each;
    let is_own = |at: usize| f32::from(at / band % band / each == at % band / each);
    let mask = TensorData::new((0..channels * band).map(is_own).collect(), [channels, 1, 1, band]);
    let mask = upload(mask, &filters.device().inner());
    filters.repeat_dim(3, joined) * mask
}
