"""`run.py CARD python3 recompile.py KEY...`: compiles and loads for this card the kernels that a trace named."""

import os
import sys
from pathlib import Path

from selftest import enter_context, load_source


def main() -> None:
    enter_context()
    for key in sys.argv[1:]:
        source = (Path(os.environ["MOCK_KERNELS"]) / f"{key.partition('-')[0]}.cu").read_text()
        if load_source(source)[0] != 0:
            sys.exit(f"{key} does not load")


if __name__ == "__main__":
    main()
