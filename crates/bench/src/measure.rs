//! Runs either side as a process of its own, and takes its step times and its peak memory.

use std::{
    cell::Cell,
    env,
    ffi::OsString,
    fs::{self, File},
    path::{self, PathBuf},
    process::{Child, Command},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Options;

/// What one process did.
#[derive(Deserialize)]
pub(crate) struct Trace {
    pub(crate) seconds: Vec<f64>,
    pub(crate) losses: Vec<f64>,
    #[serde(skip)]
    pub(crate) peak_bytes: Option<u64>,
}

impl Trace {
    /// The mean time of a step after the first `warm_up`.
    pub(crate) fn step_seconds(&self, warm_up: usize) -> f64 {
        self.seconds[warm_up..].iter().sum::<f64>() / (self.seconds.len() - warm_up) as f64
    }
}

/// The median of several measurements, and their range.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) least: f64,
    pub(crate) most: f64,
}

impl Spread {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (least, most) = (*values.first()?, *values.last()?);
        Some(Self { median: values[values.len() / 2].midpoint(values[(values.len() - 1) / 2]), least, most })
    }
}

/// The programs, and a folder that they run in. Lines of flags are split at spaces, and `DATA` stands for a path.
pub(crate) struct Bench<'a> {
    pub(crate) options: &'a Options,
    pub(crate) threads: usize,
    folder: tempfile::TempDir,
    /// How many processes each program is started in.
    processes: Cell<usize>,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(options: &'a Options) -> Result<Self> {
        let threads = options.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Ok(Self { options, threads, folder: tempfile::tempdir()?, processes: Cell::new(1) })
    }

    /// Has `work` start its programs in `count` processes.
    pub(crate) fn in_processes<R>(&self, count: usize, work: impl FnOnce(&Self) -> R) -> R {
        let before = self.processes.replace(count);
        let result = work(self);
        self.processes.set(before);
        result
    }

    fn launch(&self, name: &path::Path) -> Result<Command> {
        let count @ 2.. = self.processes.get() else { return Ok(Command::new(program(name)?)) };
        let mut mpirun = Command::new("mpirun");
        mpirun.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", &count.to_string()]);
        mpirun.arg(program(name)?);
        Ok(mpirun)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `name` in the folder of real data, else what `generate` writes.
    pub(crate) fn data(&self, name: &str, generate: fn(&path::Path) -> lowburn_data::Result<()>) -> Result<PathBuf> {
        if let Some(folder) = self.options.data.clone().or_else(|| env::var_os("LOWBURN_TEST_DATA").map(Into::into)) {
            return Ok(path::absolute(folder.join(name))?);
        }
        self.generated(&format!("generated-{}", name.replace(['/', '.'], "-")), generate)
    }

    /// The path `name`, which `generate` writes the first time.
    pub(crate) fn generated(
        &self,
        name: &str,
        generate: impl FnOnce(&path::Path) -> lowburn_data::Result<()>,
    ) -> Result<PathBuf> {
        if !self.path(name).exists() {
            generate(&self.path(name))?;
        }
        Ok(self.path(name))
    }

    /// `lowburn train LINE` into the folder `run`, which it replaces.
    pub(crate) fn train(&self, line: &str, data: &path::Path, run: &str) -> Result<Trace> {
        _ = fs::remove_dir_all(self.path(run));
        let line = format!("train {line} --no-eval --out {run}");
        let peak_bytes = self.lowburn(&line, data)?.1;
        let metrics = fs::read_to_string(self.path(run).join("metrics.jsonl"))?;
        let steps = metrics.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let column = |key: &str| steps.iter().filter_map(|step| step[key].as_f64()).collect();
        Ok(Trace { seconds: column("seconds"), losses: column("loss"), peak_bytes })
    }

    /// `lowburn plan LINE`.
    pub(crate) fn plan(&self, line: &str, data: &path::Path) -> Result<Value> {
        Ok(serde_json::from_str(&self.lowburn(&format!("plan {line} --no-eval --json"), data)?.0)?)
    }

    fn lowburn(&self, line: &str, data: &path::Path) -> Result<(String, Option<u64>)> {
        self.run(self.launch(&self.options.lowburn)?, &format!("{line} --device cpu"), data)
    }

    /// `scripts/peers/SCRIPT LINE`.
    pub(crate) fn peer(&self, script: &str, line: &str, data: &path::Path) -> Result<Trace> {
        let mut python = self.launch(&self.options.python)?;
        python.arg(path::absolute(self.options.peers.join(script))?);
        self.trace(python, line, data)
    }

    /// Our Gaussian decoder, with the flags of its peer.
    pub(crate) fn decoder(&self, line: &str) -> Result<Trace> {
        self.trace(Command::new(env::current_exe()?), line, path::Path::new(""))
    }

    /// A program that prints its [`Trace`] as its last line.
    fn trace(&self, command: Command, line: &str, data: &path::Path) -> Result<Trace> {
        let (output, peak_bytes) = self.run(command, line, data)?;
        let trace = serde_json::from_str(output.lines().last().unwrap_or_default()).context("reading its output")?;
        Ok(Trace { peak_bytes, ..trace })
    }

    /// The command's standard output and its peak memory.
    fn run(&self, mut command: Command, line: &str, data: &path::Path) -> Result<(String, Option<u64>)> {
        command
            .args(line.split_whitespace().map(|word| if word == "DATA" { data.into() } else { OsString::from(word) }));
        if !line.contains("--threads") {
            command.args(["--threads", &self.threads.to_string()]);
        }
        let (output, errors) = (self.path("stdout"), self.path("stderr"));
        command.current_dir(&self.folder).stdout(File::create(&output)?).stderr(File::create(&errors)?);
        let (succeeded, peak_bytes) = wait(command.spawn().with_context(|| format!("starting {command:?}"))?)?;
        ensure!(succeeded, "{command:?} failed:\n{}", String::from_utf8_lossy(&fs::read(errors)?));
        Ok((fs::read_to_string(output)?, peak_bytes))
    }
}

/// A path that still holds in another folder, or a bare name to look up.
fn program(name: &path::Path) -> Result<PathBuf> {
    Ok(if name.components().count() > 1 { path::absolute(name)? } else { name.into() })
}

/// Whether it succeeded, and its peak resident memory: the figure that `time -v` prints.
#[cfg(unix)]
fn wait(child: Child) -> Result<(bool, Option<u64>)> {
    // SAFETY: `rusage` is plain numbers, and both pointers outlive the call.
    let (waited, status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        (libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage), status, usage)
    };
    ensure!(waited > 0, std::io::Error::last_os_error());
    Ok((status == 0, Some(usage.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 })))
}

/// Whether it succeeded. Memory is measured on Unix only.
#[cfg(not(unix))]
fn wait(mut child: Child) -> Result<(bool, Option<u64>)> {
    Ok((child.wait()?.success(), None))
}
