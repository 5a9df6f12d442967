//! Settings from flags, TOML files and defaults, laid over one another.
//!
//! Every source becomes the words of a command line, and the merged result is parsed once more. So a value in a file
//! is checked by the same code, with the same message, as the flag.

use std::{any::TypeId, collections::BTreeMap, ffi::OsString, path::Path};

use clap::{ArgMatches, Command, parser::ValueSource};

use super::syntax;
use crate::{Error, Result, tasks::Defaults};

/// The values of some flags, by their names in `config.toml`. A switch has `true` or `false`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Layer(BTreeMap<String, Vec<OsString>>);

/// The two flags that say how long a run is.
const LENGTH: [&str; 2] = ["epochs", "max_steps"];
/// Flags that say how a command answers, and are no setting of the job.
const OF_THE_VERB: [&str; 3] = ["json", "time", "top_k"];
/// Keys that every run's `config.toml` has, and that a file written by hand is unlikely to have all of.
const RECORDED: [&str; 11] =
    ["clip", "device", "lr", "memory", "no_eval", "optimizer", "schedule", "seed", "strict", "threads", "warmup"];

impl Layer {
    pub(super) fn of(defaults: Defaults) -> Self {
        Self(defaults.iter().map(|&(name, value)| (name.into(), vec![value.into()])).collect())
    }

