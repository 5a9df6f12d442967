//! The families of backbones: which sizes a name stands for, and the network that they make.

use super::{Input, convnext, mobile, vit};
use crate::{
    Params, Stage,
    onnx::{Graph, Value},
    resnet,
};

/// No side of a real model's tensors, and no count of its blocks, comes near these.
const WIDEST: usize = 1 << 14;
const DEEPEST: usize = 128;

/// A kind of backbone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    /// ResNet, ResNeXt and the wide ResNets.
    ResNet,
    /// The vision transformer, DeiT and DINOv2.
    Transformer,
    /// ConvNeXt, of either version.
    ConvNext,
    /// EfficientNet and MobileNetV3.
    Mobile,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Design {
    ResNet(resnet::Design),
    Transformer(vit::Design),
    ConvNext(convnext::Design),
    Mobile(mobile::Design),
}

impl From<resnet::Design> for Design {
    fn from(design: resnet::Design) -> Self {
        Self::ResNet(design)
    }
}

impl Design {
    /// The backbone that timm calls `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        (resnet::Design::named(name).map(Self::ResNet))
            .or_else(|| vit::Design::named(name).map(Self::Transformer))
            .or_else(|| convnext::Design::named(name).map(Self::ConvNext))
            .or_else(|| mobile::Design::named(name).map(Self::Mobile))
    }

    pub(super) fn family(&self) -> Family {
        match self {
            Self::ResNet(_) => Family::ResNet,
            Self::Transformer(_) => Family::Transformer,
            Self::ConvNext(_) => Family::ConvNext,
            Self::Mobile(_) => Family::Mobile,
        }
    }

    pub(super) fn least_size(&self) -> usize {
        match self {
            Self::Transformer(design) => design.patch,
            Self::ConvNext(_) => 32,
            Self::ResNet(_) | Self::Mobile(_) => 1,
        }
    }

    /// Whether sizes that came from a file make a network.
    pub(crate) fn is_sound(&self) -> bool {
        let within = |sizes: &[usize], most| sizes.iter().all(|size| (1..=most).contains(size));
        match self {
            Self::ResNet(design) => {
                let narrowest = design.channels.iter().min().map_or(0, |least| least / 4 * design.base_width / 64);
                within(&design.blocks, DEEPEST)
                    && within(&[&design.channels[..], &design.stem, &[narrowest]].concat(), WIDEST)
                    && design.blocks.len() == design.channels.len()
                    && design.blocks.len() <= 8
            }
            Self::Transformer(design) => {
                within(&[design.width, design.inner, design.heads], WIDEST)
                    && within(&[design.depth, design.patch, design.stored_side.unwrap_or(1)], DEEPEST)
                    && design.width.is_multiple_of(design.heads)
            }
            Self::ConvNext(design) => within(&design.depths, DEEPEST) && within(&design.widths, WIDEST),
            Self::Mobile(_) => true,
        }
    }

    /// The names of the layers that give the logits. Each reads its share of the features, and they are averaged.
    pub(super) fn heads(&self) -> &'static [&'static str] {
        match self {
            Self::ResNet(design) if design.is_of_transformers => &["classifier.1"],
            Self::ResNet(_) => &["fc"],
            Self::Transformer(design) if design.layout != vit::Layout::Timm => &["classifier"],
            Self::Transformer(design) if design.distils => &["head", "head_dist"],
            Self::Transformer(_) => &["head"],
            Self::ConvNext(_) => &["head.fc"],
            Self::Mobile(_) => &["classifier"],
        }
    }

    /// The length of what the backbone makes of an image.
    pub(super) fn features(&self) -> usize {
        match self {
            Self::ResNet(design) => design.channels[design.channels.len() - 1],
            Self::Transformer(design) => design.features(),
            Self::ConvNext(design) => design.widths[3],
            Self::Mobile(design) => design.features,
        }
    }
}

/// A declared network, from images to features.
#[derive(Clone, Debug)]
pub(super) enum Backbone {
    ResNet(resnet::Backbone),
    Transformer(vit::Network),
    ConvNext(convnext::Network),
    Mobile(mobile::Network),
}

impl Backbone {
    pub(super) fn new(params: &mut Params, design: &Design, image_size: usize) -> Self {
        match design {
            Design::ResNet(design) => Self::ResNet(resnet::Backbone::new(params, "", design, usize::MAX)),
            Design::Transformer(design) => Self::Transformer(vit::Network::new(params, "", design, [image_size; 2])),
            Design::ConvNext(design) => Self::ConvNext(convnext::Network::new(params, design)),
            Design::Mobile(design) => Self::Mobile(mobile::Network::new(params, design)),
        }
    }

    /// They end in a stage that pools, and gives `[count, features]`.
    pub(super) fn stages<'a>(&'a self, input: Input<'a>) -> Vec<Stage<'a>> {
        match self {
            Self::ResNet(network) => network.stages(input),
            Self::Transformer(network) => network.stages(input),
            Self::ConvNext(network) => network.stages(input),
            Self::Mobile(network) => network.stages(input),
        }
    }

    /// The same from `images` that are `[count, 3, height, width]`.
    pub(super) fn export(&self, graph: &Graph, images: Value) -> Value {
        match self {
            Self::ResNet(network) => network.export(graph, images),
            Self::Transformer(network) => network.export(graph, images),
            Self::ConvNext(network) => network.export(graph, images),
            Self::Mobile(network) => network.export(graph, images),
        }
    }
}
