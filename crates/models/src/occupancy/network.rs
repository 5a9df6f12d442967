//! The whole model, as stages, and its weights in and out.

use std::{path::Path, rc::Rc};

use burn::tensor::{Device, Tensor};

use super::{
    Camera, Config, Decoder, Frame,
    backbone::{RESNET, TRANSFORMER},
    block::Block,
    frame::Rig,
    lattice::Lattice,
    lift::{LEARNED, Lift},
    pyramid::Pyramid,
};
use crate::{
    Bundle, Cost, Freeze, Kernels, Params, Pass, Result, Stage, Tracer,
    ops::{
        self,
        voxel_loss::{self, Labels, voxel_loss},
    },
    trace, vision,
    weights::{self, Source},
};

/// What the cross-entropy and the Lovász loss count in the loss.
const TERMS: [f64; 2] = [1.0, 0.1];
/// And the error of the ranges, in each revision.
const RANGE_TERMS: [f64; 2] = [0.5, 1.5];
/// The learning rate of each kind of pretrained backbone, over that of the rest.
const BACKBONE_RATES: [(&str, f64); 2] = [(RESNET, 0.1), (TRANSFORMER, 0.01)];
/// And that of the tables that few columns share. They start at zero, and no other weight shares their work.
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
    /// How many of the first stages are frozen.
    frozen: usize,
}

