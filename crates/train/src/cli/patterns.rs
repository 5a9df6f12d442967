//! `*` and `?` in paths. Unix shells expand them, but cmd, PowerShell and a configuration file do not.

use std::path::PathBuf;

use glob::MatchOptions;
use lowburn_data::Error as FileError;

use crate::Result;

/// As a shell does it: hidden files are matched only by a leading dot, and Windows ignores letter case.
const AS_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: !cfg!(windows), require_literal_separator: true, require_literal_leading_dot: true };

/// `paths`, with each pattern replaced by its matches in alphabetical order. A path that exists is never a pattern.
pub(super) fn expand(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut expanded = Vec::new();
    for path in paths {
        // The prefix of Windows' long paths has a question mark.
        let has_wildcard = |text: &&str| text.trim_start_matches(r"\\?\").contains(['*', '?']);
        match path.to_str().filter(|text| has_wildcard(text) && !path.exists()) {
            Some(pattern) => expanded.extend(matches(pattern)?),
            None => expanded.push(path),
        }
    }
    Ok(expanded)
}

fn matches(pattern: &str) -> Result<Vec<PathBuf>> {
    let refuse = |cause: &str| FileError::invalid(pattern, cause, "check the pattern, or name the folder");
    // Brackets are common in the names of downloads, so they stand for themselves.
    let found = glob::glob_with(&pattern.replace('[', "[[]"), AS_A_SHELL).map_err(|cause| refuse(cause.msg))?;
    let found: Vec<PathBuf> = found.collect::<Result<_, _>>().map_err(|cause| refuse(&cause.to_string()))?;
    if found.is_empty() { Err(refuse("no file matches this pattern").into()) } else { Ok(found) }
}
