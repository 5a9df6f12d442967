//! A tokenizer's files. Where a model has no `tokenizer.json`, one is made from what it has.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    class::{Class, Splitting, byte_level},
    sentencepiece::Vocabulary,
};
use crate::{
    Error, Result,
    bert::{Config, family::Family},
    weights::{Source, read_limited, save_bytes, save_json},
};

/// Five special tokens, the bytes, a space with each letter, and each pair of letters.
pub(in crate::bert) const BUILT_IN_PIECES: usize = 5 + 256 + 26 + 26 * 26;
/// Several times the largest that is in use.
const MOST_BYTES: u64 = 64 << 20;

const ROLES: [&str; 5] = ["pad_token", "unk_token", "cls_token", "sep_token", "mask_token"];
const BRACKETED: [&str; 5] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];
const ANGLED: [&str; 5] = ["<pad>", "<unk>", "<s>", "</s>", "<mask>"];
const MPNETS: [&str; 5] = ["<pad>", "[UNK]", "<s>", "</s>", "<mask>"];
const ALBERTS: [&str; 5] = ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"];

type Ids = BTreeMap<String, u32>;

pub(super) struct Files {
    /// `tokenizer.json`. It is kept, so that saving the model does not need its source to be there still.
    pub(super) definition: Vec<u8>,
    /// `tokenizer_config.json`, an object.
    pub(super) settings: Value,
    /// `special_tokens_map.json`.
    specials: Option<Value>,
}

impl Files {
    pub(super) fn open(source: &Source, config: &Config) -> Result<Self> {
        if source.scratch().is_some() {
            return Ok(Self::built_in());
        }
        let name = |name: &str| config.modules.file(name);
        let mut settings: serde_json::Map<_, _> =
            source.optional_json(&name("tokenizer_config.json"))?.unwrap_or_default();
        settings.extend(config.modules.transformer.tokenizer.clone());
        let specials = source.optional_json(&name("special_tokens_map.json"))?;
        let mut files = Self { definition: Vec::new(), settings: settings.into(), specials };
        files.definition = match source.file(&name("tokenizer.json"))? {
            Some(path) => read(&path)?.into(),
            None => files.make_definition(source, config)?,
        };
        Ok(files)
    }

    /// A `tokenizer.json` from the older files of `source`.
    fn make_definition(&mut self, source: &Source, config: &Config) -> Result<Vec<u8>> {
        let name = |name: &str| config.modules.file(name);
        let file = |file: &str| source.file(&name(file));
        let class = Class::of(&self.settings, config);
        let specials = self.special_tokens(class, config.family);
        let added = source.optional_json(&name("added_tokens.json"))?.unwrap_or_default();
        let definition = if let Some(path) = file("vocab.txt")? {
            if self.settings["word_tokenizer_type"].is_string()
                || self.settings["tokenizer_class"] == "BertJapaneseTokenizer"
            {
                let cause = "its tokenizer finds words with a dictionary, such as MeCab's, which is not supported";
                return Err(Error::invalid(source.name(), cause, "use a multilingual model"));
            }
            let vocabulary = read(&path)?.lines().map(String::from).zip(0..).collect();
            assemble(self.word_piece(&specials[1]), vocabulary, specials, added)
        } else if let Some(path) = file("merges.txt")? {
            let merges = read(&path)?;
            let merges = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
            let parts = byte_pairs(merges.collect(), self.settings["add_prefix_space"] == true);
            assemble(parts, source.json(&name("vocab.json"))?, specials, added)
        } else if let Some(path) =
            file("sentencepiece.bpe.model").transpose().or_else(|| file("spiece.model").transpose())
        {
            let path = path?;
            let bytes = read_limited(&path, MOST_BYTES)?;
            let remedy = "save the tokenizer with transformers' save_pretrained, which writes a tokenizer.json";
            let vocabulary = Vocabulary::parse(&bytes, class).map_err(|cause| Error::invalid(&path, cause, remedy))?;
            self.unigram(class, vocabulary, specials, added)
        } else {
            return Err(source.lacks("tokenizer.json, vocab.txt, merges.txt or SentencePiece model"));
        };
        definition.map_err(|token| {
            Error::invalid(source.name(), format!("its vocabulary lacks {token}"), "restore its files")
        })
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

    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        save_bytes(&folder.join("tokenizer.json"), &self.definition)?;
        if let Some(specials) = &self.specials {
            save_json(&folder.join("special_tokens_map.json"), specials)?;
        }
        save_json(&folder.join("tokenizer_config.json"), &self.settings)
    }

