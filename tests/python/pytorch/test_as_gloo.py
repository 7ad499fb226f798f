"""With GOMPI_AS=gloo, programs that ask for Gloo get gompi, and cannot tell by its name."""

import contextlib
import io
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import data, init, on_ranks, same, total

import gompi
from gompi._autoload import register

pytestmark = pytest.mark.every_torch


def is_gompis(group):
    return type(group).__module__.startswith("gompi.")


def stand_in(setting):
    os.environ["GOMPI_AS"] = setting
    register()


@pytest.mark.parametrize("backend", ["gloo", "GLOO", "cpu:gloo"])
@on_ranks(2, fresh=True)
def test_every_group_of_gloo_is_gompis(backend):
    stand_in(" Gloo ")
    with contextlib.redirect_stderr(io.StringIO()) as said:
        rank, size = init(backend)
        groups = [dist.group.WORLD, dist.new_group(), dist.new_group(backend="gloo")]
        alone = dist.new_group([1], backend="gloo")
    assert said.getvalue().count("standing in for Gloo") == (rank == 0)
    assert is_gompis(alone) == (rank == 1)
    assert [dist.get_backend(group) for group in groups] == [backend.lower()] * 2 + ["gloo"]
    for group in groups:
        assert is_gompis(group) and group.name() == "gloo"
        x = data(rank, 5, device="cpu")
        dist.all_reduce(x, group=group)
        same(x, total(size, 5, device="cpu"))
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))(x[:2]).sum().backward()
    dist.monitored_barrier(groups[2], timedelta(seconds=60))
    assert dist.new_group(backend="gompi").name() == "gompi"
    with pytest.raises(gompi.MismatchError):
        dist.all_reduce(torch.zeros(1 + rank), group=groups[1])


@on_ranks(1, fresh=True)
def test_nothing_is_replaced_unless_it_is_asked_for():
    stand_in("")
    with pytest.raises(gompi.ArgumentError, match="GOMPI_AS is 'glue'"):
        stand_in("glue")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    init("gloo")
    assert not is_gompis(dist.group.WORLD)
