//! The characters and words that sentence splitting and noise go by. Words are in lower case.

/// Abbreviations that lead into what follows, and so end no sentence.
#[rustfmt::skip]
pub(super) fn is_title(word: &str) -> bool {
    matches!(word,
        "mr" | "mrs" | "ms" | "messrs" | "dr" | "drs" | "prof" | "rev" | "hon" | "capt" | "col" | "gen" | "lt" | "sgt"
        | "maj" | "adm" | "gov" | "sen" | "mt" | "vs" | "cf" | "viz" | "e.g" | "i.e"
        | "sr" | "sra" | "srs" | "sras" | "srta" | "snr" | "snra" | "dra" | "profa" | "eng" | "exmo" | "exma" | "ilmo"
        | "illmo" | "sto" | "sta" | "av" | "avda" | "p.ex" | "dña"
        | "mme" | "mlle" | "mgr" | "ste" | "hr" | "fr" | "bzw" | "vgl" | "z.b" | "d.h" | "sig" | "dott"
    )
}

/// Abbreviations that lead into a number, and are often plain words too.
#[rustfmt::skip]
pub(super) fn comes_before_number(word: &str) -> bool {
    matches!(word,
        "no" | "nos" | "nr" | "n°" | "nº" | "num" | "núm" | "pp" | "pg" | "pag" | "pág" | "págs" | "fl" | "fls" | "art"
        | "arts" | "cap" | "ch" | "chap" | "sec" | "fig" | "figs" | "tab" | "eq" | "vol" | "ref" | "op" | "tel" | "ext"
        | "ca" | "est" | "rs" | "jan" | "feb" | "fev" | "mar" | "apr" | "abr" | "jun" | "jul" | "aug" | "ago" | "sep"
        | "sept" | "oct" | "nov" | "dec"
    )
}

/// Abbreviations that stand inside a sentence about as often as at its end.
#[rustfmt::skip]
pub(super) fn is_abbreviation(word: &str) -> bool {
    matches!(word,
        "st" | "jr" | "esq" | "co" | "corp" | "inc" | "ltd" | "ltda" | "cia" | "bros" | "dept" | "univ" | "ave" | "blvd"
        | "rd" | "ft" | "approx" | "aprox" | "ed" | "eds" | "al" | "ex" | "exa" | "séc"
    )
}

/// Words that have a capital only where they open a sentence.
#[rustfmt::skip]
pub(super) fn opens_sentence(word: &str) -> bool {
    matches!(word,
        "a" | "an" | "the" | "i" | "he" | "she" | "it" | "we" | "you" | "they" | "this" | "that" | "these" | "those"
        | "there" | "his" | "her" | "its" | "my" | "our" | "their" | "how" | "what" | "when" | "where" | "who" | "why"
        | "did" | "does" | "is" | "are" | "was" | "but" | "and" | "however" | "if" | "in" | "on" | "at" | "for" | "as"
        | "then" | "now" | "after"
        | "o" | "os" | "um" | "uma" | "eu" | "ele" | "ela" | "eles" | "elas" | "nós" | "não" | "mas" | "isso" | "isto"
        | "este" | "esta" | "em" | "foi" | "era" | "é" | "quando" | "como" | "depois"
        | "pero" | "una" | "il" | "elle" | "nous" | "je" | "mais" | "ich" | "er" | "sie" | "es" | "wir" | "aber"
    )
}

/// Verbs that tie a speaker to the quotation before them, as in `"Why?" I asked.`
pub(super) fn reports_speech(word: &str) -> bool {
    matches!(word, "said" | "asked" | "cried" | "exclaimed" | "shouted" | "replied" | "answered" | "whispered")
}

/// Letters and marks of the scripts that put no space between words: Thai, Lao, Burmese, Khmer, Chinese, Japanese.
pub(super) fn is_unspaced(letter: char) -> bool {
    matches!(u32::from(letter),
        0xe00..=0xeff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3001..=0x30ff | 0x3400..=0x9fff | 0xf900..=0xfaff
        | 0xff01..=0xff9f | 0x2_0000..=0x3_ffff
    )
}