    fn word_piece(&mut self, unknown: &str) -> Value {
        if !self.settings["do_lower_case"].is_boolean() {
            self.settings["do_lower_case"] = true.into();
        }
        let Splitting { normalizer, pre_tokenizer } = Class::Bert.overrule(&self.settings, Splitting::NONE);
        json!({
            "normalizer": normalizer,
            "pre_tokenizer": pre_tokenizer,
            "decoder": { "type": "WordPiece", "prefix": "##", "cleanup": true },
            "model": {
                "type": "WordPiece", "unk_token": unknown, "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
            },
        })
    }

    /// As [`assemble`]. The pieces never become JSON values, which for the 250,000 of XLM-R would take 40 MiB.
    fn unigram(
        &self,
        class: Class,
        vocabulary: Vocabulary,
        specials: [String; 5],
        added: Ids,
    ) -> Result<Vec<u8>, String> {
        #[derive(Serialize)]
        struct Definition<'a> {
            #[serde(flatten)]
            parts: Value,
            model: Unigram<'a>,
        }
        #[derive(Serialize)]
        #[serde(tag = "type")]
        struct Unigram<'a> {
            unk_id: usize,
            vocab: Vec<(&'a str, f64)>,
        }

        let Vocabulary { pieces, unknown, normalizer } = vocabulary;
        let splitting = class.overrule(&self.settings, Splitting { normalizer, ..Splitting::NONE });
        let mut parts = json!({
            "normalizer": splitting.normalizer,
            "pre_tokenizer": splitting.pre_tokenizer,
            "decoder": splitting.pre_tokenizer["pretokenizers"][1],
        });
        let id = |token: &str| pieces.iter().rposition(|&(piece, _)| piece == token).map(|id| id as u32);
        add_special_tokens(&mut parts, id, &specials, &added)?;
        let definition = Definition { parts, model: Unigram { unk_id: unknown, vocab: pieces } };
        Ok(serde_json::to_vec(&definition).expect("a definition is plain data"))
    }

    /// The token for each of [`ROLES`].
    fn special_tokens(&self, class: Class, family: Family) -> [String; 5] {
        let usual = match (class, family) {
            (Class::Albert, _) => ALBERTS,
            (Class::Roberta | Class::XlmRoberta | Class::Camembert, _) | (Class::Plain, Family::Roberta) => ANGLED,
            (_, Family::Mpnet) => MPNETS,
            _ => BRACKETED,
        };
        std::array::from_fn(|place| {
            let named =
                |file: &Value| file[ROLES[place]].as_str().or(file[ROLES[place]]["content"].as_str()).map(String::from);
            named(&self.settings).or_else(|| named(self.specials.as_ref()?)).unwrap_or_else(|| usual[place].into())
        })
    }
}

fn read(path: &Path) -> Result<String> {
    let damaged = |_| Error::invalid(path, "it is not UTF-8", "restore the file, or delete it and fetch it again");
    let mut text = String::from_utf8(read_limited(path, MOST_BYTES)?).map_err(damaged)?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

fn byte_pairs(merges: Vec<&str>, add_prefix_space: bool) -> Value {
    let bytes = byte_level(add_prefix_space);
    json!({ "normalizer": null, "pre_tokenizer": bytes, "decoder": bytes, "model": { "type": "BPE", "merges": merges } })
}

/// Completes the `parts` of a `tokenizer.json`. The error is a token that the vocabulary must have and does not.
fn assemble(mut parts: Value, vocabulary: Ids, specials: [String; 5], added: Ids) -> Result<Vec<u8>, String> {
    add_special_tokens(&mut parts, |token| vocabulary.get(token).copied(), &specials, &added)?;
    parts["model"]["vocab"] = json!(vocabulary);
    Ok(parts.to_string().into_bytes())
}

/// Gives `parts` all that it lacks but the vocabulary, in which `find` looks a token up.
fn add_special_tokens(
    parts: &mut Value,
    find: impl Fn(&str) -> Option<u32>,
    specials: &[String; 5],
    added: &Ids,
) -> Result<(), String> {
    let id = |token: &String| find(token).or(added.get(token).copied());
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
    parts["version"] = "1.0".into();
    (parts["truncation"], parts["padding"]) = (Value::Null, Value::Null);
    Ok(())
}
