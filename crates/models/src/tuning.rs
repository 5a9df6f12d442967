//! Training only a part of a model: its later stages, or LoRA's adapters.

use std::{fmt, fs, path::Path, str::FromStr};

use serde_json::json;

use crate::{Error, Param, Params, Result, trace::Owner, weights};

/// The folder of a saved model that holds its adapter.
const ADAPTER: &str = "adapter";

/// Which weights of a model train. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// The stages that are left as they are. They run as in evaluation, and have no backward pass.
    pub freeze: Option<Freeze>,
    /// The rank of the adapters that train in place of a transformer's weights.
    pub lora: Option<usize>,
}

/// A model's first stages. It parses from what `--freeze` takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freeze {
    /// This many.
    Count(usize),
    /// All up to and including the stage, or the group of stages, of this name.
    Through(String),
    /// All but the head.
    All,
}

impl FromStr for Freeze {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "" => Err("it must be a number of stages, a stage's name or all".into()),
            "all" => Ok(Self::All),
            name => Ok(name.parse().map_or_else(|_| Self::Through(name.into()), Self::Count)),
        }
    }
}

impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Through(name) => f.write_str(name),
            Self::All => f.write_str("all"),
        }
    }
}

impl Freeze {
    /// Freezes its share of `stages`, whose last is the head, and returns how many that is.
    pub(crate) fn apply(&self, stages: &[Owner]) -> Result<usize, String> {
        let body = &stages[..stages.len() - 1];
        let count = match self {
            Self::All => Some(body.len()),
            Self::Count(count) => Some(*count).filter(|&count| count <= body.len()),
            Self::Through(name) => {
                let is_meant = |stage: &Owner| stage.name == *name || stage.name.starts_with(&format!("{name}."));
                body.iter().rposition(is_meant).map(|last| last + 1)
            }
        };
        let count = count.ok_or_else(|| {
            let names: Vec<_> = body.iter().map(|stage| stage.name.as_str()).collect();
            let (most, names) = (body.len(), names.join(", "));
            format!("--freeze is {self}; give all, a number up to {most}, or the last stage to freeze: {names}")
        })?;
        body[..count].iter().flat_map(|stage| &stage.params).for_each(Param::freeze);
        Ok(count)
    }
}

/// The adapters of a model, and what it takes to save them as peft does.
#[derive(Clone, Debug)]
pub(crate) struct Adapters {
    rank: usize,
    /// The model that they belong on.
    base: String,
    targets: Vec<Param>,
    /// The parameters of the layers that train whole.
    heads: Vec<Param>,
    /// Parts of the names in files, each with what takes its place in the loaded model, where peft looks for it.
    pub(crate) renamed: &'static [[&'static str; 2]],
}

impl Adapters {
    /// Adapts those of the matrices `targets` that still train, and freezes all else of `params` but the `heads`.
    pub(crate) fn new(
        params: &mut Params,
        mut targets: Vec<Param>,
        heads: Vec<Param>,
        rank: usize,
        base: &str,
    ) -> Result<Self, String> {
        targets.retain(Param::is_weight);
        let narrowest = targets.iter().flat_map(Param::shape).min();
        let &narrowest = narrowest.ok_or("--freeze leaves no layer for --lora to adapt; drop one of them")?;
        if !(1..=narrowest).contains(&rank) {
            return Err(format!("--lora is {rank}; for this model it must be from 1 to {narrowest}"));
        }
        params.iter().filter(|param| heads.iter().all(|head| head.name() != param.name())).for_each(Param::freeze);
        targets.iter().for_each(|target| params.adapt(target, rank));
        Ok(Self { rank, base: base.to_owned(), targets, heads, renamed: &[] })
    }

    /// Writes them into a folder of their own inside the `model`'s, where they cannot be taken for a part of that.
    pub(crate) fn save(&self, model: &Path) -> Result<()> {
        let folder = model.join(ADAPTER);
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        let heads: Vec<_> = self.heads.iter().filter(|head| head.shape().len() == 2).map(Param::layer).collect();
        let rename = |name: &str| self.renamed.iter().fold(name.to_owned(), |name, [old, new]| name.replace(old, new));
        let config = json!({
            "peft_type": "LORA",
            "base_model_name_or_path": self.base,
            "r": self.rank,
            "lora_alpha": self.rank,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": self.targets.iter().map(|target| rename(target.layer())).collect::<Vec<_>>(),
            "modules_to_save": (!heads.is_empty()).then_some(heads),
        });
        weights::save_json(&folder.join("adapter_config.json"), &config)?;
        let tensors = self.targets.iter().filter_map(Param::adapter).flatten().chain(&self.heads);
        let key = |name: &str| format!("base_model.model.{}", rename(name));
        weights::save_from(&folder.join("adapter_model.safetensors"), tensors, key, |_, _| Ok(false))
    }
}
