"""`run.py CARD python3 selftest.py`: the stand-in computes what it should, and refuses what a card would."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_float, c_size_t, c_uint64, c_void_p
from pathlib import Path

OUT_OF_MEMORY = 2
CRASHED = 99
REVERSE = """extern __shared__ __align__(4) char bytes[];
((float*)bytes)[threadIdx.x] = x[threadIdx.x]; %s x[threadIdx.x] = ((float*)bytes)[63 - threadIdx.x];"""
SUM = """float sum = x[threadIdx.x];
for (int by = 1; by < 32; by *= 2) sum += __shfl_xor_sync(__activemask(), sum, by);
x[threadIdx.x] = sum;"""
CRASHES = ["x[128] = 1;", "struct alignas(16) Four { float a, b, c, d; }; ((Four*)(x + 1))->a = 1;"]

packages = map(Path, os.environ["LOWBURN_CUDA_LIBRARIES"].split(":"))
nvrtc = ctypes.CDLL(str(next(path for folder in packages for path in folder.glob("nvidia/*/lib/libnvrtc.so.*"))))
cuda = ctypes.CDLL("libcuda.so.1")


def enter_context() -> None:
    context = c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
    cuda.cuCtxSetCurrent(context)


def load(body: str, architecture: str = os.environ["MOCK_ARCHITECTURE"]) -> tuple[int, c_void_p]:
    return load_source(
        f'extern "C" __global__ void __launch_bounds__(64) kernel(float* x) {{\n{body}\n}}', architecture
    )


def load_source(source: str, architecture: str = os.environ["MOCK_ARCHITECTURE"]) -> tuple[int, c_void_p]:
    """The status of compiling and loading a kernel as lowburn does, and the kernel."""
    options = (c_char_p * 2)(f"--gpu-architecture=sm_{architecture}".encode(), b"--std=c++17")
    program, kernel, image = c_void_p(), c_void_p(), ctypes.create_string_buffer(4096)
    nvrtc.nvrtcCreateProgram(byref(program), source.encode())
    assert nvrtc.nvrtcCompileProgram(program, 2, options) == 0
    nvrtc.nvrtcGetCUBIN(program, image)
    return cuda.cuModuleLoadData(byref(kernel), image), kernel


def launch(body: str, values: Sequence[float], threads: int = 32, rows: int = 1, shared: int = 0) -> list[float] | None:
    """`values` after a kernel with this body has run on them as `x`, or None if the launch was refused."""
    host, address = (c_float * len(values))(*values), c_uint64()
    size = c_size_t(ctypes.sizeof(host))
    cuda.cuMemAlloc_v2(byref(address), size)
    cuda.cuMemcpyHtoDAsync_v2(address, host, size, None)
    arguments = (c_void_p * 1)(ctypes.addressof(address))
    if cuda.cuLaunchKernel(load(body)[1], 1, rows, 1, threads, 1, 1, shared, None, arguments, None) != 0:
        return None
    cuda.cuMemcpyDtoHAsync_v2(host, address, size, None)
    return list(host)


def main() -> None:
    enter_context()
    if sys.argv[1:]:
        launch(sys.argv[1], [0] * 128)
        return
    backwards = list(range(63, -1, -1))
    assert launch(REVERSE % "__syncthreads();", range(64), threads=64, shared=256) == backwards
    assert launch(REVERSE % "__syncwarp();", range(64), threads=64, shared=256) != backwards, "a missing barrier shows"
    assert launch(SUM, range(32)) == [496] * 32
    assert all(
        launch(SUM, range(32), **wrong) is None for wrong in [{"rows": 65536}, {"threads": 65}, {"shared": 50000}]
    )
    assert load(SUM, "80" if os.environ["MOCK_ARCHITECTURE"] == "75" else "75")[0] != 0, "another generation's code"
    assert cuda.cuMemAlloc_v2(byref(c_uint64()), c_size_t(100 << 30)) == OUT_OF_MEMORY
    assert all(subprocess.run([sys.executable, __file__, body]).returncode == CRASHED for body in CRASHES)
    print("The stand-in works. The faults above were meant.")


if __name__ == "__main__":
    main()
