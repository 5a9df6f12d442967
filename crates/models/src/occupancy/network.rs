//! The whole model, as stages, and its weights in and out.

use std::{path::Path, rc::Rc};

use burn::tensor::{Device, Tensor, TensorData};

use super::{
    Config, Decoder, Frame,
    block::Block,
    frame::Rig,
    lattice::{GEOMETRY, Lattice},
    lift::{LEARNED, Lift},
    loss::{self, Labels},
    pyramid::{BACKBONE, Pyramid},
};
use crate::{
    Bundle, Cost, Kernels, Params, Pass, Result, Stage,
    ops::{self, Node, cpu::Host},
    weights::{self, Source},
};

/// What the cross-entropy, the Lovász loss and the error of the ranges count in the loss.
const TERMS: [f64; 3] = [1.0, 0.1, 0.5];
/// The learning rate of a pretrained backbone, over that of the rest.
const BACKBONE_RATE: f64 = 0.1;
/// And that of the parameters of single columns and Gaussians. They start at zero, and no other weight shares their work.
const LEARNED_RATE: f64 = 10.0;

/// A Gaussian occupancy model.
#[derive(Clone, Debug)]
pub struct Network {
    config: Config,
    params: Params,
    lattice: Lattice,
    decoder: Decoder,
    pyramid: Pyramid,
    lift: Lift,
    blocks: Vec<Block>,
}

impl Network {
    /// Declares the model; [`Network::load`] gives it weights.
    ///
    /// # Panics
    /// If `config` has a [fault](Config::fault).
    pub fn new(config: Config) -> Self {
        assert_eq!(config.fault(), None);
        let (mut params, lattice) = (Params::default(), Lattice::new(&config.grid, config.gaussians));
        let decoder = Decoder::new(config.grid.min, config.grid.voxel, config.grid.shape).with_cut_off(config.cut_off);
        let pyramid = Pyramid::new(&mut params, &config);
        let lift = Lift::new(&mut params, &config, &lattice);
        let blocks =
            (0..config.blocks).map(|number| Block::new(&mut params, number, &config, pyramid.levels())).collect();
        Self { config, params, lattice, decoder, pyramid, lift, blocks }
    }

    /// Its description.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Its parameters.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// What the learning rate of the parameter called `name` should be multiplied by, after loading from `source`.
    pub fn rate_factor(name: &str, source: &Source) -> f64 {
        [(BACKBONE, if source.scratch().is_some() { 1.0 } else { BACKBONE_RATE }), (LEARNED, LEARNED_RATE)]
            .into_iter()
            .find_map(|(prefix, factor)| name.starts_with(prefix).then_some(factor))
            .unwrap_or(1.0)
    }

    /// Loads all weights from an occupancy model, or the backbone's from a timm ResNet. The rest start from `seed`.
    pub fn load(&self, source: &Source, seed: u64, device: &Device) -> Result<()> {
        if source.scratch().is_none() {
            let (is_whole, mut file) = (Config::open(source)?.is_some(), source.weights()?);
            for param in self.params.iter() {
                if let Some(name) = param.name().strip_prefix(if is_whole { "" } else { BACKBONE }) {
                    file.load(name, param, device)?;
                }
            }
        }
        self.params.initialise(seed, device);
        Ok(())
    }

    /// Writes `config.json` and `model.safetensors` into `folder`.
    pub fn save(&self, folder: &Path) -> Result<()> {
        weights::save_json(&folder.join("config.json"), &self.config.to_json())?;
        weights::save(&folder.join("model.safetensors"), self.params.iter())
    }

    /// What a labelled frame adds to the two divisors of the loss: the weight of its voxels, and one frame.
    pub fn weights(&self, frame: &Frame) -> [f64; 2] {
        [self.labels(frame).total_weight(), 1.0]
    }

