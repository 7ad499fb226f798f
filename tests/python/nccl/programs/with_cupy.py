"""CuPy's NCCL communicator on two ranks."""

import faulthandler
import os
import pickle
import signal
from pathlib import Path

import cupy
import numpy as np
from cupy.cuda import nccl
from ranks import await_mark, mark

faulthandler.enable()
faulthandler.register(signal.SIGUSR1)
rank = int(os.environ["RANK"])
cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()
id_file = Path(os.environ["JOB_DIRECTORY"], "id")
if rank == 0:
    id_file.write_bytes(pickle.dumps(nccl.get_unique_id()))
    mark("id")
await_mark("id")
comm = nccl.NcclCommunicator(2, pickle.loads(id_file.read_bytes()), rank)
assert (comm.rank_id(), comm.size()) == (rank, 2)

inputs = [np.arange(100_000, dtype=np.float32) * (other + 1) + other for other in range(2)]
for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
    with stream:
        x, out, both = (cupy.asarray(a) for a in (inputs[rank], inputs[0], np.tile(inputs[0], 2)))
        elements = x.size, nccl.NCCL_FLOAT32
        comm.allReduce(x.data.ptr, out.data.ptr, *elements, nccl.NCCL_SUM, stream.ptr)
        np.testing.assert_array_equal(out.get(), inputs[0] + inputs[1])
        comm.allGather(x.data.ptr, both.data.ptr, *elements, stream.ptr)
        np.testing.assert_array_equal(both.get(), np.concatenate(inputs))
        nccl.groupStart()
        comm.send(x.data.ptr, *elements, 1 - rank, stream.ptr)
        comm.recv(out.data.ptr, *elements, 1 - rank, stream.ptr)
        nccl.groupEnd()
        np.testing.assert_array_equal(out.get(), inputs[1 - rank])
        comm.bcast(x.data.ptr, *elements, 1, stream.ptr)
        np.testing.assert_array_equal(x.get(), inputs[1])
comm.check_async_error()
comm.destroy()
print("all is right")
