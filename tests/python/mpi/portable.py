"""A program for mpi4py that knows nothing of gompi. It must pass on a real MPI too."""

import copy
import itertools
import pickle

import numpy as np
from mpi4py import MPI
from numpy.testing import assert_array_equal as same

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
left, right, last = (rank - 1) % size, (rank + 1) % size, size - 1


def data(rank, count, dtype="d"):
    return ((np.arange(count) * 7 + rank * 13) % 23).astype(dtype)


def everyones(count, dtype="d"):
    return np.array([data(r, count, dtype) for r in range(size)])


def both_forms(name):
    """The blocking method, and the other one with a wait."""
    return getattr(comm, name), lambda *a, **k: getattr(comm, f"I{name.lower()}")(*a, **k).Wait()


def check_reductions():
    for allreduce, count in itertools.product(both_forms("Allreduce"), (0, 3, 70_000)):
        x, y = data(rank, count), np.empty(count)
        allreduce([x, MPI.DOUBLE], y, op=MPI.MAX)
        allreduce(MPI.IN_PLACE, x)
        same(y, everyones(count).max(0))
        same(x, everyones(count).sum(0))
    for reduce in both_forms("Reduce"):
        x = data(rank, 5)
        reduce(*((MPI.IN_PLACE, x) if rank == last else (x, None)), root=last)
        same(x, everyones(5).sum(0) if rank == last else data(rank, 5))
    for scan, exscan in zip(both_forms("Scan"), both_forms("Exscan"), strict=True):
        x, y = data(rank, 5), np.zeros(5)
        exscan(x, y)
        scan(MPI.IN_PLACE, x)
        same(x, everyones(5)[: rank + 1].sum(0))
        same(y, everyones(5)[:rank].sum(0) if rank else y)
    for reduce_scatter in both_forms("Reduce_scatter"):
        counts = [r + 1 for r in range(size)]
        x = data(rank, sum(counts))
        reduce_scatter(MPI.IN_PLACE, x, counts)
        same(x[: rank + 1], everyones(len(x)).sum(0)[sum(counts[:rank]) :][: rank + 1])


def check_operators():
    flags, out = data(rank, 9, "i") % 3, np.empty(9, "i")
    for op, ufunc in (
        (MPI.LAND, np.logical_and),
        (MPI.LOR, np.logical_or),
        (MPI.LXOR, np.logical_xor),
    ):
        comm.Allreduce(flags, out, op)
        same(out != 0, ufunc.reduce(everyones(9, "i") % 3))
    for op, where in ((MPI.MINLOC, np.argmin), (MPI.MAXLOC, np.argmax)):
        pairs = np.zeros(9, np.dtype("d,i", align=True))
        pairs["f0"], pairs["f1"] = data(rank, 9) % 2, rank
        comm.Allreduce(MPI.IN_PLACE, [pairs, MPI.DOUBLE_INT], op)
        same(pairs["f1"], where(everyones(9) % 2, 0))
    assert comm.allreduce((-rank, rank), MPI.MINLOC) == (-last, last)

    def append_digits(lower, upper, datatype):
        x, y = np.frombuffer(lower, "l"), np.frombuffer(upper, "l")
        y += x * 10 ** len(str(y[0]))

    op, digits = MPI.Op.Create(append_digits), np.array([rank + 1], "l")
    comm.Scan(MPI.IN_PLACE, digits, op)
    op.Free()
    assert str(digits[0]) == "123456789"[: rank + 1]


def check_blocks():
    counts = list(range(size))
    places = [2 * size * (last - r) + 1 for r in range(size)]  # They fall, and leave gaps.
    expected = np.full(2 * size * size, -1.0)
    for r in range(size):
        expected[places[r] :][:r] = data(r, r)
    for forms in zip(*map(both_forms, ("Gatherv", "Scatterv", "Allgatherv")), strict=True):
        gatherv, scatterv, allgatherv = forms
        whole, own = np.full_like(expected, -1), np.empty(rank)
        layout = [whole, counts, places, MPI.DOUBLE]
        gatherv(data(rank, rank), layout if rank == last else None, last)
        scatterv(layout if rank == last else None, own, last)
        same(own, data(rank, rank))
        allgatherv(own, layout)
        same(whole, expected)
    for alltoallv in both_forms("Alltoallv"):
        got = np.empty((size, rank))
        alltoallv([data(rank, sum(counts)), counts], [got, [rank] * size])
        same(got, everyones(sum(counts))[:, sum(counts[:rank]) :][:, :rank])


def check_memory_order():
    fortran = np.asfortranarray(data(0, 6).reshape(2, 3))
    x = fortran if rank == 0 else np.empty(6)
    comm.Bcast(x)
    same(x.ravel("K"), fortran.ravel("K"))


def check_objects():
    words = ["x" * r for r in range(size)]
    assert comm.bcast({"a": rank}, last) == {"a": last}
    assert comm.allgather(words[rank]) == words
    assert comm.gather(words[rank], last) == (words if rank == last else None)
    assert comm.scatter(words if rank == 0 else None) == words[rank]
    assert comm.alltoall([(rank, word) for word in words]) == [
        (r, words[rank]) for r in range(size)
    ]
    assert comm.scan([rank]) == list(range(rank + 1))
    assert comm.exscan([rank]) == (list(range(rank)) or None)
    assert comm.sendrecv(bytes(200_000 + rank), right, source=left) == bytes(200_000 + left)


