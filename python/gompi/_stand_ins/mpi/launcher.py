"""Has the launcher end the other ranks, which may be far from their next call."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import NoReturn


def _pmi_socket() -> tuple[int, int] | None:
    """The descriptor and the inode of the socket through which MPICH's launcher takes commands."""
    with contextlib.suppress(KeyError, ValueError, OSError):
        status = os.fstat(descriptor := int(os.environ["PMI_FD"]))
        if stat.S_ISSOCK(status.st_mode):
            return descriptor, status.st_ino
    return None


# A child process inherits the variable without the socket, and may then reuse the descriptor.
_PMI_AT_IMPORT = _pmi_socket()


def end_job(code: int) -> NoReturn:
    """Most launchers end a job when a rank's exit status is not 0. MPICH's has to be asked."""
    status = code % 256 or 1
    if _PMI_AT_IMPORT and _pmi_socket() == _PMI_AT_IMPORT:
        with contextlib.suppress(OSError):
            os.write(_PMI_AT_IMPORT[0], f"cmd=abort exitcode={status}\n".encode())
    os._exit(status)
