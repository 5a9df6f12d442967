"""A Wine prefix in which Rust programs start."""

import shutil

from platforms import WINDOWS
from toolchain import CROSS, run

PREFIX = CROSS / "wine"
VARIABLES = {"WINEPREFIX": str(PREFIX), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
RANDOM_BYTES = """
#include <windows.h>
BOOLEAN WINAPI SystemFunction036(PVOID buffer, ULONG length);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T length) { return SystemFunction036(buffer, length); }
"""
"""Rust's standard library needs this function, which Wine 8 lacks."""


def prepare() -> None:
    library = PREFIX / "drive_c/windows/system32/bcryptprimitives.dll"
    if library.exists():
        return
    shutil.rmtree(PREFIX, ignore_errors=True)
    PREFIX.mkdir(parents=True)
    run("wine", "wineboot", "--init", **VARIABLES)
    if not library.exists():
        (PREFIX / "random.c").write_text(RANDOM_BYTES)
        run(str(WINDOWS.cross_compiler), "-shared", "-o", library, PREFIX / "random.c", "-ladvapi32")
