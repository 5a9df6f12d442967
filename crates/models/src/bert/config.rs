//! An encoder's description: transformers' `config.json`, and the modules of sentence-transformers around it.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Pooling, family::Family, modules::Modules, tokenizer::BUILT_IN_PIECES};
use crate::{
    Error, Result,
    ops::attention::BUCKETS,
    weights::{Source, save_json},
};

const SUPPORTED: &str =
    "choose a BERT, RoBERTa, XLM-R, CamemBERT, DistilBERT or MPNet model, scratch:bert-tiny or scratch:bert-base";
/// The version of what a folder holds besides sentence-transformers' own files, under `lowburn` in `config.json`.
const FORMAT_VERSION: u64 = 1;

/// A sentence encoder's description.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The dropout of hidden states in training. It is not saved with the model.
    pub dropout: f64,
    /// The same for attention weights.
    pub attention_dropout: f64,
    /// Whether text is turned to lower case before it is tokenized.
    pub lowercase: bool,
    pub(super) family: Family,
    pub(super) sizes: Sizes,
    pub(super) modules: Modules,
    /// Whether lowburn wrote the folder, which may then hold a decoder.
    pub(super) ours: bool,
    /// `config.json` as it will be saved.
    json: Map<String, Value>,
}

/// The numbers in `config.json`, under BERT's keys.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Sizes {
    #[serde(rename = "vocab_size")]
    pub(super) vocabulary: usize,
    #[serde(rename = "hidden_size")]
    pub(super) width: usize,
    #[serde(rename = "intermediate_size")]
    pub(super) inner: usize,
    #[serde(rename = "num_hidden_layers")]
    pub(super) layers: usize,
    #[serde(rename = "num_attention_heads")]
    pub(super) heads: usize,
    #[serde(rename = "max_position_embeddings")]
    pub(super) positions: usize,
    #[serde(rename = "type_vocab_size")]
    pub(super) token_types: usize,
    #[serde(rename = "layer_norm_eps")]
    pub(super) epsilon: f32,
    #[serde(rename = "initializer_range")]
    pub(super) deviation: f32,
    pub(super) pad_token_id: usize,
    hidden_dropout_prob: f64,
    attention_probs_dropout_prob: f64,
}

/// BERT's keys, and what DistilBERT calls them.
const DISTILBERT_KEYS: [(&str, &str); 7] = [
    ("hidden_size", "dim"),
    ("intermediate_size", "hidden_dim"),
    ("num_hidden_layers", "n_layers"),
    ("num_attention_heads", "n_heads"),
    ("hidden_act", "activation"),
    ("hidden_dropout_prob", "dropout"),
    ("attention_probs_dropout_prob", "attention_dropout"),
];

impl Config {
    /// Whether a `config.json` is that of a supported family.
    pub fn supports(json: &Value) -> bool {
        json["model_type"].as_str().and_then(Family::of).is_some()
    }

    /// Reads the configuration of `source`, which may be `scratch:bert-tiny` or `scratch:bert-base`.
    pub fn open(source: &Source) -> Result<Self> {
        let refuse = |cause: String| Error::invalid(source.name(), cause, SUPPORTED);
        let modules = Modules::open(source)?;
        let mut json: Map<String, Value> = match source.scratch() {
            Some("bert-base") => bert_base(),
            Some("bert-tiny") => bert_tiny(),
            Some(name) => return Err(refuse(format!("the architecture {name} is not supported"))),
            None => source.json(&modules.file("config.json"))?,
        };
        json.extend(modules.transformer.config.clone());
        let kind = json.get("model_type").ok_or_else(|| refuse("its config.json names no model_type".into()))?;
        let known = kind.as_str().and_then(Family::of);
        let (family, class) = known.ok_or_else(|| refuse(format!("models of type {kind} are not supported")))?;
        let sizes = Sizes::of(&json, family).map_err(|cause| refuse(format!("in its config.json, {cause}")))?;
        let version = json.get("lowburn").and_then(|ours| ours["format_version"].as_u64());
        if version > Some(FORMAT_VERSION) {
            return Err(Error::invalid(source.name(), "a later version of lowburn wrote it", "update lowburn"));
        }
        modules.check(source, sizes.width)?;

        // The weights are saved as f32, and transformers would convert them to any other type that is named here.
        json.retain(|key, _| !["torch_dtype", "dtype", "_name_or_path"].contains(&key.as_str()));
        json.insert("architectures".into(), json!([class]));
        json.insert("lowburn".into(), json!({ "format_version": FORMAT_VERSION }));
        let (dropout, attention_dropout) = (sizes.hidden_dropout_prob, sizes.attention_probs_dropout_prob);
        let (lowercase, ours) = (modules.transformer.lowercase, version.is_some());
        let config = Self { dropout, attention_dropout, lowercase, family, sizes, modules, ours, json };
        if config.longest() < 3 {
            return Err(refuse("its config.json leaves no position for a word".into()));
        }
        Ok(config)
    }

    /// Replaces the pooling and every module after it.
    pub fn set_pooling(&mut self, pooling: Pooling) {
        self.modules.set_pooling(pooling);
    }

    /// Whether the model states its pooling, or one was set. A bare transformer does not, and gets [`Pooling::Cls`].
    pub fn has_pooling(&self) -> bool {
        self.modules.has_pooling
    }

    /// The length of an embedding.
    pub fn dimension(&self) -> usize {
        self.modules.truncation().unwrap_or(usize::MAX).min(self.full_dimension())
    }

