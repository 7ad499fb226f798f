"""The built-in functions that replace the methods behave as the methods do."""

import functools
import gc
import inspect
import sys
import weakref

import numpy as np
import pytest
from ranks import run

import gompi
from gompi._submit import Submitter
from gompi._table import OPERATIONS


def described():
    with gompi.init() as g:
        for name in {o.name for o in OPERATIONS.values()} - {"probe", "matched_probe"}:
            method, fast = getattr(type(g), name), getattr(g, name)
            _, *declared = inspect.signature(method).parameters.values()
            shown = list(inspect.signature(fast).parameters.values())
            assert shown == [p.replace(annotation=p.empty) for p in declared]
            assert (fast.__name__, fast.__doc__) == (name, inspect.getdoc(method))


def test_help_shows_each_methods_signature_and_text():
    run(described, 1)


def spelled():
    del Submitter._operands  # A call that reaches the Python method now fails.
    with gompi.init() as g:
        mine, out, peer = np.array([g.rank + 2.0]), np.zeros(1), 1 - g.rank
        for call, expected in (
            (lambda: g.all_reduce(mine, out=out), 5),
            (lambda: g.all_reduce(mine, "product", out=out, scale=None), 6),
            (lambda: g.all_reduce(out=out, op="min", array=mine), 2),
            (lambda: g.broadcast(mine, out=out), 2),
            (lambda: g.start.broadcast(mine, root=np.int8(1), out=out).wait(), 3),
            (lambda: g.reduce_scatter(np.array([7.0, 7.0]) + g.rank, out, "max"), 8),
        ):
            out[0] = 0
            call()
            assert out[0] == expected
        g.send(mine, peer, tag=4)
        g.send(peer=peer, array=-mine)
        assert g.recv(out) == peer and out[0] == -2 - peer
        assert g.recv(out, tag=4, peer=peer) == peer and out[0] == 2 + peer


def test_every_spelling_of_a_plain_call_skips_python():
    run(spelled, 2)


def misspelled():
    with gompi.init() as g:
        x = np.ones(2)
        for call, words in (
            (lambda: g.all_reduce(), "missing 1 required"),
            (lambda: g.send(x), "'peer'"),
            (lambda: g.all_gather(out=x), "'array'"),
            (lambda: g.broadcast(x, 0), "positional.*root=, out= by keyword"),
            (lambda: g.start.send(x, 0, 7), "array, peer by position, and tag= by keyword"),
            (lambda: gompi.init(0, 1), "rank=, size="),
            (lambda: g.barrier(x), "positional"),
            (lambda: g.all_reduce(x, root=0), "unexpected keyword"),
            (lambda: g.all_reduce(x, counts=None), "unexpected keyword"),
            (lambda: g.all_reduce(x, "sum", op="max"), "multiple values"),
        ):
            with pytest.raises(TypeError, match=words):
                call()
        for root in (2**32, 2**70, 0.0, None):
            with pytest.raises(gompi.ArgumentError, match="root must be"):
                g.broadcast(x, root=root)
        g.all_reduce(x)


def test_a_wrong_spelling_gets_the_methods_own_error():
    run(misspelled, 1)


def wrapped():
    original, ranks_seen = gompi.Group.all_reduce, []

    @functools.wraps(original)
    def noted(g, *arguments):
        ranks_seen.append(g.rank)
        original(g, *arguments)

    gompi.Group.all_reduce = noted
    with gompi.init() as g:
        g.all_reduce(np.ones(2))
    assert ranks_seen == [0]


def test_a_wrapper_round_a_method_is_not_bypassed():
    run(wrapped, 1)


def counted():
    gc.disable()
    g, x = gompi.init(), np.ones(4)
    strided, parts = x[::2], [x]

    def calls(g):
        g.all_reduce(x, op="max")
        g.all_reduce(parts)
        g.all_reduce(strided, op="max")
        g.start.all_reduce(x).wait()
        for _ in range(100):
            g.barrier()

    calls(g)
    before = [sys.getrefcount(thing) for thing in (x, strided, parts, None)]
    for _ in range(100):
        calls(g)
    assert [sys.getrefcount(thing) for thing in (x, strided, parts, None)] == before
    core = weakref.ref(g._group)
    del g
    assert core() is None


def test_calls_keep_no_references_and_a_dropped_group_goes_at_once():
    run(counted, 1)
