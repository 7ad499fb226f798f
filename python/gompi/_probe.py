"""Looks for a message without receiving it."""

from __future__ import annotations

from typing import NamedTuple

from gompi import _arguments, _core, _table


class Message(NamedTuple):
    """What `Group.probe` has found."""

    source: int
    tag: int
    nbytes: int
    claim: int | None
    """If the message was claimed, this is the tag with which to receive it."""


def probe(group: _core.Group, peer: int, tag: int, wait: bool, claim: bool) -> Message | None:
    peer, tag = _arguments.integer("peer", peer), _arguments.integer("tag", tag)
    kind = _table.MATCHED_PROBE if claim else _table.PROBE
    work = group.call(_core.START if wait else _core.LOOK, kind, peer=peer, tag=tag)
    if work is None:
        return None
    try:
        work.wait()
    except BaseException:
        work.withdraw()  # Left in flight, it would claim a message that nobody then receives.
        raise
    return Message(work.source(), work.tag(), work.count(), work.claim() if claim else None)
