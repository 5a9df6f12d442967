//! SentencePiece's `.model` file: a protocol buffer with the pieces, their scores and a map of characters.

use serde_json::Value;
use tokenizers::normalizers::Precompiled;

use super::class::Class;

const DAMAGED: &str = "it is not a whole SentencePiece model";

/// A unigram vocabulary with the ids that transformers gives it.
pub(super) struct Vocabulary<'a> {
    pub(super) pieces: Vec<(&'a str, f64)>,
    pub(super) unknown: usize,
    /// The map of characters as a normalizer of `tokenizer.json`, or null.
    pub(super) normalizer: Value,
}

/// The value of one field of a protocol buffer.
enum Field<'a> {
    Number(u64),
    /// A message, a string or a float.
    Bytes(&'a [u8]),
}

impl<'a> Vocabulary<'a> {
    /// The numbers are those of the fields in `sentencepiece_model.proto`.
    pub(super) fn parse(file: &'a [u8], class: Class) -> Result<Self, &'static str> {
        let mut vocabulary = Self { pieces: Vec::new(), unknown: 0, normalizer: Value::Null };
        for field in fields(file) {
            match field? {
                (1, Field::Bytes(piece)) => vocabulary.pieces.push(scored_piece(piece)?),
                (2, Field::Bytes(trainer)) => vocabulary.unknown = unknown_id(trainer)?,
                (3, Field::Bytes(normalizer)) => vocabulary.normalizer = character_map(normalizer)?,
                _ => {}
            }
        }
        if vocabulary.pieces.len() < 3 {
            return Err(DAMAGED);
        }
        vocabulary.renumber(class)?;
        Ok(vocabulary)
    }

    /// Models that were trained with fairseq have its four special tokens first, and the mask last.
    fn renumber(&mut self, class: Class) -> Result<(), &'static str> {
        let (dropped, first): (usize, &[(&str, f64)]) = match class {
            Class::XlmRoberta => (3, &[("<s>", 0.0), ("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]),
            Class::Camembert => (
                1,
                &[("<s>NOTUSED", 0.0), ("<pad>", 0.0), ("</s>NOTUSED", 0.0), ("<unk>", 0.0), ("<unk>NOTUSED", -100.0)],
            ),
            Class::Albert => return Ok(()),
            _ => return Err("its ids are known only for the tokenizer classes of XLM-R, CamemBERT and ALBERT"),
        };
        self.pieces.splice(..dropped, first.iter().copied());
        self.pieces.push(("<mask>", 0.0));
        self.unknown = 3;
        Ok(())
    }
}

fn scored_piece(message: &[u8]) -> Result<(&str, f64), &'static str> {
    let (mut piece, mut score) = ("", 0.0);
    for field in fields(message) {
        match field? {
            (1, Field::Bytes(text)) => piece = str::from_utf8(text).map_err(|_| DAMAGED)?,
            (2, Field::Bytes(float)) => score = f32::from_le_bytes(float.try_into().map_err(|_| DAMAGED)?),
            _ => {}
        }
    }
    Ok((piece, score.into()))
}

fn unknown_id(trainer: &[u8]) -> Result<usize, &'static str> {
    let mut unknown = 0;
    for field in fields(trainer) {
        match field? {
            (3, Field::Number(2..)) => return Err("it is not a unigram model"),
            (35, Field::Number(1)) => return Err("it falls back on bytes"),
            (40, Field::Number(id)) => unknown = id as usize,
            _ => {}
        }
    }
    Ok(unknown)
}

fn character_map(normalizer: &[u8]) -> Result<Value, &'static str> {
    for field in fields(normalizer) {
        if let (2, Field::Bytes(map @ [_, ..])) = field? {
            // The map starts with the size of its trie, which the parser would allocate unchecked.
            let trie = map.first_chunk().map(|&size| u32::from_le_bytes(size) as usize);
            trie.filter(|size| (4..map.len()).contains(size)).ok_or(DAMAGED)?;
            return serde_json::to_value(Precompiled::from(map).map_err(|_| DAMAGED)?).map_err(|_| DAMAGED);
        }
    }
    Ok(Value::Null)
}

/// Each field of `message`, with its number.
fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u64, Field<'_>), &'static str>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| next_field(&mut message).ok_or(DAMAGED)))
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Field<'a>)> {
    let key = varint(rest)?;
    let length = match key & 7 {
        0 => return Some((key >> 3, Field::Number(varint(rest)?))),
        1 => 8,
        2 => usize::try_from(varint(rest)?).ok()?,
        5 => 4,
        _ => return None,
    };
    Some((key >> 3, Field::Bytes(rest.split_off(..length)?)))
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ops::testing::cases;

    /// The pieces `<unk>`, `<s>`, `</s>` and `a`, which scores -1.5, and then the kind of model.
    fn model(kind: u8) -> Vec<u8> {
        let specials = b"\x0a\x07\x0a\x05<unk>\x0a\x05\x0a\x03<s>\x0a\x06\x0a\x04</s>";
        [&specials[..], b"\x0a\x08\x0a\x01a\x15\x00\x00\xc0\xbf", &[0x12, 2, 0x18, kind]].concat()
    }

    #[test]
    fn pieces_move_up_for_fairseqs_tokens_and_other_kinds_are_refused() {
        let (unigram, pairs) = (model(1), model(2));
        assert_eq!(Vocabulary::parse(&unigram, Class::XlmRoberta).unwrap().pieces[4..], [("a", -1.5), ("<mask>", 0.0)]);
        assert!(Vocabulary::parse(&pairs, Class::XlmRoberta).is_err());
        assert!(Vocabulary::parse(&unigram, Class::Bert).is_err());
    }

    proptest! {
        #![proptest_config(cases(300))]

        #[test]
        fn a_damaged_file_never_panics(at: prop::sample::Index, byte: u8, map in prop::collection::vec(0u8..12, 0..20)) {
            let length = map.len() as u8;
            let mut file = [&model(1)[..], &[0x1a, length + 2, 0x12, length], &map].concat();
            let at = at.index(file.len());
            file[at] = byte;
            let _ = Vocabulary::parse(&file, Class::Camembert);
            let _ = Vocabulary::parse(&file[..at], Class::Camembert);
        }
    }
}
