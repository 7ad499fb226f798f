"""What `import mpi4py` finds under `gompi as mpi4py`, which puts this folder on PYTHONPATH."""

import sys
import types
from typing import Any

__version__ = "4.1.2"  # The stand-in follows the interface of this release.


class Rc(types.SimpleNamespace):
    """Of mpi4py's options, only initialize and irecv_bufsz have an effect."""

    def __call__(self, **options: Any) -> None:
        vars(self).update(options)


rc = Rc(initialize=True, finalize=None, threads=True, thread_level="multiple", irecv_bufsz=32768)
sys.modules[f"{__name__}.rc"] = rc  # type: ignore[assignment]


def get_config() -> dict[str, str]:
    return {}


def get_include() -> str:
    raise NotImplementedError("gompi: the stand-in for mpi4py has no C API (mpi4py.get_include)")
