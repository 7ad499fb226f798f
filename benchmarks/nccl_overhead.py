"""Measures the time that the stand-in for NCCL adds to a call of gompi's.

It needs a C compiler and a CUDA driver, which may be the simulated one.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gompi

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    compile_worker = ["cc", "-O2", f"-I{ROOT / 'nccl'}", ROOT / "benchmarks/workers/nccl_calls.c"]
    with tempfile.TemporaryDirectory() as directory:
        # The stand-in loads the libgompi.so that lies beside it.
        stand_in = shutil.copy(Path(gompi.__file__).with_name("libnccl.so.2"), directory)
        idle = ["-DIDLE_GOMPI", "-shared", "-fPIC", "-o", f"{directory}/libgompi.so"]
        subprocess.run([*compile_worker, *idle], check=True)
        linking = [stand_in, f"-Wl,--disable-new-dtags,-rpath,{directory}"]
        subprocess.run([*compile_worker, *linking, "-o", f"{directory}/calls"], check=True)
        return subprocess.run([f"{directory}/calls"]).returncode


if __name__ == "__main__":
    sys.exit(main())
