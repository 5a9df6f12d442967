//! `cargo xtask gpu-check`: packs the binaries and `scripts/gpu_check` for a machine that has a card and no Rust.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{
    Result, machine,
    workspace::{self, Features, cargo, root, target},
};

const USAGE: &str = "\
cargo xtask gpu-check [--features LIST] [--lowburn FILE --op-tests FILE] [--out FOLDER] [--run [FLAGS]]

--features LIST    the backends to build [default: wgpu,cuda]
--lowburn FILE     pack this binary, and build nothing
--op-tests FILE    with it, the unit tests of lowburn-models, built with the wgpu feature
--out FOLDER       where gpu-check/ and gpu-check.tar.xz go [default: the target folder]
--run [FLAGS]      then run the check here; `--run --device wgpu --small` suits a software adapter,
                   and `--run --small --minutes 60` the CUDA stand-in";
const NAME: &str = "gpu-check";
const LARGEST_ARCHIVE: u64 = 60 << 20;
const SCRIPTS: [(&str, &str); 5] = [
    ("gpu_check/check.py", "check.py"),
    ("gpu_check/card.py", "card.py"),
    ("peers/image.py", "peers/image.py"),
    ("peers/text.py", "peers/text.py"),
    ("peers/decoder.py", "peers/decoder.py"),
];

pub(crate) fn run(arguments: &[String]) -> Result {
    let (own, run_with) = match arguments.iter().position(|word| word == "--run") {
        Some(place) => (&arguments[..place], Some(&arguments[place + 1..])),
        None => (arguments, None),
    };
    let (mut features, mut lowburn, mut op_tests, mut out) = ("wgpu,cuda", None, None, None);
    for pair in own.chunks(2) {
        match (pair[0].as_str(), pair.get(1)) {
            ("--features", Some(list)) => features = list,
            ("--lowburn", Some(path)) => lowburn = Some(PathBuf::from(path)),
            ("--op-tests", Some(path)) => op_tests = Some(PathBuf::from(path)),
            ("--out", Some(path)) => out = Some(PathBuf::from(path)),
            ("--help" | "-h", _) => {
                println!("{USAGE}");
                return Ok(());
            }
            (flag, _) => return Err(format!("`{flag}` is unknown, or lacks its value\n\n{USAGE}").into()),
        }
    }
    let programs = match (lowburn, op_tests) {
        (Some(lowburn), Some(op_tests)) => [lowburn, op_tests],
        (None, None) => build(&Features::of(&format!("wgpu,{features}")))?,
        _ => return Err("--lowburn and --op-tests go together".into()),
    };
    let folder = pack(&programs, &out.map_or_else(target, Ok)?)?;
    let Some(flags) = run_with else { return Ok(()) };
    let python = env::var_os("LOWBURN_PYTHON").unwrap_or_else(|| machine::PYTHONS[0].into());
    workspace::run(Command::new(python).arg(folder.join("check.py")).args(flags))
}

/// The `lowburn` binary, and the unit tests of the ops.
fn build(features: &Features) -> Result<[PathBuf; 2]> {
    let lowburn = workspace::build(features, "lowburn")?;
    let mut tests = cargo("test", features)?;
    let built = tests.args(["--lib", "--no-run", "--message-format=json-render-diagnostics"]);
    let built = built.stderr(Stdio::inherit()).output()?;
    let op_tests = String::from_utf8_lossy(&built.stdout).lines().find_map(op_tests_in);
    Ok([lowburn, op_tests.filter(|_| built.status.success()).ok_or("the ops' tests did not build")?])
}

/// The path in one of Cargo's JSON messages, if that announces the test program of lowburn-models.
fn op_tests_in(message: &str) -> Option<PathBuf> {
    let path = message.split_once(r#""executable":""#)?.1.split_once('"')?.0;
    message.contains(r#""name":"lowburn_models""#).then(|| path.replace(r"\\", r"\").into())
}

/// Fills the folder, writes the archive beside it, and returns the folder.
fn pack(programs: &[PathBuf; 2], out: &Path) -> Result<PathBuf> {
    let (folder, archive) = (out.join(NAME), out.join(format!("{NAME}.tar.xz")));
    fs::create_dir_all(folder.join("peers"))?;
    let copy = |from: &Path, name: &str| {
        fs::copy(from, folder.join(name)).map_err(|cause| format!("cannot copy {}: {cause}", from.display()))
    };
    // Named one by one, so that what an earlier check left in the folder stays out of the archive.
    let mut names = Vec::new();
    for (program, name) in programs.iter().zip(["lowburn", "op-tests"]) {
        let name = format!("{name}{}", env::consts::EXE_SUFFIX);
        copy(program, &name)?;
        // Windows has no `strip`, and keeps symbols in another file.
        _ = Command::new("strip").arg(folder.join(&name)).status();
        names.push(name);
    }
    for (script, name) in SCRIPTS {
        copy(&root().join("scripts").join(script), name)?;
        names.push(name.into());
    }
    let mut tar = Command::new("tar");
    tar.arg("-cJf").arg(&archive).arg("-C").arg(out).args(names.iter().map(|name| format!("{NAME}/{name}")));
    workspace::run(&mut tar)?;

    let size = fs::metadata(&archive)?.len();
    if size >= LARGEST_ARCHIVE {
        return Err(format!("{} has {} MiB, over the limit of 60", archive.display(), size >> 20).into());
    }
    println!("Packed {} ({:.1} MiB). On the machine with the card:", archive.display(), size as f64 / 1048576.0);
    println!("    tar -xf {NAME}.tar.xz && python3 {NAME}/check.py");
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::op_tests_in;

    #[test]
    fn the_test_program_is_told_from_the_library_and_from_other_crates() {
        let message =
            |name, program| format!(r#"{{"target":{{"name":"{name}"}},"executable":{program},"fresh":true}}"#);
        assert_eq!(op_tests_in(&message("lowburn_models", r#""C:\\t\\m.exe""#)), Some(r"C:\t\m.exe".into()));
        assert_eq!(op_tests_in(&message("lowburn_models", "null")), None);
        assert_eq!(op_tests_in(&message("lowburn_data", r#""/t/d""#)), None);
    }
}
