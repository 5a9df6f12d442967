//! The sizes that tell one member of the ResNet family from another, and what checkpoints call its layers.

use super::Architecture;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Design {
    /// The channels of the stem's convolutions: one of 7 x 7, or three of 3 x 3.
    pub(crate) stem: Vec<usize>,
    /// For each group, its blocks and the channels that they give.
    pub(crate) blocks: Vec<usize>,
    pub(crate) channels: Vec<usize>,
    pub(crate) is_bottleneck: bool,
    /// The groups of a bottleneck's 3 x 3 convolution, and the channels of each for every 256 of the block.
    pub(crate) cardinality: usize,
    pub(crate) base_width: usize,
    /// Whether a shortcut halves the maps by a mean, and not by a stride.
    pub(crate) pools_shortcut: bool,
    /// Whether the layers have the names of the transformers library, and not timm's.
    pub(crate) is_of_transformers: bool,
}

impl Design {
    pub(crate) fn plain(blocks: [usize; 4], is_bottleneck: bool) -> Self {
        Self {
            stem: vec![64],
            blocks: blocks.into(),
            channels: (0..4).map(|group| (if is_bottleneck { 256 } else { 64 }) << group).collect(),
            is_bottleneck,
            cardinality: 1,
            base_width: 64,
            pools_shortcut: false,
            is_of_transformers: false,
        }
    }

    /// The member that timm calls `name`, such as `resnet50d`, `resnext101_32x8d` or `wide_resnet50_2`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let (rest, cardinality, base_width) = if let Some(rest) = name.strip_prefix("wide_resnet") {
            (rest.strip_suffix("_2")?, 1, 128)
        } else if let Some(rest) = name.strip_prefix("resnext") {
            let (rest, groups) = rest.split_once('_')?;
            let (cardinality, width) = groups.strip_suffix('d')?.split_once('x')?;
            (rest, cardinality.parse().ok()?, width.parse().ok()?)
        } else {
            (name.strip_prefix("resnet")?, 1, 64)
        };
        let (depth, variant) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(rest.len()));
        let plain = match depth {
            "10" => Self::plain([1, 1, 1, 1], false),
            "14" => Self::plain([1, 1, 1, 1], true),
            "18" => Self::plain([2, 2, 2, 2], false),
            "26" => Self::plain([2, 2, 2, 2], true),
            "34" => Self::plain([3, 4, 6, 3], false),
            "50" => Self::plain([3, 4, 6, 3], true),
            "101" => Self::plain([3, 4, 23, 3], true),
            "152" => Self::plain([3, 8, 36, 3], true),
            "200" => Self::plain([3, 24, 36, 3], true),
            _ => return None,
        };
        let (stem, pools_shortcut) = match variant {
            "" => (vec![64], false),
            "c" => (vec![32, 32, 64], false),
            "d" => (vec![32, 32, 64], true),
            "s" => (vec![64, 64, 128], false),
            "t" => (vec![24, 32, 64], true),
            _ => return None,
        };
        let is_sound = (1..=64).contains(&cardinality) && (1..=128).contains(&base_width);
        is_sound.then_some(Self { stem, pools_shortcut, cardinality, base_width, ..plain })
    }

    /// The channels of the 3 x 3 convolutions in a block that gives `outputs`.
    pub(super) fn width(&self, outputs: usize) -> usize {
        if self.is_bottleneck { outputs / 4 * self.base_width / 64 * self.cardinality } else { outputs }
    }

    /// The names of a convolution of the stem and of its norm.
    pub(super) fn stem_names(&self, unit: usize) -> [String; 2] {
        match (self.stem.len(), unit) {
            _ if self.is_of_transformers => of_transformers("embedder.embedder"),
            (1, _) => ["conv1".into(), "bn1".into()],
            (_, 2) => ["conv1.6".into(), "bn1".into()],
            _ => [0, 1].map(|layer| format!("conv1.{}", 3 * unit + layer)),
        }
    }

    /// The same for a `unit` of a block's branch, or without one for its shortcut.
    pub(super) fn block_names(&self, [group, block]: [usize; 2], unit: Option<usize>) -> [String; 2] {
        if self.is_of_transformers {
            let part = unit.map_or("shortcut".into(), |unit| format!("layer.{unit}"));
            return of_transformers(&format!("encoder.stages.{group}.layers.{block}.{part}"));
        }
        let parts = match unit {
            Some(unit) => ["conv", "bn"].map(|kind| format!("{kind}{}", unit + 1)),
            None => [0, 1].map(|layer| format!("downsample.{}", layer + usize::from(self.pools_shortcut))),
        };
        parts.map(|part| format!("layer{}.{block}.{part}", group + 1))
    }
}

fn of_transformers(unit: &str) -> [String; 2] {
    ["convolution", "normalization"].map(|part| format!("resnet.{unit}.{part}"))
}

impl From<Architecture> for Design {
    fn from(architecture: Architecture) -> Self {
        match architecture {
            Architecture::ResNet18 => Self::plain([2, 2, 2, 2], false),
            Architecture::ResNet34 => Self::plain([3, 4, 6, 3], false),
            Architecture::ResNet50 => Self::plain([3, 4, 6, 3], true),
            Architecture::ResNet101 => Self::plain([3, 4, 23, 3], true),
        }
    }
}
