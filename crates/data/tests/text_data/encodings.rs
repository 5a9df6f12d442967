//! Encodings, line ends, archives and folders.

use encoding_rs::{GBK, MACINTOSH, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252, WINDOWS_1254, WINDOWS_1257};
use lowburn_data::{
    read_text,
    text::{Corpus, CorpusOptions},
};

use crate::scratch::*;

const LINES: &str = "A avó não pôs açúcar no café.\nEle disse “até amanhã” e saiu.\nSão três horas da manhã.\n";
const WRAPPED: &str =
    "O Sr. João não pôs açúcar no café\nque a avó lhe trouxe. Ela ficou à\nespera.\n\nCapítulo dois\n\nFim.\n";

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn encodings_and_line_ends_give_the_same_sentences() {
    for (text, count) in [(LINES, 3), (WRAPPED, 4)] {
        let clean = open("a.txt", text);
        assert_eq!(clean.len(), count);
        let marked = format!("\u{feff}{text}");
        let variants = [
            marked.clone().into_bytes(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            utf16(text, u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
            WINDOWS_1252.encode(text).0.into_owned(),
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            text.replace('\n', "\u{2029}").into_bytes(),
        ];
        for (number, variant) in variants.into_iter().enumerate() {
            let corpus = open("b.txt", variant);
            assert_eq!(texts(&corpus), texts(&clean), "variant {number}");
            assert_eq!(corpus.fingerprint(), clean.fingerprint());
        }
    }
}

#[test]
fn legacy_encodings_are_recognised_and_named() {
    let samples = [
        (WINDOWS_1251, "Мы долго шли по берегу реки и говорили о погоде."),
        (SHIFT_JIS, "今日は天気がいいので、川のそばを散歩しました。"),
        (GBK, "今天的天气很好，我们一起去公园散步吧。"),
        (WINDOWS_1252, "We met at the café."),
        (WINDOWS_1252, "Não."),
        (WINDOWS_1252, "Você lê as opções da gestão."),
        (WINDOWS_1250, "Mały kot."),
        (WINDOWS_1252, "It was a naïve plan, at £5 a head."),
        (WINDOWS_1250, "Mały chłopiec znalazł w lesie pięć dużych grzybów."),
        (WINDOWS_1250, "Včera večer přišel dědeček a přinesl čerstvé třešně."),
        (WINDOWS_1250, "A rendőr először a tűzoltóknak szólt, később pedig a szülőknek."),
        (WINDOWS_1250, "Fata şi băiatul au găsit o cărare în pădure şi s-au întors acasă."),
        (WINDOWS_1254, "Küçük kız yağmurda ıslandı ve akşam eve koşarak döndü."),
        (WINDOWS_1257, "Mažas berniukas nuėjo į mišką ir rado daug didelių grybų."),
    ];
    for (encoding, text) in samples {
        let corpus = open("a.txt", encoding.encode(text).0);
        assert_eq!(texts(&corpus), [text]);
        assert!(has_note(&corpus, encoding.name()));
    }
}

#[test]
fn where_a_word_fits_two_encodings_both_readings_are_shown() {
    let corpus = open("a.txt", WINDOWS_1250.encode("Később több idő kell.").0);
    assert!(has_note(&corpus, "`Később` may be `Késõbb`; if so, add --encoding windows-1252"), "{:?}", corpus.notes());
}

#[test]
fn a_named_encoding_holds_for_all_files_but_those_in_unicode() {
    let scratch = Scratch::new();
    let paths = [
        scratch.file("mac.txt", MACINTOSH.encode(LINES).0),
        scratch.file("utf8.txt", LINES),
        scratch.file("utf16.txt", utf16(&format!("\u{feff}{LINES}"), u16::to_le_bytes)),
    ];
    let mut options = CorpusOptions::default();
    options.reading.encoding = Some("mac_roman".parse().unwrap());
    assert!(texts(&Corpus::open(&paths, &options).unwrap()).into_iter().eq(LINES.repeat(3).lines()));
    assert!("ebcdic".parse::<lowburn_data::Encoding>().unwrap_err().to_string().contains("windows-1250"));
}

#[test]
fn excels_macintosh_and_dos_files_are_refused_with_the_remedy() {
    for text in [
        LINES,
        "Le théâtre est fermé, mais les élèves répètent déjà.",
        "Die Bäume müssen später blühen.",
        "La città è più bella.",
    ] {
        assert!(refusal("a.csv", MACINTOSH.encode(text).0).contains("--encoding macintosh"), "{text}");
    }
    for dos in [&b"A av\xa2 n\xc6o p\x93s a\x87\xa3car no caf\x82."[..], b"Die B\x84ume m\x81ssen sp\x84ter bl\x81hen."]
    {
        assert!(refusal("a.csv", dos).contains("CSV UTF-8"));
    }
}

#[test]
fn the_first_accent_may_come_late_or_across_two_reads() {
    for padding in 65_530..65_538 {
        let text = format!("{}\r\n{LINES}", &numbered(2000)[..padding]);
        for bytes in [text.as_bytes(), &WINDOWS_1252.encode(&text).0] {
            assert!(read_text(Scratch::new().file("a.txt", bytes)).unwrap() == text.replace('\r', ""), "{padding}");
        }
    }
}

#[test]
fn a_legacy_line_among_utf8_is_read_and_reported() {
    let corpus = open("a.txt", [LINES.as_bytes(), b"Um caf\xe9 curto.\n"].concat());
    assert_eq!(texts(&corpus)[2..], ["São três horas da manhã.", "Um café curto."]);
    assert!(has_note(&corpus, "stray bytes"));
}

#[test]
fn archives_are_told_by_content() {
    let twice = texts(&open("a.txt", LINES.repeat(2)));
    assert_eq!(texts(&open("a.txt", [gzip(LINES), gzip(LINES)].concat())), twice);
    let padded = open("a.gz", [gzip(LINES), vec![0; 3], gzip(LINES), vec![0; 512]].concat());
    assert_eq!((texts(&padded), padded.skipped_count()), (twice.clone(), 0));
    assert_eq!(texts(&open("a.gz", LINES.repeat(2))), twice);
    assert_eq!(texts(&open("a.txt", zstd::encode_all(LINES.as_bytes(), 3).unwrap().repeat(2))), twice);
    assert_eq!(texts(&open("a.CSV.gz", gzip("id,text\n1,Good day.\n"))), ["Good day."]);
}

#[test]
fn a_truncated_archive_gives_the_whole_sentences_before_the_cut() {
    let text = numbered(20_000);
    let table = format!("text\n{text}");
    let archives = [
        ("a.gz", gzip(&text)),
        ("a.gz", gzip(text.replace('\n', " "))),
        ("a.csv.gz", gzip(table)),
        ("a.zst", zstd::encode_all(text.as_bytes(), 1).unwrap()),
    ];
    for (name, archive) in archives {
        let corpus = open(name, &archive[..archive.len() / 2]);
        let found = texts(&corpus);
        assert!((3000..12_000).contains(&found.len()), "{name}: {}", found.len());
        assert!(found.iter().zip(text.lines()).all(|(found, line)| found == line));
        assert!(has_note(&corpus, "truncated"));
        assert!(corpus.skipped().map(|skip| skip.reason.contains("breaks off")).eq([true]), "{name}");
    }
}

#[test]
fn files_without_text_are_refused_with_the_cause() {
    assert!(refusal("a.txt", "\n  \r\n\t\n").contains("blank lines"));
    assert!(refusal("a.csv", "").contains("empty"));
    assert!(refusal("a.txt", "%PDF-1.7\n1 0 obj").contains("PDF"));
    assert!(refusal("a.csv", b"PK\x03\x04\x14\0").contains("Office"));
    assert!(refusal("a.txt", (0..=255).collect::<Vec<u8>>()).contains("binary"));
    assert!(refusal("a.txt", (0..4000u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>()).contains("binary"));
    assert!(refusal("a.tgz", gzip(format!("{:257}ustar\0{}", "a.txt", LINES.repeat(99)))).contains("tar archive"));
    assert!(refusal("a.parquet", b"PAR1\x15\0\0").contains("Parquet"));
}

#[test]
fn read_text_has_a_limit() {
    let message = read_text(Scratch::new().file("a.toml", vec![b'#'; 17 << 20])).unwrap_err().to_string();
    assert!(message.contains("16 MiB"), "{message}");
}

#[test]
fn a_folder_gives_its_text_in_order_and_lists_its_other_files() {
    let scratch = Scratch::new();
    scratch.file("data/b/two.jsonl", "{\"text\": \"Second one.\"}");
    scratch.file("data/a.txt", "First one.");
    scratch.file("data/paper.pdf", "%PDF-1.7");
    for clutter in [".DS_Store", "._a.txt", "__MACOSX/a.txt", "LICENSE.txt", "README.md", "Thumbs.db"] {
        scratch.file(&format!("data/{clutter}"), "Not a sample.");
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink(scratch.path("data"), scratch.path("data/b/loop")).unwrap();
    let corpus =
        Corpus::open(&[scratch.path("data"), scratch.file("c.txt", "Third one.")], &CorpusOptions::default()).unwrap();
    assert_eq!(texts(&corpus), ["First one.", "Second one.", "Third one."]);
    assert!(corpus.skipped().map(|skip| skip.source.ends_with("paper.pdf") && skip.reason.contains("PDF")).eq([true]));
    assert!(has_note(&corpus, "a.txt and 1 more: one sentence a line"));
}

#[cfg(unix)]
#[test]
fn a_dangling_link_in_a_folder_is_listed_until_its_target_is_back() {
    let scratch = Scratch::new();
    scratch.file("data/a.txt", "First one.");
    let reopen = || Corpus::open(&[scratch.path("data")], &CorpusOptions::default()).unwrap();
    assert_eq!(reopen().skipped_count(), 0);
    std::os::unix::fs::symlink(scratch.path("away.txt"), scratch.path("data/b.txt")).unwrap();
    assert!(reopen().skipped().map(|skip| skip.source.ends_with("b.txt") && skip.reason.contains("link")).eq([true]));
    scratch.file("away.txt", "Second one.");
    assert_eq!(texts(&reopen()), ["First one.", "Second one."]);
}
