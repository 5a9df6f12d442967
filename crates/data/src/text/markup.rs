//! Lines that give a text its structure and are no part of it.

use super::style::HEAD;

/// How much of the text a [`Filter`] needs to see to judge a line.
pub(super) const LOOKAHEAD: usize = 4 << 10;
/// A file of subtitles shows its first time within so many lines.
const FIRST_LINES: usize = 8;
/// No tag is taken to be longer.
const TAG_BYTES: usize = 512;

/// Blanks the lines of markup. By default it knows none.
#[derive(Clone, Copy, Default)]
pub(super) struct Filter {
    format: Option<Format>,
    in_line: bool,
}

#[derive(Clone, Copy)]
enum Format {
    /// SubRip and WebVTT.
    Subtitles,
    /// What WikiExtractor writes.
    Documents,
}

impl Filter {
    /// The filter for a file that starts with `head`.
    pub(super) fn of(head: &str) -> Self {
        let mut lines = head.trim_start().lines().take(FIRST_LINES);
        let is_documents = lines.clone().next().is_some_and(opens_document);
        let format =
            if is_documents { Some(Format::Documents) } else { lines.any(is_times).then_some(Format::Subtitles) };
        Self { format, in_line: false }
    }

    pub(super) fn remark(self) -> Option<String> {
        let what = match self.format? {
            Format::Subtitles => "subtitles, whose numbers and times",
            Format::Documents => "documents, whose `<doc>` lines",
        };
        Some(format!("{what} are left out (--keep-markup)"))
    }

    /// What is kept of the start of `text`, and the length of that start. `None` at the end.
    pub(super) fn next<'a>(&mut self, text: &'a str) -> Option<(&'a str, usize)> {
        let Some(format) = self.format else { return (!text.is_empty()).then_some((text, text.len())) };
        let mut lines = text.split_inclusive('\n');
        let line = lines.next()?;
        let is_markup = !self.in_line && line.len() < LOOKAHEAD && format.is_markup(line.trim(), || lines.next());
        self.in_line = !line.ends_with('\n');
        Some((if is_markup { "\n" } else { line }, line.len()))
    }

    /// What is kept of `text`.
    pub(super) fn apply(mut self, mut text: &str) -> String {
        let mut all = String::new();
        while let Some((kept, used)) = self.next(text) {
            all.push_str(kept);
            text = &text[used..];
        }
        all
    }
}

impl Format {
    fn is_markup<'a>(self, line: &str, next: impl FnOnce() -> Option<&'a str>) -> bool {
        match self {
            Self::Subtitles => {
                let is_number = line.bytes().all(|byte| byte.is_ascii_digit());
                line.starts_with("WEBVTT") || is_times(line) || (is_number && next().is_some_and(is_times))
            }
            Self::Documents => opens_document(line) || line == "</doc>",
        }
    }
}

fn opens_document(line: &str) -> bool {
    line.starts_with("<doc id=") && line.trim_end().ends_with('>')
}

/// Whether `line` is such as `00:00:03,000 --> 00:00:05,500`.
fn is_times(line: &str) -> bool {
    let is_time = |word: &str| word.contains(':') && word.bytes().all(|byte| b"0123456789:,.".contains(&byte));
    let mut words = line.split_whitespace();
    words.next().is_some_and(is_time) && words.next() == Some("-->") && words.next().is_some_and(is_time)
}

/// A warning, if the text that starts with `head` is a web page or has tags for a tenth of its length.
pub(super) fn warning(head: &str) -> Option<String> {
    let head = head[..head.floor_char_boundary(HEAD)].trim_start();
    let opens = |start: &&str| head.get(..start.len()).is_some_and(|first| first.eq_ignore_ascii_case(start));
    let tag_length = |after: &str| {
        let is_tag = after.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '/');
        after.find('>').filter(|&end| is_tag && end < TAG_BYTES).map_or(0, |end| end + 2)
    };
    let tags: usize = head.split('<').skip(1).map(tag_length).sum();
    let is_markup = tags * 10 > head.len() || ["<!doctype", "<?xml", "<html"].iter().any(opens);
    is_markup.then(|| {
        "warning: much of the text is markup (HTML or XML), and is used as it is; extract the text first".into()
    })
}
