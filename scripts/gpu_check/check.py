"""Checks lowburn on this machine's GPU. It needs no Rust and no network; PyTorch, if it is here, runs beside it.

    python3 check.py                        every part, on cuda:0, in under ten minutes
    python3 check.py ops image              some parts
    python3 check.py --device wgpu --small  small jobs, for a software adapter

Compiled kernels are kept, so a part that ran out of time gets further when it is run again.
Results are added to results.txt, and all output to the folder logs.
"""

import argparse
import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from card import Card, Watch

HERE = Path(__file__).resolve().parent
WORK = HERE / "work"
# The most that one part may take of the time that is left, unless it is the last.
PART_SHARE = 0.5
MIB = 1 << 20


@dataclass(frozen=True)
class Job:
    """The flags of one run, and the script and flags of its peer. `{text}` and `{images}` stand for generated data."""

    flags: str
    peer: str
    peer_is: str = "the same job"


HEADLINE = {
    "image": Job(
        "--model scratch:resnet50 --batch-size 128 --image-size 244 --memory 4GiB",
        "image.py --data {images} --model scratch:resnet50 --batch-size 128 --image-size 244 --checkpointing",
        "fp32 with gradient checkpointing",
    ),
    "text": Job(
        "--data {text} --split lines --model scratch:bert-base --batch-size 16 --max-tokens 512 --memory 3GiB",
        "text.py --data {text} --model {model} --batch-size 16 --max-tokens 512",
    ),
    "occupancy": Job(
        "--model scratch:resnet50 --image-size 704x256 --gaussians 25600 --batch-size 8 --memory 3GiB",
        "decoder.py --gaussians 25600",
        "the decoder alone, on one frame",
    ),
}
SMALL = {
    "image": Job(
        "--batch-size 8 --memory 1GiB",
        "image.py --data {images} --model scratch:resnet18 --batch-size 8 --image-size 32",
    ),
    "text": Job(
        "--data {text} --split lines --model scratch:bert-tiny --batch-size 2 --max-tokens 32 --memory 1GiB",
        "text.py --data {text} --model {model} --batch-size 2 --max-tokens 32",
    ),
    "occupancy": Job(
        "--batch-size 1 --gaussians 400 --memory 1GiB", "decoder.py --gaussians 400", "the decoder alone, on one frame"
    ),
}
# For the first step: each task's built-in example. After one such step, the optimizer's momentum is the gradient.
FIRST_STEP = "--batch-size 4 --memory 2GiB --optimizer sgd --weight-decay 0 --clip 0"
FIRST_STEP_TOLERANCE = 1e-3


class Failed(Exception):
    """A part did not pass, for the reason given."""


