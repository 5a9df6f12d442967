//! ConvNeXt, with timm's parameter names.
//!
//! Liu et al., "A ConvNet for the 2020s" (2022); Woo et al., "ConvNeXt V2" (2023).

mod export;

use burn::tensor::Tensor;

use super::{DropPath, Input};
use crate::{
    Bundle, Init, Param, Params, Pass, Stage,
    ops::{
        Linear,
        conv::{Conv, Window},
        depthwise::Depthwise,
        gelu::gelu,
        layer_norm::LayerNorm,
        linear::add_bias,
        pointwise::{as_rows, join},
        pool,
    },
};

const NORMAL: Init = Init::Normal(0.02);
const ZERO: Init = Init::Constant(0.0);
const EPSILON: f32 = 1e-6;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Design {
    pub(crate) depths: [usize; 4],
    pub(crate) widths: [usize; 4],
    /// What the scale of each block's channels starts from, if there is one.
    pub(crate) layer_scale: Option<f32>,
    /// Whether files hold the linear layers as 1 x 1 convolutions.
    is_convolutional: bool,
    /// Whether blocks have the second version's global response normalisation.
    responds: bool,
}

impl Design {
    /// The one that timm calls `name`, such as `convnext_tiny` or `convnextv2_atto`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let (version, size) =
            name.split_once('_').filter(|(version, _)| ["convnext", "convnextv2"].contains(version))?;
        let (blocks, third, width) = match size {
            "atto" => (2, 6, 40),
            "femto" => (2, 6, 48),
            "pico" => (2, 6, 64),
            "nano" => (2, 8, 80),
            "tiny" => (3, 9, 96),
            "small" => (3, 27, 96),
            "base" => (3, 27, 128),
            "large" => (3, 27, 192),
            "xlarge" => (3, 27, 256),
            "huge" => (3, 27, 352),
            _ => return None,
        };
        let (depths, widths, responds) =
            ([blocks, blocks, third, blocks], [1, 2, 4, 8].map(|times| times * width), version != "convnext");
        Some(Self { depths, widths, layer_scale: (!responds).then_some(1e-6), is_convolutional: blocks == 2, responds })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Network {
    stem: Shrink,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

/// A convolution of patches that do not overlap. The stem has its norm after it, and the others before.
#[derive(Clone, Debug)]
struct Shrink {
    conv: Conv,
    bias: Param,
    norm: LayerNorm,
}

/// `x + scale * down(gelu(up(norm(depthwise(x)))))`.
#[derive(Clone, Debug)]
struct Block {
    name: String,
    /// What halves the maps before the first block of a group.
    shrink: Option<Shrink>,
    depthwise: Depthwise,
    norm: LayerNorm,
    up: Linear,
    /// The weight and the bias of the global response normalisation.
    response: Option<[Param; 2]>,
    down: Linear,
    scale: Option<Param>,
}

impl Network {
    pub(crate) fn new(params: &mut Params, design: &Design) -> Self {
        let stem = Shrink::new(params, ["stem.0", "stem.1"].map(String::from), [3, design.widths[0]], 4);
        let places = (0..4).flat_map(|group| (0..design.depths[group]).map(move |index| [group, index]));
        let blocks = places.map(|place| Block::new(params, design, place)).collect();
        Self { stem, blocks, norm: LayerNorm::new(params, "head.norm", design.widths[3], EPSILON) }
    }

    pub(crate) fn stages<'a>(&'a self, Input { images, drop_path, .. }: Input<'a>) -> Vec<Stage<'a>> {
        let stem = Stage::new(move |_, pass| normalise(&self.stem.norm, self.stem.convolve(images(), pass), pass));
        let blocks = self.blocks.iter().zip(drop_path.rising(self.blocks.len())).map(|(block, drop_path)| {
            Stage::new(move |mut x: Bundle, pass| block.forward(x.pop(), &drop_path, pass)).named(&block.name)
        });
        let features = Stage::new(|mut x: Bundle, pass| self.norm.forward(pool::average(x.pop(), pass), pass));
        [stem.named("stem")].into_iter().chain(blocks).chain([features.named("features")]).collect()
    }
}

impl Shrink {
    fn new(
        params: &mut Params,
        [conv, norm]: [String; 2],
        channels @ [inputs, outputs]: [usize; 2],
        size: usize,
    ) -> Self {
        Self {
            conv: Conv::new(params, &conv, channels, Window { size, stride: size }, NORMAL),
            bias: params.weight(format!("{conv}.bias"), &[outputs], ZERO),
            norm: LayerNorm::new(params, &norm, if conv.starts_with("stem") { outputs } else { inputs }, EPSILON),
        }
    }

    fn convolve(&self, x: Tensor<4>, pass: Pass) -> Tensor<4> {
        add_bias(self.conv.forward(x, pass), &self.bias, pass)
    }
}

impl Block {
    fn new(params: &mut Params, design: &Design, [group, index]: [usize; 2]) -> Self {
        let (name, width) = (|part: &str| format!("stages.{group}.blocks.{index}.{part}"), design.widths[group]);
        let shrink = (group > 0 && index == 0).then(|| {
            let names = [1, 0].map(|layer| format!("stages.{group}.downsample.{layer}"));
            Shrink::new(params, names, [design.widths[group - 1], width], 2)
        });
        let depthwise = Depthwise::new(params, &name("conv_dw"), width, Window { size: 7, stride: 1 }, NORMAL);
        let [up, down] = [("mlp.fc1", [width, 4 * width]), ("mlp.fc2", [4 * width, width])].map(|(part, sizes)| {
            match design.is_convolutional {
                true => Linear::pointwise(params, &name(part), sizes, NORMAL),
                false => Linear::with_init(params, &name(part), sizes, NORMAL, ZERO),
            }
        });
        let response = ["mlp.grn.weight", "mlp.grn.bias"];
        Self {
            name: format!("stages.{group}.{index}"),
            shrink,
            depthwise: Depthwise { bias: Some(params.weight(name("conv_dw.bias"), &[width], ZERO)), ..depthwise },
            norm: LayerNorm::new(params, &name("norm"), width, EPSILON),
            up,
            response: design.responds.then(|| response.map(|part| params.weight(name(part), &[4 * width], ZERO))),
            down,
            scale: design.layer_scale.map(|start| params.weight(name("gamma"), &[width], Init::Constant(start))),
        }
    }

    fn forward(&self, x: Tensor<4>, drop_path: &DropPath, pass: Pass) -> Tensor<4> {
        let x = self.shrink.iter().fold(x, |x, shrink| shrink.convolve(normalise(&shrink.norm, x, pass), pass));
        let dims = x.dims();
        let raised = self.up.forward(self.norm.forward(as_rows(self.depthwise.forward(x.clone(), pass)), pass), pass);
        let lowered = match &self.response {
            None => self.down.after_gelu(raised, pass),
            Some(response) => self.down.forward(respond(gelu(raised, pass), dims[0], response, pass), pass),
        };
        join(lowered.reshape(dims), drop_path.scaled(0, self.scale.as_ref(), dims, pass), Some(x), pass)
    }
}

fn normalise(norm: &LayerNorm, x: Tensor<4>, pass: Pass) -> Tensor<4> {
    let dims = x.dims();
    norm.forward(as_rows(x), pass).reshape(dims)
}

/// Scales each channel of `count` images by its norm over the image, relative to the other channels' norms.
fn respond(rows: Tensor<2>, count: usize, [weight, bias]: &[Param; 2], pass: Pass) -> Tensor<2> {
    let [pixels, channels] = rows.dims();
    let x = rows.reshape([count, pixels / count, 1, channels]);
    // The root has no slope at zero, which a channel that is off everywhere reaches.
    let norms = (pool::average(x.clone() * x.clone(), pass) * (pixels / count) as f32).clamp_min(1e-30).sqrt();
    let gate = norms.clone() / (norms.mean_dim(1) + EPSILON) * weight.tensor::<1>(pass).unsqueeze() + 1.0;
    add_bias(as_rows(join(x, Some(gate), None, pass)), bias, pass)
}
