//! Whether a tokenizer suits a corpus. One made for another language spells words out, or does not know their letters.

use lowburn_data::{Key, text::Corpus};
use lowburn_models::bert::Tokenizer;

use crate::{Result, tasks::note};

/// The sample, from all over the corpus, and the least that is worth judging.
const SENTENCES: usize = 1000;
const MOST_BYTES: usize = 50_000;
const LEAST_BYTES: usize = 200;
/// A poor fit has many tokens to a word, and short ones too, since some languages simply have long words. A token
/// is measured in bytes, so that one Chinese character counts as a fair one.
const MANY_TOKENS: f64 = 1.5;
const SHORT_TOKEN: f64 = 2.8;
const MANY_UNKNOWN: f64 = 0.05;

pub(super) fn warn_if_poor(tokenizer: &Tokenizer, corpus: &Corpus, model: &str) -> Result<()> {
    let (mut words, mut bytes, mut tokens, mut unknown) = (0, 0, 0, 0);
    for sentence in corpus.stream(Some(Key::new(0)), 0).take(SENTENCES) {
        for word in sentence?.text.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()) {
            let ids = tokenizer.encode(&format!(" {word}"), usize::MAX).ids;
            (words, bytes, tokens) = (words + 1, bytes + word.len(), tokens + ids.len() - 2);
            unknown += ids.iter().filter(|&&id| Some(id) == tokenizer.unknown()).count();
        }
        if bytes >= MOST_BYTES {
            break;
        }
    }
    let ratio = |part: usize, whole: usize| part as f64 / whole as f64;
    let symptom = if bytes < LEAST_BYTES || tokenizer.is_built_in() {
        return Ok(());
    } else if ratio(unknown, tokens) > MANY_UNKNOWN {
        format!("{:.0}% of its tokens are the unknown one", 100.0 * ratio(unknown, tokens))
    } else if ratio(tokens, words) > MANY_TOKENS && ratio(bytes, tokens) < SHORT_TOKEN {
        format!("it needs {:.1} tokens for a word", ratio(tokens, words))
    } else {
        return Ok(());
    };
    note(format!(
        "warning: the tokenizer of {model} fits this corpus badly: {symptom}. Choose a model for its language, or a \
         multilingual one such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    ));
    Ok(())
}
