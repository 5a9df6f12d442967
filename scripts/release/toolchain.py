"""Cargo and rustc for any platform."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from platforms import Platform

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).absolute()
CROSS = TARGET / "cross"
CARGO = os.environ.get("CARGO", "cargo")


class Failed(Exception):
    """What went wrong, in words for the person who typed the command."""


def run(*words: str | Path, capture: bool = False, cwd: Path = ROOT, **variables: str) -> str:
    """Runs a command that must succeed. With `capture` it returns the standard output."""
    line = [str(word) for word in words]
    try:
        done = subprocess.run(line, cwd=cwd, env=os.environ | variables, stdout=subprocess.PIPE if capture else None)
    except OSError as cause:
        raise Failed(f"cannot start {line[0]}: {cause}") from cause
    if done.returncode != 0:
        raise Failed(f"`{shlex.join(line)}` failed with code {done.returncode}")
    return done.stdout.decode() if capture else ""


def require(program: str, packages: str) -> None:
    if not shutil.which(program):
        raise Failed(f"{program} was not found; on Debian, run `apt-get install {packages}`")


def cargo_messages(platform: Platform, backends: str, verb: str, *flags: str) -> list[dict[str, Any]]:
    """Builds as xtask does, so that this machine's platform shares what the tests have built."""
    features = ",".join(name for name in backends.split(",") if name != "cpu")
    words = [
        CARGO,
        verb,
        "--release",
        "--locked",
        "--workspace",
        "--features",
        features,
        *target_flags(platform),
        *flags,
    ]
    printed = run(*words, "--target-dir", TARGET, "--message-format=json-render-diagnostics", capture=True)
    return [json.loads(line) for line in printed.splitlines()]


def target_flags(platform: Platform) -> list[str]:
    """What Cargo and rustc need to build for `platform`. Its standard library is installed on first use."""
    if platform.is_host:
        return []
    if not Path(run("rustc", "--print", "target-libdir", "--target", platform.triple, capture=True).strip()).is_dir():
        run("rustup", "target", "add", platform.triple)
    return ["--target", platform.triple]