def check_handles():
    for handle in (MPI.SUM, MPI.LAND, MPI.MINLOC, MPI.DOUBLE, MPI.BYTE, MPI.DOUBLE_INT):
        assert comm.bcast(handle) == handle == copy.deepcopy(handle)
    assert pickle.loads(pickle.dumps(MPI.DOUBLE.Create_contiguous(3))).size == 24


def check_messages():
    status, x = MPI.Status(), np.zeros(9)
    sent = [data(rank, tag) for tag in (5, 4, 3)]
    sends = [comm.Isend(message, right, len(message)) for message in sent]
    comm.Probe(MPI.ANY_SOURCE, 4, status)
    assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (left, 4, 4)
    message = comm.Mprobe()
    comm.Recv(x, status=status)
    assert status.tag == 4 and comm.Iprobe(left, 5) is False
    message.Recv(x)
    same(x[:5], data(left, 5))
    never, third = comm.Irecv(np.empty(1), left, 99), comm.Irecv(x, left)
    assert MPI.Request.Waitany([never, third], status) == 1 and status.tag == 3
    assert not third and not never.Test()
    never.Cancel()
    never.Wait(status)
    assert status.Is_cancelled() and MPI.Request.Waitall(sends)
    comm.Sendrecv(x, MPI.PROC_NULL, recvbuf=x, source=MPI.PROC_NULL, status=status)
    assert (status.source, status.count) == (MPI.PROC_NULL, 0)


def check_communicators():
    copies = [comm.Dup() for _ in range(9)]
    sends = [each.isend(index, right) for index, each in enumerate(copies)]
    assert [each.recv() for each in reversed(copies)] == list(range(8, -1, -1))
    MPI.Request.waitall(sends)
    for each in copies:
        each.Free()
    half = comm.Split(rank % 2, -rank)
    assert half.allgather(rank) == list(range(rank % 2, size, 2))[::-1]
    assert bool(comm.Split(MPI.UNDEFINED if rank else 0)) == (rank == 0)
    assert comm.Split_type(MPI.COMM_TYPE_SHARED).size == size
    assert MPI.COMM_SELF.allreduce(rank) == rank


def check_grids():
    assert MPI.Compute_dims(12, 2) == MPI.Compute_dims(np.int64(12), np.int64(2)) == [4, 3]
    grid = comm.Create_cart([size, 1], periods=[False, True])
    source, dest = grid.Shift(0, 1)
    assert grid.coords == [rank, 0] and grid.Sub([False, True]).size == 1
    column = MPI.DOUBLE.Create_vector(4, 1, 3).Commit()
    field = data(rank, 12).reshape(4, 3)
    grid.Sendrecv(
        [field, (1, 0), column], dest, recvbuf=[field.ravel()[2:], 1, column], source=source
    )
    same(field[:, 2], data(left, 12)[::3] if rank else data(0, 12)[2::3])


def check_a_column_that_starts_at_a_slice_of_its_first_row():
    field, column = data(rank, 12).reshape(4, 3), MPI.DOUBLE.Create_vector(4, 1, 3).Commit()
    want = field.copy()
    want[:, 2] = data(left, 12)[1::3]
    comm.Sendrecv([field[0, 1:], 1, column], right, 0, [field[0, 2:], 1, column], left)
    same(field, want)


def check_another_byte_order():
    x = data(rank, 5, np.dtype("d").newbyteorder())
    comm.Bcast([x, MPI.BYTE], last)
    same(x, data(last, 5))


def check_what_outlives_its_communicator():
    freed, x, sent = comm.Dup(), np.zeros(3), data(rank, 3)
    requests = [freed.Recv_init(x, left, 1), freed.Send_init(sent, right, 1)]
    sending = freed.isend(rank, right, 2)
    message = freed.mprobe(left, 2)
    freed.Free()
    assert message.recv() == left and sending.Wait()
    MPI.Prequest.Startall(requests)
    MPI.Request.Waitall(requests)
    same(x, data(left, 3))


def check_loose_arguments():
    assert comm.Split(np.int64(rank) > 0).size == (last if rank else 1)
    assert comm.Split(rank / size).size == size
    receiving = comm.irecv(np.int64(50_000), left)
    comm.send(bytes(40_000), right)
    assert receiving.wait() == bytes(40_000)
    whole, room = data(0, size * last // 2), np.full(size, -1.0)
    comm.Scatterv([whole, list(range(size))], room)
    same(room, [*whole[rank * (rank - 1) // 2 :][:rank], *[-1] * (size - rank)])


def check_other_spellings():
    sending = comm.isend(rank, right, 4)
    assert MPI.Message.iprobe(comm, left, tag=5) is None
    assert MPI.Message.probe(comm, left, tag=4).recv() == left and sending.Wait()
    assert comm.mprobe(MPI.PROC_NULL) == MPI.MESSAGE_NO_PROC
    assert MPI.MESSAGE_NO_PROC.recv() is None and MPI.MESSAGE_NO_PROC != MPI.MESSAGE_NULL
    assert MPI.Group.Intersect(comm.group, comm.group.Excl([0])).size == last


began = MPI.Wtime()
for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        comm.Barrier()
assert MPI.Wtime() > began
if rank == 0:
    print(f"passed on {size} ranks of {MPI.get_vendor()[0]}")
