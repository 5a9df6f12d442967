//! The sizes that tell one vision transformer from another, and what checkpoints call its layers.

use serde::{Deserialize, Serialize};

/// An occupancy model's `config.json` holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Design {
    pub(crate) width: usize,
    pub(crate) depth: usize,
    pub(crate) heads: usize,
    /// The width inside a block's feed-forward network.
    pub(crate) inner: usize,
    pub(crate) patch: usize,
    pub(crate) epsilon: f32,
    /// What the scale of each branch's channels starts from, if there is one.
    pub(crate) layer_scale: Option<f32>,
    /// Whether a distillation token, with a head of its own, follows the class token.
    pub(crate) distils: bool,
    /// The tokens after the class token that nothing reads in the end.
    pub(crate) registers: usize,
    /// Whether the tokens before the patches have positions too.
    pub(crate) places_tokens: bool,
    /// The patches along a side that the positions are kept for, where each pass resizes them. Else loading does.
    pub(crate) stored_side: Option<usize>,
    pub(crate) layout: Layout,
}

/// timm, or one of the models of transformers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Layout {
    Timm,
    Vit,
    Dinov2,
}

pub(super) struct Names {
    pub(super) prefix: &'static str,
    /// The class token, the positions and the patches' convolution.
    pub(super) embeddings: [&'static str; 3],
    pub(super) blocks: &'static str,
    /// Before each branch of a block, and after it.
    pub(super) norms: [&'static str; 2],
    pub(super) scales: [&'static str; 2],
    /// Query, key and value: as one layer or as three.
    pub(super) projections: &'static [&'static str],
    /// The attention's output, and the feed-forward network's two layers.
    pub(super) layers: [&'static str; 3],
    pub(super) norm: &'static str,
}

const TIMM: Names = Names {
    prefix: "",
    embeddings: ["cls_token", "pos_embed", "patch_embed.proj"],
    blocks: "blocks",
    norms: ["norm1", "norm2"],
    scales: ["ls1.gamma", "ls2.gamma"],
    projections: &["attn.qkv"],
    layers: ["attn.proj", "mlp.fc1", "mlp.fc2"],
    norm: "norm",
};
const DINOV2: Names = Names {
    prefix: "dinov2.",
    embeddings: ["embeddings.cls_token", "embeddings.position_embeddings", "embeddings.patch_embeddings.projection"],
    blocks: "encoder.layer",
    scales: ["layer_scale1.lambda1", "layer_scale2.lambda1"],
    projections: &["attention.attention.query", "attention.attention.key", "attention.attention.value"],
    layers: ["attention.output.dense", "mlp.fc1", "mlp.fc2"],
    norm: "layernorm",
    ..TIMM
};
const VIT: Names = Names {
    prefix: "vit.",
    norms: ["layernorm_before", "layernorm_after"],
    layers: ["attention.output.dense", "intermediate.dense", "output.dense"],
    ..DINOV2
};

impl Design {
    pub(crate) fn plain([width, depth, heads]: [usize; 3], patch: usize) -> Self {
        Self {
            width,
            depth,
            heads,
            inner: width.saturating_mul(4),
            patch,
            epsilon: 1e-6,
            layer_scale: None,
            distils: false,
            registers: 0,
            places_tokens: true,
            stored_side: None,
            layout: Layout::Timm,
        }
    }

    /// The one that timm calls `name`, such as `vit_base_patch16_224` or `deit_tiny_distilled_patch16_224`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let (model, rest) = name.split_once("_patch")?;
        let ((kind, size), (patch, ending)) = (model.split_once('_')?, rest.split_once('_')?);
        let (size, distils) = size.strip_suffix("_distilled").map_or((size, false), |size| (size, true));
        let sizes = match size {
            "tiny" => [192, 12, 3],
            "small" => [384, 12, 6],
            "medium" if kind == "deit3" => [512, 12, 8],
            "base" => [768, 12, 12],
            "large" => [1024, 24, 16],
            "huge" => [1280, 32, 16],
            _ => return None,
        };
        let plain = Self::plain(sizes, [8, 14, 16, 32].into_iter().find(|known| known.to_string() == patch)?);
        match (kind, distils, ending) {
            ("vit", false, "224" | "384") | ("deit", _, "224" | "384") => Some(Self { distils, ..plain }),
            ("deit3", false, "224" | "384") => Some(Self { layer_scale: Some(1e-6), places_tokens: false, ..plain }),
            ("vit", false, "dinov2") => Some(Self { layer_scale: Some(1e-5), ..plain }),
            ("vit", false, "reg4_dinov2") => {
                Some(Self { layer_scale: Some(1e-5), registers: 4, places_tokens: false, ..plain })
            }
            _ => None,
        }
    }

    /// The class token, and beside it the distillation token or, for transformers' DINOv2, the mean of the patches.
    pub(crate) fn features(&self) -> usize {
        self.width * if self.distils || self.layout == Layout::Dinov2 { 2 } else { 1 }
    }

    /// The tokens that a head reads.
    pub(super) fn read_tokens(&self) -> usize {
        1 + usize::from(self.distils)
    }

    /// The tokens before the patches.
    pub(super) fn prefix(&self) -> usize {
        self.read_tokens() + self.registers
    }

    /// How many of those have a position.
    pub(super) fn placed_prefix(&self) -> usize {
        if self.places_tokens { self.prefix() } else { 0 }
    }

    pub(super) fn names(&self) -> Names {
        match self.layout {
            Layout::Timm => TIMM,
            Layout::Vit => VIT,
            Layout::Dinov2 => DINOV2,
        }
    }
}
