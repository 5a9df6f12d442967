//! The files of sentence-transformers: `modules.json` and the folders that it names.
//!
//! Both the layout of version 2 to 5 and the later one are read. The earlier one is written, as every version loads it.

use std::{fs, path::Path};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Pooling,
    transformer::{TransformerSettings, token_count},
};
use crate::{
    Error, Result,
    weights::{Source, save_json},
};

const SUPPORTED: &str =
    "choose a model made of a Transformer, one Pooling, and then Normalize and Dense (Tanh or linear) modules";
const TANH: &str = "torch.nn.modules.activation.Tanh";
const IDENTITY: &str = "torch.nn.modules.linear.Identity";
const SAVED_SETTINGS: [&str; 4] = ["prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim"];
/// The names under which sentence-transformers looks for the prompts of queries and of documents.
const SEARCH_PROMPTS: [&[&str]; 2] = [&["query"], &["document", "passage", "corpus"]];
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
    /// Whether the model or the user has chosen the pooling.
    pub(super) has_pooling: bool,
    /// Whether the pooling leaves out the tokens of a prompt.
    skips_prompt: bool,
    pub(super) transformer: TransformerSettings,
    /// `config_sentence_transformers.json`: the prompts, the similarity and the length that embeddings are cut to.
    settings: Map<String, Value>,
}

#[derive(Clone, Debug)]
pub(super) enum Module {
    /// `sizes` are its inputs and outputs, and `folder` is where the source has its weights.
    Dense {
        sizes: [usize; 2],
        tanh: bool,
        has_bias: bool,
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
        if let Some(entries) = source.optional_json::<Vec<Entry>>("modules.json")? {
            modules.settings = optional("config_sentence_transformers.json")?;
            for (place, Entry { class, path }) in entries.iter().enumerate() {
                let config = || source.json::<Value>(&within(path, "config.json"));
                match (place, class.rsplit('.').next().unwrap_or_default()) {
                    (0, "Transformer") => modules.folder.clone_from(path),
                    (1, "Pooling") => modules.read_pooling(&config()?).map_err(refuse)?,
                    (2.., "Dense") => modules.after.push(dense(&config()?, path).map_err(refuse)?),
                    (2.., "Normalize") => modules.after.push(Module::Normalize),
                    _ => return Err(refuse(format!("module {place} of its modules.json is a {class}"))),
                }
            }
            modules.transformer = TransformerSettings::open(source, &modules.folder)?;
        }
        let tokenizer = Value::from(optional(&modules.file("tokenizer_config.json"))?);
        modules.transformer.max_tokens = modules.transformer.max_tokens.or(token_count(&tokenizer["model_max_length"]));
        if modules.settings.get("truncate_dim").is_some_and(|kept| !kept.is_null()) && modules.truncation().is_none() {
            return Err(Error::invalid(source.name(), "its truncate_dim is not a count", "restore the model's files"));
        }
        Ok(modules)
    }

    fn read_pooling(&mut self, config: &Value) -> Result<(), String> {
        self.pooling = pooling(config)?;
        self.has_pooling = true;
        self.skips_prompt = config["include_prompt"] == false;
        if self.skips_prompt && !self.prompt().is_empty() {
            return Err("its pooling leaves out a default prompt".into());
        }
        Ok(())
    }

    /// Replaces the pooling and every module after it.
    pub(super) fn set_pooling(&mut self, pooling: Pooling) {
        self.pooling = pooling;
        self.has_pooling = true;
        self.skips_prompt = false;
        self.after.clear();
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

    /// How many of the last module's values an embedding keeps, if not all.
    pub(super) fn truncation(&self) -> Option<usize> {
        self.settings.get("truncate_dim")?.as_u64().filter(|&kept| kept > 0).map(|kept| kept as usize)
    }

    pub(super) fn prompt(&self) -> &str {
        let chosen =
            || self.settings.get("prompts")?.get(self.settings.get("default_prompt_name")?.as_str()?)?.as_str();
        chosen().unwrap_or_default()
    }

    /// The prompts of queries and of what they search, each else the default one.
    pub(super) fn search_prompts(&self) -> [&str; 2] {
        let named =
            |name: &&str| self.settings.get("prompts")?.get(*name)?.as_str().filter(|prompt| !prompt.is_empty());
        SEARCH_PROMPTS.map(|names| names.iter().find_map(named).unwrap_or(self.prompt()))
    }

    pub(super) fn set_search_prompts(&mut self, prompts: [Option<&str>; 2]) {
        for (names, prompt) in SEARCH_PROMPTS.into_iter().zip(prompts).filter(|(_, prompt)| prompt.is_some()) {
            let mut all = self.settings.get("prompts").and_then(Value::as_object).cloned().unwrap_or_default();
            all.retain(|name, _| {
                !names.contains(&&**name) || self.settings.get("default_prompt_name") == Some(&json!(name))
            });
            all.insert(names[0].into(), json!(prompt));
            self.settings.insert("prompts".into(), all.into());
        }
    }

    pub(super) fn pools_prompts(&self) -> bool {
        !self.skips_prompt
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
        if self.skips_prompt {
            pooling["include_prompt"] = false.into();
        }
        let after = self.after.iter().map(|module| match *module {
            Module::Dense { sizes: [inputs, outputs], tanh, has_bias, .. } => {
                let activation = if tanh { TANH } else { IDENTITY };
                let config = json!({
                    "in_features": inputs, "out_features": outputs, "bias": has_bias, "activation_function": activation,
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
        settings.retain(|key, _| SAVED_SETTINGS.contains(&key.as_str()));
        save_json(&folder.join("config_sentence_transformers.json"), &settings.into())?;
        save_json(&folder.join("modules.json"), &entries.into())
    }
}

pub(super) fn within(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

fn pooling(config: &Value) -> Result<Pooling, String> {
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
    if ![TANH, IDENTITY].contains(&activation) {
        return Err(format!("{folder} has the activation {activation}"));
    }
    let is_elsewhere = |key: &&str| config[key].as_str().is_some_and(|name| name != "sentence_embedding");
    if config["use_residual"] == true || ["module_input_name", "module_output_name"].iter().any(is_elsewhere) {
        return Err(format!("{folder} has a residual connection, or does not work on the sentence's embedding"));
    }
    let sizes =
        size("in_features").zip(size("out_features")).ok_or(format!("{folder} has no sizes from 1 to 16,384"))?;
    let has_bias = config["bias"] != false;
    Ok(Module::Dense { sizes: sizes.into(), tanh: activation == TANH, has_bias, folder: folder.to_owned() })
}
