"""Finds the `lowburn` program, runs it, and passes on its progress and Ctrl-C."""

import codecs
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import IO

from ._errors import DoesNotFit, Error, Interrupted, UsageError

NAME = "lowburn.exe" if sys.platform == "win32" else "lowburn"
ERRORS: dict[int, type[Error]] = {2: UsageError, 3: DoesNotFit}
INTERRUPTED = 130
KEPT_PIECES = 200
"""Of standard error, whose end has the reason for a failure."""


def find_program() -> Path:
    """The program in LOWBURN_BINARY, else the one that was installed with this package, else the one on PATH."""
    if chosen := os.environ.get("LOWBURN_BINARY"):
        return Path(chosen)
    packages = Path(__file__).parent.parent
    installed = metadata.distributions(name="lowburn", path=[str(packages)])
    recorded = [Path(file.locate()) for package in installed for file in package.files or [] if file.name == NAME]
    # `pip install --target` moves the program after it has recorded its place.
    for path in [packages / "bin" / NAME, *recorded, shutil.which(NAME)]:
        if path and Path(path).is_file():
            return Path(path).resolve()
    raise Error("the lowburn program was not found; install lowburn's wheel again, or name it in LOWBURN_BINARY")


@dataclass(frozen=True)
class Outcome:
    """How the program ended."""

    code: int
    output: str
    notes: str
    """The end of standard error."""

    def checked(self) -> str:
        """Standard output, if the command succeeded."""
        if self.code == 0:
            return self.output
        raise ERRORS.get(self.code, Error)(self.reason())

    def reason(self) -> str:
        _, found, message = ("\n" + self.notes.replace("\r", "\n")).rpartition("\nerror: ")
        if not found or self.code not in (1, *ERRORS):
            ending = f"was killed by signal {-self.code}" if self.code < 0 else f"ended with code {self.code}"
            return "\n".join([f"lowburn {ending}. Its last lines were:", *self.notes.splitlines()[-5:]])
        return re.split(r"\n+(?:Usage:|For more information)", message)[0].strip()


def execute(words: Sequence[str], *, quiet: bool) -> Outcome:
    """Runs the program to its end. The first Ctrl-C lets it save, and the second kills it."""
    with tempfile.TemporaryFile() as output:
        with start(words, output) as process:
            assert process.stderr
            relay = Relay(process.stderr, quiet)
            try:
                is_interrupted = wait(process, relay)
            except BaseException:
                process.kill()
                process.wait()
                raise
        if is_interrupted or process.returncode == INTERRUPTED:
            saved = re.search(r'--resume --out "(.*)"', relay.tail())
            raise Interrupted(Path(saved[1]).absolute() if saved else None)
        output.seek(0)
        return Outcome(process.returncode, output.read().decode(), relay.tail())


def start(words: Sequence[str], output: IO[bytes]) -> "subprocess.Popen[bytes]":
    program = find_program()
    variables = {**os.environ, "LOWBURN_STOP_WITH_STDIN": "1"}
    if "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
        variables.setdefault("LOWBURN_PROGRESS", "live")
    try:
        return subprocess.Popen(
            [program, *words],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.PIPE,
            env=variables,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as cause:
        raise Error(f"cannot start {program}: {cause}") from cause


def wait(process: "subprocess.Popen[bytes]", relay: "Relay") -> bool:
    """Returns whether it was interrupted. Closing the program's input asks it to save and stop."""
    assert process.stdin
    try:
        relay.show_all()
        process.wait()
        return False
    except KeyboardInterrupt:
        process.stdin.close()
    relay.show_all()
    process.wait()
    return True


class Relay:
    """Copies the program's standard error to Python's, which a notebook shows in the cell.

    A thread reads, because Ctrl-C does not end a read on Windows. The caller's thread writes, because a notebook tells
    cells apart by their threads.
    """

    def __init__(self, stream: IO[bytes], quiet: bool) -> None:
        self._quiet = quiet
        self._waiting: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._kept: deque[str] = deque(maxlen=KEPT_PIECES)
        self._reader = threading.Thread(target=self._read, args=(stream,), daemon=True)
        self._reader.start()

    def _read(self, stream: IO[bytes]) -> None:
        for text in codecs.iterdecode(iter(lambda: stream.read(1 << 16), b""), "utf-8", "replace"):
            self._kept.append(text)
            self._waiting.put(text)

    def show_all(self) -> None:
        """Returns when the program has closed its end."""
        while self._reader.is_alive() or not self._waiting.empty():
            try:
                text = self._waiting.get(timeout=0.05)
            except queue.Empty:
                continue
            if not self._quiet and sys.stderr:
                print(text, end="", file=sys.stderr, flush=True)

    def tail(self) -> str:
        return "".join(self._kept)
