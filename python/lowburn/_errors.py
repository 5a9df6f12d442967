"""What the program's exit codes become."""

import re
from pathlib import Path


class Error(Exception):
    """A command failed. The message has the cause and the next step."""


class UsageError(Error, ValueError):
    """A keyword is unknown, or its value is wrong."""


class DoesNotFit(Error):
    """The job needs more than its budget. Nothing was loaded or written."""

    @property
    def minimum(self) -> str | None:
        """The smallest `memory=` that will do, such as "248MiB". None if no budget would on this device."""
        offer = re.search(r"--memory (\S+) will do", str(self))
        return offer[1] if offer else None


class Interrupted(KeyboardInterrupt):
    """A command was stopped. Like any Ctrl-C, it passes through `except Exception`."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(*([f"saved; to go on, call train with resume=True, out={str(folder)!r}"] if folder else []))
        self.folder = folder
        """The run's folder, if a checkpoint was saved on the way out."""
