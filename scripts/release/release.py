"""Builds wheels and archives, and tries this machine's wheel in a fresh environment. It publishes nothing."""

import argparse
import os
import shutil
import sys
from pathlib import Path

import program
from platforms import ARM, LINUX, MACOS, PLATFORMS, WINDOWS, Platform
from toolchain import CARGO, ROOT, TARGET, Failed, require, run, target_flags

LARGEST_WHEEL = 60_000_000
DOCUMENTS = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"]
EMULATORS = {ARM: ("qemu-aarch64", "qemu-user"), WINDOWS: ("wine", "wine wine64")}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask dist", description=__doc__)
    names = f"any of {', '.join(PLATFORMS)} [default: this machine's, and on Linux all but macOS]"
    parser.add_argument("platforms", nargs="*", metavar="PLATFORM", type=platform_named, help=names)
    parser.add_argument("--features", metavar="LIST", help="the backends, or `cpu` [default: all of the platform's]")
    parser.add_argument("--out", type=Path, default=TARGET / "dist", help="[default: dist in the target folder]")
    parser.add_argument("--check", action="store_true", help="also the long trials: Wine, QEMU, builds from source")
    parser.add_argument("--type-check", action="store_true", help="only run clippy for Windows and Arm")
    return parser.parse_args()


def platform_named(name: str) -> Platform:
    if name not in PLATFORMS:
        raise argparse.ArgumentTypeError(f"`{name}` is not one of {', '.join(PLATFORMS)}")
    return PLATFORMS[name]


def default_platforms() -> list[Platform]:
    own = [each for each in PLATFORMS.values() if each.is_host]
    if not own:
        raise Failed("there is no release for this kind of machine; `pip install .` builds a wheel for it")
    return [LINUX, ARM, WINDOWS] if sys.platform == "linux" else own


def require_tools(platform: Platform, with_emulator: bool) -> None:
    if sys.platform != "linux" or platform.cross_compiler is None:
        raise Failed(f"{platform.name} is built only on its own system{'' if platform == MACOS else ', or on Linux'}")
    require(platform.cross_compiler, platform.debian_packages)
    if with_emulator and platform in EMULATORS:
        require(*EMULATORS[platform])


def type_check() -> None:
    """All of the product's code that is compiled for only one system is in the bare trainer, which needs no C."""
    targets = [flag for platform in [WINDOWS, ARM] for flag in target_flags(platform)]
    packages = ["--package=lowburn-train", "--package=xtask", "--no-default-features"]
    run(CARGO, "clippy", "--release", "--locked", *packages, *targets, "--target-dir", TARGET, "--", "-Dwarnings")


def pack(platform: Platform, backends: str, out: Path) -> None:
    version = program.PACKAGE["version"]
    folder = out / f"lowburn-{version}-{platform.name}"
    program.build(platform, backends, folder / platform.program)
    for name in DOCUMENTS:
        shutil.copy(ROOT / name, folder)
    archive = shutil.make_archive(str(folder), "zip" if platform.system == "windows" else "gztar", out, folder.name)

    binary, tag = str(folder / platform.program), platform.wheel_tag
    hatchling = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={out}"]
    run(*hatchling, capture=True, LOWBURN_WHEEL_BINARY=binary, LOWBURN_WHEEL_PLATFORM=tag)
    wheel = out / f"lowburn-{version}-py3-none-{tag}.whl"
    for file in [wheel, Path(archive)]:
        print(f"{file.stat().st_size / 1e6:5.1f} MB  {file}", flush=True)
    if wheel.stat().st_size >= LARGEST_WHEEL:
        raise Failed(f"{wheel.name} is over the limit of {LARGEST_WHEEL // 10**6} MB")


def trials(platforms: list[Platform], is_long: bool) -> list[str]:
    own = ["test_wheel.py", "test_source.py"] if is_long else ["test_wheel.py"]
    emulated = {ARM: ["test_arm.py"], WINDOWS: ["test_windows.py"]} if is_long else {}
    return [file for each in platforms for file in (own if each.is_host else emulated.get(each, []))]


def main() -> None:
    asked = arguments()
    if asked.type_check:
        return type_check()
    platforms, out = asked.platforms or default_platforms(), asked.out.absolute()
    if asked.check:
        # Emulated runs are held against this machine's own.
        platforms = list(dict.fromkeys([*(each for each in default_platforms() if each.is_host), *platforms]))
    for platform in platforms:
        if not platform.is_host:
            require_tools(platform, asked.check)
    for platform in platforms:
        pack(platform, asked.features or platform.backends, out)
    if files := trials(platforms, asked.check):
        chosen = {"LOWBURN_FEATURES": asked.features} if asked.features else {}
        pytest = [sys.executable, "-m", "pytest", "-q", "-s", "--tb=short", "-p", "no:cacheprovider", *files]
        run(*pytest, cwd=Path(__file__).parent, LOWBURN_DIST=os.fspath(out), **chosen)


if __name__ == "__main__":
    try:
        main()
    except Failed as failure:
        sys.exit(f"error: {failure}")
