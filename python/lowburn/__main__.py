"""`python -m lowburn`, for where pip's folder of programs is not on PATH."""

import os
import signal
import subprocess
import sys

from ._program import find_program


def main() -> None:
    words = [str(find_program()), *sys.argv[1:]]
    if sys.platform == "win32":
        # Ctrl-C reaches every process of the console. This one must outlive it, so that the program can save.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(words))
    else:
        os.execv(words[0], words)


if __name__ == "__main__":
    main()
