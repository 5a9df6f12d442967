"""What a soak draws from. A draw takes one row of each table."""

import contextlib
import os
import random
import resource
import shutil
import signal
from collections.abc import Callable
from dataclasses import dataclass

from sitting import Sitting

MODELS = "crates/train/tests/fixtures"
PICTURES = "--image-size 16 --batch-size 8 --epochs 3 --val-fraction 0.25"
SENTENCES = "--batch-size 16 --max-tokens 24 --epochs 3 --lr 1e-3"
FRAMES = "--batch-size 2 --epochs 3 --max-frames 5 --warmup 2"
SMALL_NETWORK = "--resnet-groups 2 --image-size 48x24 --voxel-size 1.6 --gaussians 400 --width 16 --blocks 2"

# A task, a model and their flags. A model that is not `scratch:` is a folder in the repository.
JOBS = [
    ("image", "scratch:mobilenetv3_small_050", f"{PICTURES} --optimizer sgd"),
    ("image", "scratch:mobilenetv3_small_050", f"{PICTURES} --batch-norm frozen --mixup 0.8 --ema 0.9"),
    ("text", "scratch:bert-tiny", f"{SENTENCES} --batch-size 64 --optimizer sgd"),
    ("text", f"{MODELS}/text/bert/model", SENTENCES),
    ("text", f"{MODELS}/text/bert/model", f"{SENTENCES} --precision fp16 --lora 2"),
    ("text", f"{MODELS}/text/roberta/model", f"{SENTENCES} --lr 0.1 --epochs 6 --patience 2"),
    ("occupancy", "scratch:resnet18", f"{FRAMES} {SMALL_NETWORK}"),
    ("occupancy", f"{MODELS}/occupancy-v1", FRAMES),
]

# The budget, as a multiple of the job's minimum.
BUDGETS = [1.0, 4.0]


@dataclass(frozen=True)
class Mode:
    """A way to run any job: flags to add, and a command to put in front, such as a launcher of several processes."""

    name: str
    flags: str = ""
    launcher: str = ""


MODES = [
    Mode("one thread", "--threads 1"),
    Mode("two threads", "--threads 2"),
    Mode("spilling", "--threads 2 --spill ."),
]

# mpirun would let a write past the limit of `fill_the_disk` kill the process.
OPEN_MPI = "mpirun --allow-run-as-root --oversubscribe --bind-to none -n {} env --ignore-signal=XFSZ"
if shutil.which("ompi_info"):
    MODES += [
        Mode("two processes that spill", "--threads 1 --spill .", OPEN_MPI.format(2)),
        Mode("three processes", "--threads 1", OPEN_MPI.format(3)),
    ]


@dataclass(frozen=True)
class Mishap:
    """What happens to a run under way, and the exit codes that are right after it if the run has not finished."""

    name: str
    strike: Callable[[Sitting, random.Random], None]
    codes: tuple[int, ...]
    # What of a finished run's result it may itself spoil, until the run is resumed.
    spoils: tuple[str, ...] = ()


def send(number: signal.Signals) -> Callable[[Sitting, random.Random], None]:
    return lambda sitting, rng: sitting.signal(number, rng)


def fill_the_disk(sitting: Sitting, rng: random.Random) -> None:
    """A limit on the size of files makes writes fail part of the way, in a log, a model or a checkpoint."""
    size = int(2 ** rng.uniform(8, 22))
    for process in sitting.workers():
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(process, resource.RLIMIT_FSIZE, (size, size))


def unplug_the_data(sitting: Sitting, _: random.Random) -> None:
    (sitting.folder / "data").rename(sitting.folder / "away")
    sitting.wait()
    (sitting.folder / "away").rename(sitting.folder / "data")


def delete_the_cache(sitting: Sitting, _: random.Random) -> None:
    shutil.rmtree(sitting.folder / "cache", ignore_errors=True)


def damage_the_cache(sitting: Sitting, rng: random.Random) -> None:
    sitting.signal(signal.SIGKILL, rng)
    sitting.wait()
    for path in sorted((sitting.folder / "cache").rglob("*")):
        if path.is_file() and path.stat().st_size > 0 and rng.random() < 0.5:
            content = bytearray(path.read_bytes())
            content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
            path.write_bytes(content)


def damage_the_model(sitting: Sitting, rng: random.Random) -> None:
    sitting.signal(signal.SIGINT, rng)
    sitting.wait()
    for path in (sitting.folder / "run" / "model").glob("*.safetensors"):
        os.truncate(path, 100)


KILLED = (-signal.SIGKILL,)
# A signal that comes before lowburn listens for it ends the process the usual way.
STOPPED = (130, -signal.SIGINT, -signal.SIGTERM)

MISHAPS = [
    Mishap("a kill", send(signal.SIGKILL), KILLED),
    Mishap("Ctrl-C", send(signal.SIGINT), STOPPED),
    Mishap("a request to terminate", send(signal.SIGTERM), STOPPED),
    Mishap("a full disk", fill_the_disk, (1,)),
    Mishap("a missing folder", unplug_the_data, (1,)),
    Mishap("a deleted cache", delete_the_cache, (1,)),
    Mishap("a damaged cache", damage_the_cache, KILLED),
    Mishap("a damaged model", damage_the_model, STOPPED, spoils=("tensors",)),
]
