"""MPI's named datatypes, and how an array's own type maps to one."""

from __future__ import annotations

import ctypes
import struct

from gompi._stand_ins.mpi.datatypes import Datatype
from gompi._view import TYPES, TYPES_BY_NAME

_LONG_DOUBLE_BYTES = ctypes.sizeof(ctypes.c_longdouble)
_KINDS = {
    "?": "b",
    **dict.fromkeys("bhilq", "i"),
    **dict.fromkeys("BHILQ", "u"),
    **dict.fromkeys("efdg", "f"),
    **dict.fromkeys("FDG", "c"),
}

TypeDict: dict[str, Datatype] = {}
"""The datatype for each of NumPy's type characters, and each format of the buffer protocol."""


def _width(code: str) -> int:
    if code in "FDG":
        return 2 * _width(code.lower())
    return _LONG_DOUBLE_BYTES if code == "g" else struct.calcsize(code)


def _number(name: str, code: str) -> Datatype:
    width = _width(code)
    made = Datatype(width, name=f"MPI_{name}", code=code, type=TYPES.get((_KINDS[code], width), 0))
    if code in "FDG":
        made.alignment = width // 2
        TypeDict.setdefault(f"Z{code.lower()}", made)
    TypeDict.setdefault(code, made)
    return made


def _pair(name: str, code: str) -> Datatype:
    """A value and an int, as MINLOC and MAXLOC take them."""
    made = Datatype(2 * max(_width(code), 4), name=f"MPI_{name}", code=f"{code},i")
    made.size = _width(code) + 4
    return made


DATATYPE_NULL = Datatype(name="MPI_DATATYPE_NULL")
SIGNED_CHAR, UNSIGNED_CHAR = _number("SIGNED_CHAR", "b"), _number("UNSIGNED_CHAR", "B")
SHORT, UNSIGNED_SHORT = _number("SHORT", "h"), _number("UNSIGNED_SHORT", "H")
INT, UNSIGNED = _number("INT", "i"), _number("UNSIGNED", "I")
LONG, UNSIGNED_LONG = _number("LONG", "l"), _number("UNSIGNED_LONG", "L")
LONG_LONG, UNSIGNED_LONG_LONG = _number("LONG_LONG", "q"), _number("UNSIGNED_LONG_LONG", "Q")
FLOAT, DOUBLE = _number("FLOAT", "f"), _number("DOUBLE", "d")
LONG_DOUBLE, C_BOOL = _number("LONG_DOUBLE", "g"), _number("C_BOOL", "?")
C_FLOAT_COMPLEX = _number("C_FLOAT_COMPLEX", "F")
C_DOUBLE_COMPLEX = _number("C_DOUBLE_COMPLEX", "D")
C_LONG_DOUBLE_COMPLEX = _number("C_LONG_DOUBLE_COMPLEX", "G")
FLOAT16_T = _number("FLOAT16_T", "e")
BFLOAT16_T = Datatype(2, name="MPI_BFLOAT16_T", type=TYPES_BY_NAME["bfloat16"])
BYTE, CHAR, PACKED = _number("BYTE", "B"), _number("CHAR", "B"), _number("PACKED", "B")
TypeDict["c"] = CHAR

INT8_T, INT16_T, INT32_T, INT64_T = SIGNED_CHAR, SHORT, INT, LONG_LONG
UINT8_T, UINT16_T, UINT32_T, UINT64_T = UNSIGNED_CHAR, UNSIGNED_SHORT, UNSIGNED, UNSIGNED_LONG_LONG
SINT8_T, SINT16_T, SINT32_T, SINT64_T = INT8_T, INT16_T, INT32_T, INT64_T
SIGNED_SHORT, SIGNED_INT, SIGNED_LONG, SIGNED_LONG_LONG = SHORT, INT, LONG, LONG_LONG
UNSIGNED_INT, LONG_LONG_INT, AINT, OFFSET, COUNT = UNSIGNED, LONG_LONG, LONG, LONG_LONG, LONG_LONG
BOOL = CXX_BOOL = C_BOOL
COMPLEX = COMPLEX8 = C_COMPLEX = CXX_FLOAT_COMPLEX = F_COMPLEX = C_FLOAT_COMPLEX
DOUBLE_COMPLEX = COMPLEX16 = CXX_DOUBLE_COMPLEX = F_DOUBLE_COMPLEX = C_DOUBLE_COMPLEX
INTEGER1, INTEGER2, INTEGER4, INTEGER8 = INT8_T, INT16_T, INT32_T, INT64_T
INTEGER, LOGICAL, CHARACTER, WCHAR = INT, INT, CHAR, INT
REAL = REAL4 = F_FLOAT = FLOAT
DOUBLE_PRECISION = REAL8 = F_DOUBLE = DOUBLE

SHORT_INT, TWOINT = _pair("SHORT_INT", "h"), _pair("TWOINT", "i")
LONG_INT, FLOAT_INT = _pair("LONG_INT", "l"), _pair("FLOAT_INT", "f")
DOUBLE_INT, LONG_DOUBLE_INT = _pair("DOUBLE_INT", "d"), _pair("LONG_DOUBLE_INT", "g")
INT_INT = TWOINT

NAMED = {name: value for name, value in globals().items() if isinstance(value, Datatype)}
BY_TYPE = {d.type: d for d in (*TypeDict.values(), BFLOAT16_T) if d.type and d is not CHAR}
"""The datatype for each of gompi's types."""
