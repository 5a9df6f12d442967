//! A tokenizer's files. Where a model has no `tokenizer.json`, one is made from what it has.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    path::Path,
};

use serde_json::{Value, json};

use crate::{
    Error, Result,
    bert::{Config, family::Family},
    weights::{Source, save_json},
};

/// Five special tokens, the bytes, a space with each letter, and each pair of letters.
pub(in crate::bert) const BUILT_IN_PIECES: usize = 5 + 256 + 26 + 26 * 26;
/// Several times the largest that is in use.
const MOST_BYTES: u64 = 64 << 20;

const ROLES: [&str; 5] = ["pad_token", "unk_token", "cls_token", "sep_token", "mask_token"];
const BRACKETED: [&str; 5] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];
const ANGLED: [&str; 5] = ["<pad>", "<unk>", "<s>", "</s>", "<mask>"];

pub(super) struct Files {
    /// `tokenizer.json`. It is kept, so that saving the model does not need its source to be there still.
    pub(super) definition: Vec<u8>,
    /// `tokenizer_config.json`, an object.
    settings: Value,
    /// `special_tokens_map.json`.
    specials: Option<Value>,
}

impl Files {
    pub(super) fn open(source: &Source, config: &Config) -> Result<Self> {
        if source.scratch().is_some() {
            return Ok(Self::built_in());
        }
        let name = |name: &str| config.modules.file(name);
        let read = |file: &str| source.file(&name(file))?.map(|path| read(&path)).transpose();
        let settings: serde_json::Map<_, _> = source.optional_json(&name("tokenizer_config.json"))?.unwrap_or_default();
        let specials = source.optional_json(&name("special_tokens_map.json"))?;
        let mut files = Self { definition: Vec::new(), settings: settings.into(), specials };
        if let Some(definition) = read("tokenizer.json")? {
            return Ok(Self { definition: definition.into(), ..files });
        }
        let (vocabulary, parts) = if let Some(lines) = read("vocab.txt")? {
            if files.settings["word_tokenizer_type"].is_string()
                || files.settings["tokenizer_class"] == "BertJapaneseTokenizer"
            {
                let cause = "its tokenizer finds words with a dictionary, such as MeCab's, which is not supported";
                return Err(Error::invalid(source.name(), cause, "use a multilingual model"));
            }
            files.word_piece(&lines, config.family)
        } else if let Some(merges) = read("merges.txt")? {
            let merges = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
            (
                source.json(&name("vocab.json"))?,
                byte_pairs(merges.collect(), files.settings["add_prefix_space"] == true),
            )
        } else {
            let cause = "it has no tokenizer.json, vocab.txt or merges.txt";
            let remedy = "copy the whole model folder, or save the tokenizer with transformers' save_pretrained";
            return Err(Error::invalid(source.name(), cause, remedy));
        };
        let added = source.optional_json(&name("added_tokens.json"))?.unwrap_or_default();
        let definition = assemble(parts, vocabulary, files.special_tokens(config.family), added);
        let lacks = |token| Error::invalid(source.name(), format!("its vocabulary lacks {token}"), "restore its files");
        Ok(Self { definition: definition.map_err(lacks)?, ..files })
    }

