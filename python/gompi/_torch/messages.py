"""The messages that the backend sends for its own needs, under tags that programs cannot use."""

from __future__ import annotations

from array import array

from gompi import _core, _table

RESERVED_TAGS = range(2**31 - 1025, 2**31)
TICKET_TAG, MONITOR_TAGS = RESERVED_TAGS[0], RESERVED_TAGS[1:]


def send(group: _core.Group, data: array[int], peer: int, tag: int) -> _core.Work:
    return _start(group, _table.SEND, data, peer, tag)


def receive(group: _core.Group, data: array[int], peer: int, tag: int) -> _core.Work:
    return _start(group, _table.RECV, data, peer, tag)


def _start(group: _core.Group, kind: int, data: array[int], peer: int, tag: int) -> _core.Work:
    buffer = (*data.buffer_info(), _core.UINT8)
    source, out = (buffer, _core.NONE) if kind == _table.SEND else (_core.NONE, buffer)
    work = group.call(_core.START, kind, 0, source, out, keep=data, peer=peer, tag=tag)
    assert work is not None
    return work
