//! Scored pairs and labelled sentences.

use std::sync::Arc;

use arrow_array::{Decimal128Array, Int64Array, StringArray};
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
    let gaps = benchmark("a.csv", "text,label\nI like it.,NaN\nI hate it.,#N/A\nI love it.,NA\n");
    assert_eq!((labels(&gaps), gaps.skipped_count()), (vec!["I love it.=NA".into()], 2));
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

#[test]
fn a_first_pair_without_a_score_is_no_header() {
    for first in ["It is hot.|It is cold.|n/a", "It is hot.|It is cold.|unsure", "Good day|Good night|"] {
        let benchmark = benchmark("a.csv", format!("{first}\n{PAIRS}"));
        assert_eq!((pairs(&benchmark).as_str(), benchmark.skipped_count()), (PAIRS, 1), "{first}");
    }
}

#[test]
fn scores_may_have_full_width_digits_or_be_decimals() {
    assert_eq!(pairs(&benchmark("a.csv", PAIRS.replace("4.75", "４．７５").replace("3.333", "３.３３３"))), PAIRS);
    let column =
        |at: usize| Arc::new(StringArray::from_iter_values(PAIRS.lines().map(|line| line.split('|').nth(at).unwrap())));
    let scores = Decimal128Array::from(vec![4750, 0, 3333]).with_precision_and_scale(4, 3).unwrap();
    let file = parquet(vec![("a", column(0)), ("b", column(1)), ("score", Arc::new(scores))]);
    assert_eq!(pairs(&benchmark("a.parquet", file)), PAIRS);
}

#[test]
fn the_layout_of_the_sts_benchmark_is_known() {
    let rows = PAIRS.lines().zip(["", "\tsome.org\tother.org", ""]).zip([7, 2, 4]).map(|((line, sources), id)| {
        let (sentences, score) = line.rsplit_once('|').unwrap();
        format!("main-news|headlines|2016|{id:04}|{score}|{sentences}{sources}\n").replace('|', "\t")
    });
    assert_eq!(pairs(&benchmark("sts-dev.csv", rows.collect::<String>())), PAIRS);
}

#[test]
fn of_two_columns_that_may_be_the_score_or_the_label_the_user_picks_one() {
    let scratch = Scratch::new();
    let paths = [scratch.file("a.csv", format!("left|right|mean|votes\n{}", PAIRS.replace('\n', "|5\n")))];
    let mut options = CorpusOptions::default();
    let message = Benchmark::open(&paths, &options).unwrap_err().to_string();
    assert!(["`mean`", "`votes`", "--score-column"].iter().all(|word| message.contains(word)), "{message}");
    for asked in ["Mean", "3"] {
        options.score_column = Some(asked.into());
        assert_eq!(pairs(&Benchmark::open(&paths, &options).unwrap()), PAIRS);
    }
    let mut options = CorpusOptions::default();
    options.label_column = Some("mood".into());
    let paths = [scratch.file("b.csv", "text,topic,mood\nI like it.,food,glad\n")];
    assert_eq!(labels(&Benchmark::open(&paths, &options).unwrap()), ["I like it.=glad"]);
}
