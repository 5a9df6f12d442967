"""The aarch64 program and its kernels, under QEMU."""

from pathlib import Path

import pytest
from platforms import ARM
from toolchain import cargo_messages, run
from trial import BACKENDS, JOBS, Lowburn, assert_same_gradient, released

QEMU = ["prlimit", f"--as={16 << 30}", "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
"""QEMU keeps tables for reserved addresses, gigabytes for those of lowburn's allocator. The limit denies them to it."""


@pytest.mark.parametrize("task", JOBS)
def test_the_first_gradient_agrees(task: str, tmp_path: Path) -> None:
    assert_same_gradient(Lowburn([*QEMU, released(ARM)], tmp_path), task)


def test_the_kernels_agree_with_their_references() -> None:
    linker = f"--config=target.{ARM.triple}.linker='{ARM.cross_compiler}'"
    messages = cargo_messages(ARM, BACKENDS, "test", "--lib", "--no-run", linker)
    (tests,) = (each["executable"] for each in messages if "lowburn_models-" in (each.get("executable") or ""))
    # That test starts the test program again, which the kernel cannot do without QEMU in front.
    report = run(*QEMU, tests, "ops::", "--skip=gpu", "--skip=narrower_instruction_sets", "--show-output", capture=True)
    print("\n" + report.strip().splitlines()[-1])
    assert "neon" in report.splitlines()
