"""The usual calls stay in C, and mean the same there."""

from unittest import mock

import numpy as np
import pytest
from ranks import run


def usual_calls():
    from gompi import MPI

    comm, status = MPI.COMM_WORLD, MPI.Status()
    other, x, y = 1 - comm.rank, np.arange(4.0) + comm.rank, np.zeros(4)
    with mock.patch.object(MPI.Comm, "_issue", side_effect=AssertionError("it went to Python")):
        comm.Allreduce([x, 4, MPI.DOUBLE], (y, MPI.DOUBLE), op=MPI.MAX)
        comm.Iallreduce(MPI.IN_PLACE, y).Wait()
        assert y.tolist() == [2, 4, 6, 8]
        comm.Sendrecv(x[:3], other, 7, y, status=status)
        assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (other, 7, 3)
        for receive in (lambda: comm.Recv(y), lambda: comm.Recv(y, other, 5, status)):
            sending = comm.Isend(2 * x, other, 5)
            assert receive() is None and sending.Wait() and y[3] == 6 + 2 * other
        assert status.count == 32

    # These name less than the array, another type, and a count for each rank.
    y[:] = -1
    comm.Allreduce([x, 2, MPI.DOUBLE], [y, 2, MPI.DOUBLE])
    comm.Allreduce([x, 0, MPI.DOUBLE], [y, 0, MPI.DOUBLE])
    assert y.tolist() == [1, 3, -1, -1]
    bytes_ = np.array([0x0180], np.int16)
    comm.Allreduce(MPI.IN_PLACE, [bytes_, MPI.UINT8_T])
    assert bytes_[0] == 0x0200
    with pytest.raises(ValueError, match="of a buffer of 32"):
        comm.Alltoall([x, 4, MPI.DOUBLE], [y, 4, MPI.DOUBLE])

    class Counting(MPI.Intracomm):
        def Bcast(self, buf, root=0):
            super().Bcast(buf, root)
            return "overridden"

    assert Counting(comm).Bcast(x, 1) == "overridden" and x[0] == 1


def test_usual_calls():
    run(usual_calls, 2)
