//! Subtitles, extracted Wikipedia and web pages.

use crate::scratch::*;

#[test]
fn the_numbers_and_times_of_subtitles_are_left_out() {
    let text = numbered(3000) + "1984\n";
    let cue = |(number, line): (usize, &str)| format!("{number}\r\n00:00:01,000 --> 00:00:02,500\r\n{line}\r\n\r\n");
    let subrip: String = text.lines().enumerate().map(cue).collect();
    for file in [&subrip, &format!("WEBVTT\n\n{}", subrip.replace(",500", ".500 align:start"))] {
        let corpus = open("film.srt", file);
        assert!(texts(&corpus).into_iter().eq(text.lines()));
        assert!(has_note(&corpus, "--keep-markup"));
    }
    assert_eq!(open_with("film.srt", &subrip, |options| options.keep_markup = true).len(), 3 * 3001);
}

#[test]
fn the_tags_around_extracted_articles_are_left_out() {
    let article =
        "<doc id=\"1\" url=\"x\" title=\"Oak\">\nOak\n\nIt is a tree. It grows slowly. It lives long.\n\n</doc>\n";
    assert_eq!(
        texts(&open("wiki_00", article.repeat(2))),
        ["Oak", "It is a tree.", "It grows slowly.", "It lives long."].repeat(2).to_vec()
    );
}

#[test]
fn html_and_xml_are_warned_of() {
    let warns = |name: &str, text: &str| has_note(&open(name, text), "warning: much of the text is markup");
    assert!(warns("a.html", &format!("<!DOCTYPE html>\n{}", numbered(20))));
    assert!(warns("a.txt", "<s id=\"1\">It is a tree.</s>\n"));
    assert!(warns("a.csv", "id,text\n1,<p>It is a tree.</p>\n"));
    assert!(!warns("a.txt", "If a < b and b > c, we know little.\n"));
}
