//! A sentence encoder, as stages, and its weights in and out of a sentence-transformers folder.

use std::path::Path;

use burn::tensor::{Device, Tensor};

use super::{
    Config, Tokenizer, dense,
    family::Family,
    layers::{Embeddings, Layer, Side},
    modules::Module,
};
use crate::{
    Bundle, Cost, Init, Kernels, Param, Params, Pass, Result, Stage, Tracer, Tuning,
    ops::{self, Linear, attention::BUCKETS, packing::Packing},
    trace,
    tuning::Adapters,
    weights::{self, Source, WeightsFile},
};

/// transformers expects a pooler in the checkpoint, though no sentence encoder runs it. It is carried through.
const POOLER: &str = "pooler.dense";

/// A tokenizer, a transformer, a pooling, and any modules after that.
#[derive(Debug)]
pub struct Encoder {
    config: Config,
    tokenizer: Tokenizer,
    params: Params,
    /// How many of the parameters are the transformer's. The rest are those of Dense modules.
    transformer: usize,
    pub(super) embeddings: Embeddings,
    pub(super) layers: Vec<Layer>,
    /// For each module after the pooling, its layer if it has one.
    pub(super) dense: Vec<Option<Linear>>,
    /// How many of the first stages are frozen.
    frozen: usize,
    adapters: Option<Adapters>,
}

impl Encoder {
    /// Reads the tokenizer of `source` and declares the model; [`Encoder::load`] gives it weights.
    pub fn open(source: &Source, config: Config) -> Result<Self> {
        let (tokenizer, sizes, mut params) = (Tokenizer::open(source, &config)?, &config.sizes, Params::default());
        let (embeddings, normal) = (Embeddings::new(&mut params, &config), Init::Normal(sizes.deviation));
        let bias = (config.family == Family::Mpnet)
            .then(|| params.weight("encoder.relative_attention_bias.weight", &[BUCKETS, sizes.heads], normal));
        let layers = (0..sizes.layers).map(|index| Layer::new(&mut params, index, bias.clone(), &config)).collect();
        if config.family != Family::DistilBert {
            params.state(format!("{POOLER}.weight"), &[sizes.width, sizes.width], normal);
            params.state(format!("{POOLER}.bias"), &[sizes.width], Init::Constant(0.0));
        }
        let transformer = params.iter().count();
        let dense = |(module, place): (&Module, usize)| match *module {
            Module::Dense { sizes, has_bias, .. } => Some(dense::declare(&mut params, place, sizes, has_bias)),
            Module::Normalize => None,
        };
        let dense = config.modules.after.iter().zip(2..).map(dense).collect();
        Ok(Self { config, tokenizer, params, transformer, embeddings, layers, dense, frozen: 0, adapters: None })
    }

    /// Trains only a part of the encoder, once; its head is the pooling and the modules after that. `base` names the
    /// model that adapters belong on. The error says why `tuning` does not fit this model.
    pub fn tune(&mut self, tuning: &Tuning, base: &str) -> Result<(), String> {
        if let Some(freeze) = &tuning.freeze {
            let tracer = Tracer::new(Kernels::Cpu);
            self.frozen = freeze.apply(&trace::owners(&tracer, || self.stages(&[(&[0], 0)], tracer.device())))?;
        }
        if let Some(rank) = tuning.lora {
            let matrices = self.layers.iter().flat_map(Layer::matrices).collect();
            self.adapters = Some(Adapters::new(&mut self.params, matrices, Vec::new(), rank, base)?);
        }
        if !self.params.iter().any(Param::is_weight) {
            let last = self.layers.len();
            return Err(format!(
                "this encoder has no head, so --freeze leaves nothing to train; --freeze {last} trains its last layer"
            ));
        }
        Ok(())
    }

    /// Its description.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Its tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Its parameters.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// Loads the weights of `source`. Those of a `scratch:` source start from `seed`.
    pub fn load(&self, source: &Source, seed: u64, device: &Device) -> Result<()> {
        if source.scratch().is_none() {
            let mut file = self.checkpoint(source)?;
            for param in self.params.iter().take(self.transformer) {
                match find(&file, self.config.family.names().prefix, param.name()) {
                    None if param.name().starts_with(POOLER) => {}
                    name => file.load(name.as_deref().unwrap_or(param.name()), param, device)?,
                }
            }
            for (module, layer) in self.config.modules.after.iter().zip(&self.dense) {
                if let (Module::Dense { folder, .. }, Some(layer)) = (module, layer) {
                    dense::load(layer, source, folder, device)?;
                }
            }
        }
        self.params.initialise(seed, device);
        Ok(())
    }

    pub(super) fn checkpoint(&self, source: &Source) -> Result<WeightsFile> {
        weights::open_checkpoint(source, |name| self.config.modules.file(name))
    }

