"""Makes a kernel's file for kernels.c: its `.facts` from NVRTC's PTX and log, or its `.so` from the source."""

import os
import re
import subprocess
import sys
from pathlib import Path

# run.py precompiles host.h with the same flags.
HOST_FLAGS = (
    "-std=c++17 -O2 -w -fPIC -fno-strict-aliasing -fno-math-errno -fno-gnu-unique -fno-semantic-interposition "
    "-fsanitize=alignment -fsanitize-undefined-trap-on-error"
).split()


def first(pattern: str, text: str, otherwise: str = "") -> str:
    found = re.search(pattern, text, re.DOTALL)
    return found[1] if found else otherwise


def facts(ptx: str, log: str) -> str:
    """The name, the kinds of the parameters, the registers, the bytes of stack and of spills, and the most threads."""
    parameters = first(r"\.entry \w+\((.*?)\)", ptx).split(",")
    kinds = "".join("-" if "[" in parameter else "p" for parameter in parameters)
    # PTX that is left to the driver has no log of these.
    usage = [first(rf"(\d+) {what}", log, "0") for what in ("registers", "bytes stack", "bytes spill stores")]
    return " ".join([first(r"\.entry (\w+)", ptx), kinds, *usage, first(r"\.maxntid (\d+)", ptx, "1024")])


def for_host(source: str) -> str:
    """The kernel as C++ that host.h can run."""
    name = first(r"__launch_bounds__\(\d+\)\s+(\w+)\(", source)
    meets = re.search(r"__sync|_sync\(", source) is not None
    source = re.sub(r"^typedef (un)?signed .*", "", source, flags=re.MULTILINE)
    source = re.sub(r"extern __shared__ __align__\(\d+\) char (\w+)\[\];", r"char* const \1 = mock::shared;", source)
    atomic = r'asm volatile\("atom.relaxed.add.[fu]32 .*?\((\w+)\) : "l"\((\w+)\), "."\((\w+)\) \);'
    source = re.sub(atomic, r"\1 = atomicAdd(\2, \3);", source)
    run = f"mock::run<{name}, {str(meets).lower()}>(geometry, arguments);"
    return f'{source}\nextern "C" void mock_run(const unsigned* geometry, void** arguments) {{ {run} }}\n'


def main() -> None:
    path = Path(sys.argv[1])
    draft = path.with_suffix(f".{os.getpid()}")
    if path.suffix == ".facts":
        draft.write_text(facts(path.with_suffix(".ptx").read_text(), path.with_suffix(".log").read_text()))
    else:
        header = str(path.with_name("host.h"))
        command = [
            "g++",
            *HOST_FLAGS,
            "-shared",
            "-Wl,-Bsymbolic",
            "-include",
            header,
            "-x",
            "c++",
            "-",
            "-o",
            str(draft),
        ]
        subprocess.run(command, input=for_host(path.with_suffix(".cu").read_text()), text=True, check=True)
    draft.rename(path)


if __name__ == "__main__":
    main()
