//! Runs `lowburn` in a folder of its own, and reads what it leaves there.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    thread,
    time::Duration,
};

use serde_json::Value;

pub const MIB: u64 = 1 << 20;
const LOWBURN: &str = env!("CARGO_BIN_EXE_lowburn");
const GNU_TIME: &str = "/usr/bin/time";

/// The folder of real data. Only tests marked `#[ignore = "needs LOWBURN_TEST_DATA"]` may ask.
pub fn real_data(name: &str) -> PathBuf {
    Path::new(&env::var_os("LOWBURN_TEST_DATA").expect("LOWBURN_TEST_DATA names the data folder")).join(name)
}

/// A committed file or folder under `tests/fixtures`.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join("fixtures").join(name)
}

/// `path` as one word of a command line.
pub fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.display())
}

/// A working folder and a cache that no other test sees. Paths in commands are relative to it.
pub struct Sandbox {
    folder: tempfile::TempDir,
    /// Beside the build, since the system's temporary folder may be in memory.
    spill: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        let spill = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { folder: tempfile::tempdir().unwrap(), spill, variables: Vec::new() }
    }

    /// Sets an environment variable for every command.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn spill_folder(&self) -> &Path {
        self.spill.path()
    }

    /// The flag that allows a run to use the disk.
    pub fn spill(&self) -> String {
        format!("--spill {}", quoted(self.spill_folder()))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Copies a file, or a folder and all in it, to `name`.
    pub fn copy(&self, from: &Path, name: &str) {
        let Ok(entries) = fs::read_dir(from) else { return self.write(name, fs::read(from).unwrap()) };
        for entry in entries.map(Result::unwrap) {
            self.copy(&entry.path(), &format!("{name}/{}", entry.file_name().display()));
        }
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    /// The names in a folder, in order. None if there is no such folder.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// The lines of `run/metrics.jsonl` that are training steps.
    pub fn steps(&self, run: &str) -> Vec<Value> {
        let lines = fs::read_to_string(self.path(run).join("metrics.jsonl")).unwrap_or_default();
        let whole = lines.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|line| line["eval"].is_null()).collect()
    }

    /// One number from each training step.
    pub fn curve(&self, run: &str, key: &str) -> Vec<f64> {
        self.steps(run).iter().map(|line| line[key].as_f64().unwrap()).collect()
    }

    /// The f32 tensors of a safetensors file.
    pub fn tensors(&self, name: &str) -> Tensors {
        let file = fs::read(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"));
        let (header, data) = file[8..].split_at(u64::from_le_bytes(file[..8].try_into().unwrap()) as usize);
        let header: BTreeMap<String, Value> = serde_json::from_slice(header).unwrap();
        let values = |entry: &Value| {
            let [start, end] = [0, 1].map(|side| entry["data_offsets"][side].as_u64().unwrap() as usize);
            data[start..end].as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
        };
        header
            .iter()
            .filter(|(_, entry)| entry["dtype"] == "F32")
            .map(|(name, entry)| (name.clone(), values(entry)))
            .collect()
    }

    /// `weights` or `optimizer` from the checkpoint of `run` after `step`.
    pub fn checkpoint(&self, run: &str, step: u64, part: &str) -> Tensors {
        self.tensors(&format!("{run}/checkpoint/step-{step:08}/{part}.safetensors"))
    }

    /// `lowburn LINE`, behind `wrapper` if that is not empty. Words are split at spaces outside double quotes. Unless
    /// the line names a device, it is the CPU, so that a machine with a card runs the same tests.
    pub fn command(&self, wrapper: &[&str], line: &str) -> Command {
        let mut words: Vec<&str> = wrapper.iter().copied().chain([LOWBURN]).collect();
        for (place, part) in line.split('"').enumerate() {
            if place % 2 == 1 { words.push(part) } else { words.extend(part.split_whitespace()) }
        }
        if ["train ", "plan ", "eval ", "predict "].iter().any(|verb| line.starts_with(verb))
            && !line.contains("--device")
        {
            words.extend(["--device", "cpu"]);
        }
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&self.folder).env("LOWBURN_CACHE", self.path(".cache"));
        command.envs(self.variables.iter().cloned()).stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::new(line, self.command(&[], line).output().unwrap())
    }

    /// Runs a `train` line that must succeed into the folder `run`, and returns the process's peak resident bytes: by
    /// GNU time where there is one, else as the run reports them.
    pub fn peak(&self, line: &str, run: &str) -> u64 {
        let line = format!("{line} --out {run}");
        if !(cfg!(target_os = "linux") && Path::new(GNU_TIME).exists()) {
            self.run(&line).ok();
            return self.json(&format!("{run}/summary.json"))["memory"]["peak_bytes"].as_u64().unwrap();
        }
        Outcome::new(&line, self.command(&[GNU_TIME, "-f", "%M", "-o", ".peak"], &line).output().unwrap()).ok();
        self.text(".peak").trim().parse::<u64>().unwrap() * 1024
    }

    /// Starts a `train` line into the folder `run`, and returns once that has logged `steps` steps.
    pub fn start(&self, line: &str, run: &str, steps: usize) -> Running {
        self.start_behind(&[], line, run, steps)
    }

    /// The same behind `wrapper`.
    pub fn start_behind(&self, wrapper: &[&str], line: &str, run: &str, steps: usize) -> Running {
        let line = format!("{line} --out {run}");
        let child = self.command(wrapper, &line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Running { line, child: Some(child) }.after(self, run, steps)
    }
}

/// A `lowburn` under way. It does not outlive its test.
pub struct Running {
    line: String,
    child: Option<Child>,
}

impl Running {
    /// Returns once the folder `run` has logged `steps` steps.
    pub fn after(mut self, here: &Sandbox, run: &str, steps: usize) -> Self {
        while here.steps(run).len() < steps {
            if self.child.as_mut().unwrap().try_wait().unwrap().is_some() {
                panic!("it ended early: {}", self.wait().stderr);
            }
            thread::sleep(Duration::from_millis(5));
        }
        self
    }

    /// `kill -9`.
    pub fn kill(mut self) -> Outcome {
        self.child.as_mut().unwrap().kill().unwrap();
        self.wait()
    }

    /// Ctrl-C.
    #[cfg(unix)]
    pub fn interrupt(self) -> Outcome {
        self.signal(libc::SIGINT);
        self.wait()
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: a plain system call, on a child that has not been waited for.
        unsafe { libc::kill(self.child.as_ref().unwrap().id() as libc::pid_t, signal) };
    }

    pub fn wait(mut self) -> Outcome {
        Outcome::new(&self.line.clone(), self.child.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

/// How a command ended.
pub struct Outcome {
    line: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn new(line: &str, output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!stderr.contains("panicked"), "`{line}` panicked:\n{stderr}");
        Self { line: line.into(), code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "`{}` said:\n{}", self.line, self.stderr);
        self
    }

    /// Standard error must hold `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "`{}` did not say `{words}`, but:\n{}", self.line, self.stderr);
        self
    }

    /// Standard output.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("`{}`: {cause}\n{}", self.line, self.stderr))
    }
}

pub type Tensors = BTreeMap<String, Vec<f32>>;

/// The second promise's bound in fp32.
pub const BOUND: f64 = 1e-4;

/// The second promise's bound, on each tensor by itself. One that is zero but for rounding is held against the others.
#[track_caller]
pub fn assert_same_tensors(actual: &Tensors, expected: &Tensors) {
    assert_tensors_within(actual, expected, BOUND);
}

/// The same for any relative `bound`.
#[track_caller]
pub fn assert_tensors_within(actual: &Tensors, expected: &Tensors, bound: f64) {
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    let whole = norm(&mut expected.values().flatten().copied());
    assert!(whole > 0.0 && actual.keys().eq(expected.keys()), "there is nothing to compare with");
    for (name, expected) in expected {
        let error = norm(&mut actual[name].iter().zip(expected).map(|(a, e)| a - e));
        let own = norm(&mut expected.iter().copied());
        assert!(error <= bound * (own + 1e-3 * whole), "{name} differs by {error}, of {own} and of {whole} in all");
    }
}

/// The L2 norm of the difference over that of `expected`, across all of its tensors.
#[track_caller]
pub fn relative_error(actual: &Tensors, expected: &Tensors) -> f64 {
    let (mut error, mut norm) = (0.0, 0.0);
    for (name, expected) in expected {
        assert_eq!(actual[name].len(), expected.len(), "{name}");
        for (&a, &e) in actual[name].iter().zip(expected) {
            error += (f64::from(a) - f64::from(e)).powi(2);
            norm += f64::from(e).powi(2);
        }
    }
    assert!(norm > 0.0, "there is nothing to compare with");
    (error / norm).sqrt()
}
