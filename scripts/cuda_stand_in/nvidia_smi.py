#!/usr/bin/env python3
"""The few answers of nvidia-smi that xtask and the GPU check ask for. The memory is what the stand-in has given out."""

import os
import sys
import time
from pathlib import Path


def answer(field: str) -> str:
    if field != "memory.used":
        return "stand-in"
    status = Path(os.environ["MOCK_STATUS"])
    return (status.read_text().strip() if status.exists() else "") or "0"


def main() -> None:
    flags = dict(word.partition("=")[::2] for word in sys.argv[1:])
    if "-L" in flags:
        print(f"GPU 0: {os.environ['MOCK_NAME']}")
        return
    print(answer(flags["--query-gpu"]), flush=True)
    while "--loop-ms" in flags:
        time.sleep(int(flags["--loop-ms"]) / 1000)
        print(answer(flags["--query-gpu"]), flush=True)


if __name__ == "__main__":
    main()
