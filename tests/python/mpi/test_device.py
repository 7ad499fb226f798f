"""The stand-in on CUDA arrays."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same
from ranks import run


def data(rank, count):
    return ((np.arange(count) * 7 + rank * 13) % 23).astype(np.float32)


def check_reductions(MPI, make, read, count):
    comm = MPI.COMM_WORLD
    rank, everyones = comm.rank, np.array([data(r, count) for r in range(comm.size)])
    x, y = make(everyones[rank]), make(0 * everyones[rank])
    MPI.Request.Waitall([comm.Iallreduce(x, y, MPI.MAX), comm.Iallreduce(MPI.IN_PLACE, x)])
    same(read(y), everyones.max(0))
    same(read(x), everyones.sum(0))
    for root in range(comm.size):
        x, y = make(everyones[rank]), make(0 * everyones[rank])
        comm.Ireduce([x, MPI.FLOAT], y if rank == root else None, root=root).Wait()
        request = comm.Ireduce(*((MPI.IN_PLACE, x) if rank == root else (x, None)), root=root)
        while not request.Test():
            pass
        same(read(x), everyones.sum(0) if rank == root else everyones[rank])
        same(read(y), everyones.sum(0) * (rank == root))


def check_the_rest(MPI, make, read):
    comm, status = MPI.COMM_WORLD, MPI.Status()
    rank, other = comm.rank, 1 - comm.rank
    x, y = make(data(rank, 6)), make(np.zeros(6, np.float32))
    comm.Sendrecv([x, (3, 2)], other, 4 + rank, y, status=status)
    same(read(y)[:3], data(other, 6)[2:5])
    assert (status.tag, status.Get_count(MPI.FLOAT)) == (4 + other, 3)
    comm.Allgatherv([x, 1 + rank], [y, [1, 2], [5, 3], MPI.FLOAT])
    same(read(y)[3:], [*data(1, 2), *data(0, 1)])
    comm.Allreduce(x, y, MPI.LAND)
    same(read(y), np.logical_and(data(0, 6), data(1, 6)))
    comm.Scan(MPI.IN_PLACE, x)
    same(read(x), data(0, 6) + rank * data(1, 6))


def on_driver_arrays():
    from driver_arrays import Array

    from gompi import MPI

    check_reductions(MPI, Array, Array.read, 1000)
    check_the_rest(MPI, Array, Array.read)


def test_on_the_simulated_driver(simulated_cuda):
    run(on_driver_arrays, 2, env=simulated_cuda)


def on_tensors(device):
    import torch

    from gompi import MPI

    def make(values):
        tensor, source = torch.zeros(len(values), device=device), torch.tensor(values).to(device)
        if device == "cuda":
            torch.cuda._sleep(10_000_000)  # A call that ignored the stream would read the zeros.
        return tensor.copy_(source)

    def read(tensor):
        return tensor.cpu().numpy()

    for count in (1, 1000, 1 << 21):
        check_reductions(MPI, make, read, count)
    halves = make(data(MPI.COMM_WORLD.rank, 9)).bfloat16()
    MPI.COMM_WORLD.Iallreduce(MPI.IN_PLACE, halves).Wait()
    same(read(halves.float()), data(0, 9) + data(1, 9))
    check_the_rest(MPI, make, read)
    if device == "cuda":
        with torch.cuda.stream(torch.cuda.Stream()):
            check_reductions(MPI, make, read, 1000)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_on_torch_tensors(device):
    pytest.importorskip("torch")
    run(on_tensors, 2, device, timeout=120 if device == "cpu" else 35)
