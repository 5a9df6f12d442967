//! Tells a sentence on each line from prose, by how a file starts.

use super::{
    Split,
    boundary::{first_sentence, is_closed},
};

/// How much of a file is looked at, in bytes.
pub(super) const HEAD: usize = 64 << 10;
/// No one wraps prose at more characters than this.
const WIDEST_WRAP: usize = 200;
/// The cells of a table are documents, not samples, where they average more bytes than this: about 150 tokens.
const DOCUMENT_BYTES: usize = 600;

/// How a text is laid out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Style {
    pub(super) unit: Unit,
    /// It has no capitals to show where a sentence begins.
    pub(super) caseless: bool,
    /// It has no `\n`, and ends its lines with Unicode's separators.
    pub(super) unicode_lines: bool,
}

/// What a line holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    /// One sentence, and so does a cell with all its lines.
    Sentence,
    Paragraph,
    /// As many words as fit. An empty line ends the paragraph.
    Wrapped,
}

pub(super) const SEPARATORS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

impl Style {
    /// The style of a text file that starts with `head`.
    pub(super) fn of_file(head: &str, split: Split) -> Self {
        let head = &head[..head.floor_char_boundary(HEAD)];
        let caseless = !head.contains(char::is_uppercase);
        let unicode_lines = !head.trim_end().contains('\n');
        let ends_line = |letter| letter == '\n' || (unicode_lines && SEPARATORS.contains(&letter));
        let lines: Vec<_> = head.split(ends_line).map(str::trim).collect();
        let written = || lines.iter().filter(|line| !line.is_empty());
        // A few huge lines must not outvote the rest, so each counts for four sentences at most.
        let has_paragraphs =
            || written().map(|line| sentences(line, caseless, 4)).sum::<usize>() * 4 >= written().count() * 7;
        let unit = match split {
            Split::Lines => Unit::Sentence,
            Split::Prose if width(&lines) <= WIDEST_WRAP => Unit::Wrapped,
            Split::Prose => Unit::Paragraph,
            Split::Auto if is_wrapped(&lines, caseless) => Unit::Wrapped,
            Split::Auto if has_paragraphs() => Unit::Paragraph,
            Split::Auto => Unit::Sentence,
        };
        Self { unit, caseless, unicode_lines }
    }

    /// The style of a column whose first cells are `sample`.
    pub(super) fn of_cells<'a>(sample: impl Iterator<Item = &'a str> + Clone, split: Split) -> Self {
        let cells: Vec<_> = sample.map(|cell| &cell[..cell.floor_char_boundary(HEAD)]).collect();
        let bytes: usize = cells.iter().map(|cell| cell.len().min(4 * DOCUMENT_BYTES)).sum();
        let is_prose = split == Split::Prose || (split == Split::Auto && bytes > cells.len() * DOCUMENT_BYTES);
        let style = Self::of_file(&cells.join("\n\n"), Split::Auto);
        let unit = match style.unit {
            _ if !is_prose => Unit::Sentence,
            Unit::Wrapped => Unit::Wrapped,
            Unit::Sentence | Unit::Paragraph => Unit::Paragraph,
        };
        Self { unit, unicode_lines: false, ..style }
    }
}

/// How many sentences `text` holds, counting no further than `most`.
fn sentences(text: &str, caseless: bool, most: usize) -> usize {
    let next = |text: &&str| first_sentence(text, caseless);
    std::iter::successors(Some(text), |&text| Some(text[next(&text)?..].trim_start())).take(most).count()
}

/// The characters in a full line: more than in nineteen of twenty.
fn width(lines: &[&str]) -> usize {
    let mut lengths: Vec<_> = lines.iter().map(|line| line.chars().count()).filter(|&length| length > 0).collect();
    lengths.sort_unstable();
    lengths.get(lengths.len() * 19 / 20).copied().unwrap_or(0)
}

/// Wrapped lines are about equally long and break off in mid-sentence, while sentences end anywhere in them.
fn is_wrapped(lines: &[&str], caseless: bool) -> bool {
    let width = width(lines);
    let (mut inner, mut full, mut run_on) = (0, 0, 0);
    for pair in lines.windows(2).filter(|pair| !pair[0].is_empty() && !pair[1].is_empty()) {
        inner += 1;
        full += usize::from(pair[0].chars().count() * 5 >= width * 3);
        let goes_on = !pair[1].starts_with(char::is_uppercase) || first_sentence(pair[0], caseless).is_some();
        run_on += usize::from(!is_closed(pair[0]) && goes_on);
    }
    let ends_within = lines.iter().filter(|line| first_sentence(line, caseless).is_some()).count();
    let closed_paragraphs =
        lines.split(|line| line.is_empty()).filter(|p| p.last().is_some_and(|l| is_closed(l))).count();
    (1..=WIDEST_WRAP).contains(&width)
        && inner > 0
        && full * 3 >= inner * 2
        && run_on * 3 >= inner
        && (ends_within + closed_paragraphs) * 12 >= inner
}
