//! Clippy over the whole workspace, against the dependencies that the tests have already built.
//!
//! `cargo clippy` gives the same verdict, but first checks Burn anew, which takes over ten minutes on two cores. So
//! this runs `cargo build` with xtask as the compiler of the workspace's own crates, and hands each to `clippy-driver`
//! to be checked and not compiled.

use std::{env, ffi::OsString, fs, path::Path, process::Command};

use crate::{
    Result,
    workspace::{Features, cargo_into, run, target},
};

/// Set while Cargo is to call this program as a compiler.
const AS_COMPILER: &str = "LOWBURN_XTASK_IS_CLIPPY";

/// `clippy -D warnings` on every target.
pub(crate) fn workspace() -> Result {
    // The results are empty files, which must not take the place of the real programs.
    let mut command = cargo_into("build", &Features::for_tests(), &target()?.join("clippy"))?;
    command.env("CARGO_BUILD_BUILD_DIR", target()?).env("RUSTC_WORKSPACE_WRAPPER", env::current_exe()?);
    run(command.env(AS_COMPILER, "1").args(["--all-targets", "--keep-going"]))
}

pub(crate) fn is_called_by_cargo() -> bool {
    env::var_os(AS_COMPILER).is_some()
}

/// Stands in for one call of rustc, which is the first of `arguments`. Returns whether it succeeded.
pub(crate) fn check_one(arguments: &[OsString]) -> Result<bool> {
    let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let after = |flag: &str| words.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1].as_str());
    let (Some(name), Some(folder)) = (after("--crate-name"), after("--out-dir")) else {
        // Cargo is only asking about the compiler.
        return Ok(Command::new(&arguments[0]).args(&arguments[1..]).status()?.success());
    };
    let checking = words.iter().map(|word| match word.strip_suffix(".rlib") {
        Some(library) if word.starts_with("lowburn_") => format!("{library}.rmeta"),
        _ if word.starts_with("--emit=") => "--emit=dep-info,metadata".into(),
        _ => word.clone(),
    });
    if !Command::new("clippy-driver").args(checking).args(["-D", "warnings"]).status()?.success() {
        return Ok(false);
    }
    let hash = words.iter().find_map(|word| word.strip_prefix("extra-filename=")).unwrap_or_default();
    let expected = match after("--crate-type") {
        Some("lib") => format!("lib{name}{hash}.rlib"),
        _ => format!("{name}{hash}{}", env::consts::EXE_SUFFIX),
    };
    fs::write(Path::new(folder).join(expected), "")?;
    Ok(true)
}
