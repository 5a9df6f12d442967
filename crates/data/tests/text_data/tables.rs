//! Text in CSV, JSON Lines and Parquet.

use std::sync::Arc;

use arrow_array::{BinaryArray, Int32Array, LargeStringArray, StringArray};
use lowburn_data::text::{Corpus, CorpusOptions, Split};

use crate::scratch::*;

const TEXTS: [&str; 3] = ["Where is my card, then?", "He said \"no\" twice. Why?", "It came on Monday."];
const CLEAN: &str =
    "id,text\n1,\"Where is my card, then?\"\n2,\"He said \"\"no\"\" twice. Why?\"\n3,It came on Monday.\n";

fn skips(corpus: &Corpus) -> Vec<String> {
    corpus.skipped().map(|skip| format!("{}: {}", skip.source.rsplit_once(", ").unwrap().1, skip.reason)).collect()
}

#[test]
fn delimited_files_as_people_save_them_give_the_clean_result() {
    let plain = |separator: &str| {
        format!("id{separator}text\n1{separator}{}\n2{separator}{}\n3{separator}{}", TEXTS[0], TEXTS[1], TEXTS[2])
    };
    let variants = [
        CLEAN.to_owned(),
        plain(";"),
        plain("\t"),
        plain(" | "),
        format!("sep=:\r\n{}", plain(":")),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r")),
        format!("Questions from customers\n\n{CLEAN}"),
        format!("Questions,\nExported,last week\n,\n{CLEAN}"),
        CLEAN.replace('\n', "\n\n , \n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(",\"", ",  \"").replace("\"\n", "\" \n"),
        CLEAN.replace("id,text", " ID , TEXT "),
        CLEAN.replace("id,text", "nr,pergunta"),
        CLEAN.replace("id,text\n", ""),
        CLEAN.replace("twice. ", "twice.\r\n"),
        format!("text\n{}", TEXTS.join("\n")),
        format!("utterance\n{}", TEXTS.join("\n")),
        TEXTS.join("\n"),
    ];
    for variant in variants {
        let corpus = open("a.csv", &variant);
        assert_eq!(texts(&corpus), TEXTS, "{variant}");
        assert_eq!(corpus.skipped_count(), 0, "{variant}");
    }
    assert_eq!(texts(&open("excel.txt", plain("\t"))), TEXTS);
}

#[test]
fn a_faulty_row_is_listed_and_takes_no_other_with_it() {
    let long = "x".repeat(5 << 20);
    let table =
        format!("id,text\n1,\"Two\nlines.\"\n2,\n\n3,No, quotes.\n4,\"Never closed.\n5,{long}\n6,\"Last, at last.\"");
    let corpus = open("a.csv", table);
    assert_eq!(texts(&corpus), ["Two lines.", "\"Never closed.", "Last, at last."]);
    let skips = skips(&corpus);
    assert_eq!(skips.len(), 3);
    assert_eq!(skips[0], "line 4: the row has no text");
    assert!(skips[1].starts_with("line 6: the row has 3 cells"));
    assert_eq!(skips[2], "line 8: the row is longer than 4 MiB");
}

#[test]
fn json_lines_are_read_and_bad_lines_listed() {
    let lines = "{\"Text\": \"Caf\\u00e9 time.\", \"tags\": [1]}\n\n{\"text\": \n{\"text\": null}\n{\"n\": 2, \"text\": \"Tea time.\"}";
    let corpus = open("a.txt", lines);
    assert_eq!(texts(&corpus), ["Café time.", "Tea time."]);
    assert!(skips(&corpus)[0].starts_with("line 3: not a JSON object"));
    assert_eq!(skips(&corpus)[1..], ["line 4: the row has no text"]);
    assert!(refusal("a.json", "[{\"text\": \"All on one line.\"}]").contains("JSON Lines"));
}

#[test]
fn parquet_is_read_and_nulls_listed() {
    let rows = || (0..1000).map(|row| (row != 700).then(|| format!("This is row number {row}.")));
    let file = parquet(vec![
        ("blob", Arc::new(BinaryArray::from_iter_values((0..1000).map(|_| [0xff])))),
        ("n", Arc::new(Int32Array::from_iter_values(0..1000))),
        ("utterance", Arc::new(LargeStringArray::from_iter(rows()))),
    ]);
    let corpus = open("shard", file);
    assert!(texts(&corpus).into_iter().eq(rows().flatten()));
    assert_eq!(skips(&corpus), ["row 701: the row has no text"]);
}

#[test]
fn several_text_columns_are_an_error_that_lists_them() {
    let (ask, reply) = ("Where is my card?", "It is in the post.");
    let column = |text: &str| Arc::new(StringArray::from(vec![text]));
    let files = [
        ("a.csv", format!("question,answer\n{ask},{reply}\n").into_bytes()),
        ("a.jsonl", format!("{{\"question\": \"{ask}\", \"answer\": \"{reply}\"}}").into_bytes()),
        ("a.parquet", parquet(vec![("question", column(ask)), ("answer", column(reply))])),
    ];
    for (name, file) in files {
        let message = refusal(name, &file);
        assert!(["`question`", "`answer`", "--column"].iter().all(|word| message.contains(word)), "{message}");
        assert_eq!(texts(&open_with(name, &file, |options| options.column = Some("Answer".into()))), [reply]);
    }
    assert_eq!(
        texts(&open_with("a.csv", format!("{ask},{reply}"), |options| options.column = Some("2".into()))),
        [reply]
    );

    let mut options = CorpusOptions::default();
    options.column = Some("body".into());
    let message = Corpus::open(&[Scratch::new().file("a.csv", CLEAN)], &options).unwrap_err().to_string();
    assert!(message.contains("no column `body`") && message.contains("`text`"), "{message}");
}

#[test]
fn cells_that_are_documents_are_split() {
    let document = format!("{{\"text\": {:?}}}\n", numbered(100).replace('\n', " "));
    assert_eq!(open("a.jsonl", document.repeat(2)).len(), 200);
    assert_eq!(open_with("a.jsonl", document.repeat(2), |options| options.split = Split::Lines).len(), 2);
    assert_eq!(open_with("a.csv", CLEAN, |options| options.split = Split::Prose).len(), 4);
}
