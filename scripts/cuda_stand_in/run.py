#!/usr/bin/env python3
"""Runs a command on a stand-in for an NVIDIA card. No figure from it is a card's.

    run.py gtx1650|rtx3060|a6000|h100 COMMAND...
    run.py prepare                                  fetches NVIDIA's NVRTC wheels, which is all that needs a network

NVIDIA's own NVRTC compiles each kernel for the card, and the kernel's source then runs on the host. What a card would
refuse is printed as `mock: FAULT`, and counts are printed at the end. It needs x86-64 Linux, gcc, g++ and pip.

    MOCK_COMPUTE=0        compile and check every launch, but run none: for jobs of real size
    MOCK_STEPS=FILE       print the counts whenever FILE grows (a run's metrics.jsonl)
    MOCK_STOP=N           with MOCK_STEPS, end the process after step N, before it saves
    MOCK_TRACE=1          name each kernel that is compiled or launched
    MOCK_TOOLKIT=12.8     another NVRTC than the card's: 11.7, 12.8, 13.0 or none
    MOCK_CUBLAS=1         offer a plain cuBLAS, or with 0 none
    MOCK_SERIAL=7         let several processes share one card; without it each has its own, and NCCL joins them
    MOCK_DRIVER=12040     another driver; each field of `Card` can be set in this way
    MOCK_LARGEST=MIB      refuse larger allocations, such as the arena; each tensor then has guard pages of its own
    MOCK_REFUSE=N         refuse the Nth allocation
    MOCK_REFUSE_LAUNCH=N  refuse the Nth launch, as a driver does that has no room for a kernel
    MOCK_SWEEP=S          with MOCK_STEPS, refuse the Nth of step 2, the (N + S)th of step 3, and so on
    MOCK_SEARCH=1         put the libraries among Python's packages, and do not tell lowburn where they are
    MOCK_CACHE=FOLDER     where toolkits and kernels are kept [default: cuda-stand-in in the target folder]
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from kernel import HOST_FLAGS

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or HERE.parents[1] / "target")
CACHE = Path(os.environ.get("MOCK_CACHE") or TARGET / "cuda-stand-in").resolve()
WHEELS = {
    "11.7": "nvidia-cuda-nvrtc-cu11==11.7.99",
    "12.8": "nvidia-cuda-nvrtc-cu12==12.8.93",
    "13.0": "nvidia-cuda-nvrtc==13.0.88",
}


@dataclass(frozen=True)
class Card:
    """`threads` run at once on each processor. `shared` is in bytes; `memory`, and what others have `taken`, in MiB."""

    name: str
    architecture: int
    processors: int
    threads: int
    shared: int
    memory: int
    taken: int
    driver: int
    toolkit: str
    cublas: int


CARDS = {
    "gtx1650": Card("NVIDIA GeForce GTX 1650", 75, 14, 1024, 65536, 4096, 800, 12080, "12.8", 0),
    "rtx3060": Card("NVIDIA GeForce RTX 3060 Laptop GPU", 86, 30, 1536, 101376, 6144, 1000, 11070, "11.7", 1),
    "a6000": Card("NVIDIA RTX A6000", 86, 84, 1536, 101376, 48676, 300, 12080, "12.8", 1),
    "h100": Card("NVIDIA H100 80GB HBM3", 90, 132, 2048, 232448, 81080, 530, 13000, "13.0", 1),
}


def kept(name: str, fill: Callable[[Path], None], sources: tuple[str, ...] = ()) -> Path:
    """A folder of the cache, filled anew if a file that matches `sources` has changed. It appears whole."""
    content = b"".join(path.read_bytes() for pattern in sources for path in sorted(HERE.glob(pattern)))
    folder = CACHE / (f"{name}-{hashlib.sha256(content).hexdigest()[:12]}" if sources else name)
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            draft = Path(scratch) / "draft"
            draft.mkdir()
            fill(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return folder


def toolkit(version: str) -> Path:
    def install(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", str(folder), WHEELS[version]], check=True)

    return kept(f"toolkit-{version}", install)


def build_libraries(folder: Path) -> None:
    """The driver, NCCL, and NVRTC and cuBLAS for each major version, laid out as their wheels are."""

    def build(path: Path, *inputs: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-O3", "-shared", "-fPIC", "-Wno-unused-result", "-Wl,-z,nodelete", f"-Wl,-soname,{path.name}"]
        subprocess.run(["gcc", *flags, *map(str, inputs), "-o", str(path)], check=True)

    driver = folder / "driver" / "libcuda.so.1"
    build(driver, HERE / "card.c", HERE / "memory.c", HERE / "kernels.c")
    driver.with_name("libcuda.so").symlink_to(driver.name)
    shutil.copy(HERE / "nvidia_smi.py", driver.with_name("nvidia-smi"))
    build(folder / "nccl/nvidia/nccl/lib/libnccl.so.2", HERE / "nccl.c", driver)
    for major, ending in [("11", "11.2"), ("12", "12"), ("13", "13")]:
        build(folder / f"nvrtc-{major}/nvidia/cuda_nvrtc/lib/libnvrtc.so.{ending}", HERE / "nvrtc.c")
        build(folder / f"cublas-{major}/nvidia/cublas/lib/libcublas.so.{major}", HERE / "cublas.c", driver)


def start_kernels(folder: Path) -> None:
    header = shutil.copy(HERE / "host.h", folder)
    subprocess.run(["g++", *HOST_FLAGS, "-x", "c++-header", header, "-o", f"{header}.gch"], check=True)


def environment(card: Card) -> dict[str, str]:
    """The variables under which a process finds `card`."""
    settings = {f"MOCK_{field.upper()}": str(value) for field, value in asdict(card).items()} | dict(os.environ)
    built = kept("libraries", build_libraries, ("*.c", "driver.h", "nvidia_smi.py", "run.py"))
    version, packages = settings["MOCK_TOOLKIT"], [built / "driver", built / "nccl"]
    if version != "none":
        packages.append(built / f"nvrtc-{version[:2]}")
        for variable, pattern in [("MOCK_NVRTC", "libnvrtc.so.*"), ("MOCK_NVRTC_BUILTINS", "libnvrtc-builtins.so.*")]:
            settings[variable] = str(next(toolkit(version).glob(f"nvidia/*/lib/{pattern}")))
    if settings["MOCK_CUBLAS"] == "1":
        packages.append(built / f"cublas-{settings['MOCK_DRIVER'][:2]}")
    settings["PYTHONPATH" if "MOCK_SEARCH" in settings else "LOWBURN_CUDA_LIBRARIES"] = ":".join(map(str, packages))
    for variable in ("PATH", "LD_LIBRARY_PATH"):
        settings[variable] = ":".join(filter(None, [str(built / "driver"), settings.get(variable)]))
    kernels = kept("kernels", start_kernels, ("host.h", "kernel.py", "nvrtc.c"))
    return (
        {"MOCK_STATUS": str(CACHE / "memory-used")} | settings | {"MOCK_HOME": str(HERE), "MOCK_KERNELS": str(kernels)}
    )


def main() -> None:
    match sys.argv[1:]:
        case ["prepare"]:
            for card in CARDS.values():
                environment(card)
            (CACHE / "prepared").touch()
        case [card_name, *command] if card_name in CARDS and command:
            os.execvpe(command[0], command, environment(CARDS[card_name]))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
