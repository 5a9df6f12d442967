//! Where sentences end.

use lowburn_data::text::{SENTENCE_LIMIT, Split};

use crate::scratch::*;

const SENTENCES: [&str; 15] = [
    "Dr. Silva paid 3.14 euros to Mrs. J. A. Reed at 5 p.m. on Monday.",
    "O Sr. Bento e a Sra. D. Glória leram o art. 5 na pág. 12 do livro.",
    "\"Who is there?\" I asked.",
    "\"Nobody,\" said a voice from behind the door of the U.S. Embassy.",
    "Is that so?!",
    "She wrote to ana.reis@example.org and waited... and waited.",
    "Fui procurá-lo e quis vê-la, ou chamá-lo e imaginal-o.",
    "--Não sei, respondeu elle.",
    "« Je ne sais pas. »",
    "We sold it to Brown & Co.",
    "They were glad (or so they said).",
    "The answer was no.",
    "Nobody came.",
    "20 people had been asked.",
    "É assim que acaba.",
];

fn wrap(text: &str, width: usize) -> String {
    let (mut wrapped, mut column) = (String::new(), 0);
    for word in text.split(' ') {
        let fits = column + word.len() <= width;
        wrapped.extend([if fits { " " } else { "\n" }, word]);
        column = word.len() + 1 + if fits { column } else { 0 };
    }
    wrapped
}

#[test]
fn prose_gives_the_same_sentences_however_it_is_wrapped() {
    // Long enough to span several reads.
    let (paragraph, expected) = (SENTENCES.join(" "), SENTENCES.repeat(300));
    for width in [40, 72, 120] {
        let corpus = open("a.txt", (wrap(&paragraph, width) + "\n\n").repeat(300));
        assert!(has_note(&corpus, "hard-wrapped"), "{:?}", corpus.notes());
        assert_eq!(texts(&corpus)[..15], SENTENCES);
        assert!(texts(&corpus) == expected);
    }
    for end in ["\n", " ", "\u{2029}"] {
        let corpus = open("a.txt", format!("{paragraph}{end}").repeat(300));
        assert!(has_note(&corpus, "paragraph on each line") && texts(&corpus) == expected);
    }
}

#[test]
fn lines_are_told_from_prose() {
    let questions = ["where is my card", "My card broke. Can I get another?", "How do I top up?", "Help, please"];
    let even: Vec<_> = (0..50).map(|number| format!("plain words without any full stop {number}")).collect();
    for lines in [&SENTENCES[..], &questions, &even.iter().map(String::as_str).collect::<Vec<_>>()] {
        let corpus = open("a.txt", lines.join("\n"));
        assert!(has_note(&corpus, "one sentence a line"));
        assert_eq!(texts(&corpus), lines);
    }
}

#[test]
fn the_split_can_be_set() {
    let text = "It rained. We stayed\nin. Nobody came.\n";
    let split = |name: &str| texts(&open_with("a.txt", text, |options| options.split = name.parse().unwrap()));
    assert_eq!(split("Lines"), ["It rained. We stayed", "in. Nobody came."]);
    assert_eq!(split("prose"), ["It rained.", "We stayed in.", "Nobody came."]);
    assert!("words".parse::<Split>().unwrap_err().to_string().contains("`prose`"));
}

#[test]
fn text_without_spaces_or_capitals_is_split() {
    let chinese = ["今天天气很好。", "你去公园吗？", "他说：“我不去！”", "好吧。"];
    assert_eq!(texts(&open("a.txt", chinese.concat())), chinese);
    let japanese = open("a.txt", "「行きますか？」と彼は聞い\nた。私は行きません。雨が降\nっています。\n");
    assert_eq!(texts(&japanese), ["「行きますか？」と彼は聞いた。", "私は行きません。", "雨が降っています。"]);
    assert_eq!(texts(&open("a.txt", "it rained. dr. no came. we left.")), ["it rained.", "dr. no came.", "we left."]);
}

#[test]
fn an_endless_sentence_is_cut_and_counted() {
    let endless = "Palavrão ".repeat(300_000);
    for text in [
        format!("{}{endless}\nThe end.", numbered(999)),
        format!("{}{endless}fim. The end.", numbered(999).replace('\n', " ")),
    ] {
        let corpus = open("a.txt", text);
        let found = texts(&corpus);
        assert_eq!((found.len(), corpus.cut_count(), found[1000].as_str()), (1001, 1, "The end."));
        assert!(endless.starts_with(&found[999]) && (SENTENCE_LIMIT - 4..=SENTENCE_LIMIT).contains(&found[999].len()));
        assert!(has_note(&corpus, "longer than 16 KiB"));
    }
}

#[test]
fn short_sentences_are_listed_by_line_and_blank_lines_are_not() {
    let text = "\nThe Day was long and we\nwalked far. Oh! Then we\nslept. No.\n\n\n".repeat(3000);
    let corpus = open_with("a.txt", text, |options| (options.min_chars, options.lowercase) = (4, true));
    assert_eq!(texts(&corpus)[..2], ["the day was long and we walked far.", "then we slept."]);
    assert_eq!((corpus.len(), corpus.skipped_count()), (6000, 6000));
    let lines = corpus.skipped().map(|skip| skip.source.rsplit_once("a.txt, line ").unwrap().1.parse::<u64>().unwrap());
    assert!(lines.eq((0..3000).flat_map(|copy| [6 * copy + 3, 6 * copy + 4])));
}
