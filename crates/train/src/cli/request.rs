//! From what was typed to what was meant: flags over a config file, over a resumed run's settings, over defaults.

use std::{
    fs, io,
    path::{self, Path, PathBuf},
};

use clap::{Args, Command, FromArgMatches};
use lowburn_data::{Error as FileError, Key};
use lowburn_models::Freeze;

use super::{
    Verb,
    flags::{self, RunFlags, TrainFlags},
    layer::Layer,
    scope,
};
use crate::{
    Error, OptimizerKind, Result, Settings,
    run::{CHANGEABLE, CONFIG, Opening, cannot_resume},
    tasks::{Job, Recipe, note},
};

/// Where runs go without `--out`.
const RUNS: &str = "runs";

pub(super) struct Request<T: Recipe> {
    pub(super) settings: Settings,
    pub(super) job: Job<T::Options>,
    pub(super) out: PathBuf,
    pub(super) opening: Opening,
    /// The flags that it was made from.
    pub(super) typed: Layer,
    /// Whether `out` is only the next free name, which another run may take first.
    pub(super) is_unnamed: bool,
}

/// The task's subcommand, with its defaults in the help.
pub(super) fn command<T: Recipe>() -> Command {
    let shared = TrainFlags::augment_args(RunFlags::augment_args(Command::new(T::NAME)));
    let command = T::Options::augment_args(shared.next_help_heading("Options of this task"));
    let general = toml::Table::try_from(Settings::default()).unwrap_or_default();
    let with_default = |flag: clap::Arg| {
        let own = T::DEFAULTS.iter().find(|(name, _)| flag.get_id() == name).map(|(_, value)| value.to_string());
        let default = own.or_else(|| Some(general.get(flag.get_id().as_str())?.to_string().replace('"', "")));
        match (flag.get_help(), default.filter(|_| flag.get_action().takes_values())) {
            (Some(help), Some(default)) => flag.clone().help(format!("{help} [default: {default}]")),
            _ => flag,
        }
    };
    command.mut_args(with_default).about(T::ABOUT).long_about(None).after_help(format!("Examples:\n{}", T::EXAMPLES))
}

impl<T: Recipe> Request<T> {
    pub(super) fn new(verb: Verb, mut given: Layer) -> Result<Self> {
        let command = command::<T>();
        let typed = given.clone();
        if let Some(path) = parse::<TrainFlags>(&given, &command)?.config {
            let read = Layer::read(&path, &command)?;
            let is_new = !given.is_on("resume");
            given = given.over(if is_new { read.repeated(&command) } else { read });
        }
        let TrainFlags { out, resume, .. } = parse(&given, &command)?;
        let is_unnamed = out.is_none() && !resume;
        let out = out.unwrap_or_else(|| default_folder(T::NAME, resume));
        if resume && out.join(CONFIG).is_file() {
            let saved = Layer::read(&out.join(CONFIG), &command).map_err(|cause| match cause {
                Error::Usage(cause) => Error::Usage(format!("cannot resume this run as the task {}: {cause}", T::NAME)),
                other => other,
            });
            given = resumed(given, saved?, &out)?;
        } else if resume
            && given.names().all(|name| ["out", "resume", "memory", "spill", "device", "threads"].contains(&name))
        {
            let remedy = "check --out; if that run was stopped before its first step, repeat its whole command";
            return Err(FileError::invalid(&out, "it holds no run to resume", remedy).into());
        } else if resume {
            note(format!("{} holds no run yet, so this one starts from the first step", out.display()));
        }
        if !given.has("data") {
            if !matches!(verb, Verb::Train | Verb::Plan { .. }) {
                return Err(Error::Usage("name the data with --data PATH".into()));
            }
            given.set("data", example::<T>()?);
            if !given.has("model") {
                given = given.over_defaults(Layer::of(T::EXAMPLE_DEFAULTS));
            }
        }

        if matches!(verb, Verb::Predict { .. }) {
            given = given.over(Layer::of(T::PREDICT_DEFAULTS));
        }
        // A rate from a file was chosen for that file's optimizer.
        let rate_is_inherited = !given.has("lr") || (typed.has("optimizer") && !typed.has("lr") && !resume);
        if matches!(verb, Verb::Train | Verb::Plan { .. }) && !(resume && out.join(CONFIG).is_file()) {
            let TrainFlags { model, optimizer, lora, freeze, .. } = parse(&given, &command)?;
            if optimizer != Some(OptimizerKind::Sgd) {
                let trains_little = lora.is_some() || freeze == Some(Freeze::All);
                given = given.over(Layer::of(T::defaults_for(model.as_deref(), trains_little)?));
            }
        }
        let all = given.over_defaults(Layer::of(T::DEFAULTS));
        let (run, train): (RunFlags, TrainFlags) = (parse(&all, &command)?, parse(&all, &command)?);
        let settings = flags::settings(&run, &train);
        settings.validate()?;
        scope::warn_of_unused(verb.name(), &typed, &all);
        if rate_is_inherited && matches!(verb, Verb::Train | Verb::Plan { .. }) {
            warn_of_slow_sgd::<T>(&settings);
        }
        let job = Job {
            data: super::patterns::expand(run.data)?,
            model: train.model.expect("every task has a default model"),
            host_budget: None,
            val: super::patterns::expand(train.val)?,
            val_fraction: train.val_fraction,
            val_seed: train.val_seed,
            val_by: train.val_by.unwrap_or_default(),
            resumed: (resume && out.join(CONFIG).is_file()).then(|| out.clone()),
            no_eval: train.no_eval,
            max_samples: run.max_samples,
            lora: train.lora,
            freeze: train.freeze,
            batch_size: settings.batch_size,
            options: parse(&all, &command)?,
            split_key: Key::new(settings.seed).named("split"),
        };
        Ok(Self { typed, settings, job, out, opening: if resume { Opening::Resume } else { Opening::New }, is_unnamed })
    }

