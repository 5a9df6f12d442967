"""Runs a lowburn command, and keeps its spill file out of the system's file cache, so that its time is the disk's.

python scripts/uncached.py SPILL_FOLDER lowburn train ... --spill SPILL_FOLDER

It needs Linux. Ten times a second it writes the file out and drops its pages.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path


def spill_files(process: int, folder: Path) -> list[Path]:
    """The nameless files in `folder` that `process` or its children have open."""
    own = [link for link in Path(f"/proc/{process}/fd").iterdir() if link.readlink().parent == folder]
    children = Path(f"/proc/{process}/task/{process}/children").read_text(encoding="ascii").split()
    return own + [link for child in children for link in spill_files(int(child), folder)]


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, run = Path(sys.argv[1]).resolve(), subprocess.Popen(sys.argv[2:])
    while run.poll() is None:
        time.sleep(0.1)
        # A file may be closed between being listed and being opened.
        with contextlib.suppress(FileNotFoundError):
            for link in spill_files(run.pid, folder):
                with link.open("rb") as file:
                    os.fdatasync(file)
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    sys.exit(run.returncode)


if __name__ == "__main__":
    main()
