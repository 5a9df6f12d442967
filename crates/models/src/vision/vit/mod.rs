//! The vision transformer, with DeiT's distillation token and DINOv2's layer scales and registers.
//!
//! Dosovitskiy et al., "An Image is Worth 16x16 Words" (2021). Between stages, tokens are `[count, tokens, 1, width]`.

mod design;
mod export;
mod positions;

use burn::tensor::{Device, Tensor};
pub(crate) use design::{Design, Layout};

use super::{DropPath, Input};
use crate::{
    Bundle, Init, Param, Params, Pass, Stage,
    ops::{
        Linear,
        attention::Attention,
        conv::{Conv, Window},
        dropout::Mask,
        layer_norm::LayerNorm,
        linear::add_bias,
        packing::Packing,
        pointwise::{as_rows, join},
        pool,
        rows::{Link, Links, embed},
    },
};

const NORMAL: Init = Init::Normal(0.02);
const ZERO: Init = Init::Constant(0.0);

#[derive(Clone, Debug)]
pub(crate) struct Network {
    design: Design,
    /// The patches down the image and across it.
    sides: [usize; 2],
    /// Those before the patches, in order. Each is `[tokens, width]`.
    tokens: Vec<Param>,
    positions: Param,
    patches: (Conv, Param),
    blocks: Vec<Block>,
    norm: LayerNorm,
}

/// `x += scale * attention(norm(x))`, then `x += scale * down(gelu(up(norm(x))))`.
#[derive(Clone, Debug)]
struct Block {
    norms: [LayerNorm; 2],
    scales: [Option<Param>; 2],
    /// Query, key and value: as one layer or as three.
    projections: Vec<Linear>,
    output: Linear,
    up: Linear,
    down: Linear,
}

impl Network {
    /// For images of `[height, width]`. Each parameter's name is `prefix` followed by its name in files.
    pub(crate) fn new(params: &mut Params, prefix: &str, design: &Design, image_size: [usize; 2]) -> Self {
        let (names, width, sides) = (design.names(), design.width, image_size.map(|side| side / design.patch));
        let prefix = format!("{prefix}{}", names.prefix);
        let [class, positions, patches] = names.embeddings.map(|name| format!("{prefix}{name}"));
        let [distillation, registers] = ["dist_token", "reg_token"].map(|name| format!("{prefix}{name}"));
        let mut table = |name: String, rows| params.weight_stored_as(name, &[rows, width], &[1, rows, width], NORMAL);
        let tokens = [(class, 1), (distillation, design.distils.into()), (registers, design.registers)];
        let tokens = tokens.into_iter().filter(|&(_, rows)| rows > 0).map(|(name, rows)| table(name, rows)).collect();
        let positions = table(positions, design.placed_prefix() + design.stored_side.unwrap_or(sides[0]).pow(2));
        if design.layout == Layout::Dinov2 {
            params.state(format!("{prefix}embeddings.mask_token"), &[1, width], ZERO);
        }
        let conv = Conv::new(params, &patches, [3, width], Window { size: design.patch, stride: design.patch }, NORMAL);
        let patches = (conv, params.weight(format!("{patches}.bias"), &[width], ZERO));
        let blocks = (0..design.depth).map(|index| Block::new(params, &prefix, design, index)).collect();
        let norm = LayerNorm::new(params, &format!("{prefix}{}", names.norm), width, design.epsilon);
        Self { design: design.clone(), sides, tokens, positions, patches, blocks, norm }
    }

    /// The weights of the blocks' linear layers.
    pub(crate) fn matrices(&self) -> Vec<Param> {
        let layers = self
            .blocks
            .iter()
            .flat_map(|block| block.projections.iter().chain([&block.output, &block.up, &block.down]));
        layers.map(|layer| layer.weight.clone()).collect()
    }

