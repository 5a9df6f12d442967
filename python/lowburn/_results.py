"""The program's JSON as objects. Each keeps all of it in `raw`, with the keys that the manual lists."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._flags import StrPath


@dataclass(frozen=True)
class Suggestion:
    """A change that lowers the minimum of a job that does not fit."""

    flags: str
    minimum_bytes: int


@dataclass(frozen=True)
class Plan:
    """How a job would fit in its budget."""

    fits: bool
    budget_bytes: int
    planned_bytes: int
    minimum_bytes: int
    """The smallest budget that will do. `memory=` takes it as it is."""
    micro_batch: int
    steps: int
    breakdown: dict[str, int]
    """The planned bytes, by their use."""
    estimated_seconds: float | None
    """For the whole run, if the plan was made with `time=True`."""
    suggestions: list[Suggestion]
    raw: dict[str, Any] = field(repr=False)

    @classmethod
    def _of(cls, raw: dict[str, Any]) -> "Plan":
        names = ["fits", "budget_bytes", "planned_bytes", "minimum_bytes", "micro_batch", "steps", "breakdown"]
        return cls(
            **{name: raw[name] for name in names},
            estimated_seconds=raw.get("estimated_seconds"),
            suggestions=[Suggestion(each["flags"], each["minimum_bytes"]) for each in raw.get("suggestions", [])],
            raw=raw,
        )


@dataclass(frozen=True)
class Skipped:
    """A sample that cannot be used."""

    source: str
    reason: str


@dataclass(frozen=True)
class Census:
    """What would be read, and what skipped."""

    samples: int
    classes: dict[str, int]
    """The samples of each class. Empty for data that has no classes."""
    skipped: list[Skipped]
    raw: dict[str, Any] = field(repr=False)

    @classmethod
    def _of(cls, raw: dict[str, Any]) -> "Census":
        skipped = [Skipped(each["source"], each["reason"]) for each in raw["skipped"]]
        return cls(raw["samples"], raw.get("classes", {}), skipped, raw)


@dataclass(frozen=True)
class Memory:
    """Resident memory on the CPU, and device memory on a GPU."""

    budget_bytes: int
    planned_bytes: int
    peak_bytes: int


@dataclass(frozen=True)
class Run:
    """A run's folder and its summary. It is a path too, so it serves wherever a model is asked for."""

    folder: Path
    task: str
    device: str
    finished: bool
    steps: int
    samples_seen: int
    samples_skipped: int
    memory: Memory
    eval: dict[str, float]
    """The validation scores of the model that was kept. Empty if nothing was scored."""
    warnings: list[str]
    raw: dict[str, Any] = field(repr=False)

    @classmethod
    def open(cls, folder: StrPath) -> "Run":
        """Reads the folder of a run that has finished or was interrupted."""
        raw = json.loads(Path(folder, "summary.json").read_bytes())
        names = ["task", "device", "finished", "steps", "samples_seen", "samples_skipped"]
        return cls(
            folder=Path(folder).absolute(),
            **{name: raw[name] for name in names},
            memory=Memory(*(raw["memory"][f"{name}_bytes"] for name in ["budget", "planned", "peak"])),
            eval=raw.get("eval") or {},
            warnings=raw.get("warnings", []),
            raw=raw,
        )

    @property
    def model(self) -> Path:
        """The folder that timm or sentence-transformers loads."""
        return self.folder / "model"

    @property
    def report(self) -> Path:
        """A page with the curves, the memory and the task's pictures."""
        return self.folder / "report.html"

    def metrics(self) -> list[dict[str, Any]]:
        """A row for each step, and one with `eval` for each evaluation."""
        return [json.loads(line) for line in (self.folder / "metrics.jsonl").read_bytes().splitlines()]

    def __fspath__(self) -> str:
        return os.fspath(self.folder)
