//! transformers' tokenizer classes. A class takes the vocabulary from `tokenizer.json`, but makes its own normalizer
//! and its own way to find words, from `tokenizer_config.json`.

use serde_json::{Value, json};

use crate::bert::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Bert,
    Roberta,
    XlmRoberta,
    Camembert,
    Albert,
    /// Takes `tokenizer.json` as it is.
    Plain,
}

/// The two parts of `tokenizer.json` that turn a text into words.
pub(super) struct Splitting {
    pub(super) normalizer: Value,
    pub(super) pre_tokenizer: Value,
}

impl Class {
    /// The class that `tokenizer_config.json` names, else that `config.json` names, else that of the architecture.
    pub(super) fn of(settings: &Value, config: &Config) -> Self {
        let named = settings["tokenizer_class"].as_str().or(config.text("tokenizer_class"));
        let name = named.map(|name| name.trim_end_matches("Fast").trim_end_matches("Tokenizer"));
        match &*name.or(config.text("model_type")).unwrap_or_default().to_lowercase() {
            "bert" | "distilbert" | "mpnet" | "electra" | "convbert" | "mobilebert" | "squeezebert" => Self::Bert,
            "roberta" => Self::Roberta,
            "xlmroberta" | "xlm-roberta" => Self::XlmRoberta,
            "camembert" => Self::Camembert,
            "albert" => Self::Albert,
            _ => Self::Plain,
        }
    }

    /// What the class makes of `settings` and of the file's own `splitting`.
    pub(super) fn overrule(self, settings: &Value, splitting: Splitting) -> Splitting {
        let switch = |name: &str, usual: bool| settings[name].as_bool().unwrap_or(usual);
        let character_map = steps(&splitting.normalizer).iter().find(|step| step["type"] == "Precompiled").cloned();
        let scheme = if switch("add_prefix_space", true) { "always" } else { "never" };
        let marked_words = json!({ "type": "Sequence", "pretokenizers": [
            { "type": "WhitespaceSplit" },
            { "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": true },
        ] });
        let (normalizer, pre_tokenizer) = match self {
            Self::Plain => return splitting,
            Self::Bert => {
                let normalizer = json!({
                    "type": "BertNormalizer",
                    "clean_text": true,
                    "handle_chinese_chars": switch("tokenize_chinese_chars", true),
                    "strip_accents": settings["strip_accents"].as_bool(),
                    "lowercase": switch("do_lower_case", true),
                });
                (normalizer, json!({ "type": "BertPreTokenizer" }))
            }
            Self::Roberta => (Value::Null, byte_level(switch("add_prefix_space", false))),
            Self::XlmRoberta | Self::Camembert => (character_map.unwrap_or_default(), marked_words),
            Self::Albert => {
                let quotes = |from| json!({ "type": "Replace", "pattern": { "String": from }, "content": "\"" });
                let mut steps = vec![quotes("``"), quotes("''")];
                if !switch("keep_accents", false) {
                    steps.extend([json!({ "type": "NFKD" }), json!({ "type": "StripAccents" })]);
                }
                steps.extend(switch("do_lower_case", true).then(lowercase));
                steps.extend(character_map);
                (sequence(steps), marked_words)
            }
        };
        Splitting { normalizer, pre_tokenizer }
    }
}

impl Splitting {
    pub(super) const NONE: Self = Self { normalizer: Value::Null, pre_tokenizer: Value::Null };

    /// Lower-cases first, as sentence-transformers does: letter by letter, and after special tokens are found.
    pub(super) fn lowercased(self) -> Self {
        let steps = steps(&self.normalizer);
        if steps.contains(&lowercase()) {
            return self;
        }
        Self { normalizer: sequence([&[lowercase()], steps].concat()), ..self }
    }
}

pub(super) fn byte_level(add_prefix_space: bool) -> Value {
    json!({ "type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": true })
}

fn lowercase() -> Value {
    json!({ "type": "Lowercase" })
}

fn sequence(steps: Vec<Value>) -> Value {
    json!({ "type": "Sequence", "normalizers": steps })
}

fn steps(normalizer: &Value) -> &[Value] {
    match normalizer["normalizers"].as_array() {
        Some(steps) => steps,
        None if normalizer.is_null() => &[],
        None => std::slice::from_ref(normalizer),
    }
}