    /// The stages from labelled `frames` to their share of the loss of a batch whose [weights](Network::weights) add
    /// up to `totals`.
    pub fn stages<'a>(&'a self, frames: Vec<Frame<'a>>, totals: [f64; 2], device: &'a Device) -> Vec<Stage<'a>> {
        let rig = Rc::new(Rig::new(frames, &self.config));
        let mut stages = self.encoder(&rig, device);
        stages.push(Stage::new(move |mut input: Bundle, pass| {
            let (properties, ranges) = (input.pop(), input.pop::<4>());
            let [_, height, width, _] = ranges.dims();
            let [measured, weights] = rig.ranges([height, width], device);
            let range_error = ((ranges.flatten(0, 3) - measured).abs() * weights).sum();
            self.voxel_loss(properties, &rig.frames, totals, pass) + range_error * (TERMS[2] / totals[1])
        }));
        stages
    }

    /// For each of `frames`, the class of each voxel, `[x][y][z]`. A frame is decoded when its turn comes.
    pub fn predict<'a>(
        &'a self,
        frames: Vec<Frame<'a>>,
        device: &'a Device,
    ) -> impl Iterator<Item = Result<Vec<u8>>> + 'a {
        let rig = Rc::new(Rig::new(frames, &self.config));
        let properties = Stage::chain(&self.encoder(&rig, device), Pass::Evaluate).pop::<2>();
        (0..rig.frames.len()).map(move |frame| {
            let logits = on_host(self.decode(self.one_frame(&properties, frame)))?;
            Ok(loss::classify(&logits, self.config.classes.len(), self.config.grid.shape[2]))
        })
    }

    /// The cost of each of [`Network::stages`] for `frames` of at most `cameras`. It bounds prediction too.
    pub fn costs(&self, frames: usize, cameras: usize, kernels: Kernels) -> Vec<Cost> {
        let (config, classes, count) = (&self.config, self.config.classes.len(), self.lattice.gaussians());
        let (mut costs, pixels) = self.pyramid.costs(frames * cameras, config);
        let (features, ranges, columns) =
            (pixels.iter().sum::<usize>() * config.channels(), pixels[0], frames * self.lattice.columns());
        let (own, voxels) = (count * (GEOMETRY + classes), config.grid.voxels());
        costs.push(self.lift.cost([frames, cameras], ranges, features + ranges));
        for (block, number) in self.blocks.iter().zip(1..) {
            let more = if number < self.blocks.len() { features + columns * config.width } else { 0 };
            costs.push(block.cost(config, [columns, cameras], features, ranges + frames * own + more));
        }
        // On a GPU the loss works on the host, and the gradient may arrive before the logits' buffer is free again.
        let grids =
            voxels * classes + if kernels == Kernels::Cpu { loss::scratch(voxels, classes) } else { voxels * classes };
        let decoding = grids + self.decoder.scratch(count, classes) + 8 * own;
        let last = Cost::new("decoder", 1).saves(frames * own + 4 * ranges).holds(voxels * classes);
        // A Gaussian of the first size reaches some 40 columns of voxels.
        let work = (frames * count * 40 * config.grid.shape[2] * classes) as f64;
        costs.push(last.scratch(decoding + frames * own + 3 * ranges, frames * own + 4 * ranges).multiplies(work));
        costs
    }

    /// The bytes that the loss of a frame takes on the host when the model is on a GPU.
    pub fn host_bytes(&self) -> u64 {
        let (voxels, classes) = (self.config.grid.voxels(), self.config.classes.len());
        (size_of::<f32>() * (3 * voxels * classes + loss::scratch(voxels, classes))) as u64
    }

    /// The stages that end with the ranges and the Gaussians' properties.
    fn encoder<'a>(&'a self, rig: &Rc<Rig<'a>>, device: &'a Device) -> Vec<Stage<'a>> {
        let (mut stages, levels, first) = (self.pyramid.stages(rig, device), self.pyramid.levels(), rig.clone());
        stages.push(Stage::new(move |input: Bundle, pass| {
            let [x, properties] = self.lift.forward(&self.lattice, input.get(levels), first.projections(device), pass);
            input.with(x).with(properties)
        }));
        for (block, number) in self.blocks.iter().zip(1..) {
            let rig = rig.clone();
            stages.push(Stage::new(move |mut input: Bundle, pass| {
                let (properties, x, features) =
                    (input.pop(), input.pop(), (0..levels).map(|level| input.get(level)).collect());
                let [x, properties] =
                    block.forward(&self.lattice, [x, properties], features, rig.projections(device), pass);
                if number < self.blocks.len() { input.with(x) } else { input.pop::<4>().into() }.with(properties)
            }));
        }
        stages
    }

    fn one_frame(&self, properties: &Tensor<2>, frame: usize) -> Tensor<2> {
        properties.clone().narrow(0, frame * self.lattice.gaussians(), self.lattice.gaussians())
    }

    /// One frame's logits, `[x, y, classes, z]`.
    fn decode(&self, properties: Tensor<2>) -> Tensor<4> {
        self.decoder.columns(self.lattice.gaussians_of(properties, &self.config))
    }

    fn labels<'a>(&self, frame: &Frame<'a>) -> Labels<'a> {
        assert_eq!([frame.classes.len(), frame.scored.len()], [self.config.grid.voxels(); 2], "a label for each voxel");
        Labels { classes: frame.classes, scored: frame.scored, class_count: self.config.classes.len() }
    }

    /// Takes each frame through the decoder, the loss and back at once, so that one grid of logits exists at a time.
    fn voxel_loss(&self, properties: Tensor<2>, frames: &[Frame], totals: [f64; 2], pass: Pass) -> Tensor<1> {
        let mut node = Node::new(pass);
        let properties = node.input(properties);
        let (device, decode) = (properties.device(), Stage::new(|mut input: Bundle, _| self.decode(input.pop())));
        let factors = [0, 1].map(|term| (TERMS[term] / totals[term].max(f64::MIN_POSITIVE)).min(1e9) as f32);
        let (mut sum, mut gradients) = (0.0, Vec::new());
        for (index, frame) in frames.iter().enumerate() {
            let (mut output, tape) = decode.record(self.one_frame(&properties, index).into());
            let logits = output.pop::<4>();
            let dims = logits.dims();
            // A stage cannot fail. What the device lost is not a number, and the step is then not applied.
            let mut logits =
                on_host(logits).unwrap_or_else(|_| Host::from_vec(vec![f32::NAN; dims.iter().product()], dims));
            sum += loss::differentiate(&mut logits, self.config.grid.shape, self.labels(frame), factors);
            gradients.push(tape.backward(Bundle::from(logits.into_tensor::<4>()).to_device(&device)).pop::<2>());
        }
        let (loss, gradient) =
            (Tensor::from_data(TensorData::new(vec![sum as f32], [1]), &device), Tensor::cat(gradients, 0));
        node.output(loss, move |upstream: Tensor<1>| (gradient * upstream.unsqueeze()).into())
    }
}