    /// The length of the last module's output. Training uses all of it, also where `truncate_dim` cuts embeddings.
    pub fn full_dimension(&self) -> usize {
        self.modules.dimension(self.sizes.width)
    }

    /// The most tokens that the model has positions for.
    pub fn longest(&self) -> usize {
        self.sizes.positions.saturating_sub(self.first_position())
    }

    /// Where sentence-transformers cuts a sentence for this model.
    pub fn max_tokens(&self) -> usize {
        self.modules.transformer.max_tokens.unwrap_or(usize::MAX).clamp(3, self.longest())
    }

    /// What sentence-transformers puts before each sentence that it embeds. Most models have nothing.
    pub fn prompt(&self) -> &str {
        self.modules.prompt()
    }

    /// What is put before a query, and before a text that queries search.
    pub fn search_prompts(&self) -> [&str; 2] {
        self.modules.search_prompts()
    }

    /// Replaces those of [`Config::search_prompts`] that are given. The saved model keeps them.
    pub fn set_search_prompts(&mut self, prompts: [Option<&str>; 2]) {
        self.modules.set_search_prompts(prompts);
    }

    /// Whether a prompt's tokens count in the pooling. Leaving them out is not supported.
    pub fn pools_prompts(&self) -> bool {
        self.modules.pools_prompts()
    }

    /// The text under `key` in `config.json`.
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.json.get(key)?.as_str()
    }

    pub(super) fn first_position(&self) -> usize {
        match self.family {
            Family::Bert | Family::DistilBert => 0,
            Family::Roberta => self.sizes.pad_token_id + 1,
            Family::Mpnet => 2,
        }
    }

    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        save_json(&folder.join("config.json"), &self.json.clone().into())?;
        let mut settings = Value::from(self.modules.transformer.carried.clone());
        settings["max_seq_length"] = self.max_tokens().into();
        settings["do_lower_case"] = self.lowercase.into();
        save_json(&folder.join("sentence_bert_config.json"), &settings)?;
        self.modules.save(folder, self.sizes.width)
    }
}

impl Sizes {
    /// Keys that `json` lacks take BERT's defaults.
    fn of(json: &Map<String, Value>, family: Family) -> Result<Self, String> {
        let mut all = bert_base();
        all.insert("pad_token_id".into(), u8::from(family == Family::Roberta).into());
        all.extend(json.clone().into_iter().filter(|(_, value)| !value.is_null()));
        if family == Family::DistilBert {
            all.extend(DISTILBERT_KEYS.iter().filter_map(|&(key, own)| Some((key.into(), json.get(own)?.clone()))));
            all.insert("layer_norm_eps".into(), 1e-12.into());
        }
        let fixed = [
            ("hidden_act", json!("gelu")),
            ("position_embedding_type", json!("absolute")),
            ("relative_attention_num_buckets", json!(BUCKETS)),
            ("is_decoder", json!(false)),
        ];
        if let Some((key, only)) = fixed.iter().find(|(key, only)| all.get(*key).is_some_and(|value| value != only)) {
            return Err(format!("{key} is {}, and only {only} is supported", all[*key]));
        }
        let sizes = Self::deserialize(Value::from(all)).map_err(|cause| cause.to_string())?;
        let limits = [
            ("the vocabulary", sizes.vocabulary, 1 << 22),
            ("the width", sizes.width, 1 << 14),
            ("the inner width", sizes.inner, 1 << 16),
            ("the number of layers", sizes.layers, 64),
            ("the number of heads", sizes.heads, 256),
            ("the number of positions", sizes.positions, 1 << 16),
            ("the number of token types", sizes.token_types, 1 << 16),
            ("the padding token's id plus one", sizes.pad_token_id.saturating_add(1), 1 << 22),
        ];
        if let Some((what, value, most)) = limits.iter().find(|(_, value, most)| !(1..=*most).contains(value)) {
            Err(format!("{what} is {value}, not from 1 to {most}"))
        } else if !sizes.width.is_multiple_of(sizes.heads) {
            Err(format!("{} heads do not divide a width of {}", sizes.heads, sizes.width))
        } else if ![sizes.hidden_dropout_prob, sizes.attention_probs_dropout_prob]
            .iter()
            .all(|p| (0.0..1.0).contains(p))
        {
            Err("a dropout is not at least 0 and below 1".into())
        } else {
            Ok(sizes)
        }
    }
}

fn bert_base() -> Map<String, Value> {
    bert(30_522, 768, 12)
}

/// The size of Turc, Chang, Lee and Toutanova (2019), with no more rows than the built-in tokenizer uses.
fn bert_tiny() -> Map<String, Value> {
    bert(BUILT_IN_PIECES, 128, 2)
}

fn bert(vocabulary: usize, width: usize, layers: usize) -> Map<String, Value> {
    let entries = [
        ("model_type", json!("bert")),
        ("vocab_size", json!(vocabulary)),
        ("hidden_size", json!(width)),
        ("intermediate_size", json!(4 * width)),
        ("num_hidden_layers", json!(layers)),
        ("num_attention_heads", json!(width / 64)),
        ("max_position_embeddings", json!(512)),
        ("type_vocab_size", json!(2)),
        ("hidden_act", json!("gelu")),
        ("layer_norm_eps", json!(1e-12)),
        ("initializer_range", json!(0.02)),
        ("pad_token_id", json!(0)),
        ("hidden_dropout_prob", json!(0.1)),
        ("attention_probs_dropout_prob", json!(0.1)),
    ];
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
