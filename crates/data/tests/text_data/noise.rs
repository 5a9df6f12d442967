//! Deleting words.

use std::collections::BTreeSet;

use lowburn_data::{Key, text::delete_words};
use proptest::prelude::*;

use crate::scratch::seeded;

fn outcomes(text: &str, rate: f64) -> BTreeSet<String> {
    (0..400).map(|draw| delete_words(text, rate, Key::new(draw))).collect()
}

fn set(words: &str) -> BTreeSet<String> {
    words.split('|').map(str::to_owned).collect()
}

#[test]
fn words_are_deleted_at_the_rate_and_afresh_each_epoch() {
    let text = (0..5000).map(|word| format!("w{word}")).collect::<Vec<_>>().join(" ");
    let noisy = |epoch| delete_words(&text, 0.6, Key::new(1).at(epoch));
    let kept: Vec<u32> = noisy(0).split(' ').map(|word| word[1..].parse().unwrap()).collect();
    assert!((1880..2120).contains(&kept.len()) && kept.is_sorted());
    assert!(noisy(0) == noisy(0) && noisy(0) != noisy(1));
}

#[test]
fn one_word_survives_and_words_are_those_of_the_treebank() {
    let words = outcomes("Dr. Lee doesn't pay $3.50 (a well-known fee), Ann's friend said... ok.", 1.0);
    assert_eq!(words, set("Dr.|Lee|does|n't|pay|$|3.50|(|a|well-known|fee|)|,|Ann|'s|friend|said|...|ok|."));
}

#[test]
fn what_is_left_is_spaced_as_text() {
    assert_eq!(
        outcomes("yes,no!", 0.5),
        set("yes|,|no|!|yes,|yes no|yes!|,no|,!|no!|yes,no|yes,!|yes no!|,no!|yes,no!")
    );
}

#[test]
fn chinese_and_japanese_get_noise() {
    assert_eq!(outcomes("天气好", 0.5), set("天|气|好|天气|天好|气好|天气好"));
    assert_eq!(outcomes("猫がいる。", 1.0), set("猫|が|い|る|。"));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_rate_leaves_the_text_and_any_leaves_something(text in "[a-cnts'’. /@,(é猫\u{301}-]{0,30}", seed: u64) {
        let whole = delete_words(&text, 0.0, Key::new(seed));
        prop_assert_eq!(whole.trim(), text.trim());
        prop_assert_eq!(delete_words(&text, 0.9, Key::new(seed)).is_empty(), text.trim().is_empty());
    }
}