    pub(crate) fn stages<'a>(&'a self, Input { images, drop_path, count, device, .. }: Input<'a>) -> Vec<Stage<'a>> {
        let mut stages = vec![Stage::new(move |_, pass| self.embed(images(), pass, device)).named("embeddings")];
        let attention = self.attention(count);
        for (index, (block, drop_path)) in self.blocks.iter().zip(drop_path.rising(self.blocks.len())).enumerate() {
            // After the last attention, only the tokens that a head reads are worth any work.
            let is_last = index + 1 == self.blocks.len() && self.design.layout != Layout::Dinov2;
            let (attention, kept) = (attention.clone(), is_last.then(|| self.design.read_tokens()));
            let forward = move |mut x: Bundle, pass| block.forward(x.pop(), attention.clone(), kept, &drop_path, pass);
            stages.push(Stage::new(forward).named(format!("blocks.{index}")));
        }
        stages.push(Stage::new(|mut x: Bundle, pass| self.pool(x.pop(), pass)).named("features"));
        stages
    }

    /// The stages that end in the patches' features after each of the blocks `taps`, which include the last. Each is
    /// `[count, down, across, width]`.
    pub(crate) fn map_stages<'a>(
        &'a self,
        images: impl Fn() -> Tensor<4> + 'a,
        count: usize,
        taps: &[usize],
        device: &'a Device,
    ) -> Vec<Stage<'a>> {
        let mut stages = vec![Stage::new(move |_, pass| self.embed(images(), pass, device)).named("embeddings")];
        let attention = self.attention(count);
        for (index, block) in self.blocks.iter().enumerate() {
            let (attention, follows_tap) = (attention.clone(), taps.iter().any(|tap| tap + 1 == index));
            let forward = move |mut input: Bundle, pass| {
                let x = input.pop::<4>();
                let tapped: Bundle = follows_tap.then(|| x.clone()).into_iter().collect();
                tapped.with(block.forward(x, attention.clone(), None, &DropPath::default(), pass))
            };
            stages.push(Stage::on_last(1, forward).named(format!("blocks.{index}")));
        }
        let taps = taps.len();
        let maps = move |all: Bundle, pass| (0..taps).map(|tap| self.as_map(all.get(tap), pass)).collect::<Bundle>();
        stages.push(Stage::new(maps).named("backbone"));
        stages
    }

    fn as_map(&self, x: Tensor<4>, pass: Pass) -> Tensor<4> {
        let ([count, length, _, width], [down, across]) = (x.dims(), self.sides);
        let patches = (0..count).flat_map(|image| image * length + self.design.prefix()..(image + 1) * length);
        let patches = Links::lookup(patches).forward(count * down * across, as_rows(x), pass);
        self.norm.forward(patches, pass).reshape([count, down, across, width])
    }

    fn attention(&self, count: usize) -> Attention {
        let mask = Mask::new(&Packing::new(vec![(self.length(), 0); count]), 0, 0.0);
        Attention { heads: self.design.heads, causal: false, bias: None, mask }
    }

    fn patch_count(&self) -> usize {
        self.sides[0] * self.sides[1]
    }

    /// The tokens of one image.
    fn length(&self) -> usize {
        self.design.prefix() + self.patch_count()
    }

    /// `[length, width]`: what is added to each image's tokens, which start as zeros and patches.
    fn table(&self, pass: Pass, device: &Device) -> Tensor<2> {
        let (mut lookups, mut first) = (Vec::new(), 0);
        for tokens in &self.tokens {
            let links = (0..tokens.shape()[0]).map(|from| Link { to: first + from, from, weight: 1.0 });
            lookups.push((tokens.clone(), Links(links.collect())));
            first += tokens.shape()[0];
        }
        lookups.push((self.positions.clone(), self.position_links(self.design.stored_side.unwrap_or(self.sides[0]))));
        embed(lookups, self.length(), device, pass)
    }

    fn embed(&self, images: Tensor<4>, pass: Pass, device: &Device) -> Tensor<4> {
        let (count, width, (conv, bias)) = (images.dims()[0], self.design.width, &self.patches);
        let patches = add_bias(conv.forward(images, pass), bias, pass).reshape([count, self.patch_count(), 1, width]);
        let tokens = Tensor::cat(vec![Tensor::zeros([count, self.design.prefix(), 1, width], device), patches], 1);
        tokens + self.table(pass, device).reshape([1, self.length(), 1, width])
    }

    fn pool(&self, x: Tensor<4>, pass: Pass) -> Tensor<2> {
        let dims @ [count, length, _, width] = x.dims();
        let x = self.norm.forward(as_rows(x), pass);
        if self.design.layout != Layout::Dinov2 {
            return x.reshape([count, length * width]);
        }
        // The mean of the patches, from that of all tokens.
        let (class, mean) =
            (as_rows(first_tokens(x.clone().reshape(dims), 1, pass)), pool::average(x.reshape(dims), pass));
        Tensor::cat(vec![class.clone(), (mean * length as f32 - class) / (length - 1) as f32], 1)
    }
}