    /// Writes a sentence-transformers model into `folder`, with any adapter merged in and saved beside it.
    pub fn save(&self, folder: &Path) -> Result<()> {
        self.config.save(folder)?;
        self.tokenizer.save(folder)?;
        for (layer, place) in self.dense.iter().zip(2..).filter_map(|(layer, place)| Some((layer.as_ref()?, place))) {
            dense::save(layer, &folder.join(format!("{place}_Dense")))?;
        }
        self.adapters.iter().try_for_each(|adapters| adapters.save(folder))?;
        weights::save(&folder.join("model.safetensors"), self.params.iter().take(self.transformer))
    }

    /// The embeddings of `sentences`, one after the other. Each is the ids of [`Tokenizer::encode`].
    pub fn embed(&self, sentences: &[&[u32]], device: &Device) -> Result<Vec<f32>> {
        let sentences: Vec<_> = sentences.iter().map(|&ids| (ids, 0)).collect();
        let embeddings = Stage::chain(&self.stages(&sentences, device), Pass::Evaluate).pop::<2>();
        ops::read(embeddings.slice_dim(1, 0..self.config.dimension()))
    }

    /// The stages from `sentences`, each its ids and the key of its dropout, to embeddings `[count, full_dimension]`.
    pub fn stages<'a>(&'a self, sentences: &[(&[u32], u64)], device: &'a Device) -> Vec<Stage<'a>> {
        let (embed, side) = self.begin(sentences, false, device);
        let mut stages = vec![Stage::new(move |_, pass| embed(pass)).named("encoder.embeddings")];
        for (index, layer) in self.layers.iter().enumerate() {
            let side = side.clone();
            let forward =
                move |mut x: Bundle, pass| layer.feed_forward(layer.attend(x.pop(), &side, pass), &side, pass);
            stages.push(Stage::new(forward).named(format!("encoder.{index}")));
        }
        stages.push(Stage::new(move |mut x: Bundle, pass| self.pool(x.pop(), &side.packing, pass)).named("pooling"));
        Stage::with_frozen(stages, self.frozen)
    }

    /// The cost of each of [`Encoder::stages`] for sentences of these `lengths`.
    pub fn costs(&self, lengths: &[usize], kernels: Kernels) -> Vec<Cost> {
        let (tracer, ids) = (Tracer::new(kernels), blank_ids(lengths));
        let sentences: Vec<_> = lengths.iter().map(|&length| (&ids[..length], 0)).collect();
        tracer.costs(|| self.stages(&sentences, tracer.device()))
    }

    /// Packs `sentences`, and gives the function that embeds their tokens.
    pub(super) fn begin<'a>(
        &'a self,
        sentences: &[(&[u32], u64)],
        decoding: bool,
        device: &'a Device,
    ) -> (impl Fn(Pass) -> Tensor<2> + use<'a>, Side<'a>) {
        let packing = Packing::new(sentences.iter().map(|&(ids, key)| (ids.len(), key)));
        let side = Side { config: &self.config, packing, decoding };
        let (ids, own): (Vec<u32>, _) = (sentences.iter().flat_map(|&(ids, _)| ids).copied().collect(), side.clone());
        (move |pass| self.embeddings.forward(&ids, &own, pass, device), side)
    }

    fn pool(&self, x: Tensor<2>, packing: &Packing, pass: Pass) -> Tensor<2> {
        let modules = &self.config.modules;
        modules.after.iter().zip(&self.dense).fold(modules.pooling.forward(x, packing, pass), |x, step| match step {
            (Module::Dense { tanh: true, .. }, Some(layer)) => layer.forward(x, pass).tanh(),
            (_, Some(layer)) => layer.forward(x, pass),
            (_, None) => x.clone() / x.square().sum_dim(1).sqrt().clamp_min(1e-12),
        })
    }
}

/// Ids to trace sentences of `lengths` with, and one more.
pub(super) fn blank_ids(lengths: &[usize]) -> Vec<u32> {
    vec![0; lengths.iter().max().map_or(0, |longest| longest + 1)]
}

/// What `file` calls the tensor `name`. It may have `prefix`, and TensorFlow's names for a norm's parameters.
fn find(file: &WeightsFile, prefix: &str, name: &str) -> Option<String> {
    let old = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta");
    let mut names = ["", prefix].into_iter().flat_map(|prefix| [format!("{prefix}{name}"), format!("{prefix}{old}")]);
    names.find(|name| file.shape(name).is_some())
}

/// Loads `param` if `file` has `name`.
pub(super) fn load_if_there(file: &mut WeightsFile, name: &str, param: &Param, device: &Device) -> Result<()> {
    find(file, "", name).map_or(Ok(()), |name| file.load(&name, param, device))
}
