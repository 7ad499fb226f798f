"""The GPU that the ranks share, and a private MPS daemon for it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

_CONTROL = "nvidia-cuda-mps-control"
# The H200's memory bandwidth over that of other cards, by a word of their name.
_SLOWDOWNS = {"H100 PCIe": 4.8 / 2.0, "H100 NVL": 4.8 / 3.9, "H100": 4.8 / 3.35}


@dataclass(frozen=True)
class GPU:
    name: str
    driver: str

    @property
    def slowdown(self) -> float:
        """The factor for targets that were set on an H200 and are bound by memory."""
        return next((factor for word, factor in _SLOWDOWNS.items() if word in self.name), 1)


def first_gpu() -> GPU:
    """Asks a process of its own, since a CUDA context here would take turns with the ranks."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    for selection in ([f"--id={visible}"], []):  # nvidia-smi does not know every ID that CUDA does
        with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError):
            said = subprocess.check_output(query + selection, text=True, timeout=30)
            name, driver = said.partition("\n")[0].split(", ")
            return GPU(name, driver)
    raise SystemExit("nvidia-smi shows no GPU; on this host, run benchmarks/cpu.py")


@contextlib.contextmanager
def mps() -> Iterator[dict[str, str]]:
    """Gives the variables that lead to the daemon. It changes no setting of the card.

    If CUDA_MPS_PIPE_DIRECTORY is set, the caller's daemon serves instead.
    """
    if os.environ.get("CUDA_MPS_PIPE_DIRECTORY"):
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="mps", ignore_cleanup_errors=True) as directory:
        env = {"CUDA_MPS_PIPE_DIRECTORY": directory, "CUDA_MPS_LOG_DIRECTORY": directory}

        def control(*flags: str, command: bytes = b"") -> None:
            subprocess.run(
                [_CONTROL, *flags],
                input=command,
                env={**os.environ, **env},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=30,
                check=True,
            )

        control("-d")
        try:
            yield env
            with open(f"{directory}/control.log") as log:
                if "NEW CLIENT" not in log.read():
                    raise ChildProcessError(
                        "no rank reached the daemon, so these are not MPS times"
                    )
        finally:
            control(command=b"quit\n")