class Check:
    """Runs commands against the deadline of the current part."""

    def __init__(self, device: str, small: bool, deadline: float) -> None:
        self.device, self.jobs, self.steps = device, SMALL if small else HEADLINE, 3 if small else 8
        self.on_cuda = device.startswith("cuda")
        self.card = Card(int(device.partition(":")[2] or 0)) if self.on_cuda else None
        self.environment = os.environ | {"LOWBURN_CACHE": str(WORK / "cache"), "LOWBURN_TEST_DEVICE": device}
        self.part, self.deadline = "start", deadline

    def run(self, command: list[str], environment: dict[str, str] | None = None) -> str:
        """The standard output of `command`, which must succeed."""
        log = HERE / "logs" / f"{self.part}.log"
        with log.open("a", encoding="utf-8") as file:
            print("$", *command, file=file, flush=True)
            try:
                done = subprocess.run(
                    command,
                    stdout=subprocess.PIPE,
                    stderr=file,
                    encoding="utf-8",
                    errors="replace",
                    env=environment or self.environment,
                    timeout=max(self.deadline - time.monotonic(), 1),
                )
            except subprocess.TimeoutExpired:
                raise Failed(f"out of time; run `check.py {self.part}` again") from None
            file.write(done.stdout)
        if done.returncode != 0:
            last = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1]
            raise Failed(f"{last} (see {log.relative_to(HERE)})")
        return done.stdout

    def train(self, task: str, flags: str, device: str, steps: int) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """The lines of a new run's metrics.jsonl, and its summary."""
        out = run_folder(task, device)
        shutil.rmtree(out, ignore_errors=True)
        more = ["--device", device, "--max-steps", str(steps), "--no-eval", "--out", str(out)]
        self.run([program("lowburn"), "train", task, *self.words(flags), *more])
        lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text(encoding="utf-8").splitlines()]
        return lines, json.loads((out / "summary.json").read_text(encoding="utf-8"))

    def words(self, flags: str) -> list[str]:
        places = {
            "{text}": WORK / "sentences.txt",
            "{images}": next((WORK / "cache" / "examples").glob("image-*"), WORK),
            "{model}": run_folder("text", self.device) / "model",
        }
        return [str(places.get(word, word)) for word in flags.split()]

    def find_device(self) -> str:
        """What lowburn says of the device, if its test kernel runs there."""
        (found,) = json.loads(self.run([program("lowburn"), "doctor", "--json", "--device", self.device]))["devices"]
        if not found["usable"]:
            raise Failed(f"{found['cause']}; {found['remedy']}")
        driver = f", driver {self.card.driver()}" if self.card else ""
        return "\n".join([f"lowburn on {found['name']}{driver}", *found["notes"]])

    def ops(self) -> str:
        """Each kernel against the reference that the CPU's kernel is tested against."""
        return self.run([program("op-tests"), "gpu", "--test-threads", "1"]).strip().splitlines()[-1]

    def first_step(self, task: str) -> str:
        devices = (self.device, "cpu")
        (found,), (expected,) = (self.train(task, FIRST_STEP, device, 1)[0] for device in devices)
        ours, cpus = (first_gradient(run_folder(task, device)) for device in devices)
        error = math.sqrt(sum((a - b) ** 2 for a, b in zip(ours, cpus, strict=True))) / expected["grad_norm"]
        result = f"loss {found['loss']:.6g} (CPU {expected['loss']:.6g}), gradient {error:.1e} from the CPU's"
        if not all(apart <= FIRST_STEP_TOLERANCE for apart in (error, abs(found["loss"] / expected["loss"] - 1))):
            raise Failed(f"{result}: further apart than {FIRST_STEP_TOLERANCE}")
        return result

    def headline(self, task: str) -> str:
        with Watch(self.card) as watch:
            lines, summary = self.train(task, self.jobs[task].flags, self.device, self.steps)
        memory = {key.removesuffix("_bytes"): value // MIB for key, value in summary["memory"].items()}
        result = (
            f"{step_time([line['seconds'] for line in lines])}, {watch}; by lowburn {memory['peak']} MiB, "
            f"planned {memory['planned']}, budget {memory['budget']}; first step {lines[0]['seconds']:.0f} s"
        )
        if max(watch.peak or 0, memory["peak"]) > memory["budget"]:
            raise Failed(f"over budget: {result}")
        return result

    def peer(self, task: str) -> str:
        """A peer that lacks a package, or the memory, says nothing about lowburn, so it fails no part."""
        script, *flags = self.words(self.jobs[task].peer)
        flags += ["--steps", str(self.steps), "--device", "cuda" if self.on_cuda else "cpu"]
        environment = os.environ | {"HF_HUB_OFFLINE": "1"} | (self.card.alone() if self.card else {})
        try:
            with Watch(self.card) as watch:
                output = self.run([sys.executable, str(HERE / "peers" / script), *flags], environment)
        except Failed as cause:
            return f"PyTorch did not run: {cause}"
        seconds = json.loads(output.strip().splitlines()[-1])["seconds"]
        return f"{step_time(seconds)}, {watch} ({self.jobs[task].peer_is}{'' if self.on_cuda else ', on the CPU'})"


def run_folder(task: str, device: str) -> Path:
    return WORK / f"{task}-{device.partition(':')[0]}"


def first_gradient(run: Path) -> Sequence[float]:
    """All numbers of the optimizer's safetensors file, which has the same layout on every device."""
    file = next(run.glob("checkpoint/*/optimizer.safetensors")).read_bytes()
    return array("f", file[8 + int.from_bytes(file[:8], "little") :])


def program(name: str) -> str:
    return str(HERE / (f"{name}.exe" if os.name == "nt" else name))


def step_time(seconds: list[float]) -> str:
    """The first step compiles kernels, and so does the first short batch."""
    return f"{statistics.median(seconds[len(seconds) // 2 :]):.3f} s a step"


def write_sentences() -> None:
    """Sentences of 600 words, so that each reaches any limit of tokens."""
    generator = random.Random(0)
    words = ["".join(generator.choices("aeioubcdlmnprst", k=generator.randint(2, 8))) for _ in range(2000)]
    lines = (" ".join(generator.choices(words, k=600)) + ".\n" for _ in range(256))
    (WORK / "sentences.txt").write_text("".join(lines), encoding="utf-8")


def report(line: str) -> None:
    print(line, flush=True)
    with (HERE / "results.txt").open("a", encoding="utf-8") as file:
        print(line, file=file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="ops, TASK-first-step, TASK or TASK-pytorch [default: all]")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or wgpu")
    parser.add_argument("--small", action="store_true", help="small jobs in place of the headline ones")
    parser.add_argument("--minutes", type=float, default=9.5, help="the time for all parts together")
    flags = parser.parse_args()
    deadline = time.monotonic() + 60 * flags.minutes
    check = Check(flags.device, flags.small, deadline)
    parts: dict[str, Callable[[], str]] = {f"{task}-first-step": partial(check.first_step, task) for task in HEADLINE}
    parts |= {task: partial(check.headline, task) for task in HEADLINE}
    parts |= {"ops": check.ops}
    parts |= {f"{task}-pytorch": partial(check.peer, task) for task in HEADLINE}
    if unknown := [name for name in flags.parts if name not in parts]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(parts)}")

    for folder in (WORK, HERE / "logs"):
        folder.mkdir(exist_ok=True)
    write_sentences()
    try:
        report(check.find_device())
    except Failed as cause:
        report(f"FAILED: {cause}")
        return 1
    failures, names = 0, flags.parts or list(parts)
    for name in names:
        check.part, began = name, time.monotonic()
        check.deadline = deadline if name == names[-1] else began + PART_SHARE * (deadline - began)
        try:
            result = parts[name]()
        except Failed as cause:
            result, failures = f"FAILED: {cause}", failures + 1
        report(f"{name:<21}{result} [{time.monotonic() - began:.0f} s]")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
