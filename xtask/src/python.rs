//! Python environments, made on first use inside the target folder.

use std::{env, fs, path::PathBuf, process::Command};

use crate::{
    Result, machine,
    workspace::{root, run, target},
};

/// An interpreter that has PyTorch and the other peers: `LOWBURN_PYTHON`, else one of our own.
pub(crate) fn with_peers() -> Result<PathBuf> {
    env::var_os("LOWBURN_PYTHON").map_or_else(|| environment("peers"), |python| Ok(python.into()))
}

/// An interpreter that has ruff and mypy.
pub(crate) fn with_linters() -> Result<PathBuf> {
    environment("linters")
}

/// An interpreter that has ONNX Runtime.
pub(crate) fn with_onnx() -> Result<PathBuf> {
    environment("onnx")
}

/// An interpreter that has what `scripts/release` needs.
pub(crate) fn with_release_tools() -> Result<PathBuf> {
    environment("release")
}

/// The Python on the PATH.
pub(crate) fn of_the_system() -> Result<&'static str> {
    let works = |name: &&str| Command::new(name).arg("--version").output().is_ok_and(|out| out.status.success());
    Ok(machine::PYTHONS.iter().copied().find(works).ok_or("this needs Python 3.11 or later on the PATH")?)
}

/// The interpreter of an environment that holds `scripts/requirements-NAME.txt`.
fn environment(name: &str) -> Result<PathBuf> {
    let list = root().join("scripts").join(format!("requirements-{name}.txt"));
    let folder = target()?.join(format!("python-{name}"));
    let (python, installed) = (machine::interpreter(&folder), folder.join("installed.txt"));
    if fs::read(&installed).ok() != Some(fs::read(&list)?) || !python.exists() {
        let system = of_the_system()?;
        eprintln!("Installing {} into {}", list.display(), folder.display());
        run(Command::new(system).args(["-m", "venv"]).arg(&folder))?;
        run(Command::new(&python).args(["-m", "pip", "install", "--quiet", "--requirement"]).arg(&list))?;
        fs::copy(&list, &installed)?;
    }
    Ok(python)
}
