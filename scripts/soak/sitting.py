"""One start of lowburn, and what it leaves in its run folder."""

import contextlib
import hashlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

# A sitting takes seconds. One that takes this long has hung.
PATIENCE_SECONDS = 300


class Sitting:
    """A command that runs in `folder`, with its cache in `cache` there."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.folder = folder
        self.is_launched = command[0] == "mpirun"
        self.code: int | None = None
        self.peak_bytes = 0
        self.said = ""
        self.deadline = time.monotonic() + PATIENCE_SECONDS
        # Python ignores SIGXFSZ. The child inherits that, so a write past its limit fails as one on a full disk does.
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"LOWBURN_CACHE": str(folder / "cache")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            restore_signals=False,
            start_new_session=True,
            text=True,
        )
        self.pid = self.process.pid

    def workers(self) -> list[int]:
        """The processes of lowburn itself: the command's, or those that its launcher has started and that still run."""
        if not self.is_launched:
            return [self.pid]
        return [int(child) for child in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()]

    def signal(self, number: signal.Signals, rng: random.Random) -> None:
        """Of several processes, any one gets it."""
        if workers := self.workers():
            with contextlib.suppress(ProcessLookupError):
                os.kill(rng.choice(workers), number)

    def has_ended(self) -> bool:
        """The process stays to be waited for, so its id cannot pass to another."""
        if time.monotonic() > self.deadline:
            for process in {*self.workers(), self.pid}:
                os.kill(process, signal.SIGKILL)
            raise TimeoutError(f"lowburn has not ended in {PATIENCE_SECONDS} seconds")
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def reach(self, steps: int) -> None:
        """Returns once the run has logged so many steps, or has ended."""
        while len(step_lines(self.folder)) < steps and not self.has_ended():
            time.sleep(0.01)

    def wait(self) -> None:
        if self.code is not None:
            return
        while not self.has_ended():
            time.sleep(0.02)
        _, status, usage = os.wait4(self.pid, 0)
        self.code = self.process.returncode = os.waitstatus_to_exitcode(status)
        if self.is_launched and self.code == 128 + signal.SIGKILL:
            self.code = -signal.SIGKILL
        self.peak_bytes = usage.ru_maxrss * 1024
        self.said = self.process.communicate()[0]


def step_lines(folder: Path) -> list[str]:
    path = folder / "run" / "metrics.jsonl"
    return [line for line in path.read_text().split("\n")[:-1] if '"eval"' not in line] if path.exists() else []


def logged_steps(folder: Path) -> list[tuple[int, int, float]]:
    return [(line["step"], line["samples"], line["loss"]) for line in map(json.loads, step_lines(folder))]


def result(folder: Path) -> dict[str, Any]:
    """All of a finished run that must not depend on what happened to it."""
    run = folder / "run"
    summary = json.loads((run / "summary.json").read_text())
    keys = ["finished", "steps", "samples_seen", "samples_skipped", "model_step", "eval"]
    last = run / "checkpoint" / f"step-{summary['steps']:08}"
    tensors = sorted([*last.glob("*.safetensors"), *run.glob("model*/*.safetensors")])
    return {key: summary[key] for key in keys} | {
        "log": logged_steps(folder),
        "tensors": {str(path.relative_to(run)): digest(path) for path in tensors},
    }


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