    /// The flags that were typed.
    pub(super) fn typed(matches: &ArgMatches) -> Self {
        // clap also lists groups and positional arguments, whose names have capitals.
        let typed = matches.ids().map(clap::Id::as_str);
        let typed = typed.filter(|id| !OF_THE_VERB.contains(id) && !id.contains(char::is_uppercase));
        let typed = typed.filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine));
        Self(
            typed
                .map(|name| (name.into(), matches.get_raw(name).into_iter().flatten().map(Into::into).collect()))
                .collect(),
        )
    }

    /// Reads a TOML file whose keys are flags of `command`, with `-` or `_` and in any letter case.
    pub(super) fn read(path: &Path, command: &Command) -> Result<Self> {
        let wrong = |cause: String| Error::Usage(format!("{}: {cause}", path.display()));
        let mut layer = Self::from_toml(&lowburn_data::read_text(path)?, command).map_err(wrong)?;
        // Release 0.1 had no other way to hold out, and its runs must resume and repeat with their own split.
        if RECORDED.iter().all(|name| layer.has(name)) && !layer.has("val_by") {
            layer.set("val_by", "position");
        }
        layer.parse(command).map_err(|cause| wrong(cause.to_string()))?;
        Ok(layer)
    }

    /// These settings for a new run. One that release 0.1 recorded names no revision of its model, and had the first.
    pub(super) fn repeated(mut self, command: &Command) -> Self {
        let has_revisions = command.get_arguments().any(|flag| flag.get_id() == "revision");
        if has_revisions && RECORDED.iter().all(|name| self.has(name)) && !self.has("revision") {
            self.set("revision", "1");
        }
        self
    }

    fn from_toml(text: &str, command: &Command) -> Result<Self, String> {
        let table: toml::Table = text.parse().map_err(|cause| syntax::explain(text, &cause))?;
        let names = || command.get_arguments().map(|flag| flag.get_id().as_str()).filter(|&name| name != "config");
        let mut layer = Self::default();
        for (key, value) in table {
            let name = key.trim_start_matches('-').to_lowercase().replace(['-', ' '], "_");
            if !names().any(|known| known == name) {
                let nearest =
                    names().map(|known| (strsim::jaro_winkler(known, &name), known)).max_by(|a, b| a.0.total_cmp(&b.0));
                return Err(match nearest {
                    _ if value.is_table() => format!("[{key}] is a section; settings go at the top, with no sections"),
                    Some((0.7.., known)) => format!("`{key}` is not a setting; did you mean `{known}`?"),
                    _ => format!("`{key}` is not a setting; the keys are the flags that --help lists"),
                });
            }
            let values = if let toml::Value::Array(values) = value { values } else { vec![value] };
            let flag = command.get_arguments().find(|flag| *flag.get_id() == name);
            let takes_decimal = flag.is_some_and(|flag| flag.get_value_parser().type_id() == TypeId::of::<f64>());
            let word = |value| match value {
                // In double quotes, the `\t` of "C:\train" is a tab.
                toml::Value::String(text) if text.contains(char::is_control) => {
                    Err(format!("`{key}` holds a control character; put Windows paths in single quotes"))
                }
                toml::Value::String(text) if takes_decimal && text.contains(',') => {
                    Err(format!("`{key}` has a comma in its number; write a decimal point, as in 0.001"))
                }
                toml::Value::String(text) => Ok(text.into()),
                toml::Value::Array(_) | toml::Value::Table(_) => {
                    Err(format!("`{key}` must be a value or a list of values"))
                }
                other => Ok(other.to_string().into()),
            };
            let words = values.into_iter().map(word).collect::<Result<_, _>>()?;
            if layer.0.insert(name, words).is_some() {
                return Err(format!("`{key}` is set twice; keep one"));
            }
        }
        Ok(layer)
    }

    /// This layer, with what it lacks taken from `below`.
    pub(super) fn over(self, mut below: Self) -> Self {
        below.0.extend(self.0);
        below
    }

    /// Like [`Layer::over`], but if this layer says how long the run is, in either way, `below` has no say in that.
    pub(super) fn over_defaults(self, mut below: Self) -> Self {
        if LENGTH.iter().any(|name| self.has(name)) {
            below.0.retain(|name, _| !LENGTH.contains(&name.as_str()));
        }
        self.over(below)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|values| !values.is_empty())
    }

    /// Whether the flag has a value, or the switch is on.
    pub(super) fn is_on(&self, name: &str) -> bool {
        self.first(name).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }

    pub(super) fn first(&self, name: &str) -> Option<&OsString> {
        self.0.get(name)?.first()
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), vec![value.into()]);
    }

    /// Parses the layer as flags of `command`.
    pub(super) fn parse(&self, command: &Command) -> Result<ArgMatches> {
        let mut words = Vec::new();
        for (name, values) in &self.0 {
            let flag = format!("--{}", name.replace('_', "-"));
            let known = command.get_arguments().find(|flag| flag.get_id() == name);
            let known = known
                .ok_or_else(|| Error::Usage(format!("{flag} is not a flag of the task {}", command.get_name())))?;
            for value in values {
                if known.get_action().takes_values() {
                    words.push([flag.as_ref(), value.as_os_str()].join("=".as_ref()));
                } else if value.eq_ignore_ascii_case("true") {
                    words.push(flag.clone().into());
                } else if !value.eq_ignore_ascii_case("false") {
                    return Err(Error::Usage(format!("`{name}` must be true or false")));
                }
            }
        }
        command.clone().no_binary_name(true).try_get_matches_from(words).map_err(|cause| {
            let text = cause.render().to_string();
            let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
            Error::Usage(lines.map(str::trim).collect::<Vec<_>>().join(" "))
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::cli::flags::{RunFlags, TrainFlags};

    fn read(text: &str) -> Result<Layer, String> {
        let command = TrainFlags::augment_args(RunFlags::augment_args(Command::new("task")));
        let layer = Layer::from_toml(text, &command)?;
        layer.parse(&command).map_err(|cause| cause.to_string())?;
        Ok(layer)
    }

    #[test]
    fn keys_may_be_spelled_as_flags_and_values_as_text() {
        assert_eq!(read("Batch-Size = '8'\ndata = 'a b'"), read("batch_size = 8\ndata = ['a b']"));
        assert!(read("batch_size = 8").unwrap().has("batch_size"));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, message) in [
            ("bach_size = 8", "did you mean `batch_size`?"),
            ("memory = 4", "has no unit"),
            ("\nlr = 0,001", "line 2"),
            ("data = \"C:\\train\"", "single quotes"),
            ("[train]\nlr = 1", "no sections"),
            ("strict = 3", "true or false"),
            ("max_steps = 1\nmax-steps = 2", "set twice"),
            ("schedule = 'step'", "cosine, linear, constant"),
        ] {
            let found = read(text).unwrap_err();
            assert!(found.contains(message), "{text}: {found}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_text_panics(text in r#"((lr|data|memory|strict|é|\[a\]) ?= ?(["'\[]?[-0-9a-zé,.\\ ]{0,6}["'\]]?)\r?\n?){0,3}"#) {
            let _ = read(&text);
        }
    }
}