/// The elements of `tensor`, without a copy if they are on the host already.
fn on_host(tensor: Tensor<4>) -> Result<Host> {
    let dims = tensor.dims();
    Ok(if ops::kernels(&tensor) == Kernels::Cpu { Host::new(tensor) } else { Host::from_vec(ops::read(tensor)?, dims) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        occupancy::{Camera, Grid},
        ops::testing::numbers,
        random::bits,
        resnet::{self, Architecture},
    };

    /// Each weight tensor is moved along its own gradient, and the loss must change by the gradient's length.
    #[test]
    fn the_gradient_of_every_weight_outside_the_backbone_agrees_with_finite_differences() {
        let grid = Grid::new([-6.0, -6.0, -1.0], 1.0, [12, 12, 4], "ego");
        let config = Config::new(&resnet::Config::new(Architecture::ResNet18), grid, vec![String::new(); 3]);
        let config = Config { resnet_groups: 2, image_size: [32, 16], width: 16, blocks: 2, cut_off: 6.0, ..config };
        let (network, device) = (Network::new(config.with_gaussians(36)), Device::flex());
        // At zero, as they start, the weights that read them would have no gradient.
        for param in network.params.iter().filter(|param| param.name().starts_with(LEARNED)) {
            param.set(numbers(4, param.elements()).iter().map(|x| 0.2 * x).collect(), &device);
        }
        network.params.initialise(0, &device);

        let bytes =
            |key: u64, count: u64, end: u64| (0..count).map(|at| (bits(key, at) % end) as u8).collect::<Vec<_>>();
        let (pixels, classes, scored) = (bytes(1, 32 * 16 * 3, 256), bytes(2, 576, 3), vec![true; 576]);
        let points: Vec<[f32; 3]> =
            numbers(3, 300).as_chunks::<3>().0.iter().map(|point| point.map(|x| 4.0 * x)).collect();
        // From outside the grid, so that no key point crosses the image's edge, where the features jump.
        let projection = [[16.0, -20.0, 0.0, 480.0], [8.0, 0.0, -20.0, 260.0], [1.0, 0.0, 0.0, 30.0]];
        let frame = Frame::new(vec![Camera { pixels: &pixels, projection }]).labelled(&classes, &scored, &points);
        let stages = network.stages(vec![frame.clone()], network.weights(&frame), &device);
        drop(Stage::chain(&stages, Pass::Record).pop::<1>().backward());

        for param in network.params.iter().filter(|param| !param.name().starts_with(BACKBONE)) {
            let [value, gradient] = [param.value::<1>(), param.gradient().unwrap()].map(|x| ops::read(x).unwrap());
            let length = gradient.iter().map(|x| x * x).sum::<f32>().sqrt();
            assert!(length > 0.0, "{} has no gradient", param.name());
            let step = (1e-3 / length).min(0.05);
            let [up, down, _] = [step, -step, 0.0].map(|step| {
                param.set(value.iter().zip(&gradient).map(|(x, slope)| x + step * slope / length).collect(), &device);
                ops::read(Stage::chain(&stages, Pass::Train).pop::<1>()).unwrap()[0]
            });
            let slope = (up - down) / (2.0 * step);
            assert!((slope - length).abs() < 0.03 * length + 1e-5, "{}: {length} is not {slope}", param.name());
        }
    }
}
