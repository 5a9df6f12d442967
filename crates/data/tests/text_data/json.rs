//! JSON in its several forms, and nested text.

use lowburn_data::text::{Corpus, CorpusOptions};
use serde_json::{Value, json};

use crate::scratch::*;

const TEXTS: [&str; 3] = ["The ferry left at dawn.", "He wrote \"[NaN]\" and {left}.", "It came on Monday."];

fn rows(row: impl Fn(&str) -> Value) -> Value {
    TEXTS.into_iter().map(row).collect()
}

fn lines(rows: &Value) -> String {
    rows.as_array().unwrap().iter().map(|row| format!("{row}\n")).collect()
}

#[test]
fn every_form_gives_the_same_rows() {
    let list = rows(|text| json!({"text": text, "weight": 0.5, "tags": [{"n": 1}]}));
    let forms = [
        lines(&list),
        list.to_string(),
        format!("// Exported in May\n{list:#}"),
        format!("{list:#}"),
        format!("[\n{}]\n", lines(&list).replace("}\n{", "},\n{")),
        list.as_array().unwrap().iter().map(|row| format!("{row:#}\n")).collect(),
        json!({"a_version": 1, "data": list, "name": "ours"}).to_string(),
        format!("{:#}", json!({"about": "Three sentences that we made up.", "rows": list})),
        lines(&list).replace("0.5", "NaN"),
        format!("{list:#}").replace("0.5", "-Infinity"),
        json!(TEXTS).to_string(),
        format!("{:#}", rows(|text| json!([text, 1]))),
        lines(&rows(|text| json!([text, 1]))),
    ];
    for form in forms {
        let corpus = open("a.json", &form);
        assert_eq!(texts(&corpus), TEXTS, "{form}");
        assert_eq!(corpus.skipped_count(), 0, "{form}");
    }
}

#[test]
fn a_list_on_one_line_may_be_longer_than_any_row() {
    let list: Value = numbered(5000).lines().map(|text| json!({"pad": "x".repeat(900), "text": text})).collect();
    assert!(texts(&open("a.json", json!({"data": list}).to_string())).into_iter().eq(numbered(5000).lines()));
}

#[test]
fn a_faulty_item_is_listed_and_takes_no_other_with_it() {
    let list = "[\n{\"text\": \"One day.\"},\n{\"text\": \"No quote},\n{\"text\": \"No brace.\",\n{\"text\": \"Two days.\"},\n{\"te";
    let corpus = open("a.json", list);
    assert_eq!(texts(&corpus), ["One day.", "Two days."]);
    assert!(skips(&corpus).iter().map(|skip| &skip[..11]).eq(["line 3: not", "line 4: not", "line 6: the"]));
    assert_eq!(
        texts(&open("a.json", format!("```json\n{:#}\n```\n", json!({"data": rows(|text| json!({"text": text}))})))),
        TEXTS
    );
    let corpus = open("a.jsonl", "{\"text\": \"No bracket.\", \"n\": [1\n{\"text\": \"One day.\"}\n");
    assert_eq!((texts(&corpus), corpus.skipped_count()), (vec!["One day.".into()], 1));
}

#[test]
fn json_that_is_not_one_list_of_rows_is_refused_with_the_remedy() {
    let list = rows(|text| json!({"text": text}));
    assert!(refusal("a.json", json!({"test": list, "train": list}).to_string()).contains("`test` and `train`"));
    assert!(refusal("a.json", json!({"text": {"0": TEXTS[0], "1": TEXTS[1]}}).to_string()).contains("records"));
    assert!(refusal("a.json", format!("{:#}", json!({"about": TEXTS[0]}))).contains("no list of rows"));
}

#[test]
fn notes_on_a_data_set_are_not_taken_for_its_text() {
    let scratch = Scratch::new();
    scratch.file("data/categories.json", "[\n\"card_arrival\",\n\"card_linking\"\n]");
    scratch.file("data/info.json", format!("{:#}", json!({"about": TEXTS[0]})));
    scratch.file("data/train.txt", "First one.");
    let corpus = Corpus::open(&[scratch.path("data")], &CorpusOptions::default()).unwrap();
    assert_eq!((texts(&corpus), corpus.skipped_count()), (vec!["First one.".into()], 2));
}

#[test]
fn nested_text_is_found_and_each_value_is_a_sentence() {
    let chats = rows(
        |text| json!({"source": "forum", "messages": [{"role": "user", "content": text}, {"content": "I see.\nThank you."}]}),
    );
    let corpus = open("a.jsonl", lines(&chats));
    assert!(texts(&corpus).into_iter().eq(TEXTS.into_iter().flat_map(|text| [text, "I see. Thank you."])));
    assert!(has_note(&corpus, "`messages.content`"));
    let places: [fn(&str) -> Value; 3] = [
        |text| json!({"id": 1, "content": {"body": text}}),
        |text| json!({"sentences": [text]}),
        |text| json!({"a": [[{"b": text}]]}),
    ];
    for place in places {
        assert_eq!(texts(&open("a.jsonl", lines(&rows(place)))), TEXTS);
    }
}

#[test]
fn of_two_places_with_text_the_user_picks_one() {
    let file = lines(&rows(|text| json!({"system": "You are a guide.", "turn": {"who": "me", "said": text}})));
    let message = refusal("a.jsonl", &file);
    assert!(["`system`", "`turn.said` (nested", "--column"].iter().all(|word| message.contains(word)), "{message}");
    for asked in ["turn.said", "turn[].said", "turn"] {
        assert_eq!(texts(&open_with("a.jsonl", &file, |options| options.column = Some(asked.into()))), TEXTS);
    }
    let corpus = open("a.jsonl", lines(&rows(|text| json!({"title": text, "replies": ["I do not agree."]}))));
    assert_eq!(texts(&corpus), TEXTS);
    assert!(has_note(&corpus, "not used is in `replies`"));
}
