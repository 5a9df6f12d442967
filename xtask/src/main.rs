//! The project's chores. It depends on nothing, so it starts at once.

mod checks;
mod clippy;
mod gpu_check;
mod machine;
mod nvrtc;
mod python;
mod workspace;

use std::{env, ffi::OsString, process::ExitCode};

use workspace::{Features, replace_with};

/// What went wrong, in words for the person who typed the command.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
cargo xtask train image|text|occupancy [FLAGS]   build for this machine's hardware, and run `lowburn train`
cargo xtask run COMMAND [FLAGS]                  the same for any other command of `lowburn`
cargo xtask test [--require-gpu] [FILTER]        run the tests, the examples and the doc tests
cargo xtask lint                                 rustfmt, clippy, ruff and mypy
cargo xtask bench [image|text|occupancy] [FLAGS] time and memory beside PyTorch's
cargo xtask gpu-check [FLAGS]                    pack the checks for a machine with an NVIDIA card
cargo xtask dist [PLATFORM...] [FLAGS]           build wheels and archives, and try them

LOWBURN_FEATURES (such as `wgpu,cuda`, or `cpu`) overrides the features that the hardware suggests.";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    if clippy::is_called_by_cargo() {
        let passed = clippy::check_one(&arguments).inspect_err(|cause| eprintln!("error: cannot run clippy: {cause}"));
        return ExitCode::from(u8::from(!passed.unwrap_or(false)));
    }
    let rest = arguments.get(1..).unwrap_or_default();
    let words: Vec<String> = rest.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let result = match arguments.first().and_then(|chore| chore.to_str()) {
        Some("train") => lowburn(&arguments),
        Some("run") => lowburn(rest),
        Some("test") => checks::test(&words),
        Some("lint") => checks::lint(),
        Some("bench") => bench(rest),
        Some("gpu-check") => gpu_check::run(&words),
        Some("dist") => dist(rest),
        Some("help" | "-h" | "--help") => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    result.inspect_err(|cause| eprintln!("error: {cause}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn lowburn(arguments: &[OsString]) -> Result {
    let features = Features::for_this_machine();
    let program = workspace::build(&features, "lowburn")?;
    if features.has("cuda") {
        nvrtc::fetch_if_missing(&program, arguments);
    }
    replace_with(std::process::Command::new(program).args(arguments))
}

fn bench(arguments: &[OsString]) -> Result {
    let features = Features::for_this_machine();
    let (lowburn, bench) = (workspace::build(&features, "lowburn")?, workspace::build(&features, "lowburn-bench")?);
    let mut command = std::process::Command::new(bench);
    command.arg("--lowburn").arg(lowburn).arg("--python").arg(python::with_peers()?);
    replace_with(command.arg("--peers").arg(workspace::root().join("scripts").join("peers")).args(arguments))
}

/// The work is in Python, as are the tools that link, pack and try a wheel.
fn dist(arguments: &[OsString]) -> Result {
    let mut command = workspace::outside_cargo(python::with_release_tools()?);
    command.arg(workspace::root().join("scripts").join("release").join("release.py")).args(arguments);
    replace_with(command.env("CARGO_TARGET_DIR", workspace::target()?))
}
