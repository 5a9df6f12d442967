//! Text in CSV, JSON Lines and Parquet.

use std::sync::Arc;

use arrow_array::{BinaryArray, Int32Array, LargeStringArray, StringArray};
use lowburn_data::{
    Header, Quotes,
    text::{Corpus, CorpusOptions, Split},
};

use crate::scratch::*;

const TEXTS: [&str; 3] = ["Where is my card, then?", "He said \"no\" twice. Why?", "It came on Monday."];
const CLEAN: &str =
    "id,text\n1,\"Where is my card, then?\"\n2,\"He said \"\"no\"\" twice. Why?\"\n3,It came on Monday.\n";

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

#[test]
fn a_speech_over_several_rows_of_an_unquoted_file_joins_none() {
    let rows = ["It was late.", "\"Come in.", "Sit down by the fire.", "It is cold tonight.\"", "So I did."];
    for separator in ['\t', ',', ';'] {
        let lines: String = rows.iter().zip(1..).map(|(row, id)| format!("{id}{separator}{row}\n")).collect();
        let file = format!("id{separator}sentence\n{lines}");
        let corpus = open("a.csv", &file);
        assert_eq!(texts(&corpus), rows);
        assert!(has_note(&corpus, "first on line 3 (--quotes no)"));
        assert_eq!(open_with("a.csv", &file, |options| options.reading.quotes = Quotes::Yes).len(), 3);
    }
    let within_a_row = "text\tnote\n\"Come in.\tShe said so.\"\nIt was late.\tYes\n";
    assert_eq!(texts(&open("a.tsv", within_a_row)), ["\"Come in.", "It was late."]);

    let one_column = format!("text\n{}", rows.join("\n"));
    assert!(has_note(&open("a.csv", &one_column), "span lines, first on line 3"));
    assert_eq!(texts(&open_with("a.csv", &one_column, |options| options.reading.quotes = Quotes::No)), rows);
}

#[test]
fn a_quoted_cell_keeps_its_lines_though_they_have_separators() {
    for (file, text) in [
        ("id,text\n1,\"It cost\n2,000 in all.\"\n", "It cost 2,000 in all."),
        ("id\ttext\n1\t\"Do this:\n\tand that.\"\n", "Do this: and that."),
    ] {
        assert_eq!(texts(&open("a.csv", file)), [text]);
    }
}

#[test]
fn the_header_is_printed_and_can_be_set() {
    let codes = open_with("a.csv", "key,tree\np1,oak\np2,elm\np3,oak\n", |options| options.column = Some("2".into()));
    assert_eq!(texts(&codes), ["oak", "elm", "oak"]);
    assert!(has_note(&codes, "comma-separated, header on line 1 (--header), UTF-8"));
    assert!(has_note(&open("a.csv", format!("Questions\n\n{CLEAN}")), "header on line 3 and nothing read above"));

    let with = |header: Header, file: &str| texts(&open_with("a.csv", file, |options| options.reading.header = header));
    let [word, phrase] = ["Hello", "What people wrote to us"].map(|first| format!("{first}\n{}", TEXTS.join("\n")));
    assert_eq!([with(Header::Auto, &word).len(), with(Header::No, &word).len()], [3, 4]);
    assert_eq!([with(Header::Auto, &phrase).len(), with(Header::Yes, &phrase).len()], [4, 3]);
}

#[test]
fn a_wide_table_is_read_up_to_the_limit_and_refused_beyond_it() {
    let csv = |width: usize| {
        let names: String = (1..width).map(|column| format!("feature_{column},")).collect();
        format!("{names}text\n{}Good day.\n", "0,".repeat(width - 1))
    };
    let json = |width: usize| {
        let fields: String = (1..width).map(|column| format!("\"k{column}\": 0, ")).collect();
        format!("{{{fields}\"text\": \"Good day.\"}}\n")
    };
    for (name, widest, wider) in [("a.csv", csv(16_384), csv(16_385)), ("a.jsonl", json(16_384), json(16_385))] {
        assert_eq!(texts(&open(name, widest)), ["Good day."]);
        assert!(refusal(name, wider).contains("more than 16384 columns"));
    }
    assert!(refusal("a.csv", format!("text{}\nGood day.,1\n", ",c".repeat(2_000_000))).contains("16384 columns"));
}
