//! ResNet, with timm's parameter names, on channels-last images.
//!
//! He, Zhang, Ren and Sun, "Deep Residual Learning for Image Recognition" (2015). As in timm and torchvision, a
//! bottleneck block strides in its 3 x 3 convolution.

mod classifier;
mod config;
mod layers;

pub use classifier::Classifier;
pub use config::{Architecture, Config, Interpolation};
pub(crate) use layers::Block;
use layers::{Stem, Unit};

use crate::{Params, ops::conv::Window};

/// The stem and the four groups of blocks, at strides 4, 8, 16 and 32.
#[derive(Clone, Debug)]
pub(crate) struct Backbone {
    pub(crate) stem: Stem,
    pub(crate) groups: [Vec<Block>; 4],
}

impl Backbone {
    /// Declares the parameters, each named `prefix` followed by its name in timm.
    pub(crate) fn new(params: &mut Params, prefix: &str, architecture: Architecture) -> Self {
        Self::truncated(params, prefix, architecture, 4)
    }

    /// With no blocks in the groups after the first `used`.
    pub(crate) fn truncated(params: &mut Params, prefix: &str, architecture: Architecture, used: usize) -> Self {
        let names = ["conv1", "bn1"].map(|name| format!("{prefix}{name}"));
        let stem = Stem(Unit::new(params, names, [3, 64], Window { size: 7, stride: 2 }, 1.0));
        let mut inputs = 64;
        let groups = [0, 1, 2, 3].map(|group| {
            let (width, outputs) = (64 << group, architecture.channels(group));
            let block = |index: usize| {
                let name = format!("layer{}.{index}", group + 1);
                let stride = if group > 0 && index == 0 { 2 } else { 1 };
                let inputs = std::mem::replace(&mut inputs, outputs);
                let mut unit = |names: [&str; 2], channels, size, stride, gain| {
                    let names = names.map(|part| format!("{prefix}{name}.{part}"));
                    Unit::new(params, names, channels, Window { size, stride }, gain)
                };
                // The last gain starts at zero, so that a fresh block is the identity.
                let units = if outputs == width {
                    vec![
                        unit(["conv1", "bn1"], [inputs, width], 3, stride, 1.0),
                        unit(["conv2", "bn2"], [width, outputs], 3, 1, 0.0),
                    ]
                } else {
                    vec![
                        unit(["conv1", "bn1"], [inputs, width], 1, 1, 1.0),
                        unit(["conv2", "bn2"], [width, width], 3, stride, 1.0),
                        unit(["conv3", "bn3"], [width, outputs], 1, 1, 0.0),
                    ]
                };
                let projection = (inputs != outputs)
                    .then(|| unit(["downsample.0", "downsample.1"], [inputs, outputs], 1, stride, 1.0));
                Block { name, units, projection }
            };
            (0..architecture.blocks()[group]).filter(|_| group < used).map(block).collect()
        });
        Self { stem, groups }
    }
}