impl Block {
    fn new(params: &mut Params, prefix: &str, design: &Design, index: usize) -> Self {
        let (names, width) = (design.names(), design.width);
        let name = |part: &str| format!("{prefix}{}.{index}.{part}", names.blocks);
        let norms = names.norms.map(|norm| LayerNorm::new(params, &name(norm), width, design.epsilon));
        let scales =
            names.scales.map(|scale| Some(params.weight(name(scale), &[width], Init::Constant(design.layer_scale?))));
        let mut linear = |part: &str, sizes| Linear::with_init(params, &name(part), sizes, NORMAL, ZERO);
        let (each, [output, up, down]) = (3 * width / names.projections.len(), names.layers);
        Self {
            norms,
            scales,
            projections: names.projections.iter().map(|part| linear(part, [width, each])).collect(),
            output: linear(output, [width, width]),
            up: linear(up, [width, design.inner]),
            down: linear(down, [design.inner, width]),
        }
    }

    /// With `kept`, it gives only that many of each image's first tokens.
    fn forward(
        &self,
        x: Tensor<4>,
        attention: Attention,
        kept: Option<usize>,
        drop_path: &DropPath,
        pass: Pass,
    ) -> Tensor<4> {
        let mixed = self.attend(self.norms[0].forward(as_rows(x.clone()), pass), attention, pass).reshape(x.dims());
        let [x, mixed] =
            [x, mixed].map(|tokens| kept.into_iter().fold(tokens, |all, kept| first_tokens(all, kept, pass)));
        let dims = x.dims();
        let add = |branch: usize, rows: Tensor<2>, x| {
            let gate = drop_path.scaled(branch as u64, self.scales[branch].as_ref(), dims, pass);
            join(rows.reshape(dims), gate, Some(x), pass)
        };
        let x = add(0, self.output.forward(as_rows(mixed), pass), x);
        let raised = self.up.forward(self.norms[1].forward(as_rows(x.clone()), pass), pass);
        add(1, self.down.after_gelu(raised, pass), x)
    }

    fn attend(&self, x: Tensor<2>, attention: Attention, pass: Pass) -> Tensor<2> {
        let [query, key, value] = &self.projections[..] else {
            return attention.forward_joined(self.projections[0].forward(x, pass), pass);
        };
        let (queries, x) = query.branch(x, pass);
        let (keys, x) = key.branch(x, pass);
        attention.forward([queries, keys, value.last_branch(x, pass)], pass)
    }
}

fn first_tokens(x: Tensor<4>, kept: usize, pass: Pass) -> Tensor<4> {
    let [count, length, _, width] = x.dims();
    let rows = (0..count).flat_map(|image| image * length..image * length + kept);
    Links::lookup(rows).forward(count * kept, as_rows(x), pass).reshape([count, kept, 1, width])
}
