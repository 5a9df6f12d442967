//! Scored pairs and labelled sentences.

use std::sync::Arc;

use arrow_array::{Int64Array, StringArray};
use lowburn_data::text::{Benchmark, CorpusOptions};

use crate::scratch::*;

const PAIRS: &str =
    "A man sings.|A man is singing.|4.75\nA cat sleeps.|The stock fell.|0.0\nWe ate late.|We dined.|3.333\n";

fn benchmark(name: &str, content: impl AsRef<[u8]>) -> Benchmark {
    Benchmark::open(&[Scratch::new().file(name, content)], &CorpusOptions::default()).unwrap()
}

fn pairs(benchmark: &Benchmark) -> String {
    let Benchmark::Pairs(rows) = benchmark else { panic!("{:?}", benchmark.notes()) };
    assert_eq!(rows.stream(None, 0).count() as u64, rows.len());
    rows.stream(None, 0)
        .map(Result::unwrap)
        .map(|pair| format!("{}|{}|{:?}\n", pair.first, pair.second, pair.score))
        .collect()
}

fn labels(benchmark: &Benchmark) -> Vec<String> {
    let Benchmark::Labelled(rows) = benchmark else { panic!("{:?}", benchmark.notes()) };
    rows.stream(None, 0).map(Result::unwrap).map(|row| format!("{}={}", row.text, row.label)).collect()
}

#[test]
fn pairs_are_found_with_or_without_a_header() {
    let decimal_commas = PAIRS.replace("4.", "4,").replace("0.", "0,").replace("3.", "3,").replace('|', ";");
    let score_first =
        PAIRS.lines().map(|line| line.rsplit_once('|').unwrap()).map(|(texts, score)| format!("7|{score}|{texts}\n"));
    let variants = [
        PAIRS.replace('|', ","),
        format!("Frase A;Frase B;Nota\n{decimal_commas}"),
        decimal_commas,
        format!("Similarity, 2024\n\nSentence 1|Sentence 2|Score\n{PAIRS}"),
        format!("year|score|left|right\n{}", score_first.collect::<String>()),
    ];
    for variant in variants {
        assert_eq!(pairs(&benchmark("a.csv", &variant)), PAIRS, "{variant}");
    }
}

#[test]
fn a_pair_without_a_score_is_listed() {
    let benchmark = benchmark("a.csv", format!("{PAIRS}It is hot.|It is cold.|n/a\nIt is hot.||2\n"));
    assert_eq!(pairs(&benchmark), PAIRS);
    assert!(benchmark.skipped().map(|skip| skip.reason).eq(["the score `n/a` is not a number", "the row has no text"]));
}

#[test]
fn labels_are_found_by_name_or_because_they_recur() {
    let rows = "I like it.,1\nI hate it.,-1\nI love it.,1\n";
    for header in ["text,category\n", "opinião,nota\n", ""] {
        assert_eq!(
            labels(&benchmark("a.csv", format!("{header}{rows}"))),
            ["I like it.=1", "I hate it.=-1", "I love it.=1"]
        );
    }
    let texts = Arc::new(StringArray::from(vec!["I like it.", "I hate it."]));
    let shard =
        benchmark("a.parquet", parquet(vec![("text", texts), ("label", Arc::new(Int64Array::from(vec![3, -1])))]));
    assert_eq!((labels(&shard), shard.skipped_count()), (vec!["I like it.=3".into()], 1));
}

#[test]
fn anything_else_is_plain_text_and_kinds_do_not_mix() {
    let measured = ("c.csv", "I like it.,0.5\nI hate it.,0.5");
    for (name, content) in
        [measured, ("a.txt", "I like it.\nI hate it."), ("a.csv", "id,text\n1,I like it.\n2,I hate it.")]
    {
        assert!(matches!(benchmark(name, content), Benchmark::Text(corpus) if corpus.len() == 2));
    }
    let scratch = Scratch::new();
    let paths = [scratch.file("a.csv", PAIRS), scratch.file("b.txt", "I like it.")];
    let message = Benchmark::open(&paths, &CorpusOptions::default()).unwrap_err().to_string();
    assert!(message.contains("b.txt: is not of the same kind"), "{message}");
}
