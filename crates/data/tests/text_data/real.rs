//! Published data sets and boundary cases.

use std::{env, fs, path::PathBuf};

use lowburn_data::text::{Benchmark, Corpus, CorpusOptions, Split};

use crate::scratch::*;

fn data(name: &str) -> PathBuf {
    Scratch::new();
    PathBuf::from(env::var_os("LOWBURN_TEST_DATA").expect("LOWBURN_TEST_DATA is not set")).join(name)
}

/// Whether `text` is split into the `expected` pieces, white space aside.
fn passes(text: &str, expected: &[String]) -> bool {
    let bare = |pieces: &[String]| -> Vec<String> {
        let pieces =
            pieces.iter().map(|piece| piece.replace(|letter: char| letter.is_whitespace() || letter.is_control(), ""));
        pieces.filter(|piece| !piece.is_empty()).collect()
    };
    let mut options = CorpusOptions::default();
    options.split = Split::Prose;
    // The long first line makes this a text with capitals and a paragraph on each line.
    let file = format!("{}\n{text}", "X".repeat(300));
    let corpus = Corpus::open(&[Scratch::new().file("case.txt", file)], &options).unwrap();
    let passes = bare(&texts(&corpus)[1..]) == bare(expected);
    if !passes {
        println!("{:?}, not {expected:?}", &texts(&corpus)[1..]);
    }
    passes
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn the_golden_rules_pass_as_documented() {
    #[derive(serde::Deserialize)]
    struct Case {
        text: String,
        sentences: Vec<String>,
    }
    let rules = fs::read_to_string(data("sentence-rules/golden_rules_en.jsonl")).unwrap();
    let cases: Vec<Case> = rules.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((cases.iter().filter(|case| passes(&case.text, &case.sentences)).count(), cases.len()), (46, 48));
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn unicodes_cases_pass_as_documented() {
    let rules = fs::read_to_string(data("sentence-rules/SentenceBreakTest.txt")).unwrap();
    let letter = |code: &str| char::from_u32(u32::from_str_radix(code.trim(), 16).ok()?);
    let pieces = |case: &str| case.split('÷').map(|piece| piece.split('×').filter_map(letter).collect()).collect();
    let cases = rules.lines().filter(|line| line.starts_with('÷')).map(|line| line.split('#').next().unwrap());
    let cases: Vec<Vec<String>> = cases.map(pieces).collect();
    assert_eq!((cases.iter().filter(|case| passes(&case.concat(), case)).count(), cases.len()), (476, 502));
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn the_novels_are_split_and_lose_no_letter() {
    for (name, sentences) in [("prose/sherlock-holmes.txt", 6500..6750), ("prose/dom-casmurro.txt", 4500..4750)] {
        let corpus = Corpus::open(&[data(name)], &CorpusOptions::default()).unwrap();
        assert!(has_note(&corpus, "hard-wrapped"));
        let bare = |text: String| text.replace(char::is_whitespace, "");
        assert!(bare(texts(&corpus).concat()) == bare(lowburn_data::read_text(data(name)).unwrap()));
        assert!(sentences.contains(&corpus.len()), "{name}: {}", corpus.len());
    }
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn banking77_and_stsb_are_read_whole() {
    let options = CorpusOptions::default();
    let train = Corpus::open(&[data("banking77/train.csv")], &options).unwrap();
    assert_eq!((train.len(), train.skipped_count()), (10_003, 0));
    let open = |name| Benchmark::open(&[data(name)], &options).unwrap();
    assert!(matches!(open("banking77/test.csv"), Benchmark::Labelled(rows) if rows.len() == 3080));
    for name in ["stsb/stsb-en-dev.csv", "stsb/stsb-pt-dev.csv"] {
        assert!(matches!(open(name), Benchmark::Pairs(rows) if rows.len() == 1500));
    }
}
