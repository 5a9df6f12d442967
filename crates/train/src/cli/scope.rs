//! Which flags each command uses.
//!
//! A command also accepts the flags that it does not use, so that `train` can be swapped for `check` in a long line.
//! It leaves them out of its help, and warns when they are typed.

use clap::{Args, Command};

use super::{
    flags::{RunFlags, TrainFlags},
    layer::Layer,
};
use crate::tasks::note;

/// Of the flags that all tasks share, those that `check` uses.
const SHARED_WITH_CHECK: &[&str] = &["data", "val", "strict", "config"];
/// The tasks' own flags that only `train` and `plan` use.
const TRAINING_ONLY: &[&str] = &[
    "batch_norm",
    "no_augment",
    "augment",
    "label_smoothing",
    "mixup",
    "drop_path",
    "layer_decay",
    "ema",
    "balance",
    "dropout",
    "gaussians",
    "resnet_groups",
    "width",
    "blocks",
    "revision",
    "turn",
    "scale",
    "matryoshka",
];
/// More of the tasks' own flags that one command does not use.
const UNUSED: &[(&str, &[&str])] = &[
    ("check", &["image_size", "max_tokens", "pooling", "scales", "query_prompt", "passage_prompt"]),
    ("eval", &["voxel_size"]),
    ("predict", &["loss", "query_prompt", "passage_prompt", "voxel_size", "noise", "score_column", "label_separator"]),
];
/// A flag, and another that leaves it with nothing to do.
const OVERRULED: &[(&str, &str)] = &[
    ("augment", "no_augment"),
    ("turn", "no_augment"),
    ("val", "no_eval"),
    ("val_scenes", "no_eval"),
    ("val_fraction", "no_eval"),
    ("val_fraction", "val"),
    ("val_seed", "no_eval"),
    ("val_seed", "val"),
    ("val_seed", "val_scenes"),
    ("val_fraction", "val_scenes"),
];

fn uses(command: &str, flag: &str) -> bool {
    let shared = || TrainFlags::augment_args(RunFlags::augment_args(Command::new("shared")));
    match command {
        "train" | "plan" => true,
        "check" if shared().get_arguments().any(|shared| shared.get_id() == flag) => SHARED_WITH_CHECK.contains(&flag),
        _ => {
            let is_listed = UNUSED.iter().any(|(name, flags)| *name == command && flags.contains(&flag));
            !is_listed && !TRAINING_ONLY.contains(&flag)
        }
    }
}

/// Takes the flags that `command` does not use out of the help of `syntax`.
pub(super) fn hide_unused(command: &str, syntax: Command) -> Command {
    syntax.mut_args(|flag| if uses(command, flag.get_id().as_str()) { flag } else { flag.hide(true) })
}

/// Warns of each `typed` flag that has no effect. `all` also holds those of files and the defaults.
pub(super) fn warn_of_unused(command: &str, typed: &Layer, all: &Layer) {
    let spelled = |flag: &str| format!("--{}", flag.replace('_', "-"));
    let (used, unused): (Vec<_>, Vec<_>) = typed.names().partition(|flag| uses(command, flag));
    if !unused.is_empty() {
        let flags: Vec<_> = unused.into_iter().map(spelled).collect();
        note(format!("warning: {command} does not use {}", flags.join(", ")));
    }
    for flag in used {
        let overrules = |&&(loser, winner): &&(&str, &str)| loser == flag && uses(command, winner) && all.is_on(winner);
        if let Some((_, winner)) = OVERRULED.iter().find(overrules) {
            note(format!("warning: {} has no effect beside {}", spelled(flag), spelled(winner)));
        }
    }
}
