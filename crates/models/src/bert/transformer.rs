//! The settings of sentence-transformers' `Transformer` module. Each is obeyed, or the model is refused.

use serde_json::{Map, Value, json};

use super::modules::within;
use crate::{Error, Result, weights::Source};

/// Early versions had a class, and so a file name, for each architecture.
const KINDS: [&str; 7] = ["bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"];
/// Arguments of the model that change how it is loaded or run, and not what it computes.
const HARMLESS_FOR_THE_MODEL: [&str; 8] = [
    "dtype",
    "torch_dtype",
    "attn_implementation",
    "add_pooling_layer",
    "trust_remote_code",
    "device_map",
    "low_cpu_mem_usage",
    "use_safetensors",
];
/// Arguments of the tokenizer's call that shape only the padding, which is masked.
const HARMLESS_FOR_THE_CALL: [&str; 5] =
    ["padding", "padding_side", "pad_to_multiple_of", "return_tensors", "return_token_type_ids"];
/// These bear only on `encode_query` and `encode_document`, so they are carried to the saved model.
const CARRIED: [&str; 3] = ["query_length", "document_length", "query_expansion"];

#[derive(Clone, Debug, Default)]
pub(super) struct TransformerSettings {
    pub(super) max_tokens: Option<usize>,
    pub(super) lowercase: bool,
    /// What overrules `tokenizer_config.json`.
    pub(super) tokenizer: Map<String, Value>,
    /// What overrules `config.json`.
    pub(super) config: Map<String, Value>,
    pub(super) carried: Map<String, Value>,
}

impl TransformerSettings {
    /// Reads `sentence_bert_config.json`, or one of its older names, in `folder` of `source`.
    pub(super) fn open(source: &Source, folder: &str) -> Result<Self> {
        for name in KINDS.map(|kind| within(folder, &format!("sentence_{kind}_config.json"))) {
            if let Some(file) = source.optional_json::<Map<String, Value>>(&name)?.filter(|file| !file.is_empty()) {
                return Self::of(&file.into()).map_err(|setting| {
                    let cause = format!("its {name} sets {setting}, which is not supported");
                    Error::invalid(
                        source.name(),
                        cause,
                        "remove that from a copy of the model, or choose another model",
                    )
                });
            }
        }
        Ok(Self::default())
    }

    /// The error is a setting that cannot be obeyed.
    fn of(file: &Value) -> Result<Self, String> {
        let arguments = |older: &str, newer: &str| {
            let mut arguments = file[older].as_object().or(file[newer].as_object()).cloned().unwrap_or_default();
            arguments.remove("trust_remote_code");
            arguments
        };
        refuse_other_outputs(file)?;
        let model = arguments("model_args", "model_kwargs");
        if let Some((name, value)) = model.iter().find(|(name, _)| !HARMLESS_FOR_THE_MODEL.contains(&name.as_str())) {
            return Err(format!("the model's {name} to {value}"));
        }
        let tokenizer = arguments("tokenizer_args", "processor_kwargs");
        let stated = tokenizer.get("model_max_length").unwrap_or(&file["max_seq_length"]);
        let of_the_call = limit_of_the_call(&file["processing_kwargs"])?;
        let carried = CARRIED.into_iter().filter(|key| of_the_call.is_none() || !key.ends_with("_length"));
        Ok(Self {
            max_tokens: of_the_call.or(token_count(stated)),
            lowercase: file["do_lower_case"] == true,
            config: arguments("config_args", "config_kwargs"),
            carried: carried.filter_map(|key| Some((key.to_owned(), file.get(key)?.clone()))).collect(),
            tokenizer,
        })
    }
}

/// A tokenizer without a limit says 1e30.
pub(super) fn token_count(limit: &Value) -> Option<usize> {
    limit.as_f64().map(|tokens| tokens as usize)
}

fn refuse_other_outputs(file: &Value) -> Result<(), String> {
    let only = [
        ("/transformer_task", json!("feature-extraction")),
        ("/module_output_name", json!("token_embeddings")),
        ("/modality_config/text/method", json!("forward")),
        ("/modality_config/text/method_output_name", json!("last_hidden_state")),
        ("/modality_config/message", Value::Null),
        ("/tokenizer_name_or_path", Value::Null),
    ];
    for (key, only) in only {
        if let Some(value) = file.pointer(key).filter(|&value| !value.is_null() && *value != only) {
            return Err(format!("{} to {value}", key[1..].replace('/', ".")));
        }
    }
    Ok(())
}

/// The limit on tokens in `processing_kwargs`, which overrules every other.
fn limit_of_the_call(processing: &Value) -> Result<Option<usize>, String> {
    let mut call = Map::new();
    for group in ["text", "common"] {
        call.extend(processing[group].as_object().cloned().unwrap_or_default());
    }
    let mut limit = call.remove("max_length").as_ref().and_then(token_count);
    for (name, value) in call {
        match name.as_str() {
            "truncation" if value == false || value == "do_not_truncate" => limit = Some(usize::MAX),
            "truncation" if value == true || value == "longest_first" || value == "only_first" => {}
            "add_special_tokens" | "return_attention_mask" if value == true => {}
            name if HARMLESS_FOR_THE_CALL.contains(&name) => {}
            _ => return Err(format!("{name} to {value} in processing_kwargs")),
        }
    }
    Ok(limit)
}
