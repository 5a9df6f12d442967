//! Fetches NVRTC, NVIDIA's run-time compiler, for a card that has none. `lowburn doctor` says which one, and where to.

use std::{
    ffi::OsString,
    path::Path,
    process::{Command, Stdio},
};

use crate::{Result, python, workspace::run};

/// A failure is only a warning: `lowburn` then takes another device, or gives the remedy itself.
pub(crate) fn fetch_if_missing(lowburn: &Path, arguments: &[OsString]) {
    let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().to_lowercase()).collect();
    if let Some(Err(cause)) = card_for(&words).map(|card| fetch(lowburn, card)) {
        eprintln!("warning: NVRTC was not fetched: {cause}");
    }
}

fn fetch(lowburn: &Path, card: &str) -> Result {
    let report = Command::new(lowburn).args(["doctor", "--json", "--device", card]).stderr(Stdio::null()).output()?;
    let report = String::from_utf8_lossy(&report.stdout);
    let Some((requirement, folder)) = text_of(&report, "requirement").zip(text_of(&report, "folder")) else {
        return Ok(());
    };
    // If it is there and does not serve, fetching it again would not help.
    if !Path::new(&folder).exists() {
        eprintln!("Fetching NVIDIA's run-time compiler, {requirement} (under 100 MB), into {folder}");
        let pip = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", &folder, &requirement];
        run(Command::new(python::of_the_system()?).args(pip))?;
    }
    Ok(())
}

/// The card that the command line `words` may use, as `--device` spells it.
fn card_for(words: &[String]) -> Option<&str> {
    let runs_a_model = words.first().is_some_and(|verb| ["train", "plan", "eval", "predict"].contains(&verb.as_str()));
    let parts: Vec<&str> = words.iter().flat_map(|word| word.splitn(2, '=')).collect();
    match parts.windows(2).rfind(|pair| pair[0] == "--device").map_or("auto", |pair| pair[1]) {
        _ if !runs_a_model || parts.iter().any(|part| ["--help", "-h"].contains(part)) => None,
        "auto" => Some("cuda"),
        device => device.starts_with("cuda").then_some(device),
    }
}

/// The string under `key` in JSON that has a line for each key.
fn text_of(json: &str, key: &str) -> Option<String> {
    let value = json.lines().find_map(|line| line.trim().strip_prefix(&format!("\"{key}\": \"")))?;
    Some(value.trim_end_matches(',').strip_suffix('"')?.replace(r"\\", r"\"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_that_may_use_a_card_need_it() {
        let card = |line: &str| card_for(&line.split(' ').map(String::from).collect::<Vec<_>>()).map(String::from);
        assert_eq!(card("train image").as_deref(), Some("cuda"));
        assert_eq!(card("eval run --device cpu --device=cuda:1").as_deref(), Some("cuda:1"));
        assert_eq!(["train image --device cpu", "check text", "train --help"].map(card), [None, None, None]);
    }

    #[test]
    fn a_windows_folder_is_read_from_the_report() {
        let report = "{\n  \"folder\": \"C:\\\\Users\\\\José\",\n  \"cause\": null\n}";
        assert_eq!(text_of(report, "folder").as_deref(), Some(r"C:\Users\José"));
        assert_eq!(text_of(report, "cause"), None);
    }
}
