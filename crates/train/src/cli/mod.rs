//! The `lowburn` command line.

mod advice;
mod check;
mod commands;
mod compare;
mod doctor;
mod eval;
mod export;
pub(crate) mod flags;
mod interrupt;
mod layer;
mod patterns;
mod plan;
mod predict;
mod request;
mod scope;
mod syntax;
mod timing;
mod together;

use std::{
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    sync::LazyLock,
};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, value_parser};
use flags::RunFlags;
use layer::Layer;
use lowburn_models::{Hardware, onnx, weights::Source};

use crate::{
    Result, console,
    tasks::{self, Purpose, Recipe, note},
    team::Team,
};

/// One task, with its type forgotten.
struct Entry {
    name: &'static str,
    command: fn() -> Command,
    own_flags: fn(Command) -> Command,
    recognises: fn(&serde_json::Value) -> bool,
    run: fn(Verb, Layer) -> Result<()>,
    to_onnx: fn(&Source) -> Result<onnx::Model>,
}

const fn entry<T: Recipe>() -> Entry {
    let (command, run) = (request::command::<T>, commands::run::<T>);
    Entry {
        name: T::NAME,
        command,
        own_flags: T::Options::augment_args,
        recognises: T::recognises,
        run,
        to_onnx: T::to_onnx,
    }
}

const TASKS: &[Entry] = &[
    #[cfg(feature = "image")]
    entry::<tasks::image::ImageTask>(),
    #[cfg(feature = "text")]
    entry::<tasks::text::TextTask>(),
    #[cfg(feature = "occupancy")]
    entry::<tasks::occupancy::OccupancyTask>(),
];

const EVAL_EXAMPLES: &str = "Examples:
  lowburn eval runs/image-1 --data photos
  lowburn eval runs/image-1 --data photos --out mistakes
  lowburn eval runs/text-1 --data scored-pairs.csv --json";
const PREDICT_EXAMPLES: &str = "Examples:
  lowburn predict runs/image-1 --data new-photos --out labels.csv
  lowburn predict runs/image-1 --data photo.jpg --top-k 3
  lowburn predict runs/text-1 --data sentences.txt --out embeddings.npy
  lowburn predict runs/occupancy-1 --data nuscenes --out grids";
const PREDICT_OUT: &str = "Images: a .csv of labels, or a .npy or .parquet of embeddings. Text: a .jsonl, .npy or \
.parquet of embeddings. Occupancy: a folder [default: standard output]";
const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(lowburn completions bash)
  lowburn completions powershell | Out-String | Invoke-Expression";

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let tasks: Vec<&str> = TASKS.iter().map(|task| task.name).collect();
    let (version, backends) = (env!("CARGO_PKG_VERSION"), Hardware::backends());
    format!("{version}\nbackends: {}\ntasks: {}", backends.join(", "), tasks.join(", "))
});

/// What to do with a task.
#[derive(Clone, Copy)]
enum Verb {
    Train,
    Plan { json: bool, time: bool },
    Check { json: bool },
    Eval { json: bool },
    Predict { top_k: Option<usize> },
}

impl Verb {
    fn name(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Plan { .. } => "plan",
            Self::Check { .. } => "check",
            Self::Eval { .. } => "eval",
            Self::Predict { .. } => "predict",
        }
    }

    fn purpose(self) -> Purpose {
        match self {
            Self::Train | Self::Plan { .. } | Self::Check { .. } => Purpose::Train,
            Self::Eval { .. } => Purpose::Evaluate,
            Self::Predict { .. } => Purpose::Predict,
        }
    }
}

/// Runs the process's own command line, and makes Ctrl-C save a checkpoint.
pub fn main() -> ExitCode {
    interrupt::listen();
    ExitCode::from(run(std::env::args_os().skip(1)))
}

/// Runs a command, such as `["train", "image", "--data", "photos"]`, and returns its exit code: 0 done, 1 failed,
/// 2 wrong usage, 3 does not fit, 130 interrupted.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let matches = match command().no_binary_name(true).try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    let outcome = together::run(&matches, || dispatch(&matches)).inspect_err(|error| note(format!("error: {error}")));
    Team::current().leave();
    outcome.map_or_else(|error| error.exit_code(), |()| 0)
}

