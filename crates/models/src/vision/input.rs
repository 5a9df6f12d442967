//! What a backbone is given: normalised images, and the draws that drop its residual branches.

use std::rc::Rc;

use burn::tensor::{Device, Tensor, TensorData};
use rayon::prelude::*;

use crate::{Param, Pass, ops::upload_with, random};

/// One run of a backbone.
pub(crate) struct Input<'a> {
    /// Makes them, `[count, height, width, 3]`.
    pub(crate) images: Box<dyn Fn() -> Tensor<4> + 'a>,
    /// Whether BatchNorm takes its statistics from the batch in training.
    pub(crate) is_live: bool,
    pub(crate) drop_path: DropPath<'a>,
    pub(crate) count: usize,
    pub(crate) device: &'a Device,
}

/// Stochastic depth: in training, each sample skips a residual branch by chance, and the others make up for it.
///
/// Huang et al., "Deep Networks with Stochastic Depth" (2016). The default drops nothing.
#[derive(Clone, Default)]
pub(crate) struct DropPath<'a> {
    rate: f64,
    block: u64,
    /// Each sample's key.
    samples: Option<(Rc<[u64]>, &'a Device)>,
}

impl<'a> DropPath<'a> {
    pub(super) fn new(rate: f64, keys: &[u64], device: &'a Device) -> Self {
        Self { rate, block: 0, samples: (!keys.is_empty()).then(|| (keys.into(), device)) }
    }

    /// That of each of `count` blocks. The rate rises from nothing to this one.
    pub(crate) fn rising(&self, count: usize) -> impl Iterator<Item = Self> + use<'a> {
        let (whole, last) = (self.clone(), count.max(2) as f64 - 1.0);
        (0..count as u64).map(move |block| Self { rate: whole.rate * block as f64 / last, block, ..whole.clone() })
    }

    /// `[count, channels]`: what each sample's `branch` of the block is multiplied by, unless that is 1.
    pub(crate) fn gate(&self, branch: u64, channels: usize, pass: Pass) -> Option<Tensor<2>> {
        let (keys, device) = self.samples.as_ref().filter(|_| self.rate > 0.0 && pass.trains())?;
        let is_kept = |&key: &u64| f64::from(random::unit(key, 2 * self.block + branch)) >= self.rate;
        let factors = keys.iter().map(|key| f32::from(is_kept(key)) / (1.0 - self.rate) as f32);
        let (factors, dims) =
            (factors.flat_map(|factor| std::iter::repeat_n(factor, channels)), [keys.len(), channels]);
        Some(upload_with(dims, device, || TensorData::new(factors.collect(), dims)))
    }

    /// The same times a layer's `scale`, for maps of `dims`.
    pub(super) fn scaled(&self, branch: u64, scale: Option<&Param>, dims: [usize; 4], pass: Pass) -> Option<Tensor<2>> {
        let scale = scale.map(|scale| scale.tensor::<1>(pass).unsqueeze::<2>().expand([dims[0], dims[3]]));
        scale.into_iter().chain(self.gate(branch, dims[3], pass)).reduce(Tensor::mul)
    }
}

/// Turns images of `[height, width]` RGB bytes into a network's input, `[count, height, width, 3]`.
pub(crate) fn normalise(images: &[&[u8]], size: [usize; 2], mean: [f32; 3], deviation: [f32; 3]) -> TensorData {
    let table = [0, 1, 2].map(|c| std::array::from_fn::<_, 256, _>(|v| (v as f32 / 255.0 - mean[c]) / deviation[c]));
    let each = size[0] * size[1] * 3;
    let mut values = vec![0.0f32; images.len() * each];
    values.par_chunks_mut(each).zip(images).for_each(|(values, image)| {
        assert_eq!(image.len(), each, "an image has another size than the model was told");
        for (value, pixel) in values.as_chunks_mut::<3>().0.iter_mut().zip(image.as_chunks::<3>().0) {
            *value = [0, 1, 2].map(|c| table[c][usize::from(pixel[c])]);
        }
    });
    TensorData::new(values, [images.len(), size[0], size[1], 3])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::read;

    #[test]
    fn the_last_block_drops_at_the_whole_rate_and_the_rest_make_up_for_it() {
        let (keys, device) = ((0..4000).map(|key| random::bits(key, 0)).collect::<Vec<_>>(), Device::flex());
        let blocks: Vec<_> = DropPath::new(0.2, &keys, &device).rising(3).collect();
        assert!(blocks[0].gate(0, 1, Pass::Train).is_none() && blocks[2].gate(0, 1, Pass::Evaluate).is_none());
        let [first, second] = [0, 1].map(|branch| read(blocks[2].gate(branch, 1, Pass::Train).unwrap()).unwrap());
        assert!(first.iter().all(|factor| [0.0, 1.25].contains(factor)) && first != second);
        assert!((first.iter().sum::<f32>() / 4000.0 - 1.0).abs() < 0.03);
    }
}
