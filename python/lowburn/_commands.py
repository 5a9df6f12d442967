"""The commands. Each takes any flag of the program as a keyword, and `quiet=True` to show no progress."""

import csv
import io
import json
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from ._errors import DoesNotFit, Error, UsageError
from ._flags import Flag, Paths, StrPath, as_text, command_line, positional
from ._program import execute
from ._results import Census, Plan, Run

Task: TypeAlias = Literal["image", "text", "occupancy"]
Row: TypeAlias = dict[str, Any]

_PROCESS_COUNTS = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]


def _require_one_process(verb: str) -> None:
    """Of several processes only the first is told the result."""
    if next((os.environ[name] for name in _PROCESS_COUNTS if name in os.environ), "1") != "1":
        raise UsageError(f'{verb}() returns no result in several processes; call lowburn.command("{verb}", ...)')


def command(*words: StrPath, quiet: bool = False, **flags: Flag) -> str:
    """Runs any command, as in `command("doctor", json=True)`, and returns what it prints as its result."""
    return execute(command_line([as_text(word) for word in words], flags), quiet=quiet).checked()


def train(task: Task, data: Paths | None = None, *, quiet: bool = False, **flags: Flag) -> Run:
    """Trains a model. Without `data` it is a small one, on generated data.

    Raises DoesNotFit before anything is loaded if `memory` is too little. Ctrl-C, or a notebook's stop button, saves at
    the end of the step and raises Interrupted; `resume=True` goes on from there.
    """
    _require_one_process("train")
    printed = command("train", task, quiet=quiet, data=data, **flags)
    model = printed.rpartition("\nModel: ")[2].splitlines()[0]
    return Run.open(Path(model).parent)


def plan(task: Task, data: Paths | None = None, *, quiet: bool = False, **flags: Flag) -> Plan:
    """How `train` would fit the same job, also if it would not. `time=True` runs a few steps to estimate its length."""
    _require_one_process("plan")
    outcome = execute(command_line(["plan", task], {**flags, "data": data, "json": True}), quiet=quiet)
    try:
        outcome.checked()
    except DoesNotFit:
        if not outcome.output:
            raise
    return Plan._of(json.loads(outcome.output))


def check(task: Task, data: Paths, *, quiet: bool = False, **flags: Flag) -> Census:
    """What `train` would read, and what it would skip and why."""
    return Census._of(json.loads(command("check", task, quiet=quiet, data=data, json=True, **flags)))


def evaluate(model: StrPath, data: Paths, *, quiet: bool = False, **flags: Flag) -> dict[str, float]:
    """The scores of a run, a model folder or a Hugging Face id, by their names."""
    return dict(json.loads(command("eval", positional(model), quiet=quiet, data=data, json=True, **flags)))


@overload
def predict(model: StrPath, data: Paths, *, out: None = None, quiet: bool = False, **flags: Flag) -> list[Row]: ...
@overload
def predict(model: StrPath, data: Paths, *, out: StrPath, quiet: bool = False, **flags: Flag) -> Path: ...
def predict(
    model: StrPath, data: Paths, *, out: StrPath | None = None, quiet: bool = False, **flags: Flag
) -> list[Row] | Path:
    """A row for each sample, as `pandas.DataFrame` takes them. With `out` they go there, and its path is returned.

    Images have `path`, `label` and `confidence`; text has `text` and `embedding`; frames have their voxels by class.
    """
    printed = command("predict", positional(model), quiet=quiet, data=data, out=out, **flags)
    if out is not None:
        return Path(out).absolute()
    if printed.startswith("{"):
        return [json.loads(line) for line in printed.split("\n") if line]
    rows = csv.DictReader(io.StringIO(printed, newline=""))
    return [{column: cell_value(column, cell) for column, cell in row.items()} for row in rows]


def cell_value(column: str, cell: str) -> str | float:
    if column.startswith(("path", "label", "scene", "token")):
        # The apostrophe keeps a spreadsheet from running the cell.
        return re.sub(r"^'(?=[-=+@\t\r])", "", cell)
    return float(cell) if column.startswith("confidence") else int(cell) if cell.isdecimal() else cell


def encode(
    model: StrPath, sentences: str | Iterable[str], *, quiet: bool = False, **flags: Flag
) -> NDArray[np.float32]:
    """The embeddings of `sentences`, a row for each and in their order. A single string gives a single vector.

    Each call loads the model, so pass many sentences at once.
    """
    with tempfile.TemporaryDirectory() as folder:
        table, array = Path(folder, "sentences.jsonl"), Path(folder, "embeddings.npy")
        count = write_sentences([sentences] if isinstance(sentences, str) else sentences, table)
        predict(model, table, out=array, quiet=quiet, column="text", **flags)
        embeddings: NDArray[np.float32] = np.load(array)
    if len(embeddings) != max(count, 1):
        raise Error(f"{count} sentences gave {len(embeddings)} embeddings; leave out {', '.join(flags)}")
    return embeddings[0] if isinstance(sentences, str) else embeddings[:count]


def write_sentences(sentences: Iterable[str], path: Path) -> int:
    """Returns their number. If that is 0 a row is written all the same, to learn the embeddings' width from."""
    count = 0
    with path.open("w", encoding="ascii") as file:
        for count, sentence in enumerate(sentences, start=1):
            if not isinstance(sentence, str):
                raise TypeError(f"sentence {count} is {sentence!r}, not a string; drop it, or replace it")
            print(json.dumps({"text": sentence}), file=file)
        if count == 0:
            print(json.dumps({"text": "width"}), file=file)
    return count
