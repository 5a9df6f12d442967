//! From text to token ids, by the model's own `tokenizer.json`.
//!
//! The `tokenizers` crate normalises the text and cuts it into words. Words are looked up apart from that, so that a
//! long text is left at the limit, and so that no cache grows with the corpus.

mod class;
mod files;
mod sentencepiece;
mod unigram;

use std::{collections::BTreeMap, fmt, path::Path};

use class::{Class, Splitting};
pub(super) use files::BUILT_IN_PIECES;
use files::Files;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use tokenizers::{
    Encoding, Model, OffsetReferential, OffsetType, PreTokenizer, Token,
    models::{bpe::BPE, wordpiece::WordPiece},
};
use unigram::Unigram;

use super::Config;
use crate::{Error, Result, weights::Source};

/// Regular expressions and tables of characters, and the work on one text of 16 KiB.
const WORKING_BYTES: u64 = 8 << 20;

/// Turns text into the token ids of one model.
pub struct Tokenizer {
    files: Files,
    /// All of `tokenizer.json` but its vocabulary.
    splitter: tokenizers::Tokenizer,
    pieces: Pieces,
    /// The tokens before and after each sentence.
    frame: [u32; 2],
    /// Whether a long text loses its start, and not its end.
    cuts_start: bool,
}

/// A text as token ids.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tokens {
    /// With the model's first and last token, such as `[CLS]` and `[SEP]`.
    pub ids: Vec<u32>,
    /// Whether the text went on past the limit.
    pub cut: bool,
}

enum Pieces {
    WordPiece(WordPiece),
    Bpe(BPE),
    Unigram(Unigram),
}

impl Tokenizer {
    pub(super) fn open(source: &Source, config: &Config) -> Result<Self> {
        let unusable = |cause: String| {
            let remedy = "save the model again with transformers, which writes a tokenizer.json that fits it";
            Error::invalid(source.name(), format!("its tokenizer cannot be used: {cause}"), remedy)
        };
        let tokenizer = Self::parse(Files::open(source, config)?, config);
        let tokenizer = tokenizer.map_err(|cause| unusable(cause.to_string()))?;
        let added = tokenizer.splitter.get_added_tokens_decoder().into_keys();
        let (last, rows) =
            (added.chain(tokenizer.frame).fold(tokenizer.pieces.last(), u32::max), config.sizes.vocabulary);
        if last as usize >= rows {
            return Err(unusable(format!("it has a token {last}, and the model has only {rows} rows")));
        }
        Ok(tokenizer)
    }

    fn parse(files: Files, config: &Config) -> tokenizers::Result<Self> {
        let mut parts: BTreeMap<String, &RawValue> = serde_json::from_slice(&files.definition)?;
        let pieces = Pieces::parse(parts.remove("model").ok_or("it has no model")?.get())?;
        let part = |name: &str| parts.get(name).map_or(Ok(Value::Null), |raw| serde_json::from_str(raw.get()));

        // The added tokens take their ids from the vocabulary, so a small one stands in that holds only them.
        let added = added_tokens(&part("added_tokens")?, &files.settings, config.sizes.vocabulary);
        let entry = |token: &Value| Some((token["content"].as_str()?.to_owned(), token["id"].clone()));
        let vocabulary: serde_json::Map<_, _> = added.iter().filter_map(entry).collect();
        let class =
            Some(Class::of(&files.settings, config)).filter(|&class| pieces.suit(class)).unwrap_or(Class::Plain);
        let splitting = Splitting { normalizer: part("normalizer")?, pre_tokenizer: part("pre_tokenizer")? };
        let splitting = class.overrule(&files.settings, splitting);
        let splitting = if config.lowercase { splitting.lowercased() } else { splitting };
        let splitter = json!({
            "added_tokens": added,
            "normalizer": splitting.normalizer,
            "pre_tokenizer": splitting.pre_tokenizer,
            "post_processor": part("post_processor")?,
            "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "" },
        });
        let mut splitter: tokenizers::Tokenizer = splitter.to_string().parse()?;
        splitter.set_encode_special_tokens(files.settings["split_special_tokens"] == true);
        let cuts_start = match files.settings["truncation_side"].as_str() {
            Some(side) => side == "left",
            None => part("truncation")?["direction"] == "Left",
        };

        let probe = Encoding::from_tokens(vec![Token::new(u32::MAX, "a".into(), (0, 1))], 0);
        let &[first, u32::MAX, last] = splitter.post_process(probe, None, true)?.get_ids() else {
            return Err("it does not put one token before each sentence and one after".into());
        };
        Ok(Self { files, splitter, pieces, frame: [first, last], cuts_start })
    }

