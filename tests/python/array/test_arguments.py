"""A wrong value for any argument of any method is refused with that argument's name."""

import datetime
import inspect
import math
import re

import numpy as np
import pytest
from ranks import run

import gompi
from gompi._table import OPERATIONS

ANYWHERE = [object(), "one", "1", 1j, {0: 1}.items(), datetime.timedelta(1)]
NOT_A_NUMBER = [*ANYWHERE, b"1", [0], np.ones(2)]
NOT_AN_INTEGER = [*NOT_A_NUMBER, 0.0, 2**40]
NOT_INTEGERS = [*ANYWHERE, 1, [None], [0.5], [2**70], np.ones(1), np.ones((1, 2), int)]
NOT_AN_ARRAY = [*ANYWHERE, 1, 0.5, [1], [None], []]
NOT_TEXT = [1, b"a:1", ("localhost", 1), "a\0b"]
WRONG = {
    **dict.fromkeys(
        ("root", "peer", "tag", "color", "key", "min_size", "count"), (*NOT_AN_INTEGER, None)
    ),
    **dict.fromkeys(("rank", "size", "device", "vcis"), NOT_AN_INTEGER),
    **dict.fromkeys(("ranks", "exclude"), (*NOT_INTEGERS, None)),
    **dict.fromkeys(("counts", "out_counts"), (*NOT_INTEGERS, [])),
    **dict.fromkeys(("address", "secret"), NOT_TEXT),
    "array": [*NOT_AN_ARRAY, None],
    "out": NOT_AN_ARRAY,
    **dict.fromkeys(("wait", "claim"), ()),  # Any value is true or false.
    "op": [*NOT_A_NUMBER, None, 1, sum],
    "scale": NOT_A_NUMBER,
    "timeout": [*NOT_A_NUMBER, math.nan],
    "stream": [*NOT_A_NUMBER, None, -1],
}


def try_each_argument(function):
    declared = inspect.signature(function).parameters
    right = {"array": np.ones(2), "out": np.ones(2), "peer": 0, "color": 0, "rank": 0, "size": 1}
    right["count"] = 1
    right = {name: value for name, value in right.items() if name in declared}
    for name, parameter in declared.items():
        required = name == "out" and parameter.default is parameter.empty
        for value in [*WRONG[name], *([None] if required else [])]:
            arguments = {**right, name: value}
            if function.__name__ == "broadcast" and name == "array":
                del arguments["out"]  # With out, a broadcast needs no array.
            with pytest.raises(gompi.ArgumentError) as refusal:
                function(**arguments)
            reason = re.sub(r"^gompi: (\w+ on rank 0: )?", "", str(refusal.value))
            assert re.search(rf"\b{name}\b", reason), (function, name, value, reason)


def wrong_values():
    with gompi.init() as g:
        work = g.start.barrier()
        for function in (
            *(
                getattr(form, name)
                for form in (g, g.start)
                for name in [o.name for o in OPERATIONS.values() if "probe" not in o.name]
            ),
            *(g.set_timeout, g.reserve, g.new_group, g.split, g.shrink, g.grow),
            *(g.probe, work.wait, work.order, gompi.init, gompi.join),
        ):
            try_each_argument(function)

        x, y = np.arange(3.0), np.zeros(3)
        with pytest.raises(gompi.ArgumentError, match=r"op is a value of type ndarray.*out=y"):
            g.all_reduce(x, y)
        g.all_reduce(x, " SUM ", out=y, scale=np.float32(2))
        assert y.tolist() == [0, 2, 4]


def test_each_error_names_its_argument():
    run(wrong_values, 1)
