"""Puts the `lowburn` program into the wheel.

`cargo xtask dist` names a finished program in LOWBURN_WHEEL_BINARY, and its platform in LOWBURN_WHEEL_PLATFORM. Without
them, as under `pip install git+URL`, Cargo builds one for this machine.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging import tags


class ProgramHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        program = Path(os.environ.get("LOWBURN_WHEEL_BINARY") or compile_program(self.root))
        platform = os.environ.get("LOWBURN_WHEEL_PLATFORM") or this_platform()
        build_data["shared_scripts"] = {str(program.resolve()): f"lowburn{program.suffix}"}
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False


def this_platform() -> str:
    """A program that is linked here is promised to run only on a system like this one."""
    return next(tag for tag in tags.platform_tags() if not tag.startswith(("manylinux", "musllinux")))


def compile_program(root: str) -> str:
    cargo = shutil.which("cargo")
    if cargo is None:
        raise RuntimeError("building lowburn from source needs Rust (https://rustup.rs); install it, or use a wheel")
    backends = [name for name in os.environ.get("LOWBURN_FEATURES", "wgpu,cuda").split(",") if name != "cpu"]
    command = [cargo, "build", "--release", "--locked", "--workspace", "--bin", "lowburn"]
    command += ["--features", ",".join(backends), "--message-format", "json-render-diagnostics"]
    messages = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return next(str(path) for message in messages if (path := json.loads(message).get("executable")))
