"""What the GPU check needs of an NVIDIA machine: the driver's figures."""

import os
import subprocess
import tempfile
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