    /// Makes the next free `runs/TASK-N` and takes it as `out`. Only one of the runs that try a name can make it.
    pub(super) fn reserve_folder(&mut self) -> Result<()> {
        fs::create_dir_all(RUNS).map_err(FileError::io(RUNS))?;
        loop {
            self.out = default_folder(T::NAME, false);
            match fs::create_dir(&self.out) {
                Err(cause)
                    if cause.kind() == io::ErrorKind::AlreadyExists && default_folder(T::NAME, false) != self.out => {}
                made => return Ok(made.map_err(FileError::io(&self.out))?),
            }
        }
    }

    /// The job's part of `config.toml`. Paths are made absolute, so that the file works from any folder.
    pub(super) fn task_settings(&self) -> Result<toml::Table> {
        let absolute = |path: &Path| path::absolute(path).as_deref().unwrap_or(path).to_string_lossy().into_owned();
        let job = &self.job;
        let mut table =
            toml::Table::try_from(job).map_err(|cause| Error::Usage(format!("cannot record a setting: {cause}")))?;
        let model = match fs::canonicalize(&job.model) {
            Ok(folder) => absolute(&folder),
            // A resumed run keeps the name that it has recorded. A new one records the hub's commit too.
            Err(_) if self.out.join(CONFIG).is_file() => job.model.clone(),
            Err(_) => job.source()?.exact_name()?,
        };
        table.insert("model".into(), model.into());
        for (name, paths) in [("data", &job.data), ("val", &job.val)].into_iter().filter(|(_, paths)| !paths.is_empty())
        {
            table.insert(name.into(), paths.iter().map(|path| absolute(path)).collect::<Vec<_>>().into());
        }
        Ok(table)
    }
}

fn warn_of_slow_sgd<T: Recipe>(settings: &Settings) {
    if settings.optimizer == OptimizerKind::Sgd && settings.lr < T::SGD_RATE / 2.0 {
        let (rate, better) = (settings.lr, T::SGD_RATE);
        note(format!("warning: the rate of {rate} is meant for AdamW, and SGD learns little at it; add --lr {better}"));
    }
}

/// The flags of a resumed run. Those that both layers have are compared later, once their values are resolved.
fn resumed(mut given: Layer, mut saved: Layer, folder: &Path) -> Result<Layer> {
    let is_free = |name: &&str| CHANGEABLE.contains(name) || ["out", "resume", "config"].contains(name);
    if let Some(new) = given.names().find(|name| !is_free(name) && given.has(name) && !saved.has(name)) {
        return Err(cannot_resume(folder, format!("it was started without --{}", new.replace('_', "-"))));
    }
    // A new budget says anew whether the disk may be used.
    if given.has("memory") {
        saved.remove("spill");
    }
    if let Some(recorded) = saved.first("model").and_then(|model| model.to_str())
        && recorded.rsplit_once('@').is_some_and(|(name, _)| given.first("model").is_some_and(|model| model == name))
    {
        given.set("model", recorded);
    }
    // No flag turns it off, and leaving it out is the way past a bad sample.
    saved.set("strict", "false");
    Ok(given.over_defaults(saved))
}

fn parse<F: FromArgMatches>(layer: &Layer, command: &Command) -> Result<F> {
    F::from_arg_matches(&layer.parse(command)?).map_err(|cause| Error::Usage(cause.to_string()))
}

/// `runs/TASK-N`: the last one there is to resume, else the next.
fn default_folder(task: &str, resume: bool) -> PathBuf {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(task)?.strip_prefix('-')?.parse().ok();
    let last: u32 = fs::read_dir(RUNS).into_iter().flatten().flatten().filter_map(number).max().unwrap_or(0);
    Path::new(RUNS).join(format!("{task}-{}", if resume { last.max(1).into() } else { u64::from(last) + 1 }))
}

/// Goes up whenever a task generates other data, so that the old is not taken from the cache.
const EXAMPLE_EDITION: u32 = 2;

/// The folder of the task's generated data, written on first use.
fn example<T: Recipe>() -> Result<PathBuf> {
    let examples = lowburn_data::cache_folder("examples")?;
    let folder = examples.join(format!("{}-{EXAMPLE_EDITION}", T::NAME));
    if !folder.is_dir() {
        let draft =
            tempfile::Builder::new().prefix(".draft").tempdir_in(&examples).map_err(FileError::io(&examples))?;
        T::generate(draft.path())?;
        // Another process may have been quicker, with the same files.
        if let (Err(cause), false) = (crate::system::rename(draft.path(), &folder), folder.is_dir()) {
            return Err(FileError::io(&folder)(cause).into());
        }
    }
    note(format!("No --data was given, so this uses generated data in {}", folder.display()));
    Ok(folder)
}
