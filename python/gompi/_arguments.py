"""Checks the arguments that are not arrays. Each error names the argument."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import reprlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from gompi._errors import ArgumentError

_P = ParamSpec("_P")
_R = TypeVar("_R")


def shown(value: object) -> str:
    """A short form of a wrong value. An array or a container is shown by its type alone."""
    if value is None or isinstance(value, (int, float, str)):
        return reprlib.repr(value)
    return f"a value of type {type(value).__name__}"


def integer(name: str, value: Any, bits: int = 32, prefix: str = "gompi: ") -> int:
    """The range is checked here because ctypes would wrap a number that is too large."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{prefix}{name} must be an integer, not {shown(value)}") from None
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise ArgumentError(f"{prefix}{name} must be a {bits}-bit integer, not {shown(number)}")
    return number


def integers(name: str, values: Any, bits: int = 32, prefix: str = "gompi: ") -> list[int]:
    try:
        items = None if isinstance(values, str) else list(values)
    except TypeError:
        items = None
    if items is None:
        raise ArgumentError(f"{prefix}{name} must be a list of integers, not {shown(values)}")
    return [integer(f"each of {name}", item, bits, prefix) for item in items]


def real(name: str, value: Any, meaning: str = "a number", prefix: str = "gompi: ") -> float:
    try:
        if not isinstance(value, (str, bytes, bytearray)):  # float would parse these.
            return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except (TypeError, ValueError, RuntimeError):
        pass
    raise ArgumentError(f"{prefix}{name} must be {meaning}, not {shown(value)}")


def seconds(name: str, value: Any) -> float:
    number = real(name, value, "a number of seconds")
    if math.isnan(number):
        raise ArgumentError(f"gompi: {name} must be a number of seconds, not nan")
    return number


def text(name: str, value: object) -> bytes:
    """The value is never shown, since it may be a secret."""
    if not isinstance(value, str):
        raise ArgumentError(f"gompi: {name} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise ArgumentError(f"gompi: {name} must not contain a null character")
    return value.encode(errors="surrogateescape")


def refuse_extra_positions(function: Callable[..., object], given: int) -> None:
    """Names the keyword-only arguments. Python's own error for this mistake gives only counts."""
    declared = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    positional = [p.name for p in declared if p.kind is not p.KEYWORD_ONLY]
    keywords = [f"{p.name}=" for p in declared if p.kind is p.KEYWORD_ONLY]
    if keywords and given > len(positional):
        raise TypeError(
            f"gompi: {function.__name__} has too many positional arguments: it takes "
            f"{', '.join(positional) or 'none'} by position, and {', '.join(keywords)} by keyword"
        )


def keywords_only(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Decorates a function without positional parameters with `refuse_extra_positions`."""

    @functools.wraps(function)
    def checked(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        refuse_extra_positions(function, len(arguments))
        return function(*arguments, **keywords)

    return checked
