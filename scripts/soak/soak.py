"""Draws a job, a budget and a mishap, lets the mishap strike, resumes, and compares with an undisturbed run.

    python3 scripts/soak/soak.py target/release/lowburn --draws 10

No process may pass its budget or report success falsely, and the run must end in the same weights, model and log. The
seed and a draw's number decide all but the exact moment of the strike. It needs Linux, and no package or network.
Where Open MPI is installed, some draws run in several processes.
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from draws import BUDGETS, JOBS, MISHAPS, MODES, Mishap, Mode
from sitting import Sitting, result

REPOSITORY = Path(__file__).resolve().parents[2]
PICTURES_A_CLASS = 8
SENTENCES = 200


class Broken(Exception):
    """A promise that did not hold."""


@dataclass(frozen=True)
class Setup:
    job: tuple[str, str, str]
    mode: Mode
    budget: float


@dataclass
class Undisturbed:
    command: list[str]
    budget_bytes: int
    result: dict[str, Any]


class Soak:
    def __init__(self, lowburn: Path, work: Path) -> None:
        self.lowburn = str(lowburn.resolve())
        self.work = work
        self.undisturbed: dict[Setup, Undisturbed] = {}
        self.generating = threading.Lock()

    def data(self, task: str) -> Path:
        """A part of the data that lowburn generates for its own example."""
        folder = self.work / task
        if not folder.exists():
            succeed(Sitting([self.lowburn, "plan", task, "--device", "cpu"], self.work))
            next((self.work / "cache" / "examples").glob(f"{task}-*")).rename(folder)
            for pictures in folder.iterdir() if task == "image" else []:
                for extra in sorted(pictures.iterdir())[PICTURES_A_CLASS:]:
                    extra.unlink()
            for text in folder.glob("*.txt"):
                text.write_text("".join(text.read_text().splitlines(keepends=True)[:SENTENCES]))
        return folder

    def fresh_folder(self, task: str) -> Path:
        folder = self.work / f"draw-{threading.get_native_id()}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with self.generating:
            (folder / "data").symlink_to(self.data(task))
        return folder

    def reference(self, setup: Setup) -> Undisturbed:
        if setup not in self.undisturbed:
            task, model, flags = setup.job
            model = model if model.startswith("scratch:") else str(REPOSITORY / model)
            job = [task, "--data", "data", "--model", model, "--device", "cpu", *flags.split()]
            job += setup.mode.flags.split()
            folder = self.fresh_folder(task)
            program = [*setup.mode.launcher.split(), self.lowburn]
            said = succeed(Sitting([*program, "plan", *job, "--json"], folder)).said
            minimum = json.JSONDecoder().raw_decode(said, said.index("{\n"))[0]["minimum_bytes"]
            budget = int(minimum * setup.budget)
            command = [*program, "train", *job, "--memory", f"{budget}B", "--out", "run"]
            check_budget(succeed(Sitting(command, folder)), budget)
            self.undisturbed[setup] = Undisturbed(command, budget, result(folder))
        return self.undisturbed[setup]

    def draw(self, setup: Setup, mishap: Mishap, rng: random.Random) -> str:
        """Returns how the struck sitting ended."""
        expected = self.reference(setup)
        folder = self.fresh_folder(setup.job[0])
        command = expected.command + rng.choice([[], ["--checkpoint-every", "2"], ["--checkpoint-every", "5"]])
        struck = Sitting(command, folder)
        # Before the first step a launcher may not have started its processes.
        struck.reach(rng.randrange(struck.is_launched, expected.result["steps"] + 1))
        time.sleep(rng.uniform(0, 0.03))
        mishap.strike(struck, rng)
        struck.wait()
        check_budget(struck, expected.budget_bytes)
        if struck.code not in (0, *mishap.codes) or "panicked" in struck.said:
            raise Broken(f"it ended with {struck.code}:\n{struck.said}")
        if struck.code == 0:
            compare(result(folder), expected.result, f"it reported success:\n{struck.said}", mishap.spoils)
        resumed = succeed(Sitting([*command, "--resume"], folder))
        check_budget(resumed, expected.budget_bytes)
        compare(result(folder), expected.result, f"it said:\n{struck.said}\nand on resuming:\n{resumed.said}")
        return f"exit {struck.code}"

    def passes(self, seed: int, number: int) -> bool:
        """Makes one draw, and prints how it went."""
        rng = random.Random(f"{seed} {number}")
        setup = Setup(rng.choice(JOBS), rng.choice(MODES), rng.choice(BUDGETS))
        # The mishaps take turns, so that a short soak has them all.
        mishap = MISHAPS[number % len(MISHAPS)]
        try:
            outcome, passed = self.draw(setup, mishap, rng), True
        except (Broken, TimeoutError) as failure:
            outcome, passed = f"FAILED: {failure}", False
        task, model, _ = setup.job
        what = f"{task} {model.split('fixtures/')[-1]}, {setup.mode.name}, {setup.budget:g} times the minimum"
        print(f"{number}: {what}, {mishap.name}: {outcome}\n", end="", flush=True)
        return passed


def succeed(sitting: Sitting) -> Sitting:
    sitting.wait()
    if sitting.code != 0:
        raise Broken(f"{sitting.process.args!r} ended with {sitting.code}:\n{sitting.said}")
    return sitting


def check_budget(sitting: Sitting, budget: int) -> None:
    if sitting.peak_bytes > budget:
        raise Broken(f"a peak of {sitting.peak_bytes} bytes in a budget of {budget}:\n{sitting.said}")


def compare(found: dict[str, Any], expected: dict[str, Any], context: str, but: tuple[str, ...] = ()) -> None:
    for key in expected:
        if key not in but and found[key] != expected[key]:
            raise Broken(f"`{key}` is {found[key]}, and undisturbed {expected[key]}; {context}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lowburn", type=Path, help="the program to soak")
    parser.add_argument("--draws", type=int, default=10, help="how many (default: 10)")
    parser.add_argument("--first", type=int, default=0, help="the number of the first, to repeat one that failed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--work", type=Path, help="a folder on a disk, since some draws spill (default: the temporary one)"
    )
    parser.add_argument("--at-once", type=int, default=os.cpu_count(), help="draws (default: one for each core)")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="lowburn-soak-", dir=options.work) as work,
        ThreadPoolExecutor(options.at_once) as pool,
    ):
        soak = Soak(options.lowburn, Path(work).resolve())
        numbers = range(options.first, options.first + options.draws)
        failures = sum(not passed for passed in pool.map(lambda number: soak.passes(options.seed, number), numbers))
    print(f"{failures} of {options.draws} draws failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
