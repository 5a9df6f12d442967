//! The blocks of each EfficientNet and MobileNetV3.

use crate::ops::pointwise::Activation::{self, HardSigmoid, HardSwish, Relu, Sigmoid, Silu};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Design {
    pub(super) stem: usize,
    /// That of the stem and of the last layers.
    pub(super) activation: Activation,
    pub(super) groups: Vec<Vec<Sizes>>,
    /// The channels of the last convolution.
    pub(super) last: usize,
    /// Whether a linear layer follows the pooling, as in MobileNetV3.
    pub(super) has_hidden_layer: bool,
    pub(crate) features: usize,
}

/// One block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sizes {
    pub(super) size: usize,
    pub(super) stride: usize,
    /// The channels that it takes, works on and gives.
    pub(super) channels: [usize; 3],
    pub(super) activation: Activation,
    /// The width inside its squeeze-and-excitation, and the two activations of that.
    pub(super) excite: Option<(usize, [Activation; 2])>,
}

/// Each group's blocks, filter size, stride, expansion and channels.
const EFFICIENTNET: [(f64, usize, usize, usize, f64); 7] = [
    (1.0, 3, 1, 1, 16.0),
    (2.0, 3, 2, 6, 24.0),
    (2.0, 5, 2, 6, 40.0),
    (3.0, 3, 2, 6, 80.0),
    (3.0, 5, 1, 6, 112.0),
    (4.0, 5, 2, 6, 192.0),
    (1.0, 3, 1, 6, 320.0),
];
/// What B0 to B8 multiply the channels and the blocks by.
const SCALES: [[f64; 2]; 9] =
    [[1.0, 1.0], [1.0, 1.1], [1.1, 1.2], [1.2, 1.4], [1.4, 1.8], [1.6, 2.2], [1.8, 2.6], [2.0, 3.1], [2.2, 3.6]];

/// Each block's expansion, and the group's filter size, stride, channels, activation and whether it excites.
type Group = (&'static [f64], usize, usize, f64, Activation, bool);

const LARGE: &[Group] = &[
    (&[1.0], 3, 1, 16.0, Relu, false),
    (&[4.0, 3.0], 3, 2, 24.0, Relu, false),
    (&[3.0, 3.0, 3.0], 5, 2, 40.0, Relu, true),
    (&[6.0, 2.5, 2.3, 2.3], 3, 2, 80.0, HardSwish, false),
    (&[6.0, 6.0], 3, 1, 112.0, HardSwish, true),
    (&[6.0, 6.0, 6.0], 5, 2, 160.0, HardSwish, true),
];
const SMALL: &[Group] = &[
    (&[1.0], 3, 2, 16.0, Relu, true),
    (&[4.5, 3.67], 3, 2, 24.0, Relu, false),
    (&[4.0, 6.0, 6.0], 5, 2, 40.0, HardSwish, true),
    (&[3.0, 3.0], 5, 1, 48.0, HardSwish, true),
    (&[6.0, 6.0, 6.0], 5, 2, 96.0, HardSwish, true),
];

impl Design {
    /// The one that timm calls `name`, such as `efficientnet_b0` or `mobilenetv3_large_100`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        if let Some(number) = name.strip_prefix("efficientnet_b") {
            return SCALES.get(number.parse::<usize>().ok()?).map(|&scales| Self::efficientnet(scales));
        }
        let (size, percent) = name.strip_prefix("mobilenetv3_")?.split_once('_')?;
        let scale = [("050", 0.5), ("075", 0.75), ("100", 1.0)].into_iter().find(|(known, _)| *known == percent)?.1;
        match size {
            "large" => Some(Self::mobilenet(LARGE, scale, 960.0, 1280)),
            "small" => Some(Self::mobilenet(SMALL, scale, 576.0, 1024)),
            _ => None,
        }
    }

    fn efficientnet([width, depth]: [f64; 2]) -> Self {
        let (stem, last) = (rounded(32.0 * width), rounded(1280.0 * width));
        let mut before = stem;
        let group = |(blocks, size, stride, expansion, outputs): (f64, _, _, usize, f64)| {
            let outputs = rounded(outputs * width);
            let block = |index| {
                let inputs = std::mem::replace(&mut before, outputs);
                let (channels, excite) = ([inputs, inputs * expansion, outputs], Some((inputs / 4, [Silu, Sigmoid])));
                Sizes { size, stride: if index == 0 { stride } else { 1 }, channels, activation: Silu, excite }
            };
            (0..(blocks * depth).ceil() as usize).map(block).collect()
        };
        Self {
            stem,
            activation: Silu,
            groups: EFFICIENTNET.map(group).into(),
            last,
            has_hidden_layer: false,
            features: last,
        }
    }

    fn mobilenet(groups: &[Group], scale: f64, last: f64, features: usize) -> Self {
        let mut before = 16;
        let group = |&(expansions, size, stride, outputs, activation, excites): &Group| {
            let outputs = rounded(outputs * scale);
            let block = |(index, expansion): (usize, &f64)| {
                let inputs = std::mem::replace(&mut before, outputs);
                let middle = rounded(inputs as f64 * expansion);
                let excite = excites.then(|| (rounded(middle as f64 / 4.0), [Relu, HardSigmoid]));
                Sizes {
                    size,
                    stride: if index == 0 { stride } else { 1 },
                    channels: [inputs, middle, outputs],
                    activation,
                    excite,
                }
            };
            expansions.iter().enumerate().map(block).collect()
        };
        let groups = groups.iter().map(group).collect();
        Self { stem: 16, activation: HardSwish, groups, last: rounded(last * scale), has_hidden_layer: true, features }
    }
}

/// The nearest multiple of 8, but never more than a tenth below.
fn rounded(channels: f64) -> usize {
    let nearest = ((channels + 4.0) as usize / 8 * 8).max(8);
    if (nearest as f64) < 0.9 * channels { nearest + 8 } else { nearest }
}
