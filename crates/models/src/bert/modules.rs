//! The files of sentence-transformers: `modules.json` and the folders that it names.
//!
//! Both the layout of version 2 to 5 and the later one are read. The earlier one is written, as every version loads it.

use std::{fs, path::Path};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Pooling;
use crate::{
    Error, Result,
    weights::{Source, save_json},
};

const SUPPORTED: &str = "choose a model made of a Transformer, one Pooling, and any Dense and Normalize modules";
const TANH: &str = "torch.nn.modules.activation.Tanh";
const IDENTITY: &str = "torch.nn.modules.linear.Identity";
/// Each pooling and its switch in the earlier layout.
const SWITCHES: [(Pooling, &str); 6] = [
    (Pooling::Cls, "pooling_mode_cls_token"),
    (Pooling::Mean, "pooling_mode_mean_tokens"),
    (Pooling::Max, "pooling_mode_max_tokens"),
    (Pooling::MeanSqrtLenTokens, "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "pooling_mode_weightedmean_tokens"),
    (Pooling::LastToken, "pooling_mode_lasttoken"),
];

/// All of a model but its transformer. A bare transformer gets CLS pooling, as in the TSDAE paper.
#[derive(Clone, Debug, Default)]
pub(super) struct Modules {
    /// Where the transformer's files are; most often at the top.
    folder: String,
    pub(super) pooling: Pooling,
    pub(super) after: Vec<Module>,
    pub(super) max_tokens: Option<usize>,
    pub(super) lowercase: bool,
    /// `config_sentence_transformers.json`: the prompts and the similarity.
    settings: Map<String, Value>,
}

#[derive(Clone, Debug)]
pub(super) enum Module {
    /// `sizes` are its inputs and outputs, and `folder` is where the source has its weights.
    Dense {
        sizes: [usize; 2],
        tanh: bool,
        folder: String,
    },
    Normalize,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    class: String,
    path: String,
}

impl Modules {
    pub(super) fn open(source: &Source) -> Result<Self> {
        let refuse = |cause: String| Error::invalid(source.name(), cause, SUPPORTED);
        let optional = |name: &str| Ok(source.optional_json::<Map<String, Value>>(name)?.unwrap_or_default());
        let mut modules = Self::default();
        let mut settings = Value::Null;
        if let Some(entries) = source.optional_json::<Vec<Entry>>("modules.json")? {
            modules.settings = optional("config_sentence_transformers.json")?;
            for (place, Entry { class, path }) in entries.iter().enumerate() {
                let config = || source.json::<Value>(&within(path, "config.json"));
                match (place, class.rsplit('.').next().unwrap_or_default()) {
                    (0, "Transformer") => modules.folder.clone_from(path),
                    (1, "Pooling") => modules.pooling = pooling(&config()?, modules.prompt()).map_err(refuse)?,
                    (2.., "Dense") => modules.after.push(dense(&config()?, path).map_err(refuse)?),
                    (2.., "Normalize") => modules.after.push(Module::Normalize),
                    _ => return Err(refuse(format!("module {place} of its modules.json is a {class}"))),
                }
            }
            settings = optional(&modules.file("sentence_bert_config.json"))?.into();
        }
        let tokenizer = Value::from(optional(&modules.file("tokenizer_config.json"))?);
        // A tokenizer without a limit says 1e30.
        let limit = settings["max_seq_length"].as_f64().or(tokenizer["model_max_length"].as_f64());
        modules.max_tokens = limit.map(|tokens| tokens as usize);
        modules.lowercase = settings["do_lower_case"] == true;
        Ok(modules)
    }

    /// Refuses Dense modules that do not fit one another, or a transformer of `width`.
    pub(super) fn check(&self, source: &Source, mut width: usize) -> Result<()> {
        for module in &self.after {
            if let Module::Dense { sizes: [inputs, outputs], folder, .. } = module {
                if *inputs != width {
                    let cause = format!("{folder} takes {inputs} values, and is given {width}");
                    return Err(Error::invalid(source.name(), cause, "restore the model's files"));
                }
                width = *outputs;
            }
        }
        Ok(())
    }

    /// The name in the source of the transformer's file `name`.
    pub(super) fn file(&self, name: &str) -> String {
        within(&self.folder, name)
    }

    pub(super) fn dimension(&self, width: usize) -> usize {
        self.after.iter().fold(width, |width, module| match module {
            Module::Dense { sizes, .. } => sizes[1],
            Module::Normalize => width,
        })
    }

    pub(super) fn prompt(&self) -> &str {
        let chosen =
            || self.settings.get("prompts")?.get(self.settings.get("default_prompt_name")?.as_str()?)?.as_str();
        chosen().unwrap_or_default()
    }

    /// Writes all but the weights.
    pub(super) fn save(&self, folder: &Path, width: usize) -> Result<()> {
        let mut pooling = json!({ "word_embedding_dimension": width });
        // Early versions know only the first four switches.
        for (place, (mode, switch)) in SWITCHES.into_iter().enumerate() {
            if place < 4 || mode == self.pooling {
                pooling[switch] = (mode == self.pooling).into();
            }
        }
        let after = self.after.iter().map(|module| match *module {
            Module::Dense { sizes: [inputs, outputs], tanh, .. } => {
                let activation = if tanh { TANH } else { IDENTITY };
                let config = json!({
                    "in_features": inputs, "out_features": outputs, "bias": true, "activation_function": activation,
                });
                ("Dense", Some(config))
            }
            Module::Normalize => ("Normalize", None),
        });
        let mut entries = Vec::new();
        for (place, (class, config)) in
            [("Transformer", None), ("Pooling", Some(pooling))].into_iter().chain(after).enumerate()
        {
            let path = if place == 0 { String::new() } else { format!("{place}_{class}") };
            let own = folder.join(&path);
            fs::create_dir_all(&own).map_err(Error::io(&own))?;
            config.map_or(Ok(()), |config| save_json(&own.join("config.json"), &config))?;
            let class = format!("sentence_transformers.models.{class}");
            entries.push(json!({ "idx": place, "name": place.to_string(), "path": path, "type": class }));
        }
        let mut settings = self.settings.clone();
        settings.retain(|key, _| ["prompts", "default_prompt_name", "similarity_fn_name"].contains(&key.as_str()));
        save_json(&folder.join("config_sentence_transformers.json"), &settings.into())?;
        save_json(&folder.join("modules.json"), &entries.into())
    }
}

pub(super) fn within(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

fn pooling(config: &Value, prompt: &str) -> Result<Pooling, String> {
    if config["include_prompt"] == false && !prompt.is_empty() {
        return Err("its pooling leaves out a prompt".into());
    }
    let modes = match &config["pooling_mode"] {
        Value::Null => {
            Ok(SWITCHES.iter().filter(|(_, switch)| config[switch] == true).map(|(mode, _)| *mode).collect())
        }
        modes @ Value::Array(_) => Vec::deserialize(modes),
        mode => Pooling::deserialize(mode).map(|mode| vec![mode]),
    };
    match modes.map_err(|cause| format!("its pooling is not known ({cause})"))?[..] {
        [] => Ok(Pooling::Mean),
        [mode] => Ok(mode),
        _ => Err("it joins several poolings".into()),
    }
}

fn dense(config: &Value, folder: &str) -> Result<Module, String> {
    let size = |key: &str| config[key].as_u64().filter(|size| (1..=1 << 14).contains(size)).map(|size| size as usize);
    let activation = config["activation_function"].as_str().unwrap_or(TANH);
    let plain = [TANH, IDENTITY].contains(&activation) && config["bias"] != false && config["use_residual"] != true;
    match (size("in_features"), size("out_features")) {
        (Some(inputs), Some(outputs)) if plain => {
            Ok(Module::Dense { sizes: [inputs, outputs], tanh: activation == TANH, folder: folder.to_owned() })
        }
        _ => Err(format!("{folder} is not a Dense module with a bias, and with Tanh or no activation")),
    }
}
