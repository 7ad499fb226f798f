"""The layers that let gompi take the place of another library, under `gompi as`."""

import os

from gompi._errors import ArgumentError

_KNOWN = {"gloo", "mpi4py", "nccl"}


def requested() -> set[str]:
    """Gives the libraries that GOMPI_AS names."""
    setting = os.environ.get("GOMPI_AS", "")
    names = {name.strip().lower() for name in setting.split(",")} - {""}
    if not names <= _KNOWN:
        raise ArgumentError(
            f"gompi: GOMPI_AS is {setting!r}, but may name only {', '.join(sorted(_KNOWN))}"
        )
    return names
