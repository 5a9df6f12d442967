//! `cargo xtask test` and `cargo xtask lint`.

use std::{env, path, process::Command};

use crate::{
    Result, clippy, machine, python,
    workspace::{Features, cargo, plain_cargo, root, run, target},
};

/// The commit whose public interface every later one keeps.
const RELEASED: &str = "7d36c3b";
/// The examples that finish in seconds with no arguments.
const EXAMPLES: [&str; 7] = [
    "stream_images",
    "stream_sentences",
    "stream_frames",
    "gaussian_decoder",
    "own_model",
    "stock_mlp",
    "stock_transformer",
];

/// The module of the tests that need the CUDA stand-in.
const STAND_IN: &str = "stand_in::";
/// That of the tests that need Open MPI.
const PROCESSES: &str = "processes::";

pub(crate) fn test(arguments: &[String]) -> Result {
    let (required, filters): (Vec<_>, Vec<_>) = arguments.iter().partition(|word| *word == "--require-gpu");
    let features = Features::for_tests();
    run(cargo("test", &features)?.arg("--no-run"))?;
    features.remember()?;

    let mut tests = cargo("test", &features)?;
    tests.args(["--no-fail-fast", "--", "--skip", STAND_IN, "--skip", PROCESSES]).args(&filters);
    match env::var_os("LOWBURN_TEST_DATA").filter(|folder| !folder.is_empty()) {
        // Cargo runs each test in its own crate's folder.
        Some(folder) => {
            tests.arg("--include-ignored").env("LOWBURN_TEST_DATA", path::absolute(folder)?);
            tests.env("LOWBURN_ONNX_PYTHON", python::with_onnx()?);
        }
        None => eprintln!("LOWBURN_TEST_DATA is not set, so the tests on real data and hub models are ignored."),
    }
    if required.is_empty() && !machine::has_adapter() {
        eprintln!(
            "There is no Vulkan driver, so the GPU tests are left out. Mesa's software driver is enough for them."
        );
        tests.args(["--skip", "gpu"]);
    }
    if env::var_os("XDG_RUNTIME_DIR").is_none() {
        // Mesa's drivers complain without it.
        tests.env("XDG_RUNTIME_DIR", target()?);
    }
    run(&mut tests)?;
    test_in_processes(&features, &filters, !required.is_empty())?;
    test_on_the_stand_in(&features, &filters, !required.is_empty())?;

    for name in EXAMPLES.into_iter().filter(|_| filters.is_empty()) {
        eprintln!("Running the example {name}");
        let mut example = Command::new(target()?.join("release").join("examples").join(name));
        run(example.current_dir(target()?).env("LOWBURN_CACHE", target()?.join("example-cache")))?;
    }
    Ok(())
}

/// These show as ignored unless Open MPI is installed, or is `required`.
fn test_in_processes(features: &Features, filters: &[&String], required: bool) -> Result {
    let own: Vec<_> = filters.iter().filter(|filter| filter.starts_with("processes")).collect();
    if own.is_empty() && !filters.is_empty() {
        return Ok(());
    }
    let mut tests = cargo("test", features)?;
    tests.args(["--test", "lowburn", "--"]).args(&own).args(own.is_empty().then_some(PROCESSES));
    if own.is_empty() {
        tests.args(["--skip", "exhaustive"]);
    }
    if required || has_open_mpi() {
        tests.arg("--include-ignored");
    } else {
        eprintln!("Open MPI's mpirun was not found, so the tests of several processes are ignored.");
    }
    run(&mut tests)
}

fn has_open_mpi() -> bool {
    let version = Command::new("mpirun").arg("--version").output();
    version.is_ok_and(|version| String::from_utf8_lossy(&version.stdout).contains("Open MPI"))
}

/// Its tests show as ignored unless it has been prepared, or is `required`.
fn test_on_the_stand_in(features: &Features, filters: &[&String], required: bool) -> Result {
    let own: Vec<_> = filters.iter().filter(|filter| filter.starts_with("stand_in")).collect();
    if own.is_empty() && !filters.is_empty() {
        return Ok(());
    }
    let cache = target()?.join("cuda-stand-in");
    let mut tests = cargo("test", features)?;
    tests
        .args(["--test", "lowburn", "--"])
        .args(&own)
        .args(own.is_empty().then_some(STAND_IN))
        .env("MOCK_CACHE", &cache);
    if own.is_empty() {
        tests.args(["--skip", "stand_in::exhaustive"]);
    }
    if !required && !has_open_mpi() {
        tests.args(["--skip", "stand_in::nccl"]);
    }
    if required || cache.join("prepared").exists() {
        tests.arg("--include-ignored");
    } else {
        eprintln!("The CUDA stand-in's tests are ignored until `scripts/cuda_stand_in/run.py prepare` has been run.");
    }
    run(&mut tests)
}

pub(crate) fn lint() -> Result {
    run(plain_cargo().args(["fmt", "--all", "--check"]))?;
    let python = python::with_linters()?;
    for tool in [&["ruff", "check"][..], &["ruff", "format", "--check"], &["mypy"]] {
        run(Command::new(&python).current_dir(root().join("scripts")).arg("-m").args(tool).arg("."))?;
        run(Command::new(&python).current_dir(root()).arg("-m").args(tool).arg("python"))?;
    }
    let denied = ["--", "-D", "warnings"];
    clippy::workspace()?;
    public_interface()?;
    // The bare trainer: no task, no command line and no GPU.
    let bare = ["clippy", "--release", "--locked", "--package", "lowburn-train", "--no-default-features"];
    run(plain_cargo().args(bare).arg("--target-dir").arg(target()?).args(["--lib", "--examples"]).args(denied))
}

/// Holds the libraries against the release, if `cargo-semver-checks` is installed.
fn public_interface() -> Result {
    if !plain_cargo().args(["semver-checks", "--version"]).output().is_ok_and(|output| output.status.success()) {
        eprintln!("cargo-semver-checks is not installed, so only the released example checks the public interface.");
        return Ok(());
    }
    let against = ["--baseline-rev", RELEASED, "--release-type", "minor", "--default-features"];
    let libraries = ["lowburn-data", "lowburn-models", "lowburn-train"].map(|name| ["--package", name]);
    run(plain_cargo().arg("semver-checks").args(against).args(libraries.as_flattened()))
}
