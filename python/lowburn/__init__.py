"""Trains a model inside the memory you give it.

    run = lowburn.train("image", data="photos", batch_size=128, memory="4GiB")
    rows = lowburn.predict(run, "new-photos")

Each function runs the `lowburn` program in a process of its own, so the budget is that process's alone. Every flag of
the command is a keyword: `--max-steps 10` is `max_steps=10`, and `--resume` is `resume=True`.
"""

from ._commands import check, command, encode, evaluate, plan, predict, train
from ._errors import DoesNotFit, Error, Interrupted, UsageError
from ._program import find_program
from ._results import Census, Memory, Plan, Run, Skipped, Suggestion

__all__ = [
    "Census",
    "DoesNotFit",
    "Error",
    "Interrupted",
    "Memory",
    "Plan",
    "Run",
    "Skipped",
    "Suggestion",
    "UsageError",
    "check",
    "command",
    "encode",
    "evaluate",
    "find_program",
    "plan",
    "predict",
    "train",
]
