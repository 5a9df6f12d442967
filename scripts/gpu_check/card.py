"""What the GPU check needs of an NVIDIA machine: the driver's figures, and a compiler where there is no toolkit."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType


class Card:
    """The card that CUDA numbers `index`, as nvidia-smi sees it."""

    def __init__(self, index: int) -> None:
        # nvidia-smi numbers cards by their bus, and ignores CUDA_VISIBLE_DEVICES.
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        visible = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
        self.name = visible[index] if index < len(visible) else str(index)

    def command(self, field: str) -> list[str]:
        return ["nvidia-smi", f"--id={self.name}", f"--query-gpu={field}", "--format=csv,noheader,nounits"]

    def query(self, field: str) -> str:
        try:
            return subprocess.run(self.command(field), capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return "unknown"

    def driver(self) -> str:
        return self.query("driver_version")

    def has_tf32(self) -> bool:
        major = self.query("compute_cap").partition(".")[0]
        return not major.isdigit() or int(major) >= 8

    def alone(self) -> dict[str, str]:
        """The variable that makes this card a process's only one."""
        return {"CUDA_VISIBLE_DEVICES": self.name}


class Watch:
    """The most MiB by which the card's used memory rose, sampled every 10 ms.

    The whole card is watched because the driver gives no figure for one process on Windows or in a container.
    """

    def __init__(self, card: Card | None) -> None:
        self.card = card
        self.peak: int | None = None
        self.sampler: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Watch":
        before = self.card.query("memory.used") if self.card else ""
        if self.card and before.isdigit():
            self.before, self.samples = int(before), tempfile.TemporaryFile()
            self.sampler = subprocess.Popen([*self.card.command("memory.used"), "--loop-ms=10"], stdout=self.samples)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.sampler:
            self.sampler.terminate()
            self.sampler.wait()
            with self.samples:
                self.samples.seek(0)
                used = [int(word) for word in self.samples.read().split() if word.isdigit()]
            self.peak = max(used) - self.before if used else None

    def __str__(self) -> str:
        return "no figure from the driver" if self.peak is None else f"peak by the driver {self.peak} MiB"


def toolkits(work: Path) -> Iterator[dict[str, str]]:
    """The variables for each toolkit to try: the machine's own, then one put together from PyTorch's packages."""
    libraries = os.environ.get("LD_LIBRARY_PATH", "")
    installed = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"))
    yield {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [libraries, str(installed / "lib64")]))}

    packages = [Path(folder) for folder in sys.path if folder]
    compilers = [path for folder in packages for path in folder.glob("nvidia/*/lib/libnvrtc.so.*")]
    if not compilers:
        return
    toolkit = work / "toolkit"
    shutil.rmtree(toolkit, ignore_errors=True)
    (toolkit / "lib").mkdir(parents=True)
    # The one name that lowburn finds whatever the version.
    (toolkit / "lib" / "libnvrtc.so").symlink_to(compilers[0])
    # Only Triton's copy of the headers has crt/. NVIDIA's own come later, and replace the rest.
    sources = ["triton/backends/nvidia", "nvidia/cuda_nvcc", "nvidia/cuda_cccl", "nvidia/cuda_runtime", "nvidia/cu1?"]
    for headers in (path for source in sources for folder in packages for path in folder.glob(f"{source}/include")):
        shutil.copytree(headers, toolkit / "include", dirs_exist_ok=True)
    folders = [str(toolkit / "lib"), str(compilers[0].parent), libraries]
    yield {"CUDA_PATH": str(toolkit), "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
