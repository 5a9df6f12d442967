//! Why a configuration file is not TOML, in terms of the mistakes that people make.

/// The most characters of a line that a message quotes.
const QUOTED: usize = 80;

/// Names the line of `text` that `error` points at, what is wrong with it, and how to mend it.
pub(super) fn explain(text: &str, error: &toml::de::Error) -> String {
    let at = error.span().map_or(0, |span| span.start);
    let number = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
    let line = text.lines().nth(number).unwrap_or_default();
    let quoted: String = line.trim().chars().take(QUOTED).collect();
    let cause = mistake(line, error.message()).map_or_else(
        || format!("is not TOML ({}); write `key = value`, with text in quotes", error.message().trim()),
        String::from,
    );
    format!("line {} (`{quoted}`) {cause}", number + 1)
}

fn mistake(line: &str, message: &str) -> Option<&'static str> {
    let value = line.split_once('=').map_or(line, |(_, value)| value.split('#').next().unwrap_or_default()).trim();
    let is_quoted = value.trim_start_matches(['[', ' ']).starts_with(['"', '\'']);
    let is_number = value.chars().all(|letter| letter.is_ascii_digit() || ",.eE+-".contains(letter));
    Some(match value {
        _ if message.contains("duplicate") => "sets a key twice; keep one",
        _ if !is_quoted && line.contains(['“', '”', '„', '‘', '’']) => "has curly quotes; type straight ones",
        _ if line.split(['"', '\'']).step_by(2).any(|outside| outside.contains('\u{a0}')) => {
            "has a non-breaking space; type a plain one"
        }
        _ if value.contains('\\') && !value.starts_with('\'') => {
            r"has backslashes; put Windows paths in single quotes, as in 'C:\photos'"
        }
        _ if is_quoted || value.starts_with(['[', '{']) => return None,
        _ if !line.contains('=') => "has no `=`; write `key = value`, and start comments with #",
        "" => "has no value; give one or remove the line",
        _ if is_number && value.contains(',') => "has a comma in its number; write a decimal point, as in 0.001",
        _ if is_number => "has a malformed number; write it as in 0.001, 1e-3 or 128",
        _ if ["true", "false"].contains(&value) => return None,
        _ if ["true", "false", "yes", "no", "on", "off"].contains(&value.to_lowercase().as_str()) => {
            "needs true or false, in lower case"
        }
        _ => "has text without quotes; put it in quotes, as in memory = '4GiB'",
    })
}
