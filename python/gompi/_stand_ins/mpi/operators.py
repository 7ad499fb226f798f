"""The reduction operators, on Python objects and on the buffers that gompi cannot fold itself."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable
from typing import Any

from gompi._stand_ins.mpi import buffers, process
from gompi._stand_ins.mpi.constants import ERR_OP
from gompi._stand_ins.mpi.datatypes import Datatype
from gompi._stand_ins.mpi.errors import refused, wrong
from gompi._stand_ins.mpi.predefined import BYTE, C_BOOL

Fold = Callable[[memoryview, memoryview, Datatype], object]
"""It combines the first buffer, which is from lower ranks, into the second."""


class Op:
    def __init__(
        self,
        name: str = "",
        on_objects: Callable[[Any, Any], Any] | None = None,
        native: str = "",
        ufunc: str = "",
    ) -> None:
        self.name, self._on_objects = name, on_objects
        self.native = native  # This is the array API's operator, if it has this one.
        self._ufunc = ufunc  # And this is NumPy's.
        self._function: Fold | None = None
        self.is_predefined = self.is_commutative = True

    def __repr__(self) -> str:
        return f"MPI.{self.name}" if self.name else "<MPI.Op>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A predefined operator is known by identity, so a copy must be the operator itself."""
        return self.name or (Op.Create, (self._function, self.is_commutative))

    def __bool__(self) -> bool:
        return self._on_objects is not None

    def __call__(self, x: Any, y: Any) -> Any:
        if self._on_objects is None:
            raise wrong(ERR_OP, "the operator is null or has been freed")
        return self._on_objects(x, y)

    @classmethod
    def Create(cls, function: Callable[[Any, Any, Any], Any], commute: bool = False) -> Op:
        op = cls("", lambda x, y: function(x, y, None))
        op._function, op.is_predefined, op.is_commutative = function, False, bool(commute)
        return op

    def Free(self) -> None:
        if not self.is_predefined:
            self._on_objects = self._function = None

    free = Free

    def Is_commutative(self) -> bool:
        return self.is_commutative

    def Reduce_local(self, inbuf: buffers.Spec, inoutbuf: buffers.Spec) -> None:
        source, target = buffers.simple(inbuf), buffers.simple(inoutbuf)
        check_alike(source, target)
        fold = self.fold_for(target.datatype)
        data, result = process.packed(target)
        fold(memoryview(process.packed(source)[0]), memoryview(data), target.datatype)
        process.copy(result, target)

    def native_for(self, datatype: Datatype) -> str:
        """The array API's operator for a datatype, or nothing if the fold is left to Python."""
        if datatype.type == C_BOOL.type and self in _ON_BOOLS:
            return _ON_BOOLS[self]
        return self.native if datatype.type else ""

    def fold_for(self, datatype: Datatype) -> Fold:
        if not datatype.dense:
            raise refused("reductions in Python on datatypes with gaps", repr(self))
        if self._function:
            return self._function
        locates = self in (MINLOC, MAXLOC)
        if not self._ufunc or not datatype.typechar or locates != ("," in datatype.typechar):
            raise wrong(ERR_OP, f"{self} is not defined on buffers of {datatype}")
        try:
            numpy = importlib.import_module("numpy")
        except ImportError:
            raise wrong(ERR_OP, f"{self} on buffers of {datatype} needs NumPy") from None
        ufunc, dtype = getattr(numpy, self._ufunc), numpy.dtype(datatype.typechar, align=True)

        def fold(lower: memoryview, upper: memoryview, _: Datatype) -> None:
            x, y = numpy.frombuffer(lower, dtype), numpy.frombuffer(upper, dtype)
            if locates:
                wins = ufunc(x["f0"], y["f0"]) | (x["f0"] == y["f0"]) & (x["f1"] < y["f1"])
                y[wins] = x[wins]
            else:
                y[...] = ufunc(x, y)

        return fold


def check_alike(source: buffers.Buffer, target: buffers.Buffer) -> None:
    types = [(b.datatype.type or BYTE.type, b.datatype.nbytes) for b in (source, target)]
    if source.items != target.items or types[0] != types[1]:
        raise ValueError(
            f"gompi: a reduction of {source.items} {source.datatype} cannot go into "
            f"{target.items} {target.datatype}"
        )


def _locate(better: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def locate(x: Any, y: Any) -> Any:
        (u, i), (v, j) = x, y
        return (v, j) if better(v, u) or (not better(u, v) and j < i) else (u, i)

    return locate


OP_NULL = Op("OP_NULL")
SUM = Op("SUM", operator.add, "sum", "add")
PROD = Op("PROD", operator.mul, "product", "multiply")
MIN = Op("MIN", min, "min", "minimum")
MAX = Op("MAX", max, "max", "maximum")
BAND = Op("BAND", operator.and_, "band", "bitwise_and")
BOR = Op("BOR", operator.or_, "bor", "bitwise_or")
BXOR = Op("BXOR", operator.xor, "bxor", "bitwise_xor")
LAND = Op("LAND", lambda x, y: bool(x) and bool(y), ufunc="logical_and")
LOR = Op("LOR", lambda x, y: bool(x) or bool(y), ufunc="logical_or")
LXOR = Op("LXOR", lambda x, y: bool(x) != bool(y), ufunc="logical_xor")
MINLOC = Op("MINLOC", _locate(operator.lt), ufunc="less")
MAXLOC = Op("MAXLOC", _locate(operator.gt), ufunc="greater")
REPLACE = Op("REPLACE", lambda _, y: y)
NO_OP = Op("NO_OP", lambda x, _: x)

_ON_BOOLS = {LAND: "band", LOR: "bor", LXOR: "bxor"}
NAMED = {name: value for name, value in globals().items() if isinstance(value, Op)}
