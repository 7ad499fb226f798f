"""The parts of mpi4py that the stand-in lacks. They can be named, and using one says what it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from gompi._stand_ins.mpi.errors import refused

_ONE_SIDED, _FILES, _INTER = "one-sided operations", "file I/O", "intercommunicators"
_SPAWNING, _GRAPHS = "spawning or connecting of processes", "graph topologies"
_COLLECTIVES = (
    "Barrier Bcast Gather Gatherv Scatter Scatterv Allgather Allgatherv Alltoall Alltoallv "
    "Alltoallw Reduce Allreduce Reduce_scatter Reduce_scatter_block Scan Exscan"
)
_NEIGHBOURS = "allgather allgatherv alltoall alltoallv alltoallw"

_CLASSES = {
    _ONE_SIDED: "Win",
    _FILES: "File",
    _INTER: "Intercomm",
    _GRAPHS: "Graphcomm Distgraphcomm",
    "sessions": "Session",
    "generalized requests": "Grequest",
    "info objects": "Info",
}
_FUNCTIONS = {
    _SPAWNING: "Open_port Close_port Publish_name Unpublish_name Lookup_name",
    "absolute addresses": "Get_address",
    "handles for compiled MPI code": "_addressof _handleof _sizeof",
}
_METHODS = {
    _SPAWNING: "Spawn Spawn_multiple Accept Connect Join Disconnect",
    _INTER: "Create_intercomm",
    _GRAPHS: "Create_graph Create_dist_graph Create_dist_graph_adjacent",
    "neighborhood collectives": " ".join(
        f"{prefix}eighbor_{name}" for name in _NEIGHBOURS.split() for prefix in ("N", "In", "n")
    ),
    "persistent collectives": " ".join(f"{name}_init" for name in _COLLECTIVES.split()),
    "partitioned messages": "Psend_init Precv_init",
    "nonblocking duplication": "Idup Idup_with_info",
    "cached attributes": "Create_keyval Free_keyval Set_attr Delete_attr",
    "fault-tolerance extension; the array API has shrink": "Revoke Shrink Agree Iagree Ishrink",
    "handles for compiled MPI code": "py2f f2py toint fromint fromhandle",
}


def _refusal(feature: str, name: str) -> Callable[..., NoReturn]:
    def refuse(*_arguments: object, **_named: object) -> NoReturn:
        raise refused(feature, name)

    return refuse


class _RefusedClass(type):
    feature: str

    def __call__(cls, *_arguments: object, **_named: object) -> NoReturn:
        raise refused(cls.feature, f"MPI.{cls.__name__}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _refusal(cls.feature, f"MPI.{cls.__name__}.{name}")


def _each(table: dict[str, str]) -> list[tuple[str, str]]:
    return [(feature, name) for feature, names in table.items() for name in names.split()]


def module_members() -> dict[str, object]:
    return {
        **{name: _RefusedClass(name, (), {"feature": what}) for what, name in _each(_CLASSES)},
        **{name: _refusal(what, f"MPI.{name}") for what, name in _each(_FUNCTIONS)},
    }


def add_methods(comm_class: type) -> None:
    for feature, name in _each(_METHODS):
        setattr(comm_class, name, _refusal(feature, f"Comm.{name}"))
