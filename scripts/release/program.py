"""Builds the program that is released.

Cargo builds the libraries as it does for the tests. Only `main.rs` is compiled here, because to give Cargo another
linker would rebuild Burn.
"""

import os
import re
import shlex
import sys
import tomllib
from pathlib import Path

from platforms import GLIBC, Platform
from toolchain import CROSS, ROOT, Failed, cargo_messages, run, target_flags

PACKAGE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|util|pthread)\.so\.\d|ld-linux-.*")


def build(platform: Platform, backends: str, out: Path) -> None:
    # Cargo gives these to the libraries, and some must be the same for the whole program.
    flags = os.environ.get("RUSTFLAGS", "").split() + target_flags(platform)
    for message in cargo_messages(platform, backends, "build", "--lib"):
        flags += [f"-L{path}" for path in message.get("linked_paths", [])]
        files = [Path(file) for file in message.get("filenames", [])]
        flags += [f"-Ldependency={file.parent}" for file in files if file.parent.name == "deps"]
        if message.get("target", {}).get("name") == "lowburn_train":
            flags += [f"--extern=lowburn_train={file}" for file in files if file.suffix == ".rlib"]
    source = ["--crate-name=lowburn", f"--edition={PACKAGE['edition']}", "crates/train/src/main.rs"]
    out.parent.mkdir(parents=True, exist_ok=True)
    run("rustc", *source, "-Copt-level=3", "-Cstrip=symbols", *dict.fromkeys(flags), *linking(platform), "-o", out)
    if platform.system == "linux":
        require_manylinux(out)


def linking(platform: Platform) -> list[str]:
    if platform.system == "linux":
        return [f"-Clinker={zig_linker(platform)}"]
    if platform.system == "windows" and not platform.is_host:
        # Wine maps sections that start on a page, as Windows maps any. Others it reads into memory whole.
        return ["-Clink-arg=-Wl,--file-alignment=4096"]
    return []


def zig_linker(platform: Platform) -> Path:
    """Zig links against the symbols of any glibc, without having that glibc."""
    target = f"{platform.processor}-linux-gnu.{GLIBC[0]}.{GLIBC[1]}"
    linker = CROSS / f"link-{target}"
    linker.parent.mkdir(parents=True, exist_ok=True)
    words = ["env", f"ZIG_GLOBAL_CACHE_DIR={CROSS / 'zig'}", sys.executable, "-m", "ziglang", "cc", "-target", target]
    linker.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    linker.chmod(0o755)
    return linker


def require_manylinux(program: Path) -> None:
    """The wheel's tag promises that the program needs nothing but an old glibc."""
    from elftools.elf.elffile import ELFFile

    with program.open("rb") as file:
        elf = ELFFile(file)
        libraries = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
        needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
        versions = {version.name for _, each in needs for version in each}
    too_new = [name for name in versions if tuple(map(int, re.findall(r"\d+", name)[:2])) > GLIBC]
    if foreign := too_new + [name for name in libraries if not SYSTEM_LIBRARIES.fullmatch(name)]:
        raise Failed(f"{program} needs {', '.join(sorted(foreign))}, which a manylinux wheel may not")
