"""What the stand-in lacks, and what goes wrong in a job, ends in an error that names it."""

import os

import numpy as np
import pytest
from ranks import run


def wrong_calls():
    from gompi import MPI

    comm, x = MPI.COMM_WORLD, np.ones(4)
    freed, frozen = comm.Dup(), np.frombuffer(bytes(32))
    freed.Free()
    ends = MPI.DOUBLE.Create_vector(2, 1, 3)
    cases = [
        (lambda: MPI.Win.Create(x), NotImplementedError, "one-sided"),
        (lambda: MPI.File.Open(comm, "name"), NotImplementedError, "file I/O"),
        (lambda: comm.Spawn("program"), NotImplementedError, "spawning"),
        (lambda: comm.Create_intercomm(0, comm, 1), NotImplementedError, "intercommunicators"),
        (lambda: MPI.Nonsense, AttributeError, "no MPI.Nonsense"),
        (lambda: freed.Barrier(), MPI.Exception, "null or freed"),
        (lambda: comm.Bcast(x, root=2), MPI.Exception, "root 2"),
        (lambda: comm.Send(x, 5), MPI.Exception, "peer 5"),
        (lambda: comm.Send(x, 1, MPI.ANY_TAG), MPI.Exception, "tag -2"),
        (lambda: comm.Allreduce(x, None), TypeError, "not None"),
        (lambda: comm.Allreduce(x, np.ones(3)), ValueError, "cannot go into"),
        (lambda: comm.Allreduce(x, frozen), MPI.Exception, "read-only"),
        (lambda: comm.Allreduce(x, x.copy(), sum), TypeError, "MPI.Op"),
        (lambda: comm.Allreduce(x, x.copy(), MPI.MINLOC), MPI.Exception, "not defined"),
        (lambda: comm.Bcast(x[::2]), BufferError, "not contiguous"),
        (lambda: comm.Bcast([x, 5, MPI.DOUBLE]), ValueError, "of a buffer of 32"),
        (lambda: comm.Bcast([x[:2], 3, MPI.DOUBLE]), ValueError, "of a buffer of 16"),
        (lambda: comm.Bcast([x[1:2], 1, ends]), ValueError, "of a buffer of 8"),
        (lambda: comm.Bcast(x.astype(x.dtype.newbyteorder())), TypeError, "byte order"),
        (lambda: comm.Allgatherv(x, [x, [1]]), ValueError, "1 counts for 2 ranks"),
    ]
    for call, error, words in cases:
        if comm.rank == 0:  # Anything that it sent would put the ranks out of step.
            with pytest.raises(error, match=words):
                call()
        assert comm.allreduce(comm.rank + 1) == 3
    with pytest.raises(MPI.Exception, match=r"all_reduce of [34] float64"):
        comm.Allreduce(MPI.IN_PLACE, x[comm.rank :])


def test_wrong_calls_are_named():
    run(wrong_calls, 2)


def one_rank_ends(how):
    from gompi import MPI

    comm = MPI.COMM_WORLD
    comm.Barrier()
    if comm.rank == 1:
        comm.recv()
        comm.Abort(5) if how == "abort" else os._exit(5)
    with pytest.raises(MPI.Exception, match="error code 5" if how == "abort" else "rank 1"):
        comm.send(None, 1)
        comm.recv()


@pytest.mark.parametrize("how", ["abort", "death"])
def test_the_peers_of_a_rank_that_ends_are_told(how):
    run(one_rank_ends, 2, how, exits={1: 5})


def many_duplicates():
    from gompi import MPI

    before = len(os.listdir("/proc/self/fd"))
    for index in range(40):
        copy, x = MPI.COMM_WORLD.Dup(), np.array([index])
        request = copy.Iallreduce(MPI.IN_PLACE, x)
        copy.Free()
        assert request.Wait() and x[0] == 2 * index
    while len(os.listdir("/proc/self/fd")) > before + 20:  # They close in the background.
        os.sched_yield()


def test_freed_communicators_finish_their_requests_and_are_closed():
    run(many_duplicates, 2)
