//! Runs Cargo on the workspace, always in the same way: any change of profile or features would rebuild Burn.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Result, machine};

/// In the target folder: the features of the last build.
const BUILT: &str = "lowburn-features";

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Cargo's target folder, however it was chosen. This program is `TARGET/debug/xtask`.
pub(crate) fn target() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).ok_or("run this as `cargo xtask`")?.to_owned())
}

/// The Cargo features that choose backends.
pub(crate) struct Features(Vec<String>);

impl Features {
    /// From a list such as `wgpu,cuda`.
    pub(crate) fn of(list: &str) -> Self {
        Self(list.split([',', ' ', '\n']).filter(|name| !["", "cpu"].contains(name)).map(String::from).collect())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|feature| feature == name)
    }

    /// Every backend, as users with a card have them.
    pub(crate) fn for_tests() -> Self {
        Self::of("wgpu,cuda")
    }

    /// What the hardware can use, or those of the last build if they include it.
    pub(crate) fn for_this_machine() -> Self {
        if let Ok(list) = env::var("LOWBURN_FEATURES") {
            return Self::of(&list);
        }
        // wgpu also stands in for CUDA where there is a driver and no NVRTC.
        let wanted = Self::of(match (machine::has_nvidia_driver(), machine::has_graphics_card()) {
            (true, _) => "wgpu,cuda",
            (false, true) => "wgpu",
            (false, false) => "cpu",
        });
        let built = target().ok().and_then(|target| fs::read_to_string(target.join(BUILT)).ok());
        built.map(|list| Self::of(&list)).filter(|built| wanted.0.iter().all(|name| built.has(name))).unwrap_or(wanted)
    }

    /// Notes that the target folder holds a build with these features.
    pub(crate) fn remember(&self) -> Result {
        Ok(fs::write(target()?.join(BUILT), self.0.join(","))?)
    }
}

/// `cargo` in the workspace's root.
pub(crate) fn plain_cargo() -> Command {
    let mut command = outside_cargo(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    command
}

/// `program`, as if it were started from a shell.
pub(crate) fn outside_cargo(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // `cargo run` sets these for this program, and a build script that watches one would run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

/// `cargo VERB` for the whole workspace, in its one profile.
pub(crate) fn cargo(verb: &str, features: &Features) -> Result<Command> {
    cargo_into(verb, features, &target()?)
}

/// The same into another target folder.
pub(crate) fn cargo_into(verb: &str, features: &Features, target: &Path) -> Result<Command> {
    let mut command = plain_cargo();
    command.args([verb, "--release", "--locked", "--workspace", "--features", &features.0.join(",")]);
    command.arg("--target-dir").arg(target);
    Ok(command)
}

/// Builds the binary called `name`, and returns its path.
pub(crate) fn build(features: &Features, name: &str) -> Result<PathBuf> {
    let program = target()?.join("release").join(format!("{name}{}", env::consts::EXE_SUFFIX));
    if !program.exists() {
        let backends = if features.0.is_empty() { "the CPU alone".into() } else { features.0.join(", ") };
        eprintln!("Building {name} for {backends}. A first build compiles Burn: up to half an hour on two cores.");
    }
    run(cargo("build", features)?.args(["--bin", name]))?;
    features.remember()?;
    Ok(program)
}

/// Runs `command` to its end; it is an error unless it succeeds.
pub(crate) fn run(command: &mut Command) -> Result {
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy());
    let line = words.collect::<Vec<_>>().join(" ");
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("`{line}` failed ({status})").into()),
        Err(cause) => Err(format!("cannot start `{line}`: {cause}").into()),
    }
}

/// Ends this program as `command` ends, leaving Ctrl-C to it.
pub(crate) fn replace_with(command: &mut Command) -> Result {
    let cause = machine::hand_over(command);
    Err(format!("cannot start {}: {cause}", command.get_program().display()).into())
}
