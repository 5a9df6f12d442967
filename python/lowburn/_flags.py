"""Keywords as the words of a command line. The program alone knows which flags exist, and checks their values."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import TypeAlias

from ._errors import UsageError
from ._program import execute

StrPath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = StrPath | Iterable[StrPath]
Value: TypeAlias = StrPath | float
Flag: TypeAlias = Value | Iterable[Value] | None

PATH_LISTS = ("data", "val")
"""These take a word for each value. Any other list is one word with commas."""


def command_line(start: Sequence[str], flags: Mapping[str, Flag]) -> list[str]:
    """`start` is the command with its task or its model."""
    words = list(start)
    for name, value in flags.items():
        if value is True:
            words.append(spelled(name))
        elif value is False:
            require_switch(start, name)
        elif value is not None:
            words += with_values(name, value)
    return words


def spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def positional(path: Value) -> str:
    """A path or a name that cannot be taken for a flag."""
    text = as_text(path)
    return os.path.join(os.curdir, text) if text.startswith("-") else text


def as_text(value: Value) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def with_values(name: str, value: Value | Iterable[Value]) -> list[str]:
    values: list[Value] = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if not values:
        raise UsageError(f"{name} is an empty list; give it a value, or leave it out")
    if name in PATH_LISTS:
        return [spelled(name), *map(positional, values)]
    unit = "B" if name == "memory" and isinstance(value, Integral) else ""
    return [f"{spelled(name)}={','.join(map(as_text, values))}{unit}"]


def require_switch(start: Sequence[str], name: str) -> None:
    """False leaves a switch out. Any other flag would be dropped unnoticed, as in `augment=False`."""

    def is_switch(name: str) -> bool:
        return execute([*start, spelled(name), "--help"], quiet=True).code == 0

    if not is_switch(name):
        remedy = f"pass no_{name}=True" if is_switch(f"no_{name}") else "check its name, or give it a value"
        raise UsageError(f"{name}=False means nothing, since {spelled(name)} is not a switch; {remedy}")