/// What a model makes of one frame.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The class of each voxel, `[x][y][z]`.
    pub classes: Vec<u8>,
    /// The mean error in the logarithm of the ranges, if the frame has LiDAR points. 0.1 is about a tenth of the range.
    pub range_error: Option<f32>,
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
        Self { config, params, lattice, decoder, pyramid, lift, blocks, frozen: 0 }
    }

    /// Leaves its first stages as they are; its head is the last block. The error says why `freeze` does not fit it.
    pub fn freeze(&mut self, freeze: &Freeze) -> Result<(), String> {
        let tracer = Tracer::new(Kernels::Cpu);
        let frames = vec![Frame::new(vec![Camera { pixels: &[], projection: [[0.0; 4]; 3] }])];
        let stages = || self.encoder(&Rc::new(Rig::new(frames, &self.config)), tracer.device());
        self.frozen = freeze.apply(&trace::owners(&tracer, stages))?;
        Ok(())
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
        let mut factors =
            BACKBONE_RATES.into_iter().filter(|_| source.scratch().is_none()).chain([(LEARNED, LEARNED_RATE)]);
        factors.find_map(|(prefix, factor)| name.starts_with(prefix).then_some(factor)).unwrap_or(1.0)
    }

    /// Loads all weights from an occupancy model, or the backbone's from an image model. The rest start from `seed`.
    pub fn load(&self, source: &Source, seed: u64, device: &Device) -> Result<()> {
        if source.scratch().is_none() {
            let (is_whole, mut file) = (Config::open(source)?.is_some(), source.weights()?);
            for param in self.params.iter() {
                if is_whole {
                    file.load(param.name(), param, device)?;
                } else if let Some(name) =
                    [RESNET, TRANSFORMER].iter().find_map(|prefix| param.name().strip_prefix(prefix))
                {
                    vision::load_backbone_param(&mut file, name, param, device)?;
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
        let loss = Stage::new(move |mut input: Bundle, pass| {
            let (properties, range_error) = (input.pop(), rig.range_errors(input.pop(), device).sum());
            let range_term = RANGE_TERMS[self.config.revision as usize - 1] / totals[1];
            self.voxel_loss(properties, &rig.frames, totals, pass) + range_error * range_term
        });
        stages.push(loss.named("decoder"));
        stages
    }

    /// For each of `frames`, the class of each voxel, `[x][y][z]`. A frame is decoded when its turn comes.
    pub fn predict<'a>(
        &'a self,
        frames: Vec<Frame<'a>>,
        device: &'a Device,
    ) -> impl Iterator<Item = Result<Vec<u8>>> + 'a {
        self.assess(frames, device).map(|prediction| Ok(prediction?.classes))
    }

    /// As [`Network::predict`], with the error of the ranges for frames that are [labelled](Frame::labelled).
    pub fn assess<'a>(
        &'a self,
        frames: Vec<Frame<'a>>,
        device: &'a Device,
    ) -> impl Iterator<Item = Result<Prediction>> + 'a {
        let (count, rig) = (frames.len(), Rc::new(Rig::new(frames, &self.config)));
        let mut output = Stage::chain(&self.encoder(&rig, device), Pass::Evaluate);
        let (properties, errors) = (output.pop::<2>(), rig.range_errors(output.pop(), device));
        let errors = errors.reshape([count as i64, -1]).sum_dim(1);
        (0..count).map(move |frame| {
            let classes = voxel_loss::classify(self.decode(self.one_frame(&properties, frame)))?;
            Ok(Prediction {
                classes,
                range_error: Some(ops::read(errors.clone())?[frame]).filter(|&error| error != 0.0),
            })
        })
    }

    /// The cost of each of [`Network::stages`] for `frames` of at most `cameras`. It bounds prediction too.
    pub fn costs(&self, frames: usize, cameras: usize, kernels: Kernels) -> Vec<Cost> {
        let tracer = Tracer::new(kernels);
        let (classes, scored) = (vec![0; self.config.grid.voxels()], vec![false; self.config.grid.voxels()]);
        let camera = Camera { pixels: &[], projection: [[0.0; 4]; 3] };
        let frame = Frame::new(vec![camera; cameras]).labelled(&classes, &scored, &[]);
        tracer.costs(|| self.stages(vec![frame; frames], [1.0; 2], tracer.device()))
    }

    /// The bytes that the loss of a frame takes on the host when the model is on a GPU.
    pub fn host_bytes(&self) -> u64 {
        voxel_loss::host_bytes(self.config.grid.voxels(), self.config.classes.len())
    }

    /// The stages that end with the ranges and the Gaussians' properties.
    fn encoder<'a>(&'a self, rig: &Rc<Rig<'a>>, device: &'a Device) -> Vec<Stage<'a>> {
        let mut stages = self.pyramid.stages(rig, device);
        let (levels, lifted) = (self.pyramid.levels(), rig.clone());
        let lift = move |input: Bundle, pass| {
            let [x, properties] = self.lift.forward(&self.lattice, input.get(levels), &lifted, device, pass);
            input.with(x).with(properties)
        };
        stages.push(Stage::new(lift).named("lift"));
        for (number, block) in self.blocks.iter().enumerate() {
            let rig = rig.clone();
            let refine = move |mut input: Bundle, pass| {
                let properties = input.pop();
                let x = input.pop();
                let features = (0..levels).map(|level| input.get(level)).collect();
                let [x, properties] =
                    block.forward(&self.lattice, [x, properties], features, rig.projections(device), pass);
                if number + 1 < self.blocks.len() { input.with(x) } else { input.pop::<4>().into() }.with(properties)
            };
            stages.push(Stage::new(refine).named(format!("block {number}")));
        }
        Stage::with_frozen(stages, self.frozen)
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

    fn voxel_loss(&self, properties: Tensor<2>, frames: &[Frame], totals: [f64; 2], pass: Pass) -> Tensor<1> {
        let factors = [0, 1].map(|term| (TERMS[term] / totals[term].max(f64::MIN_POSITIVE)).min(1e9) as f32);
        let labels: Vec<_> = frames.iter().map(|frame| self.labels(frame)).collect();
        voxel_loss(properties, |properties| self.decode(properties), &labels, factors, pass)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        occupancy::Grid,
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
        let (network, device) = (Network::new(config.with_gaussians(36).with_latest_revision()), Device::flex());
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

        for param in network.params.iter().filter(|param| !param.name().starts_with(RESNET)) {
            let [value, gradient] = [param.value::<1>(), param.gradient().unwrap()].map(|x| ops::read(x).unwrap());
            let length = gradient.iter().map(|x| x * x).sum::<f32>().sqrt();
            assert!(length > 0.0, "{} has no gradient", param.name());
            let step = (1e-3 / length).min(0.025);
            let [up, down, _] = [step, -step, 0.0].map(|step| {
                param.set(value.iter().zip(&gradient).map(|(x, slope)| x + step * slope / length).collect(), &device);
                ops::read(Stage::chain(&stages, Pass::Train).pop::<1>()).unwrap()[0]
            });
            let slope = (up - down) / (2.0 * step);
            assert!((slope - length).abs() < 0.03 * length + 1e-5, "{}: {length} is not {slope}", param.name());
        }
    }
}
