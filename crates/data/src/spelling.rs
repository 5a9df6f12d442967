//! Whether text looks as people write it, or as a wrong encoding leaves it.

/// The letters beyond ASCII of English with its borrowed words, Portuguese, French, Spanish and Catalan, Italian,
/// Dutch, the Nordic languages, and German and Estonian.
const WESTERN: [&str; 8] = [
    "áâäãçéíïñóôöúü",
    "áàâãçéêíóôõúüºª",
    "àâæçéèêëîïôœùûüÿ",
    "áàçéèíïñóòúüºª",
    "àéèìíòóù",
    "áéèëïóöü",
    "åäæéöøü",
    "äöõüß",
];
/// The letters of Hungarian, as Windows-1252 shows them.
const HUNGARIAN: &str = "áéíóöõúüû";

/// The words of `text` that are not all ASCII.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter.is_ascii() && !letter.is_ascii_alphabetic()).filter(|word| !word.is_ascii())
}

/// Whether one Western language has all the letters of `text`.
pub(crate) fn is_western(text: &str) -> bool {
    WESTERN.iter().any(|alphabet| is_spelled_with(text, alphabet))
}

/// Only `ő` and `ű` tell Hungarian from Windows-1252, which the detector often finds too little.
pub(crate) fn is_misread_hungarian(text: &str) -> bool {
    text.contains(['õ', 'û']) && is_spelled_with(text, HUNGARIAN) && !is_western(text)
}

fn is_spelled_with(text: &str, alphabet: &str) -> bool {
    // Polish letters come out as small figures.
    let is_letter = |letter: &char| !letter.is_ascii() && (letter.is_alphabetic() || "¹³".contains(*letter));
    text.chars().filter(is_letter).flat_map(char::to_lowercase).all(|letter| alphabet.contains(letter))
}

/// A word that no one would write, if more than a sixth of [`words`] are such.
pub(crate) fn garbled(text: &str) -> Option<&str> {
    let count = words(text).filter(|word| is_garbled(word)).count();
    words(text).find(|word| is_garbled(word)).filter(|_| count * 6 > words(text).count())
}

fn is_garbled(word: &str) -> bool {
    let may_be_inside = |letter: char| {
        letter.is_ascii()
            || (letter.is_lowercase() && ('ß'..='ž').contains(&letter))
            || "‘’“”´–—…·•×\u{a0}\u{ad}".contains(letter)
    };
    let letters: Vec<_> = word.chars().collect();
    let has_intruder = letters
        .windows(3)
        .any(|run| run[0].is_ascii_lowercase() && !may_be_inside(run[1]) && run[2].is_ascii_lowercase());
    // What becomes of the accents that end words in Italian and Spanish, and of the word `è`.
    let has_rare_sign = word.contains(char::is_control) || (letters.len() > 1 && word.contains(['‡', 'ˆ', '˜']));
    has_intruder || has_rare_sign || word == "Š" || word.ends_with("i—n")
}
