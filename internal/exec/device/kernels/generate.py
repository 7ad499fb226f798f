"""Compile CUDA C++ to PTX: generate.py [SOURCE.cu], by default the kernels.cu beside this script.

The PTX is written beside the source. The compiler is pinned, so that the output is the same
everywhere. It writes PTX 7.8, which every driver for CUDA 12 accepts.
"""

import ctypes
import sys
from importlib import metadata
from pathlib import Path

PACKAGE = "nvidia-cuda-nvrtc-cu11"
VERSION = "11.8.89"
# Fused multiply-add would round differently from the CPU's folds.
OPTIONS = [b"--gpu-architecture=compute_70", b"--fmad=false", b"--std=c++17"]


def load_nvrtc() -> ctypes.CDLL:
    """Load the pinned compiler, or exit with the remedy."""
    for package in metadata.distributions(name=PACKAGE):
        if package.version == VERSION:
            folder = Path(str(package.locate_file("nvidia/cuda_nvrtc/lib")))
            # NVRTC asks for its built-ins by name, and finds them only if they are loaded.
            ctypes.CDLL(str(folder / "libnvrtc-builtins.so.11.8"))
            return ctypes.CDLL(str(folder / "libnvrtc.so.11.2"))
    sys.exit(f"generating PTX needs NVRTC: {sys.executable} -m pip install {PACKAGE}=={VERSION}")


def strings(values: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    """Make a C array of strings."""
    return (ctypes.c_char_p * len(values))(*values)


def fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    """Read a program's PTX or its log."""
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    if getattr(nvrtc, f"nvrtcGet{what}")(program, text):
        sys.exit(f"nvrtcGet{what} failed")
    return text.value.decode()


def compile_to_ptx(source: Path) -> str:
    """Compile source, with the .cuh files beside it as its only headers."""
    nvrtc = load_nvrtc()
    headers = sorted(source.parent.glob("*.cuh"))
    program = ctypes.c_void_p()
    if nvrtc.nvrtcCreateProgram(
        ctypes.byref(program),
        source.read_bytes(),
        source.name.encode(),
        len(headers),
        strings([header.read_bytes() for header in headers]),
        strings([header.name.encode() for header in headers]),
    ):
        sys.exit("nvrtcCreateProgram failed")
    failed = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), strings(OPTIONS))
    sys.stderr.write(fetch(nvrtc, program, "ProgramLog"))
    if failed:
        sys.exit(f"{source} does not compile")
    return fetch(nvrtc, program, "PTX")


def main() -> None:
    """Write the PTX of the source named on the command line."""
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("kernels.cu")
    if not source.is_file():
        sys.exit(f"{source} is not a file")
    notice = f"// Code generated from {source.name} by generate.py. DO NOT EDIT.\n"
    source.with_suffix(".ptx").write_text(notice + compile_to_ptx(source).rstrip() + "\n")


if __name__ == "__main__":
    main()