    /// The tokens of `text`, cut to `limit` in all. The first and the last token are always there.
    pub fn encode(&self, text: &str, limit: usize) -> Tokens {
        let (added, normalizer) = (self.splitter.get_added_vocabulary(), self.splitter.get_normalizer());
        let mut words = added.extract_and_normalize(normalizer, text);
        // Only a regular expression that gives up fails here. It leaves no words, and so an empty sentence.
        let _ = self.splitter.get_pre_tokenizer().map(|splitter| splitter.pre_tokenize(&mut words));

        let (mut ids, room) = (vec![self.frame[0]], limit.max(2) - 1);
        for (word, _, added) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            match added {
                _ if ids.len() > room && !self.cuts_start => break,
                Some(tokens) => ids.extend(tokens.iter().map(|token| token.id)),
                None => self.pieces.append(word, &mut ids),
            }
        }
        let cut = ids.len() > room;
        if cut && self.cuts_start {
            ids.drain(1..=ids.len() - room);
        }
        ids.truncate(room);
        Tokens { ids: [&ids[..], &self.frame[1..]].concat(), cut }
    }

    /// The id that stands for what the vocabulary cannot spell, if it has one.
    pub fn unknown(&self) -> Option<u32> {
        match &self.pieces {
            Pieces::WordPiece(model) => model.token_to_id(&model.unk_token),
            Pieces::Bpe(model) => model.token_to_id(model.get_unk_token().as_deref()?),
            Pieces::Unigram(model) => Some(model.unknown()),
        }
    }

    /// Whether it is the one of the `scratch:` models, which knows only bytes and pairs of letters.
    pub fn is_built_in(&self) -> bool {
        self.files.is_built_in()
    }

    /// A bound on the bytes that it takes while it encodes one text of up to 16 KiB.
    pub fn bytes(&self) -> u64 {
        // Hash tables at their emptiest and a heap block for each string; for BPE, also the merges as they were read.
        let vocabulary = match &self.pieces {
            Pieces::WordPiece(model) => 224 * model.get_vocab_size(),
            Pieces::Bpe(model) => 576 * model.get_vocab_size(),
            Pieces::Unigram(model) => 128 * model.len(),
        };
        WORKING_BYTES + (vocabulary + self.files.definition.len()) as u64
    }

    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        self.files.save(folder)
    }
}

/// The added tokens of `tokenizer.json`, overruled by those of `tokenizer_config.json` that the model has `rows` for.
fn added_tokens(listed: &Value, settings: &Value, rows: usize) -> Vec<Value> {
    let mut tokens = listed.as_array().cloned().unwrap_or_default();
    for (id, stated) in settings["added_tokens_decoder"].as_object().into_iter().flatten() {
        let id = id.parse::<usize>().ok().filter(|&id| id < rows);
        let Some((id, content)) = id.zip(stated["content"].as_str()) else { continue };
        let is = |key: &str| stated[key] == true;
        tokens.retain(|token| token["id"] != id && token["content"] != content);
        tokens.push(json!({
            "id": id, "content": content, "special": is("special"), "single_word": is("single_word"),
            "lstrip": is("lstrip"), "rstrip": is("rstrip"),
            "normalized": stated["normalized"].as_bool().unwrap_or(!is("special")),
        }));
    }
    tokens
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("frame", &self.frame).finish_non_exhaustive()
    }
}

impl Pieces {
    fn parse(json: &str) -> tokenizers::Result<Self> {
        /// Older files do not say their type, but each type has a key of its own.
        #[derive(Deserialize)]
        struct Keys {
            merges: Option<IgnoredAny>,
            unk_id: Option<IgnoredAny>,
            max_input_chars_per_word: Option<IgnoredAny>,
        }
        match serde_json::from_str(json)? {
            Keys { merges: Some(_), .. } => {
                let mut model: BPE = serde_json::from_str(json)?;
                model.resize_cache(0);
                // Dropping merges at random would draw from a generator that has no key.
                model.dropout = None;
                Ok(Self::Bpe(model))
            }
            Keys { unk_id: Some(_), .. } => Ok(Self::Unigram(Unigram::parse(json)?)),
            Keys { max_input_chars_per_word: Some(_), .. } => {
                let model: WordPiece = serde_json::from_str(json)?;
                model.token_to_id(&model.unk_token).ok_or(format!("its vocabulary lacks {}", model.unk_token))?;
                Ok(Self::WordPiece(model))
            }
            _ => Err("its model is not WordPiece, BPE or Unigram".into()),
        }
    }

    /// Whether `class` is made for this kind of vocabulary. Where it is not, only the file can say how to split.
    fn suit(&self, class: Class) -> bool {
        match self {
            Self::WordPiece(_) => class == Class::Bert,
            Self::Bpe(_) => class == Class::Roberta,
            Self::Unigram(_) => matches!(class, Class::XlmRoberta | Class::Camembert | Class::Albert),
        }
    }

    fn append(&self, word: &str, ids: &mut Vec<u32>) {
        let tokens = match self {
            Self::WordPiece(model) => model.tokenize(word),
            Self::Bpe(model) => model.tokenize(word),
            Self::Unigram(model) => return model.append(word, ids),
        };
        // A word fails only if it needs an unknown token that the vocabulary lacks.
        ids.extend(tokens.unwrap_or_default().iter().map(|token| token.id));
    }

    /// The highest id.
    fn last(&self) -> u32 {
        match self {
            Self::WordPiece(model) => model.get_vocab().into_values().max().unwrap_or(0),
            Self::Bpe(model) => model.get_vocab().into_values().max().unwrap_or(0),
            Self::Unigram(model) => model.len() as u32 - 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ops::testing::cases;

    #[test]
    fn any_text_gets_the_ids_of_the_whole_tokenizers_crate() {
        let source = Source::open("scratch:bert-tiny", |_| {}).unwrap();
        let ours = Tokenizer::open(&source, &Config::open(&source).unwrap()).unwrap();
        let theirs: tokenizers::Tokenizer = str::from_utf8(&ours.files.definition).unwrap().parse().unwrap();
        assert!(ours.is_built_in() && theirs.get_vocab_size(true) == BUILT_IN_PIECES);
        proptest!(cases(200), |(text in r"([a-e]{1,5}| |É|猫|\[MASK\]|\PC){0,20}", limit in 2usize..30)| {
            let (found, mut expected) = (ours.encode(&text, limit), theirs.encode(&*text, true).unwrap().get_ids().to_vec());
            prop_assert_eq!(found.cut, expected.len() > limit);
            expected.drain(limit.min(expected.len()) - 1..expected.len() - 1);
            prop_assert_eq!(found.ids, expected);
        });
    }
}