fn command() -> Command {
    let json = || Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print the result as JSON");
    let by_task = |name: &'static str, about| {
        let tasks = TASKS.iter().map(|task| task_command(task, name));
        Command::new(name).about(about).subcommands(tasks).subcommand_required(true).arg_required_else_help(true)
    };
    let by_model = |name: &'static str, about| {
        let model = Arg::new("MODEL").required(true).help("A run folder, a model folder or a Hugging Face id");
        let command = RunFlags::augment_args(Command::new(name).arg(model)).mut_arg("data", |data| data.required(true));
        scope::hide_unused(name, with_every_tasks_flags(command)).about(about)
    };
    let out = |kind: &'static str| Arg::new("out").long("out").value_name(kind).value_parser(value_parser!(PathBuf));
    let eval_out = out("DIR").help("Write each sample's truth, prediction and loss, each class's scores, and a page");
    let top_k = Arg::new("top_k").long("top-k").value_name("K").value_parser(value_parser!(u32).range(1..));
    let predict_flags = [out("PATH").help(PREDICT_OUT), top_k.help("Give the K likeliest classes of each image")];
    let time = Arg::new("time").long("time").action(ArgAction::SetTrue).global(true);
    let time = time.help("Run a few steps, and print how long the whole run will take");
    let shell = Arg::new("SHELL").required(true).value_parser(value_parser!(clap_complete::Shell));
    let completions = Command::new("completions").about("Print a shell's completion script").arg(shell);
    Command::new("lowburn")
        .bin_name("lowburn")
        .about("Trains a model inside the memory you give it")
        .version(VERSION.as_str())
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args_override_self(true)
        .subcommand(
            by_task("train", "Train a model; without --data, a small one on generated data").after_help(examples()),
        )
        .subcommand(by_task("plan", "Show how a job would fit, and train nothing").args([json().global(true), time]))
        .subcommand(by_task("check", "Show what would be read, and what skipped and why").arg(json().global(true)))
        .subcommand(by_model("eval", "Score a model").args([json(), eval_out]).after_help(EVAL_EXAMPLES))
        .subcommand(by_model("predict", "Run a model on new data").args(predict_flags).after_help(PREDICT_EXAMPLES))
        .subcommand(export::command())
        .subcommand(compare::command().arg(json()))
        .subcommand(doctor::command().arg(json()))
        .subcommand(completions.after_help(COMPLETIONS_EXAMPLES))
        .after_help(examples())
}

/// A task under the command `verb`, with the flags and the examples that apply there.
fn task_command(task: &Entry, verb: &str) -> Command {
    let command = scope::hide_unused(verb, (task.command)());
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let example = |line: &str| {
        let line = line.replace("lowburn train", &format!("lowburn {verb}"));
        // The first flag of each example is `--data`.
        if verb == "check" { line.split(" --").take(2).collect::<Vec<_>>().join(" --") } else { line }
    };
    let mut lines: Vec<_> = examples.lines().map(example).collect();
    lines.dedup();
    command.after_help(lines.join("\n"))
}

fn examples() -> String {
    let first_lines =
        TASKS.iter().filter_map(|task| Some((task.command)().get_after_help()?.to_string().lines().nth(1)?.to_owned()));
    format!("Examples:\n{}", first_lines.collect::<Vec<_>>().join("\n"))
}

/// The task is known only once the model is, so its flags are taken as plain words here and parsed later.
fn with_every_tasks_flags(mut command: Command) -> Command {
    for task in TASKS {
        for flag in (task.own_flags)(Command::new(task.name)).get_arguments() {
            if command.get_arguments().all(|known| known.get_id() != flag.get_id()) {
                let flag = flag.clone().help_heading(task.name);
                let takes_values = flag.get_action().takes_values();
                command = command.arg(if takes_values { flag.value_parser(value_parser!(OsString)) } else { flag });
            }
        }
    }
    command
}

fn dispatch(matches: &ArgMatches) -> Result<()> {
    let (name, matches) = matches.subcommand().expect("a subcommand is required");
    let json = matches.try_get_one::<bool>("json").is_ok_and(|json| json == Some(&true));
    let verb = match name {
        "train" => Verb::Train,
        "plan" => Verb::Plan { json, time: matches.get_flag("time") },
        "check" => Verb::Check { json },
        "eval" => Verb::Eval { json },
        "predict" => Verb::Predict { top_k: matches.get_one::<u32>("top_k").map(|&count| count as usize) },
        "export" => return export::run(matches),
        "compare" => return compare::run(matches, json),
        "doctor" => return doctor::run(matches, json),
        _ => {
            let (shell, mut script) = (matches.get_one::<clap_complete::Shell>("SHELL"), Vec::new());
            clap_complete::generate(*shell.expect("it is required"), &mut command(), "lowburn", &mut script);
            return print(String::from_utf8_lossy(&script));
        }
    };
    if let Some((name, matches)) = matches.subcommand() {
        let task = TASKS.iter().find(|task| task.name == name).expect("subcommands are made from the tasks");
        return (task.run)(verb, Layer::typed(matches));
    }
    let model = matches.get_one::<String>("MODEL").expect("it is required");
    let mut flags = Layer::typed(matches);
    flags.set("model", model);
    (task_of(model)?.run)(verb, flags)
}

fn task_of(model: &str) -> Result<&'static Entry> {
    let source = Source::open(model, |text| note(text))?;
    let config = match source.scratch() {
        Some(name) if name.starts_with("bert") => serde_json::json!({ "model_type": "bert" }),
        Some(name) => serde_json::json!({ "architecture": name }),
        None => source.json("config.json")?,
    };
    TASKS.iter().find(|task| (task.recognises)(&config)).ok_or_else(|| {
        let remedy = "name a run folder, an image model of timm or transformers, or a sentence-transformers model";
        lowburn_data::Error::invalid(model, "no task of this build supports the model in its config.json", remedy)
            .into()
    })
}

/// Writes a result to standard output. A reader that has seen enough is no error.
fn print(text: impl std::fmt::Display) -> Result<()> {
    if console::is_silent() {
        return Ok(());
    }
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(lowburn_data::Error::io("standard output")(cause).into())
        }
        _ => Ok(()),
    }
}
