"""The floor between two hosts: one TCP connection that carries the least bytes that a call could.

Arguments: CONTENDER SECONDS CELL...
"""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from measure import say

RANK = int(os.environ["RANK"])


def _connect() -> socket.socket:
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if RANK == 0:
        return socket.create_server(address).accept()[0]
    for _ in range(100):
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            time.sleep(0.1)
    raise TimeoutError("rank 0 never listened")


def _step(connection: socket.socket, op: str, size: int) -> Callable[[], object]:
    size = max(size // 2 if op in ("all_gather", "reduce_scatter", "all_to_all") else size, 1)
    data, room, sender = bytes(size), bytearray(size), ThreadPoolExecutor(1)

    def send() -> None:
        connection.sendall(data)

    def receive() -> None:
        connection.recv_into(room, size, socket.MSG_WAITALL)

    def exchange() -> None:
        sending = sender.submit(send)
        receive()
        sending.result()

    first, second = (send, receive) if RANK == 0 else (receive, send)
    steps = {"broadcast": first, "reduce": second, "send_recv": lambda: (first(), second())}
    return steps.get(op, exchange)


def main(contender: str, seconds: str, *cells: str) -> None:
    connection = _connect()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def batch(step: Callable[[], object], calls: int) -> float:
        """As measure.Timer does, it begins when both are ready and counts with the slower."""
        maximum(0)
        began = time.perf_counter()
        for _ in range(calls):
            step()
        return maximum(time.perf_counter() - began) / calls

    def maximum(x: float) -> float:
        connection.sendall(f"{x:20.9f}".encode())
        return max(x, float(connection.recv(20, socket.MSG_WAITALL)))

    for cell in cells:
        op, size, *_ = cell.split(":")
        step = _step(connection, op, int(size))
        batch(step, 1)
        calls = max(1, int(float(seconds) / 4 / batch(step, 1)))
        micros = batch(step, calls) * 1e6
        say(RANK, "sample", contender, cell, micros / 2 if op == "send_recv" else micros)


if __name__ == "__main__":
    main(*sys.argv[1:])
