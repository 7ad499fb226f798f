"""MPI.Exception, and the error for what the stand-in lacks."""

from __future__ import annotations

import gompi
from gompi._stand_ins.mpi.constants import ERR_ARG, ERR_OTHER, ERR_PROC_ABORTED, SUCCESS

_CLASSES = {gompi.ArgumentError: ERR_ARG, gompi.PeerLostError: ERR_PROC_ABORTED}


class MPIException(gompi.Error):
    """Carries gompi's message, and MPI's class of error."""

    def __init__(self, ierr: int = SUCCESS, text: str = "") -> None:
        super().__init__(ierr, text)
        self.error_code = self.error_class = ierr
        self.error_string = text or f"gompi: MPI error of class {ierr}"

    def __str__(self) -> str:
        return self.error_string

    def Get_error_code(self) -> int:
        return self.error_code

    def Get_error_class(self) -> int:
        return self.error_class

    def Get_error_string(self) -> str:
        return self.error_string


MPIException.__module__, MPIException.__qualname__ = "gompi.MPI", "Exception"


def wrong(error_class: int, text: str) -> MPIException:
    return MPIException(error_class, f"gompi: {text}")


def translated(error: gompi.Error) -> MPIException:
    if isinstance(error, MPIException):
        return error
    return MPIException(_CLASSES.get(type(error), ERR_OTHER), str(error))


def refused(feature: str, name: str) -> NotImplementedError:
    return NotImplementedError(f"gompi: the stand-in for mpi4py has no {feature} ({name})")