    /// Bytes and pairs of small letters, which spell any text and depend on no corpus.
    fn built_in() -> Self {
        let firsts = || ['Ġ'].into_iter().chain('a'..='z');
        let merges: Vec<String> =
            firsts().flat_map(|first| ('a'..='z').map(move |last| format!("{first} {last}"))).collect();
        // GPT-2's printable stand-ins for the bytes.
        let bytes = ('!'..='~').chain('¡'..='¬').chain('®'..='\u{143}').map(String::from);
        let pieces =
            BRACKETED.map(String::from).into_iter().chain(bytes).chain(merges.iter().map(|pair| pair.replace(' ', "")));
        let (vocabulary, mut parts) =
            (pieces.zip(0..).collect(), byte_pairs(merges.iter().map(|pair| &**pair).collect(), true));
        parts["normalizer"] = json!({ "type": "Lowercase" });
        let definition = assemble(parts, vocabulary, BRACKETED.map(String::from), BTreeMap::new());
        let mut settings = json!({ "tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 512 });
        ROLES.into_iter().zip(BRACKETED).for_each(|(role, token)| settings[role] = token.into());
        Self { definition: definition.expect("the special tokens are in the vocabulary"), settings, specials: None }
    }

    pub(super) fn is_built_in(&self) -> bool {
        self.definition == Self::built_in().definition
    }

    /// transformers lets these settings overrule BERT's normalizer in `tokenizer.json`.
    pub(super) fn adjusted(&self, mut normalizer: Value) -> Value {
        let class = self.settings["tokenizer_class"].as_str().unwrap_or_default();
        if normalizer["type"] == "BertNormalizer" && !["PreTrainedTokenizerFast", "TokenizersBackend"].contains(&class)
        {
            let keys = [
                ("lowercase", "do_lower_case"),
                ("strip_accents", "strip_accents"),
                ("handle_chinese_chars", "tokenize_chinese_chars"),
            ];
            for (key, setting) in keys.into_iter().filter(|(_, setting)| self.settings[setting].is_boolean()) {
                normalizer[key] = self.settings[setting].clone();
            }
        }
        normalizer
    }

    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join("tokenizer.json");
        let write = |mut file: File| file.write_all(&self.definition).and_then(|()| file.sync_all());
        File::create(&path).and_then(write).map_err(Error::io(&path))?;
        if let Some(specials) = &self.specials {
            save_json(&folder.join("special_tokens_map.json"), specials)?;
        }
        save_json(&folder.join("tokenizer_config.json"), &self.settings)
    }

    fn word_piece(&mut self, lines: &str, family: Family) -> (BTreeMap<String, u32>, Value) {
        if !self.settings["do_lower_case"].is_boolean() {
            self.settings["do_lower_case"] = true.into();
        }
        let normalizer = json!({
            "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": null,
            "lowercase": self.settings["do_lower_case"],
        });
        let parts = json!({
            "normalizer": self.adjusted(normalizer),
            "pre_tokenizer": { "type": "BertPreTokenizer" },
            "decoder": { "type": "WordPiece", "prefix": "##", "cleanup": true },
            "model": {
                "type": "WordPiece", "unk_token": self.special_tokens(family)[1], "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
            },
        });
        (lines.lines().map(String::from).zip(0..).collect(), parts)
    }

    /// The token for each of [`ROLES`].
    fn special_tokens(&self, family: Family) -> [String; 5] {
        std::array::from_fn(|place| {
            let named =
                |file: &Value| file[ROLES[place]].as_str().or(file[ROLES[place]]["content"].as_str()).map(String::from);
            let angled = family == Family::Roberta || (family == Family::Mpnet && ROLES[place] != "unk_token");
            let usual = if angled { ANGLED[place] } else { BRACKETED[place] };
            named(&self.settings).or_else(|| named(self.specials.as_ref()?)).unwrap_or_else(|| usual.into())
        })
    }
}

fn read(path: &Path) -> Result<String> {
    let damaged = |cause: &str| Error::invalid(path, cause, "restore the file, or delete it and fetch it again");
    if fs::metadata(path).map_err(Error::io(path))?.len() > MOST_BYTES {
        return Err(damaged(&format!("it is over the limit of {} MiB", MOST_BYTES >> 20)));
    }
    let mut text =
        String::from_utf8(fs::read(path).map_err(Error::io(path))?).map_err(|_| damaged("it is not UTF-8"))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

fn byte_pairs(merges: Vec<&str>, add_prefix_space: bool) -> Value {
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": true });
    json!({ "normalizer": null, "pre_tokenizer": bytes, "decoder": bytes, "model": { "type": "BPE", "merges": merges } })
}

/// Completes the `parts` of a `tokenizer.json`. The error is a token that the vocabulary must have and does not.
fn assemble(
    mut parts: Value,
    vocabulary: BTreeMap<String, u32>,
    specials: [String; 5],
    added: BTreeMap<String, u32>,
) -> Result<Vec<u8>, String> {
    let id = |token: &String| vocabulary.get(token).or(added.get(token)).copied();
    let framing = |token: &String| id(token).map(|id| json!([token, id])).ok_or_else(|| token.clone());
    parts["post_processor"] =
        json!({ "type": "BertProcessing", "cls": framing(&specials[2])?, "sep": framing(&specials[3])? });
    let known: BTreeMap<u32, &String> =
        specials.iter().chain(added.keys()).filter_map(|token| Some((id(token)?, token))).collect();
    let entry = |(id, token): (u32, &String)| {
        let special = specials.contains(token);
        json!({
            "id": id, "content": token, "special": special, "normalized": !special, "single_word": false,
            "lstrip": token == ANGLED[4], "rstrip": false,
        })
    };
    parts["added_tokens"] = known.into_iter().map(entry).collect();
    parts["model"]["vocab"] = json!(vocabulary);
    parts["version"] = "1.0".into();
    (parts["truncation"], parts["padding"]) = (Value::Null, Value::Null);
    Ok(parts.to_string().into_bytes())
}
