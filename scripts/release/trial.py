"""Runs a released program as its users would, on this machine or under an emulator."""

import json
import math
import os
import subprocess
import sys
import time
import venv
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from platforms import PLATFORMS, Platform
from program import PACKAGE
from toolchain import TARGET

DIST = Path(os.environ.get("LOWBURN_DIST", TARGET / "dist"))
HOST = next(each for each in PLATFORMS.values() if each.is_host)
BACKENDS = os.environ.get("LOWBURN_FEATURES", HOST.backends)
JOBS = {
    "image": "--model scratch:resnet18 --image-size 32 --batch-size 4 --max-samples 8",
    "text": "--model scratch:bert-tiny --batch-size 4 --max-samples 8 --max-tokens 32",
    "occupancy": "--model scratch:resnet18 --resnet-groups 2 --image-size 48x24 --voxel-size 1.6 --gaussians 400"
    " --width 16 --blocks 2 --batch-size 1 --max-frames 1",
}
"""Tiny models on the generated data."""
FIRST_STEP = "--optimizer sgd --lr 0.01 --weight-decay 0 --clip 0 --max-steps 1 --no-eval"
"""After it, SGD's momentum is the gradient."""
GRADIENT_TOLERANCE = 1e-4


def wheel(platform: Platform) -> Path:
    return DIST / f"lowburn-{PACKAGE['version']}-py3-none-{platform.wheel_tag}.whl"


def released(platform: Platform) -> Path:
    return DIST / f"lowburn-{PACKAGE['version']}-{platform.name}" / platform.program


def fresh_environment(folder: Path) -> Path:
    """Makes a virtual environment, and returns the folder of its programs."""
    venv.create(folder, with_pip=True)
    return folder / ("Scripts" if sys.platform == "win32" else "bin")


@dataclass
class Lowburn:
    """A program, and the folder that it works and keeps its cache in."""

    program: Sequence[str | Path]
    folder: Path
    variables: dict[str, str] = field(default_factory=dict)

    def start(self, line: str, *more: str) -> "subprocess.Popen[str]":
        """`line` is split at spaces, and each of `more` is one word."""
        device = [] if line.startswith("check") else ["--device=cpu", "--threads=2"]
        return subprocess.Popen(
            [*self.program, *line.split(), *more, *device],
            cwd=self.folder,
            env=os.environ | {"LOWBURN_CACHE": "cache"} | self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def run(self, line: str, *more: str, code: int = 0) -> str:
        return finish(self.start(line, *more), code)

    def stepping(self, line: str, run: str) -> "subprocess.Popen[str]":
        """Starts to train into the folder `run`, and returns after the second step."""
        process, log = self.start(line, "--out", run), self.folder / run / "metrics.jsonl"
        while not (log.exists() and b'"step":2' in log.read_bytes()):
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.02)
        return process

    def summary(self, run: str) -> dict[str, Any]:
        return json.loads((self.folder / run / "summary.json").read_bytes())

    def first_gradient(self, task: str, run: str) -> Sequence[float]:
        self.run(f"train {task} {JOBS[task]} {FIRST_STEP} --out {run}")
        file = next((self.folder / run).glob("checkpoint/*/optimizer.safetensors")).read_bytes()
        return array("f", file[8 + int.from_bytes(file[:8], "little") :])


def finish(process: "subprocess.Popen[str]", code: int) -> str:
    printed = process.communicate()[0]
    assert process.returncode == code, printed
    return printed


def assert_same_gradient(emulated: Lowburn, task: str) -> None:
    """This machine's program goes first, so both read the data that it generates."""
    expected = Lowburn([released(HOST)], emulated.folder).first_gradient(task, f"{task}-expected")
    found = emulated.first_gradient(task, f"{task}-found")
    squares = sum((a - b) ** 2 for a, b in zip(found, expected, strict=True))
    error = math.sqrt(squares / sum(value**2 for value in expected))
    print(f"\n{task}: the first gradient is {error:.1e} from that on {HOST.name}")
    assert error < GRADIENT_TOLERANCE
