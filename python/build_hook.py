"""Builds the libraries and the gompi command into a wheel. Hatchling runs this."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

OLDEST_GLIBC = 17  # manylinux2014, the oldest that installers know on every architecture


class GoBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        go = find_tools(root)
        self.scratch = tempfile.TemporaryDirectory(prefix="gompi-build-")
        library, command = Path(self.scratch.name, "libgompi.so"), Path(self.scratch.name, "gompi")
        go_build(go, root, "./cabi", library, "-buildmode=c-shared")
        # As a position-independent program it reuses the packages compiled for the library.
        go_build(go, root, "./cmd/gompi", command, "-buildmode=pie")
        stand_in = Path(self.scratch.name, "libnccl.so.2")
        if subprocess.run(["sh", root / "nccl/build.sh", stand_in]).returncode:
            sys.exit("gompi: compiling the stand-in for NCCL failed")

        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(library, command, stand_in)}"
        build_data["shared_scripts"][str(command)] = "gompi"
        for built in (library, stand_in):
            if version == "editable":
                target = root / "python/gompi" / built.name
                target.unlink(missing_ok=True)  # a running job may have the old one mapped
                shutil.copy(built, target)
            else:
                build_data["force_include"][str(built)] = f"gompi/{built.name}"
        if version != "editable":
            build_data["force_include"][str(root / "cabi/gompi.h")] = "gompi/gompi.h"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()


def find_tools(root: Path) -> str:
    """Gives the go command, or exits with one line that says what to install."""
    if sys.platform != "linux":
        sys.exit("gompi: only Linux is supported")
    go = shutil.which("go")
    if go is None:
        wanted = re.findall(r"^go (\d+\.\d+)", (root / "go.mod").read_text(), re.MULTILINE)[0]
        sys.exit(f"gompi: no Go on PATH; install Go {wanted} or later from https://go.dev/dl/")
    asked = subprocess.run([go, "env", "CC"], capture_output=True, text=True, cwd="/")
    compiler = (shlex.split(asked.stdout) or ["gcc"])[0]
    if shutil.which(compiler) is None:
        sys.exit(f"gompi: no C compiler ({compiler}) on PATH; install gcc, or name another in CC")
    return go


def go_build(go: str, root: Path, package: str, output: Path, *flags: str) -> None:
    command = [go, "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", *flags]
    done = subprocess.run(
        [*command, "-o", output, package],
        cwd=root,
        env={**os.environ, "CGO_ENABLED": "1"},
        capture_output=True,  # go-nvml compiles with pages of warnings
        text=True,
    )
    if done.returncode:
        sys.exit(f"{done.stderr}gompi: `go build {package}` failed")


def platform_tag(*binaries: Path) -> str:
    """Names the oldest glibc that has every symbol version that the binaries ask for."""
    if platform.libc_ver()[0] != "glibc":
        return f"linux_{platform.machine()}"
    asked = [
        int(minor)
        for binary in binaries
        for minor in re.findall(rb"\0GLIBC_2\.(\d+)[.\d]*(?=\0)", binary.read_bytes())
    ]
    return f"manylinux_2_{max([OLDEST_GLIBC, *asked])}_{platform.machine()}"
