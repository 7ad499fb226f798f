"""Hosts on one machine: network namespaces on a shaped line that leads nowhere else."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import jobs
from harness.jobs import WORKERS, Process

INTERFACE = "eth0"
_FLOW_CLASSES = 1024


@dataclass(frozen=True)
class Line:
    """What each host may send, and how long a packet takes there and back."""

    mbits: int = 1000
    round_trip_ms: int = 0
    flow_mbits: int | None = None

    def __str__(self) -> str:
        delay = f", round trip {self.round_trip_ms} ms" if self.round_trip_ms else ""
        cap = f", {self.flow_mbits} Mbit/s a flow" if self.flow_mbits else ""
        return f"{self.mbits / 1000:g} Gbit/s{delay}{cap}"


@dataclass(frozen=True)
class Host:
    """The namespaces that a process holds."""

    pid: int
    address: str = ""

    def command(self, *words: str | Path) -> list[str | Path]:
        return ["nsenter", f"--target={self.pid}", "--net", "--uts", *words]

    def run(self, *words: str, lines: Sequence[str] = ()) -> None:
        subprocess.run(self.command(*words), input="\n".join(lines), text=True, check=True)


@dataclass(frozen=True)
class Cluster:
    """The hosts, and how many consecutive ranks each has."""

    hosts: list[Host]
    layout: Sequence[int]

    def place(self, ranks: Sequence[Process]) -> list[Process]:
        """Moves the ranks of a job on loopback to their hosts."""
        seats = [(h, n, i) for h, n in zip(self.hosts, self.layout, strict=True) for i in range(n)]
        shared = {"MASTER_ADDR": self.hosts[0].address, "GLOO_SOCKET_IFNAME": INTERFACE}
        shared["BENCH_INTERFACE"] = INTERFACE
        return [
            Process(
                host.command(*rank.command),
                {**rank.env, **shared, "LOCAL_WORLD_SIZE": str(count), "LOCAL_RANK": str(index)},
            )
            for rank, (host, count, index) in zip(ranks, seats, strict=True)
        ]


@contextlib.contextmanager
def cluster(layout: Sequence[int], line: Line) -> Generator[Cluster, None, None]:
    """Makes the hosts. They have no names, and vanish with this process. It needs root."""
    with contextlib.ExitStack() as stack:

        def start(command: Sequence[str | Path]) -> int:
            pipe = subprocess.PIPE
            process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
            if not (process.stdout and process.stdout.readline()):
                raise jobs.Missing(f"{command[0]} failed; network namespaces need root")
            return process.pid

        hold = ["unshare", "--net", "--uts", "sh", "-c", "echo ready; exec cat"]
        switch = Host(start(hold))
        hosts = [Host(start(hold), f"10.77.0.{i + 1}") for i in range(len(layout))]
        if line.round_trip_ms:
            relay = jobs.build(
                "delay", os.environ.get("CC", "cc"), WORKERS / "delay.c", "-O2", "-o"
            )
            start(switch.command(relay, str(line.round_trip_ms), "tun0", "tun1"))
            links = [f"link set tun{i} netns {h.pid} name {INTERFACE}" for i, h in enumerate(hosts)]
        else:
            links = ["link add switch up type bridge"] + [
                f"link add port{i} up master switch type veth peer name {INTERFACE} netns {h.pid}"
                for i, h in enumerate(hosts)
            ]
        switch.run("ip", "-batch", "-", lines=links)
        for number, host in enumerate(hosts):
            _configure(host, number, line)
        yield Cluster(hosts, layout)


def _configure(host: Host, number: int, line: Line) -> None:
    host.run("hostname", f"host{number}")
    up = ["link set lo up", f"link set {INTERFACE} up txqueuelen 10000"]
    host.run("ip", "-batch", "-", lines=[*up, f"addr add {host.address}/24 dev {INTERFACE}"])
    device, burst = f"dev {INTERFACE}", "burst 256k cburst 256k quantum 65536"
    shaping = [
        f"qdisc add {device} root handle 1: htb default {2 if line.flow_mbits else 1}",
        f"class add {device} parent 1: classid 1:1 htb rate {line.mbits}mbit {burst}",
    ]
    if line.flow_mbits:
        # A flow's ports choose its class. There are so many that two flows rarely share one.
        classes = [f"1:{2 + i:x}" for i in range(_FLOW_CLASSES)]
        cap = f"htb rate 8kbit ceil {line.flow_mbits}mbit burst 1 cburst 64k quantum 65536"
        shaping += [f"class add {device} parent 1:1 classid {name} {cap}" for name in classes]
        choice = ", ".join(f"{i}: {name}" for i, name in enumerate(classes))
        rule = f"meta priority set jhash tcp sport . tcp dport mod {len(classes)} map {{{choice}}}"
        chain = f"chain out {{ type filter hook postrouting priority 0; {rule}; }}"
        host.run("nft", "-f", "-", lines=[f"table inet flows {{ {chain}; }}", ""])
    host.run("tc", "-batch", "-", lines=[*shaping, ""])
