"""This machine's wheel and archive, where there is no Rust."""

import os
import shutil
import subprocess
import time
from pathlib import Path

from toolchain import ROOT, run
from trial import BACKENDS, HOST, fresh_environment, released, wheel


def test_the_wheel_installs_and_trains_and_its_package_passes_its_tests(tmp_path: Path) -> None:
    started = time.monotonic()
    programs = fresh_environment(tmp_path / "environment")
    run(programs / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", wheel(HOST))
    alone = {"PATH": str(programs), "LOWBURN_CACHE": str(tmp_path / "cache"), "LOWBURN_BINARY": ""}
    example = [programs / "lowburn", "train", "image", "--out", "run"]
    done = subprocess.run(example, cwd=tmp_path, env=os.environ | alone, capture_output=True)
    assert done.returncode == 0 and (tmp_path / "run/model/model.safetensors").is_file(), done.stderr.decode()
    print(f"\nA new environment, the wheel and the example took {time.monotonic() - started:.0f} s")

    run(programs / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "pytest")
    tests = [programs / "python", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", ROOT / "python/tests"]
    subprocess.run(tests, cwd=tmp_path, env=os.environ | alone, check=True)


def test_the_archive_holds_a_program_with_every_backend(tmp_path: Path) -> None:
    name = released(HOST).parent
    shutil.unpack_archive(f"{name}.zip" if HOST.system == "windows" else f"{name}.tar.gz", tmp_path)
    version = run(tmp_path / name.name / HOST.program, "--version", capture=True)
    assert all(backend in version for backend in BACKENDS.split(","))
