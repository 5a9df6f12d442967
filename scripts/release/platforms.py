"""The systems that lowburn is released for."""

import platform
import sys
from dataclasses import dataclass

GLIBC = (2, 28)
"""The oldest that the Linux programs run on: that of Debian 10 and Red Hat 8."""


@dataclass(frozen=True)
class Platform:
    name: str
    triple: str
    """Rust's name for it, in a build on another system."""
    wheel_tag: str
    cross_compiler: str | None = None
    """The C compiler for it on Linux."""
    debian_packages: str = ""
    """What brings that compiler."""
    backends: str = "wgpu,cuda"

    @property
    def system(self) -> str:
        return self.name.split("-")[0]

    @property
    def processor(self) -> str:
        return self.name.split("-")[1]

    @property
    def program(self) -> str:
        return "lowburn.exe" if self.system == "windows" else "lowburn"

    @property
    def is_host(self) -> bool:
        system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)
        processor = {"amd64": "x86_64", "arm64": "aarch64"}.get(platform.machine().lower(), platform.machine())
        return (self.system, self.processor) == (system, processor)


MANYLINUX = f"manylinux_{GLIBC[0]}_{GLIBC[1]}"
LINUX = Platform(
    "linux-x86_64",
    "x86_64-unknown-linux-gnu",
    f"{MANYLINUX}_x86_64",
    "x86_64-linux-gnu-gcc",
    "gcc-x86-64-linux-gnu libc6-dev-amd64-cross",
)
ARM = Platform(
    "linux-aarch64",
    "aarch64-unknown-linux-gnu",
    f"{MANYLINUX}_aarch64",
    "aarch64-linux-gnu-gcc",
    "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
)
WINDOWS = Platform(
    "windows-x86_64", "x86_64-pc-windows-gnu", "win_amd64", "x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64-win32"
)
MACOS = Platform("macos-aarch64", "aarch64-apple-darwin", "macosx_11_0_arm64", backends="wgpu")
PLATFORMS = {each.name: each for each in [LINUX, ARM, WINDOWS, MACOS]}
